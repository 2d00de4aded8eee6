"""Tables whose joint tails are known, with Student margins of 4 degrees of freedom."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from testbed.simulators.regression import logistic_copula

Uniforms = Callable[[int, int, np.random.Generator], np.ndarray]


def _falling_correlation(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    """Normal rows whose correlation falls from 0.7 for neighbours to 0.3."""
    apart = np.abs(np.subtract.outer(*2 * [np.arange(columns)]))
    root = np.linalg.cholesky(0.3 + 0.7 * (4 / 7) ** apart)
    return random.standard_normal((rows, columns)) @ root.T


def gaussian(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    return ndtr(_falling_correlation(rows, columns, random))


def student(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    scale = np.sqrt(4 / random.chisquare(4, (rows, 1)))
    return stdtr(4, scale * _falling_correlation(rows, columns, random))


def logistic(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    return logistic_copula(rows, columns, 2, random)


def husler_reiss(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    """Max-stable along a line, with a variogram of 1 + |i - j| / 2 between columns i and j.

    The spectral functions are scaled to sum to 1, so the simulation is exact and stops by itself
    (Dieker and Mikosch, 2015).
    """
    maxima, arrival = np.zeros((rows, columns)), np.zeros(rows)
    open_rows, places = np.arange(rows), np.arange(columns)
    while count := len(open_rows):
        arrival[open_rows] += random.exponential(size=count)
        walk, own = random.standard_normal((2, count, columns)) * np.sqrt(0.5)
        apart = np.abs(places - random.integers(columns, size=(count, 1)))
        spectral = np.exp(walk.cumsum(axis=1) + own - ((apart > 0) + apart / 2) / 2)
        reach = columns / arrival[open_rows]
        spectral *= (reach / spectral.sum(axis=1))[:, None]
        maxima[open_rows] = np.maximum(maxima[open_rows], spectral)
        open_rows = open_rows[reach > maxima[open_rows].min(axis=1)]
    return np.exp(-1 / maxima)


def mixed(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    """Logistic columns and correlated Gaussian ones: pairs with and without tail dependence."""
    first = logistic(rows, (columns + 1) // 2, random)
    lean = 0.5 * ndtri(first[:, :1])
    rest = ndtr(lean + np.sqrt(0.75) * _falling_correlation(rows, columns // 2, random))
    return np.hstack([first, rest])


def blocks(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    """Logistic, Student and Gaussian thirds that are independent of each other."""
    sizes = [len(part) for part in np.array_split(np.arange(columns), 3)]
    kinds = zip((logistic, student, gaussian), sizes, strict=True)
    return np.hstack([kind(rows, size, random) for kind, size in kinds if size])


TRUTHS: dict[str, Uniforms] = {
    "logistic": logistic,
    "husler-reiss": husler_reiss,
    "gaussian": gaussian,
    "student": student,
    "mixed": mixed,
    "blocks": blocks,
}


def with_margins(uniforms: np.ndarray) -> np.ndarray:
    """Student quantiles, which have a closed form at 4 degrees of freedom."""
    root = np.sqrt(4 * uniforms * (1 - uniforms)).clip(1e-150, 1)
    return 2 * np.sign(uniforms - 0.5) * np.sqrt((np.cos(np.arccos(root) / 3) / root - 1).clip(0))
