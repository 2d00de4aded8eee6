"""The body of a distribution, for levels below an automatic threshold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_KNOTS = 400


@dataclass(frozen=True)
class Body:
    """A sketch of the sorted values, largest first, that is finest at the extreme end."""

    ranks: np.ndarray
    values: np.ndarray
    means: np.ndarray
    """The mean of the values up to each rank."""
    squares: np.ndarray
    """Their variance."""

    @classmethod
    def of(cls, ordered: np.ndarray) -> Self:
        ranks = np.unique(np.geomspace(1, ordered.size, _KNOTS).round().astype(np.int64))
        values, starts = ordered[ranks - 1], np.append(0, ranks[:-1])
        with np.errstate(over="ignore", invalid="ignore"):
            apart = ordered - ordered[0]
            means = np.add.reduceat(apart, starts).cumsum() / ranks
            squares = np.add.reduceat(np.square(apart, out=apart), starts).cumsum() / ranks
            return cls(ranks, values, means + ordered[0], np.maximum(squares - means**2, 0))

    def interval(self, chances: np.ndarray, score: float, shortfall: bool) -> np.ndarray:
        """Rows of estimate, lower and upper limit, for the level exceeded with each chance."""
        ranks = chances * self.ranks[-1]
        level = np.interp(ranks + 0.5, self.ranks, self.values)
        signs = np.array([0, -score, score])
        if not shortfall:
            moved = ranks[:, None] + 0.5 - np.sqrt(ranks * (1 - chances))[:, None] * signs
            return np.interp(moved, self.ranks, self.values)
        mean = np.interp(ranks, self.ranks, self.means)
        variance = np.interp(ranks, self.ranks, self.squares) + (1 - chances) * (mean - level) ** 2
        return mean[:, None] + np.sqrt(variance / ranks)[:, None] * signs

    def chances(self, levels: np.ndarray) -> np.ndarray:
        """The share of the values above each level."""
        return np.interp(-levels, -self.values, self.ranks - 0.5) / self.ranks[-1]
