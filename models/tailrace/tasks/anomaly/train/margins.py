"""Marginal transforms: one that compresses heavy tails, and one to Laplace margins."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tailrace.training.layers.networks import dense

MOST_ROWS = 20_000
# Values are compressed from about this many robust standard deviations on.
_KNEE = 1.5
_NORMAL_MEDIAN_DEVIATION = 0.675
_MANY_TIES = 0.2
_RIDGE = 1e-3
_CELLS = 256
# Past a hard bound the tail probability falls by e over this distance, on the compressed scale.
_THINNEST_TAIL = 1 / 30


def robust_scales(rows: np.ndarray) -> np.ndarray:
    """A robust standard deviation of each standardised column, even of a tied one."""
    scales = np.ones_like(rows[0])
    for at, deviations in enumerate(np.abs(rows).T):
        if len(moved := deviations[deviations > 0]):
            scale = np.median(moved) / _NORMAL_MEDIAN_DEVIATION
            # In a mostly tied column one step must not look huge. In any other, the robust scale
            # only corrects for heavy tails.
            tied = len(moved) < (1 - _MANY_TIES) * len(rows)
            scales[at] = max(scale, 1) if tied else np.clip(scale, 1e-9, 1)
    return scales


def whitening(rows: Tensor) -> nn.Linear:
    """The layer after which a row's length is its Mahalanobis distance from `rows`."""
    mean = rows.double().mean(dim=0)
    covariance = (rows - mean).T @ (rows - mean) / len(rows)
    # Few rows for their columns show relations that are only chance.
    ridge = _RIDGE + (rows.shape[1] / len(rows)) ** 2
    covariance += torch.diag(ridge * covariance.diagonal() + 1e-5)
    weight = torch.linalg.cholesky(covariance).inverse().T
    return dense(weight.float(), (-mean @ weight).float()).requires_grad_(False)


class Compress(nn.Module):
    """Linear near a column's median and logarithmic far from it. No output exceeds about 60."""

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        scales = robust_scales(rows[:MOST_ROWS].numpy())
        self.knees = nn.Buffer(torch.from_numpy(_KNEE * scales))

    def forward(self, rows: Tensor) -> Tensor:
        return rows.sign() * (rows.abs() / self.knees + 1).log()


RarityFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given a column's sorted values and evenly spaced knots, a function's value at each knot."""


class Cells(nn.Module):
    """Finds each value's cell in an even grid over its column. The outer cells have no end."""

    def __init__(self, compressed: Tensor) -> None:
        super().__init__()
        self.ordered = np.sort(compressed[:MOST_ROWS].numpy().T.astype(np.float64), axis=1)
        low, high = self.ordered[:, :1], self.ordered[:, -1:]
        # Three spare cells at each end, so that a curve's last slope is that beyond the data.
        steps = np.maximum(high - low, 0.1) / (_CELLS - 6)
        self.knots = low + steps * (np.arange(_CELLS + 1) - 3)
        self.stretch = nn.Buffer(torch.tensor(1 / steps[:, 0]).float())
        self.shift = nn.Buffer(torch.tensor(-self.knots[:, 0] / steps[:, 0]).float())

    def forward(self, compressed: Tensor) -> Tensor:
        return (compressed * self.stretch + self.shift).clamp(0.0, _CELLS - 1.0).long()


class Curves(nn.Module):
    """One piecewise linear function per column, over its `Cells`."""

    def __init__(self, cells: Cells, curve: RarityFunction) -> None:
        super().__init__()
        values = np.array(list(map(curve, cells.ordered, cells.knots)))
        slopes = np.diff(values) / np.diff(cells.knots)
        intercepts = values[:, :-1] - slopes * cells.knots[:, :-1]
        self.intercepts = nn.Buffer(torch.tensor(intercepts.T.copy()).float())
        self.slopes = nn.Buffer(torch.tensor(slopes.T.copy()).float())

    def forward(self, compressed: Tensor, cells: Tensor) -> Tensor:
        return self.slopes.gather(0, cells) * compressed + self.intercepts.gather(0, cells)


def laplace_scale(ordered: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """-log of twice the tail probability, negative on the low side.

    The tail is empirical up to the most extreme few values and exponential from there, which on
    the compressed scale is a generalised Pareto tail. So records do not all look alike.
    """
    return _upper_surprise(ordered, knots) - _upper_surprise(-ordered[::-1], -knots[::-1])[::-1]


def _upper_surprise(ordered: np.ndarray, knots: np.ndarray) -> np.ndarray:
    count, peaks = len(ordered), math.isqrt(len(ordered))
    threshold = ordered[-peaks - 1]
    scale = max(ordered[-peaks:].mean() - threshold, _THINNEST_TAIL)
    # Looking one cell back keeps a tied value as common as it is throughout its cell.
    places = knots - (knots[1] - knots[0])
    at_least = count - np.searchsorted(ordered, np.minimum(places, threshold))
    surprise = np.log(count / (2 * at_least)).clip(0)
    return surprise + np.maximum(places - threshold, 0) / scale


class LaplaceMargins(nn.Module):
    """Rows to standard Laplace margins: exp of a value is on the Pareto scale, up to a factor 2."""

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.compress = Compress(rows)
        self.cells = Cells(self.compress(rows[:MOST_ROWS]))
        self.curves = Curves(self.cells, laplace_scale)

    def forward(self, rows: Tensor) -> Tensor:
        compressed = self.compress(rows)
        return self.curves(compressed, self.cells(compressed))
