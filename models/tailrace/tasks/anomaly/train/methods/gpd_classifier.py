"""`gpd-classifier`: the two tests of Vignotto and Engelke on a row's smallest distances.

Inside the support, the distances to training rows have a lower tail with shape -1/dimension.
Outside it, their Hill estimate tends to 0. Where rows are merely sparse, the radius within which
one training row is expected is large. A row's raw score is the more extreme of the two.
"""

import math

import torch
from torch import Tensor, nn

from tailrace.tasks.anomaly.options import GpdClassifierOptions
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.tasks.anomaly.train.neighbours import Neighbours, mean_blame
from tailrace.training.layers.networks import dense, log_sum_exp
from tailrace.training.run import Run

_ROWS_PROBED = 1024
# Each distance grows by this much for each place in the order, so that ties have logarithms.
_TIE_BREAK = 1e-3
# The shape is held below this: float32 cannot tell the distances of a far row apart.
_FLATTEST = -0.01


class DistanceTail(nn.Module):
    def __init__(self, neighbours: Neighbours) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.breaks = nn.Buffer(_TIE_BREAK * torch.arange(1.0, neighbours.count + 1))
        typical = self.statistics(neighbours.of_reference(_ROWS_PROBED)[1])
        middle, high = typical.quantile(torch.tensor([0.5, 0.99]), dim=0)
        spread = (high - middle).clamp(0.1)
        # This puts both on one scale, as rejecting at a common level does.
        self.level = dense(torch.diag(1 / spread), -middle / spread)

    def statistics(self, distances: Tensor) -> Tensor:
        """Rows by -log(-shape) and log(radius)."""
        logs = (distances + self.breaks).log()
        farthest = logs[:, -1:]
        shape = (logs[:, :-1].mean(dim=1, keepdim=True) - farthest).clamp(max=_FLATTEST)
        radius = farthest + shape * math.log(self.neighbours.count - 1)
        return torch.cat([-(-shape).log(), radius], dim=1)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        offsets, distances = self.neighbours(rows)
        levels = self.level(self.statistics(distances))
        # A soft maximum, so that the radius still counts once the shape has stopped rising.
        return log_sum_exp(3 * levels, 1), mean_blame(offsets)


def fit(sample: Sample, options: GpdClassifierOptions, run: Run) -> Scorer:
    reference = sample.rows[: options.reference_rows]
    neighbours = Neighbours(reference, min(options.neighbours + 1, len(reference) - 1))
    return Scorer(
        DistanceTail(neighbours), holds_training_rows=True, rows_per_run=neighbours.rows_per_run
    )
