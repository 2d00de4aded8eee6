"""Levels of a record in which many years have a maximum of 0."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tailrace.tails.distributions.body import Body
from tailrace.tails.fit.fitted_tail import FittedTail
from tailrace.tails.intervals.curve import LevelCurve

_FITTED_SHARE = 2 / 3  # of the wet years; the others are censored with the dry ones


def has_dry_years(fit: FittedTail) -> bool:
    """Whether a tenth or more of the maxima are 0, and none is less."""
    maxima = fit.extremes
    if fit.exceedances or fit.given.tail == "lower" or maxima.min() != 0:
        return False
    # Bulletin 17C has its own treatment of zeros, until they are the majority.
    fewest = maxima.size // (2 if fit.distribution == "lp3" else 10)
    return bool(np.count_nonzero(maxima == 0) > max(2, fewest))


@dataclass(frozen=True)
class DryYearsCurve(LevelCurve):
    """Rare levels are fitted. Common ones are counted, since the fit knows them only as small."""

    extremes: np.ndarray = field(kw_only=True)
    """Largest first."""

    @cached_property
    def _joint(self) -> tuple[float, float]:
        """The log rate at which counting takes over, and the fitted level there."""
        log_rate = self._log_rates(_FITTED_SHARE * np.mean(self.extremes > 0))
        return float(log_rate), max(0.0, float(self.limits.estimates(np.array([log_rate]))[0]))

    def _log_rates(self, chances: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(-np.log1p(-chances)) + self.limits.model.log_units

    def rows(self, log_rates: np.ndarray, score: float | None) -> np.ndarray:
        common, rows = log_rates > self._joint[0], np.empty((log_rates.size, 3))
        rows[~common] = super().rows(log_rates[~common], score)
        chances = -np.expm1(-np.exp(log_rates[common] - self.limits.model.log_units))
        rows[common] = Body.of(self.extremes).interval(chances, score or 0, False)
        rows[common, :2] = np.minimum(rows[common, :2], self._joint[1])
        return rows

    def log_rates(self, levels: np.ndarray) -> np.ndarray:
        counted = self._log_rates(np.searchsorted(-self.extremes, -levels) / self.extremes.size)
        common = np.where(levels < 0, math.inf, np.maximum(counted, self._joint[0]))
        return np.where(levels < self._joint[1], common, super().log_rates(levels))

    def predictive(self, log_rates: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return np.where(log_rates > self._joint[0], levels, super().predictive(log_rates, levels))
