"""`evm`: the Extreme Value Machine (Rudd and others), for rows with class labels.

Each training row gets a Weibull distribution for its margin: half its distance to rows of other
classes. It includes a new row at distance d with probability exp(-(d / scale) ** shape). The raw
score is the mean log(-log) of the four highest such probabilities, and those four vote on the
class.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tailrace.tasks.anomaly.options import EvmOptions
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.tasks.anomaly.train.neighbours import mean_blame, measure, rows_per_run
from tailrace.training.layers.networks import dense
from tailrace.training.run import Run

_VOTERS = 4
_CANDIDATES_PER_ROW_KEPT = 2
# Tied margins have an infinite shape, and a row shared by two classes a margin of 0.
_SHAPES = (1.0, 30.0)
_LEAST_DISTANCE = 1e-3
_BISECTIONS = 12
_COVERS = 0.5


class ExtremeValueMachine(nn.Module):
    def __init__(self, vectors: Tensor, shapes: Tensor, scales: Tensor, members: Tensor) -> None:
        super().__init__()
        self.vectors = nn.Buffer(vectors)
        self.shapes = nn.Buffer(shapes[:, None])
        self.shifts = nn.Buffer((shapes * scales.log())[:, None])
        self.members = nn.Buffer(members)
        self.squares = dense(-2 * vectors.T, vectors.square().sum(dim=1))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        squares = self.squares(rows) + (rows * rows).sum(dim=1, keepdim=True)
        logs = (squares.relu() + _LEAST_DISTANCE**2).log()
        rough = self.shifts.T - logs * (self.shapes.T / 2)
        chosen = rough.topk(min(_VOTERS, len(self.vectors)), dim=1).indices
        offsets, distances = measure(rows, self.vectors, chosen)
        look_up = nn.functional.embedding
        logs = (distances * distances + _LEAST_DISTANCE**2).log()[:, :, None] / 2
        hazards = look_up(chosen, self.shapes) * logs - look_up(chosen, self.shifts)
        votes = ((-hazards).softmax(dim=1) * look_up(chosen, self.members)).sum(dim=1)
        return hazards.mean(dim=1), mean_blame(offsets), votes


def fit(sample: Sample, options: EvmOptions, run: Run) -> Scorer:
    assert sample.classes is not None
    count = int(sample.classes.max()) + 1
    sample = sample.where(
        _in_turns(sample.classes, _CANDIDATES_PER_ROW_KEPT * options.reference_rows)
    )
    rows, classes = sample.rows, torch.tensor(sample.classes)
    distances = torch.cdist(rows.double(), rows.double()).float().clamp_(_LEAST_DISTANCE)
    alike = classes[:, None] == classes
    nearest = min(options.tail_size, len(rows))
    margins = distances.masked_fill(alike, torch.inf).topk(nearest, largest=False).values / 2
    shapes, scales = fit_weibulls(margins)

    reach = scales * np.log(1 / _COVERS) ** (1 / shapes)
    kept = _cover_first((alike & (distances <= reach[:, None])).numpy(), options.reference_rows)
    members = nn.functional.one_hot(classes[kept], count).float()
    return Scorer(
        ExtremeValueMachine(rows[kept], shapes[kept], scales[kept], members),
        holds_training_rows=True,
        rows_per_run=rows_per_run(len(kept)),
    )


def _in_turns(classes: np.ndarray, most: int) -> np.ndarray:
    """The indices of `most` rows, taken from each class in turn so that none is left out."""
    order = np.argsort(classes, kind="stable")
    places = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[np.argsort(places, kind="stable")[:most]]


def fit_weibulls(margins: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest shape and scale for each row's finite margins, all rows at once."""
    margins = margins.clone()
    margins[:, 0].nan_to_num_(posinf=1.0)  # A fold may hold a single class.
    used = margins.isfinite()
    logs, counts = margins.log().where(used, 0), used.sum(dim=1)
    means = logs.sum(dim=1) / counts
    logs -= means[:, None]
    low, high = (torch.full((len(margins),), limit) for limit in _SHAPES)
    for _ in range(_BISECTIONS):
        shapes = (low * high).sqrt()
        powers = (shapes[:, None] * logs).where(used, -torch.inf)
        too_high = (powers.softmax(dim=1) * logs).sum(dim=1) > 1 / shapes
        low, high = low.where(too_high, shapes), shapes.where(too_high, high)
    return shapes, (means + (powers.logsumexp(dim=1) - counts.log()) / shapes).exp()


def _cover_first(covers: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` rows: a greedy set cover of all, and then the others in their order."""
    gains, uncovered = covers.sum(axis=1), np.ones(len(covers), dtype=bool)
    chosen: list[int] = []
    while len(chosen) < most < len(covers) and gains.any():
        chosen.append(int(gains.argmax()))
        covered = covers[chosen[-1]] & uncovered
        gains -= covers[:, covered].sum(axis=1)
        uncovered &= ~covered
    return np.array([*dict.fromkeys([*chosen, *range(len(covers))])][:most])
