"""Extrapolate a target along one tail of one column, as a straight line on Laplace margins.

Beyond a threshold, a column's Laplace value is its `depth` in a GPD tail. A target whose own
Laplace value is linear in that, with slope a, is a + b (exp(rate depth) - 1) / rate, where the rate
is a times the shape of the target's tail. The rate is fitted here as one number, because the errors
of a slope and a shape that are estimated apart would multiply.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from tailrace.tails.formulas import Array, gpd_excess, gpd_log_survival
from tailrace.tasks.predict.train.region import hill, usual_share
from tailrace.training.layers.tail import FEWEST_EXCESSES, fit_above

_WIDE_SHARE = 0.35
_FEWEST_IN_TAIL = 25
_MOST_ROWS = 2000
# The log-likelihood that a curve must gain over a simpler one.
_FOR_SLOPE = 3.0
_FOR_BEND = 1.0
_FOR_MARGIN = 4.0
_FOR_NARROWING = 4.0
# Noise in the target makes its tail look lighter than its trend is.
_HILL_ROOM = 2.5
_USUAL_POWER = 1.5
_LARGEST_EXPONENT = 50.0


def growth(excess: Array, scale: Array, shape: Array, rate: Array, deepest: Array) -> Array:
    depth = -gpd_log_survival(excess, scale, shape)
    return gpd_excess(-depth.clip(max=deepest), 1.0, rate)


class GrowthCurve(NamedTuple):
    """A curve in a column that is mirrored so that this end is its upper one."""

    threshold: float
    scale: float
    shape: float
    rate: float
    slope: float = 1.0
    intercept: float = 0.0

    @property
    def deepest(self) -> float:
        """Keeps the growth finite in float32."""
        return _LARGEST_EXPONENT / max(self.rate, 1e-14)

    @property
    def prior_penalty(self) -> float:
        """Minus the log prior of the power. Rows in a short range cannot rule a wild one out."""
        return ((self.rate / self.shape - 1) / _USUAL_POWER) ** 2 / 2 if self.shape else 0.0

    def rise(self, values: np.ndarray) -> np.ndarray:
        excess = np.maximum(values - self.threshold, -0.999 * self.scale / max(self.shape, 1e-9))
        return self.slope * growth(excess, self.scale, self.shape, self.rate, self.deepest)


def fit_end(x: np.ndarray, y: np.ndarray, origin: float) -> GrowthCurve | None:
    """The median of y at the upper end of x, or None if it shows no trend there."""
    share = max(usual_share(len(x)), _FEWEST_IN_TAIL / len(x))
    start, threshold = np.quantile(x, [1 - max(_WIDE_SHARE, share), 1 - share])
    origin = origin if origin < start else float(np.median(x))
    start, threshold = max(start, origin), max(threshold, origin)
    if len(np.unique(x[x > threshold])) < FEWEST_EXCESSES:
        return None
    threshold = float(x[x > threshold].min())
    # On Laplace margins the slope is at most 1, so nothing grows faster than the target's own tail.
    steepest = _HILL_ROOM * hill(np.abs(y - np.median(y)), round(share * len(y)))[1]
    order = np.argsort(-x, kind="stable")
    wide, narrow = _thinned(order[: np.sum(x > start)]), _thinned(order[: np.sum(x >= threshold)])
    if not (_may_trend(y[wide]) or _may_trend(y[narrow])):
        return None
    margins = _margins(x, threshold, origin)
    near = _CurveSearch(x[narrow], y[narrow], margins, steepest)
    far = _CurveSearch(x[wide], y[wide], margins, steepest)
    # More rows give a surer curve, unless the outer ones plainly follow another.
    rows = near if near.gain(near.best, far.best) > _FOR_NARROWING else far
    level = margins[0]._replace(slope=0.0, intercept=float(np.median(rows.y)))
    return rows.best if rows.gain(rows.best, level) > _FOR_SLOPE else None


def _may_trend(outer_first: np.ndarray) -> bool:
    """A quick rank test for a trend, which spares most irrelevant columns the curve fitting."""
    count = len(outer_first)
    depths, ranks = -np.log(np.arange(1, count + 1)), rankdata(outer_first) - (count + 1) / 2
    return bool(abs(depths @ ranks) > 2 * depths.std() * np.linalg.norm(ranks))


def _thinned(outer_first: np.ndarray) -> np.ndarray:
    half = _MOST_ROWS // 2
    return np.append(outer_first[:half], outer_first[half :: 1 + len(outer_first) // half])


def _margins(x: np.ndarray, threshold: float, origin: float) -> list[GrowthCurve]:
    """Tails for the column: Pareto from its origin, exponential, and the fitted GPD."""
    beyond = x[x > threshold]
    shape = max(float(np.log((beyond - origin) / (threshold - origin)).mean()), 0.01)
    margins = [GrowthCurve(threshold, shape * (threshold - origin), shape, shape)]
    margins.append(GrowthCurve(threshold, float(beyond.mean() - threshold), 0.0, 0.0))
    if (tail := fit_above(x, threshold)) and tail.shape > 0.02:
        margins.append(GrowthCurve(threshold, tail.scale, tail.shape, tail.shape))
    return margins


class _CurveSearch:
    """The rows of one window and the `best` curve for them: a straight one, unless it is beaten."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, margins: list[GrowthCurve], steepest: float
    ) -> None:
        self.x, self.y, self.steepest, self.spread = x, y, steepest, np.ones(len(x))
        self._weigh(self._search(margins[0]), margins[0])
        straight = self._fitted([margins[0]])
        bent = self._search(margins[0])
        self.best = bent if self.gain(bent, straight) > _FOR_BEND else straight
        for margin in margins[1:]:
            if self.gain(other := self._search(margin), self.best) > _FOR_MARGIN:
                self.best = other

    def gain(self, curve: GrowthCurve, over: GrowthCurve) -> float:
        """The gain in log-likelihood under Student errors, without the row that gains most."""
        new, old = (np.abs(self._errors(end)) / self.spread for end in (curve, over))
        unit = max(float(np.median(new)) / 0.74, float(old.mean()) * 1e-4, 1e-12)
        gains = 2.5 * np.log((4 + (old / unit) ** 2) / (4 + (new / unit) ** 2))
        return float(gains.sum() - gains.max()) - curve.prior_penalty + over.prior_penalty

    def _errors(self, end: GrowthCurve) -> np.ndarray:
        return self.y - end.intercept - end.rise(self.x)

    def _weigh(self, curve: GrowthCurve, margin: GrowthCurve) -> None:
        """Downweight the outer rows if the noise grows outwards."""
        depth, sizes = margin._replace(rate=0.0).rise(self.x).clip(-1), np.abs(self._errors(curve))
        logs = np.log(sizes + 0.1 * np.median(sizes) + 1e-12)
        widening = float(np.cov(depth, logs)[0, 1] / depth.var())
        if widening > 2 * logs.std() / (depth.std() * math.sqrt(len(depth))):
            self.spread = np.exp(min(widening, self.steepest) * depth)

    def _search(self, margin: GrowthCurve) -> GrowthCurve:
        low, high = -max(margin.shape, 0.2), max(self.steepest, margin.shape)
        rates, step = np.linspace(low, high, 17, retstep=True)
        for _ in range(3):
            best = self._fitted([margin._replace(rate=float(rate)) for rate in rates])
            rates = np.clip(best.rate + np.linspace(-step, step, 7), low, high)
            step /= 3
        return best

    def _fitted(self, curves: list[GrowthCurve]) -> GrowthCurve:
        """The one of `curves` that is nearest in absolute error, with its slope and intercept."""
        depth = curves[0]._replace(rate=0.0).rise(self.x)
        rates = np.array([[curve.rate] for curve in curves])
        rises = gpd_excess(-np.minimum(depth, [[curve.deepest] for curve in curves]), 1.0, rates)
        errors = np.broadcast_to(np.abs(self.y - np.median(self.y)) / self.spread, rises.shape)
        for _ in range(12):
            floor = 0.05 * np.median(errors, axis=1, keepdims=True) + 1e-12
            weights = 1 / (np.maximum(errors, floor) * self.spread**2)
            weights /= weights.sum(axis=1, keepdims=True)
            middle, mean = np.vecdot(weights, rises)[:, None], (weights @ self.y)[:, None]
            centred = rises - middle
            slopes = (weights * centred) @ self.y / (np.vecdot(weights, centred**2) + 1e-300)
            errors = np.abs(self.y - mean - slopes[:, None] * centred) / self.spread
        misfits = len(self.y) * np.log(errors.sum(axis=1) + 1e-300)
        at = int(np.argmin(misfits + [curve.prior_penalty for curve in curves]))
        intercept = mean[at, 0] - slopes[at] * middle[at, 0]
        return curves[at]._replace(slope=float(slopes[at]), intercept=float(intercept))
