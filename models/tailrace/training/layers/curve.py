"""Functions that ONNX lacks, as evenly spaced tables."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import log_ndtr
from torch import Tensor, nn

FARTHEST_NOISE = 8.0


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` as one Gather; indexing exports with a dozen nodes around it."""
    return nn.functional.embedding(index, table)


class Interpolator(nn.Module):
    """Interpolates `function` from `low` to `high`, and is constant beyond them."""

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        low: float = -FARTHEST_NOISE,
        high: float = FARTHEST_NOISE,
        knots: int = 1025,
    ) -> None:
        super().__init__()
        values = function(np.linspace(low, high, knots))
        self.values = nn.Buffer(torch.tensor(values).float())
        self.rises = nn.Buffer(torch.tensor(np.diff(values, append=values[-1])).float())
        self.low, self.stretch, self.last = low, (knots - 1) / (high - low), knots - 1.0

    def forward(self, given: Tensor) -> Tensor:
        # ONNX Runtime is ten times as fast on one long axis, and with GatherElements than Gather.
        place = ((given.reshape(-1) - self.low) * self.stretch).clamp(0.0, self.last)
        knot = place.floor()
        value, rise = (table.gather(0, knot.long()) for table in (self.values, self.rises))
        return (value + (place - knot) * rise).reshape(-1, *given.shape[1:])


def normal_depth() -> Interpolator:
    """Standard normal to standard exponential: minus the log of the survival function."""
    return Interpolator(lambda noise: -log_ndtr(-noise))
