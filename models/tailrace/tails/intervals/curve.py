"""The return-level curve: levels against log rates of exceedance, with intervals."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tailrace.errors import InputError
from tailrace.tails.distributions.body import Body
from tailrace.tails.intervals.limits import ConfidenceLimits

_RAREST_LOG_RATE = -35.0
_COMMONEST_LOG_RATE = 3.0


@dataclass(frozen=True)
class LevelCurve:
    """The fitted tail, and below its threshold the data themselves if they were kept."""

    limits: ConfidenceLimits
    threshold: float | None = None
    body: Body | None = None
    log_observations: float = 0.0
    """The log of the number of observations per unit of time."""
    inflation: float = 1.0
    """How much wider intervals must be because exceedances come in clusters."""
    ceiling: float = math.inf
    """A limit at which values pile up. The body, if there is one, then gives every answer."""

    @cached_property
    def edge(self) -> float:
        """The log rate of exceeding the threshold: the tail model ends there."""
        if self.threshold is None:
            return math.inf
        if self.body is not None and self.ceiling < math.inf:
            return -math.inf
        return float(self.limits.model.log_rates(np.array([self.threshold]))[0])

    def lacks(self, log_rates: np.ndarray) -> np.ndarray:
        """Whether each level would fall short of the threshold, with no body to give it."""
        return (log_rates >= self.edge - 1e-9) & (self.body is None)

    def rows(self, log_rates: np.ndarray, score: float | None) -> np.ndarray:
        """Estimate, lower and upper limit for each rate; without a normal `score`, no limits."""
        edge, shortfall = self.edge, self.limits.shortfall
        in_tail = log_rates < edge - 1e-9
        rows = np.full((log_rates.size, 3), np.nan)
        if score is None:
            with np.errstate(over="ignore"):
                rows[in_tail, 0] = self.limits.estimates(log_rates[in_tail])
        elif in_tail.any():
            rows[in_tail] = self.limits.interval(log_rates[in_tail], score * self.inflation)
        if self.body is not None and (near := log_rates > edge - 1).any():
            chances = np.minimum(np.exp(log_rates[near] - self.log_observations), 1.0)
            counted = self.body.interval(chances, (score or 0) * self.inflation, shortfall)
            # Close to the threshold the tail model cannot give a limit that lies below it.
            counted[:, 1] = np.fmin(counted[:, 1], rows[near, 1])
            rows[near, 1] = counted[:, 1]
            rows[~in_tail] = counted[~in_tail[near]]
        if np.isnan(rows[:, 0]).any():
            raise InputError("this fit has no level that rare: the numbers overflow")
        return np.minimum(rows, self.ceiling)

    def log_rates(self, levels: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            log_rates = self.limits.model.log_rates(levels)
        if self.body is not None and self.threshold is not None:
            counted = np.log(self.body.chances(levels)) + self.log_observations
            log_rates = np.where(levels < self.threshold, counted, log_rates)
        return log_rates

    def log_rate_limits(self, level: float, score: float) -> tuple[float, float]:
        """The highest and the lowest log rate whose interval holds `level`."""
        from scipy.optimize import brentq

        commonest = self.edge - 1e-3 if self.body is None else self.log_observations - 1e-3
        if self.threshold is None:
            commonest = self.limits.model.log_units + _COMMONEST_LOG_RATE
        ends = self.rows(np.array([commonest, _RAREST_LOG_RATE]), score)
        size = abs(level - ends[0, 0]) or 1.0

        def gap(log_rate: float, column: int) -> float:
            return math.atan((self.rows(np.array([log_rate]), score)[0, column] - level) / size)

        def crossing(column: int) -> float:
            if ends[0, column] >= level:
                return commonest
            if ends[1, column] <= level:
                return -math.inf
            return brentq(gap, _RAREST_LOG_RATE, commonest, args=(column,), xtol=1e-4)

        return crossing(2), crossing(1)

    def predictive(self, log_rates: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The predictive levels that go with the estimated `levels`. They are never lower."""
        predictive, in_tail = levels.copy(), log_rates < self.edge - 1e-9
        if in_tail.any():
            predictive[in_tail] = self.limits.predictive(log_rates[in_tail], self.inflation)
        return np.minimum(np.fmax(predictive, levels), self.ceiling)


@dataclass(frozen=True)
class CountedCurve(LevelCurve):
    """An empirical curve, for extremes that pile up at a limit that cannot be exceeded."""

    extremes: np.ndarray = field(kw_only=True)
    """Largest first."""
    log_count: float = field(kw_only=True)
    """The log of their number per unit of time."""

    def rows(self, log_rates: np.ndarray, score: float | None) -> np.ndarray:
        shares = np.exp(log_rates - self.log_count)
        chances = -np.expm1(-shares) if self.threshold is None else np.minimum(shares, 1.0)
        score = (score or 0) * self.inflation
        rows = Body.of(self.extremes).interval(chances, score, self.limits.shortfall)
        if self.body is not None:
            common = log_rates >= self.edge - 1e-9
            rows[common] = super().rows(log_rates[common], score / self.inflation)
        return np.minimum(rows, self.extremes[0])

    def log_rates(self, levels: np.ndarray) -> np.ndarray:
        """The log rate of reaching each level, since the limit itself is never exceeded."""
        chances = np.searchsorted(-self.extremes, -levels, "right") / self.extremes.size
        with np.errstate(divide="ignore"):
            if self.threshold is None:
                return np.log(-np.log1p(-chances)) + self.log_count
            counted = np.log(chances) + self.log_count
        return np.where(levels < self.threshold, super().log_rates(levels), counted)

    def log_rate_limits(self, level: float, score: float) -> tuple[float, float]:
        """Wilson's interval of the share of the extremes that reach `level`."""
        if self.threshold is not None and level < self.threshold:
            return super().log_rate_limits(level, score)
        size, square = self.extremes.size, (score * self.inflation) ** 2
        count = np.count_nonzero(self.extremes >= level)
        each = 1 / size if self.threshold is None else 0.0  # the number of peaks is not fixed
        spread = math.sqrt(square * (count * (1 - count * each) + square / 4)) * np.array([1, -1])
        rates = (count + square / 2 + spread) / (1 + square * each) / size
        if self.threshold is None:
            rates = -np.log1p(-np.minimum(rates, 1 - 1e-12))
        with np.errstate(divide="ignore"):
            highest, lowest = np.log(np.maximum(rates, 0)) + self.log_count
        return highest, lowest

    def predictive(self, log_rates: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return levels
