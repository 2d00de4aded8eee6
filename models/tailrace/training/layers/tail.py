"""GPD tails without covariates, for margins, calibrators and starting values."""

import math
from typing import NamedTuple

import numpy as np

from tailrace.bundle.manifest import Column
from tailrace.tails.distributions import optimise

FEWEST_EXCESSES = 10
_FEWEST_DISTINCT = 3
# Values closer than this, relative to their size, are one value: float32 rounding parts them.
TIED = 1e-5


class GpdTail(NamedTuple):
    threshold: float
    scale: float
    shape: float
    rate: float
    """The share of values above the threshold."""

    def in_units(self, column: Column, sign: int) -> dict[str, float]:
        """For the manifest: a tail of `sign` times the standardised column, in the user's units."""
        threshold = column.center + sign * self.threshold * column.scale
        return self._replace(threshold=threshold, scale=self.scale * column.scale)._asdict()


def standard_bounds(column: Column, sign: int) -> tuple[float, float]:
    """The bounds of `sign` times the standardised column, rounded as its values are."""
    low = -math.inf if column.minimum is None else (column.minimum - column.center) / column.scale
    high = math.inf if column.maximum is None else (column.maximum - column.center) / column.scale
    low, high = (low, high) if sign > 0 else (-high, -low)
    return float(np.float32(low)), float(np.float32(high))


def fit_above(values: np.ndarray, threshold: float = 0.0) -> GpdTail | None:
    """The GPD of the values above `threshold`, or None if they are too few or too alike."""
    excesses = np.sort(values[values > threshold].astype(np.float64)) - threshold
    distinct = 1 + np.sum(np.diff(excesses) > TIED * np.abs(excesses[1:] + threshold))
    if len(excesses) < FEWEST_EXCESSES or distinct < _FEWEST_DISTINCT:
        return None
    scale, shape = optimise.fit_excesses(excesses, penalised="auto")
    return GpdTail(threshold, float(scale), float(shape), len(excesses) / len(values))


def fit_tail(ordered: np.ndarray, fraction: float) -> GpdTail | None:
    """The GPD of about the top `fraction` of sorted values, or None if they are too few or tied.

    The threshold lies halfway between two distinct values, so rounded data get unbiased excesses.
    """
    steps = np.flatnonzero(np.diff(ordered) > TIED * np.abs(ordered[1:]))
    above = len(ordered) - 1 - steps
    usable = (above >= FEWEST_EXCESSES) & (above <= 0.5 * len(ordered))
    if not usable.any():
        return None
    step = steps[usable][np.abs(np.log(above[usable] / (fraction * len(ordered)))).argmin()]
    return fit_above(ordered, (float(ordered[step]) + float(ordered[step + 1])) / 2)
