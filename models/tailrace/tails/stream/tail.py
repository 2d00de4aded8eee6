"""The tail of a lane: a censored GPD fit, averaged over its own uncertainty.

With theta = shape / scale, log(1 + theta y) / theta is exponential (Grimshaw, 1993). Its rate
integrates out, which leaves the survival function (1 + log(1 + theta y) / (theta T)) ** (1 - m)
for m uncensored excesses of total exposure T. The tail is the mean of this over theta's
posterior. A single best fit ignores its own error, and alarms too often while a stream is young.
"""

import math
from typing import Any

import numpy as np

from tailrace.tails.compiled import inlined, inner
from tailrace.tails.stream.state import COMPONENTS, UPPER

MOST_CENSORED = 0.005
"""Whatever the false-alarm rate, no more than this share of ordinary points is censored."""

_FEWEST_EXCESSES = 5
_CLIFF = 8.0  # an excess this many times the next is taken for an outlier
# A young stream's alarm level is far out, and a value censored there must not pull the fit so far.
_CENSORED_REACH = 1.5
_TIED = 2.5
_PRIOR_SHAPE, _PRIOR_DEVIATION = 0.1, 0.65
_NEGLIGIBLE = 9.0  # in log posterior
_SMALLEST_P = 1e-300
_GOLDEN = 0.6180339887498949

_EXCESS, _WEIGHT, _EXACT = 0, 1, 2


@inner
def side_sign(side: int) -> float:
    return 1.0 if side == UPPER else -1.0


@inlined
def probability(lane: Any, side: int, above: tuple[float, float], value: float) -> float:
    """P(a point is at least this far out on `side`), given the value's `weights_above`."""
    if side_sign(side) * value > lane.edge[side]:
        return _tail_probability(lane, side, side_sign(side) * value)
    at_least, more_than = above
    beyond = at_least if side == UPPER else lane.frozen_total - more_than
    return (beyond + 1) / (lane.frozen_total + 1)


@inner
def refit(lane: Any, side: int, rate: float) -> None:
    """Fit one side of a frozen lane, and find the level beyond which the chance is below `rate`."""
    censoring_rate = min(rate, MOST_CENSORED)
    wanted = max(2 * math.sqrt(lane.total), 10 * censoring_rate * lane.total)
    threshold = _threshold(lane, side, wanted)
    limit = _limit(lane, side, threshold)
    edge = _find_ties(lane, side, threshold, limit)
    rows = _excesses(lane, side, threshold, limit)
    _spread_censored(lane, side, threshold)
    exact = 0.0
    for row in range(rows.shape[0]):
        exact += rows[row, _EXACT]
    lane.edge[side] = lane.cap[side] = math.inf
    lane.exponent[side] = 0.0
    if exact >= _FEWEST_EXCESSES:
        lane.edge[side], lane.share[side] = _value(lane, side, edge), 1.0
        _average_over_theta(lane, side, rows, exact)
        at_edge = _tail_probability(lane, side, lane.edge[side])
        lane.share[side] = (_beyond(lane, side, edge) + 1) / (lane.frozen_total + 1) / at_edge
    lane.alarm[side] = _level(lane, side, rate)
    if exact >= _FEWEST_EXCESSES:
        cap = lane.alarm[side] if rate == censoring_rate else _level(lane, side, censoring_rate)
        # The next count up must be seen as it is, to learn how common it is.
        lane.cap[side] = cap + 2 * lane.half_step[side]


# Below, knots are counted by `depth` from the outer end of the side.


@inner
def _knot(lane: Any, side: int, depth: int) -> int:
    return lane.size - 1 - depth if side == UPPER else depth


@inner
def _value(lane: Any, side: int, depth: int) -> float:
    return side_sign(side) * lane.knots[_knot(lane, side, depth)]


@inner
def _inner_gap(lane: Any, side: int, depth: int) -> float:
    return lane.gaps[_knot(lane, side, depth) + (side != UPPER)]


@inner
def _beyond(lane: Any, side: int, depth: int) -> float:
    """The weight strictly further out than a knot."""
    at = _knot(lane, side, depth)
    return lane.more_than[at] if side == UPPER else lane.frozen_total - lane.at_least[at]


@inner
def _threshold(lane: Any, side: int, wanted: float) -> int:
    """The first knot with enough weight beyond it, or a heap of ties such as all the zeros."""
    for depth in range(lane.size - 1):
        is_heap = lane.atoms[_knot(lane, side, depth)] > 4 * wanted
        if is_heap or _beyond(lane, side, depth) >= wanted:
            return depth
    return lane.size - 1


@inner
def _limit(lane: Any, side: int, threshold: int) -> int:
    """The outermost knot whose size is trusted: all weight beyond it is censored there."""
    floor, total = _value(lane, side, threshold), _beyond(lane, side, threshold)
    limit = threshold
    for depth in range(threshold - 1, -1, -1):
        value = _value(lane, side, depth)
        is_exact = lane.atoms[_knot(lane, side, depth)] + _inner_gap(lane, side, depth) > 0
        if _beyond(lane, side, depth + 1) < total / 2:
            reach = _CLIFF if is_exact else _CENSORED_REACH
            if value - floor > reach * (_value(lane, side, limit) - floor):
                break
            if is_exact and value > lane.cap[side]:
                break
        limit = depth
    return limit


@inner
def _find_ties(lane: Any, side: int, threshold: int, limit: int) -> int:
    """Find the step to which values are rounded. Returns the knot where the empirical part ends.

    That is the outermost tied value: a count, or a gauge's ceiling, is as common as it was seen.
    """
    edge, tied, step = threshold, 0.0, math.inf
    for depth in range(threshold - 1, limit - 1, -1):
        atom = lane.atoms[_knot(lane, side, depth)]
        if atom > _TIED:
            edge, tied = depth, tied + atom
        if atom > 0:
            step = min(step, _value(lane, side, depth) - _value(lane, side, depth + 1))
    # Rounded values stand for the half step on either side of them.
    is_rounded = tied > (_beyond(lane, side, threshold) - _beyond(lane, side, limit)) / 4
    lane.half_step[side] = step / 2 if is_rounded else 0.0
    lane.origin[side] = _value(lane, side, threshold) + lane.half_step[side]
    return edge


@inner
def _excesses(lane: Any, side: int, threshold: int, limit: int) -> np.ndarray:
    """Rows of excess, weight and the part of it that is not censored, the largest excess first."""
    rows, origin = np.empty((1 + 2 * (threshold - limit), 3)), lane.origin[side]
    top = _value(lane, side, limit) + lane.half_step[side] - origin
    _set_row(rows, 0, top, _beyond(lane, side, limit), 0.0)
    size = 1
    for depth in range(limit, threshold):
        at, value = _knot(lane, side, depth), _value(lane, side, depth)
        excess = max(value - origin, 0.0)
        _set_row(rows, size, excess, lane.atoms[at] + lane.censored[at], lane.atoms[at])
        size += 1
        gap = _inner_gap(lane, side, depth)
        if gap > 0:
            middle = (value + _value(lane, side, depth + 1)) / 2
            _set_row(rows, size, max(middle - origin, 0.0), gap, gap)
            size += 1
    return rows[:size]


@inner
def _spread_censored(lane: Any, side: int, threshold: int) -> None:
    """Share censored weight among the values beyond it (Kaplan and Meier, 1958)."""
    beyond = at_risk = _beyond(lane, side, threshold)
    for depth in range(threshold - 1, -1, -1):
        at, gap = _knot(lane, side, depth), _inner_gap(lane, side, depth)
        each = beyond / max(at_risk, 1e-9)
        reaching = max(beyond - each * gap, 0.0)
        beyond = max(reaching - each * lane.atoms[at], 0.0)
        at_risk -= gap + lane.atoms[at] + lane.censored[at]
        if side == UPPER:
            lane.at_least[at], lane.more_than[at] = reaching, beyond
        else:
            lane.at_least[at] = lane.frozen_total - beyond
            lane.more_than[at] = lane.frozen_total - reaching


@inner
def _set_row(rows: np.ndarray, row: int, excess: float, weight: float, exact: float) -> None:
    rows[row, _EXCESS], rows[row, _WEIGHT], rows[row, _EXACT] = excess, weight, exact


@inner
def _log1p_product(theta: float, excess: float) -> float:
    """log(1 + theta y). Callers can divide it by theta, which is never exactly 0."""
    product = theta * excess
    return math.log1p(product) if abs(product) < 1e-4 else math.log(1 + product)


@inner
def _log_posterior(rows: np.ndarray, exact: float, reach: float) -> tuple[float, float, float]:
    """Log posterior, theta and exposure where log(1 + theta y) is `reach` at the largest excess.

    The priors are normal on the shape and flat on the log of the scale.
    """
    top = rows[0, _EXCESS]
    theta = math.expm1(reach if abs(reach) > 1e-9 else 1e-9) / top
    total = jacobian = 0.0
    for row in range(rows.shape[0]):
        log_term = _log1p_product(theta, rows[row, _EXCESS])
        total += rows[row, _WEIGHT] * log_term
        jacobian += rows[row, _EXACT] * log_term
    prior = -0.5 * ((total / exact - _PRIOR_SHAPE) / _PRIOR_DEVIATION) ** 2 + reach
    return prior - (exact - 1) * math.log(total / theta / top) - jacobian, theta, total / theta


@inner
def _average_over_theta(lane: Any, side: int, rows: np.ndarray, exact: float) -> None:
    lane.exponent[side] = exact - 1
    # A few distinct counts cannot show an end point, so their tail is at least exponential.
    least, greatest = 0.0 if lane.half_step[side] > rows[0, _EXCESS] / 20 else -25.0, 30.0
    low, high = least, greatest
    mode = low + _GOLDEN * (high - low)
    at_mode = _log_posterior(rows, exact, mode)[0]
    for _ in range(16):  # golden-section search
        trial = low + high - mode
        at_trial = _log_posterior(rows, exact, trial)[0]
        if at_trial > at_mode:
            mode, trial, at_mode = trial, mode, at_trial
        low, high = (trial, high) if trial < mode else (low, trial)
    for direction in (-1.0, 1.0):
        width = 1.0
        for _ in range(3):  # as if the log posterior were a parabola
            end = min(max(mode + direction * width, least), greatest)
            drop = max(at_mode - _log_posterior(rows, exact, end)[0], 0.1)
            width *= math.sqrt(_NEGLIGIBLE / drop)
        low, high = high, min(max(mode + direction * width, least), greatest)
    total = 0.0
    for part in range(COMPONENTS):
        reach = low + (high - low) * (part + 0.5) / COMPONENTS
        log_weight, theta, exposure = _log_posterior(rows, exact, reach)
        lane.thetas[side, part], lane.exposures[side, part] = theta, exposure
        lane.weights[side, part] = math.exp(min(max(log_weight - at_mode, -300.0), 300.0))
        total += lane.weights[side, part]
    for part in range(COMPONENTS):
        lane.weights[side, part] /= total


@inner
def _tail_probability(lane: Any, side: int, value: float) -> float:
    half_step = lane.half_step[side]
    excess = max(value - half_step, lane.edge[side] + half_step) - lane.origin[side]
    survival = 0.0
    for part in range(COMPONENTS):
        theta = lane.thetas[side, part]
        if theta * excess > -1:
            exposure = _log1p_product(theta, excess) / theta / lane.exposures[side, part]
            survival += lane.weights[side, part] * (1 + exposure) ** -lane.exponent[side]
    return max(lane.share[side] * survival, _SMALLEST_P)


@inner
def _level(lane: Any, side: int, rate: float) -> float:
    """The furthest value whose probability is still `rate` or more."""
    edge = lane.edge[side]
    if edge == math.inf or _tail_probability(lane, side, edge) < rate:
        return min(_empirical_level(lane, side, rate), edge)
    low, low_miss = edge, math.log(_tail_probability(lane, side, edge) / rate)
    width = 2 * lane.exposures[side, COMPONENTS // 2] / lane.exponent[side]
    high, high_miss = edge + width, math.log(_tail_probability(lane, side, edge + width) / rate)
    while high_miss >= 0 and width < 1e200:
        low, low_miss, width = high, high_miss, 3 * width
        high, high_miss = edge + width, math.log(_tail_probability(lane, side, edge + width) / rate)
    for _ in range(60):  # false position, Illinois form; past an end point, bisection
        share = low_miss / (low_miss - high_miss) if min(low_miss, high_miss) > -30 else 0.5
        middle = low + (high - low) * share
        miss = math.log(_tail_probability(lane, side, middle) / rate)
        if abs(miss) < 1e-12 or middle in (low, high):
            break
        if (miss < 0) == (high_miss < 0):
            low_miss /= 2 if abs(high_miss) < 30 else 1
        else:
            low, low_miss = high, high_miss
        high, high_miss = middle, miss
    return middle


@inner
def _empirical_level(lane: Any, side: int, rate: float) -> float:
    needed = rate * (lane.frozen_total + 1) - 1
    if needed <= 0:
        return math.inf
    further = 0.0
    for depth in range(lane.size):
        at, beyond = _knot(lane, side, depth), _beyond(lane, side, depth)
        value = _value(lane, side, depth)
        if beyond > needed and depth > 0:
            share = (beyond - needed) / (beyond - further)
            return value + share * (_value(lane, side, depth - 1) - value)
        further = beyond + lane.at_least[at] - lane.more_than[at]
        if further >= needed:
            return value
    return _value(lane, side, lane.size - 1)
