"""Where the bulk of the rows ends: by each column's range, or by a radius over all columns."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from tailrace.bundle.manifest import Column
from tailrace.tasks.predict.train.contract import PredictProblem
from tailrace.training.layers.networks import in_chunks
from tailrace.training.run import Run

_FEWEST_BEYOND = 5
# A side that reaches less than this share of the other's is a bound, not a tail.
_SHORT_SIDE = 1 / 3
_TINY = 1e-12


def usual_share(rows: int) -> float:
    """The share of rows in a tail, as Buriticá and Engelke (2024) choose it."""
    return min(0.1, rows**-0.3)


class Box(nn.Module):
    """The range of each input, less about `share` of the rows in all."""

    def __init__(self, problem: PredictProblem, share: float | None, run: Run) -> None:
        super().__init__()
        inputs, measured = problem.inputs, list(problem.measured)
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        share = usual_share(len(inputs)) if share is None else share
        if share and measured:
            side = max(share / (2 * len(measured)), _FEWEST_BEYOND / len(inputs))
            low[measured], high[measured] = np.quantile(inputs[:, measured], [side, 1 - side], 0)
        self.low = nn.Buffer(run.tensor(low))
        self.high = nn.Buffer(run.tensor(high))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest rows in the box, and 1 for each row that lies outside it."""
        held = torch.minimum(torch.maximum(inputs, self.low), self.high)
        return held, (inputs - held).abs().amax(dim=1).sign()


def origin_of(values: np.ndarray, column: Column) -> float:
    """Where a column's size is measured from: its bound if it has but one tail, else its median."""
    low, middle, high = np.quantile(values, [0.005, 0.5, 0.995])
    if min(middle - low, high - middle) > _SHORT_SIDE * max(middle - low, high - middle):
        return float(middle)
    sign = 1 if high - middle > middle - low else -1
    bound, zero = float((sign * values).min()), -sign * column.center / column.scale
    return sign * (zero if 0 <= bound - zero <= high - low else bound)


def hill(sizes: np.ndarray, count: int) -> tuple[float, float]:
    """The threshold that `count` of the positive sizes exceed, and Hill's tail index beyond it."""
    largest = np.sort(sizes[sizes > 0].astype(np.float64))[-count - 1 :]
    if len(largest) < 2:
        return 1.0, 1.0
    return float(largest[0]), max(float(np.log(largest[1:] / largest[0]).mean()), 0.01)


class Polar(nn.Module):
    """The log radius and the angle of a row, once all columns have the same Pareto tail.

    A column is raised to a power only if its tail index plainly differs from the others'. An error
    in that power bends the angles more and more beyond the data, where a wrong scale does not.
    """

    def __init__(self, problem: PredictProblem, run: Run) -> None:
        super().__init__()
        columns, count = problem.inputs.T, 2 * math.isqrt(len(problem.inputs))
        origins = {at: origin_of(columns[at], column) for at, column in problem.measured.items()}
        tails = [hill(np.abs(columns[at] - origin), count) for at, origin in origins.items()]
        scales, shapes = np.transpose(tails)
        lighter = np.median(np.log(shapes)) - np.log(shapes)
        powers = np.exp(np.where(np.abs(lighter) > 3 / math.sqrt(count), lighter, 0))
        self.places = nn.Buffer(run.tensor(list(origins)))
        self.origins = nn.Buffer(run.tensor(list(origins.values())))
        self.scales = nn.Buffer(run.tensor(scales))
        self.powers = nn.Buffer(run.tensor(powers))
        self.log_radii = in_chunks(self._log_radius, run.tensor(problem.inputs)).cpu().numpy()
        """The log radii of the training rows."""

    def _log_radius(self, inputs: Tensor) -> Tensor:
        return self(inputs)[0][:, 0]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        offsets = (inputs.index_select(1, self.places) - self.origins) / self.scales
        logs = offsets.abs().clamp(_TINY, 1e30).log() * self.powers
        largest = logs.amax(dim=1, keepdim=True)
        relative = (logs - largest).exp()
        length = relative.square().sum(dim=1, keepdim=True).sqrt()
        return largest + length.log(), offsets.sign() * relative / length
