"""The search for a row's nearest training rows, which several methods share."""

import numpy as np
import torch
from torch import Tensor, nn

from tailrace.training.layers.networks import dense

# Distances to the reference rows, for this many rows at a time, should fit the processor's cache.
_DISTANCES_PER_RUN = 2**18
# The least squared distance, relative to a row's squared length, at which float32 ranks well.
_FLOAT32_RESOLVES = 5e-5
_ROWS_PROBED = 64


class Neighbours(nn.Module):
    def __init__(self, reference: Tensor, count: int) -> None:
        super().__init__()
        self.reference = nn.Buffer(reference.clone())
        self.count = min(count, len(reference))
        self.rows_per_run = rows_per_run(len(reference))
        # 2 x.r - r.r orders the reference rows r as their distance from x does.
        exact = reference.double() if _is_crowded(reference, self.count) else reference
        self.closeness = dense(2 * exact.T, -exact.square().sum(dim=1))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's offsets and distances from its neighbours, the nearest first."""
        closeness = self.closeness(rows.to(self.closeness.weight.dtype))
        return measure(rows, self.reference, closeness.topk(self.count, dim=1).indices)

    @torch.no_grad()
    def of_reference(self, rows: int) -> tuple[Tensor, Tensor]:
        """`forward` for the first reference rows, none of which is its own neighbour."""
        probes = self.reference[:rows]
        closeness = self.closeness(probes.to(self.closeness.weight.dtype))
        closeness.fill_diagonal_(-torch.inf)
        return measure(probes, self.reference, closeness.topk(self.count, dim=1).indices)


def measure(rows: Tensor, reference: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Offsets and distances by subtraction, since the expanded square loses small ones in
    float32."""
    offsets = rows[:, None] - nn.functional.embedding(chosen, reference)
    return offsets, torch.linalg.vector_norm(offsets, dim=2)


def mean_blame(offsets: Tensor) -> Tensor:
    """Each column's signed part in the squared distance from the neighbours' mean."""
    offset = offsets.mean(dim=1)
    return offset * offset.abs()


def rows_per_run(reference_rows: int) -> int:
    return max(16, _DISTANCES_PER_RUN // reference_rows)


def row_keys(rows: Tensor) -> np.ndarray:
    """One sortable value per row, equal for equal rows."""
    values = np.ascontiguousarray(rows.numpy() + 0.0)  # Adding 0 removes -0.
    return values.view(f"V{values[0].nbytes}").ravel()


def without_spare_copies(rows: Tensor, copies: int, most: int) -> np.ndarray:
    """The indices of the first `most` rows, keeping at most `copies` of each duplicate."""
    keys = row_keys(rows[: 4 * most])
    order = np.argsort(keys, kind="stable")
    spare = np.zeros(len(keys), dtype=bool)
    spare[order[copies:]] = keys[order[copies:]] == keys[order[:-copies]]
    return np.flatnonzero(~spare)[:most]


def _is_crowded(reference: Tensor, neighbours: int) -> bool:
    """Whether rows lie so close, as in tight clusters, that choosing neighbours takes float64."""
    probes = reference[:_ROWS_PROBED].double()
    distances = torch.cdist(probes, reference.double()).topk(neighbours, largest=False).values
    relative = distances[:, -1].square() / (probes.square().sum(dim=1) + 1e-30)
    return bool(((relative > 1e-12) & (relative < _FLOAT32_RESOLVES)).sum() > 1)
