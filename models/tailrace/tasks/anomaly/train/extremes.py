"""What `damex` and `angular` share: a row as a radius and a direction on Pareto margins."""

import math

import torch
from torch import Tensor, nn

from tailrace.tasks.anomaly.options import ExtremeOptions
from tailrace.tasks.anomaly.train.contract import Sample
from tailrace.tasks.anomaly.train.margins import MOST_ROWS, LaplaceMargins

_SIDES = {"upper": {"high": 1.0}, "lower": {"low": -1.0}, "both": {"high": 1.0, "low": -1.0}}
# The direction starts to count at a tenth of the radius that makes a row extreme.
_FADE = math.log(10)


class PolarExtremes(nn.Module):
    """Works in logarithms: a `size` is the log of a value on the Pareto scale, less log 2."""

    def __init__(self, sample: Sample, options: ExtremeOptions) -> None:
        super().__init__()
        rows, sides = sample.rows[:MOST_ROWS], _SIDES[options.tail]
        self.margins = LaplaceMargins(rows)
        self.names = [f"{name} {side}" for side in sides for name in sample.names]
        unit = torch.eye(rows.shape[1])
        self.sides = nn.Buffer(torch.cat([sign * unit for sign in sides.values()], dim=1))
        sizes = (self.margins(rows) @ self.sides).relu()
        count = min(len(rows) // 4, 3 * math.isqrt(len(rows)))
        radii, extreme = sizes.amax(dim=1).topk(count)
        self.threshold = float(radii[-1])
        self.seen = sizes[extreme]
        """The sizes of the extreme training rows."""

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The sizes; the radius on either side; how much the direction counts; and the blame.

        In the bulk only the radius counts, so those rows are ranked too, and get valid p-values.
        """
        values = self.margins(rows)
        sizes, lengths = (values @ self.sides).relu(), values.abs()
        weight = ((sizes.amax(dim=1, keepdim=True) - self.threshold) / _FADE + 1).clamp(0.0, 1.0)
        return sizes, lengths.amax(dim=1, keepdim=True), weight, values * lengths
