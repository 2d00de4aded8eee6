"""`knn`: a row's raw score is its mean distance to the nearest training rows."""

from torch import Tensor, nn

from tailrace.tasks.anomaly.options import KnnOptions
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.tasks.anomaly.train.neighbours import Neighbours, mean_blame, without_spare_copies
from tailrace.training.run import Run


class NeighbourDistance(nn.Module):
    def __init__(self, neighbours: Neighbours) -> None:
        super().__init__()
        self.neighbours = neighbours

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        offsets, distances = self.neighbours(rows)
        return (distances.mean(dim=1, keepdim=True) + 0.1).log(), mean_blame(offsets)


def fit(sample: Sample, options: KnnOptions, run: Run) -> Scorer:
    kept = without_spare_copies(sample.rows, options.neighbours, options.reference_rows)
    neighbours = Neighbours(sample.rows[kept], options.neighbours)
    return Scorer(
        NeighbourDistance(neighbours),
        holds_training_rows=True,
        rows_per_run=neighbours.rows_per_run,
    )
