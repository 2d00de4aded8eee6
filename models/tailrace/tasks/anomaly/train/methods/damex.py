"""`damex` (Goix, Sabourin and Clémençon): which columns are extreme together, and how often.

A row's face is its set of large columns. Its raw score is its log radius, less the log of the mass
of its face. Masses are smoothed by the Jaccard distance between faces, so unseen ones do not tie.
"""

import math

import torch
from torch import Tensor, nn

from tailrace.tasks.anomaly.options import DamexOptions
from tailrace.tasks.anomaly.schema import UNKNOWN
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.tasks.anomaly.train.extremes import PolarExtremes
from tailrace.training.layers.networks import log_sum_exp
from tailrace.training.run import Run

BULK = "bulk"

_SHARPNESS = 10.0
_MOST_GROUPS = 30
_FEWEST_ROWS_IN_GROUP = 3
_LEAST_SHARE_OF_GROUP = 0.02
# A row that shares less than this with every group, by Jaccard's index, is in none.
_LEAST_LIKENESS = 0.3
# Under this size a value is in the middle half of its column.
_LEAST_LARGE = math.log(2)


class Faces(nn.Module):
    def __init__(self, extremes: PolarExtremes, epsilon: float) -> None:
        super().__init__()
        self.extremes = extremes
        self.large = max(extremes.threshold + math.log(epsilon), _LEAST_LARGE)
        faces, counts = (extremes.seen > self.large).float().unique(dim=0, return_counts=True)
        # The empty face goes last, so that the first few are the groups.
        order = (counts * faces.any(dim=1)).argsort(descending=True, stable=True)
        faces, self.counts = faces[order], counts[order]
        common = self.counts >= max(_FEWEST_ROWS_IN_GROUP, _LEAST_SHARE_OF_GROUP * counts.sum())
        self.groups = min(int((common & faces.any(dim=1)).sum()), _MOST_GROUPS)
        self.faces = nn.Buffer(faces.T.contiguous())
        self.widths = nn.Buffer(faces.sum(dim=1) + 1e-6)
        self.log_masses = nn.Buffer((self.counts / counts.sum()).log() - _SHARPNESS)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes, radius, weight, blame = self.extremes(rows)
        face = (sizes > self.large).float()
        shared = face @ self.faces
        likeness = shared / (face.sum(dim=1, keepdim=True) + self.widths - shared)
        rarity = -log_sum_exp(self.log_masses + _SHARPNESS * likeness, 1)
        any_large = face.amax(dim=1, keepdim=True)
        affinity = [1 - any_large, _LEAST_LIKENESS * any_large]
        if self.groups:
            affinity.append(likeness[:, : self.groups])
        return radius + weight * rarity, blame, torch.cat(affinity, dim=1)

    def names(self) -> list[str]:
        return [
            ", ".join(name for name, large in zip(self.extremes.names, face, strict=True) if large)
            for face in self.faces.T[: self.groups].tolist()
        ]


def fit(sample: Sample, options: DamexOptions, run: Run) -> Scorer:
    faces = Faces(PolarExtremes(sample, options), options.epsilon)
    names, counts = faces.names(), faces.counts[: faces.groups].numpy()
    table = {"columns": names, "rows": counts, "share": counts / len(faces.extremes.seen)}
    return Scorer(faces, groups=[BULK, UNKNOWN, *names], tables={"extreme_together": table})
