"""`angular` (Thomas and others): minimum-volume sets for the directions of extreme rows.

Those sets are the level sets of the angular density, estimated here with a Gaussian kernel. The
raw score is -log(density / radius squared).
"""

import math

from torch import Tensor, nn

from tailrace.tasks.anomaly.options import ExtremeOptions
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.tasks.anomaly.train.extremes import PolarExtremes
from tailrace.training.run import Run

_BANDWIDTHS = (0.03, 0.05, 0.08, 0.12, 0.2, 0.3)
# No direction is taken to be rarer than this share of one extreme training row.
_LEAST_WEIGHT = 1e-4


class AngularDensity(nn.Module):
    def __init__(self, extremes: PolarExtremes, bandwidth: float) -> None:
        super().__init__()
        self.extremes, self.bandwidth = extremes, bandwidth
        self.angles = nn.Buffer(_angles(extremes.seen))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        sizes, radius, weight, blame = self.extremes(rows)
        near = _kernel(_angles(sizes), self.angles, self.bandwidth).sum(dim=1, keepdim=True)
        rarity = math.log(len(self.angles) + 1) - (near + _LEAST_WEIGHT).log()
        return 2 * radius + weight * rarity, blame


def _angles(sizes: Tensor) -> Tensor:
    """On the faces of the unit cube: each value on the Pareto scale over the row's largest."""
    return (sizes - sizes.amax(dim=1, keepdim=True)).exp()


def _kernel(angles: Tensor, known: Tensor, bandwidth: float) -> Tensor:
    offsets = angles[:, None] - known
    return ((offsets * offsets).sum(dim=2) * (-0.5 / bandwidth**2)).exp()


def _likeliest_bandwidth(angles: Tensor) -> float:
    """The bandwidth with the highest leave-one-out likelihood."""

    def likelihood(bandwidth: float) -> float:
        near = _kernel(angles, angles, bandwidth).fill_diagonal_(0).sum(dim=1) + _LEAST_WEIGHT
        return float(near.log().mean()) - (angles.shape[1] - 1) * math.log(bandwidth)

    return max(_BANDWIDTHS, key=likelihood)


def fit(sample: Sample, options: ExtremeOptions, run: Run) -> Scorer:
    angles = _angles(PolarExtremes(sample, options).seen)
    if angles.shape[1] > 4:
        run.warn(
            "many_columns",
            "Directions can be told apart in about 4 columns at most: with more, use `damex`.",
        )
    bandwidth = _likeliest_bandwidth(angles)

    def refit(rows: Sample) -> Scorer:
        module = AngularDensity(PolarExtremes(rows, options), bandwidth)
        return Scorer(module, True, max(16, 2**18 // angles.numel()), refit)

    return refit(sample)
