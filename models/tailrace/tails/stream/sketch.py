"""A quantile sketch whose error is relative to the distance from the nearer end.

Its knots are values that were seen, so ties are counted exactly and the outermost values are all
kept. Further in, neighbours fold into gaps that hold about a tenth of the weight beyond them.
"""

import math
from typing import Any

import numpy as np

from tailrace.tails.compiled import inlined, inner
from tailrace.tails.stream.state import KNOTS

_KNOTS_AFTER_FOLDING = 200
_FINEST = 0.08


@inlined
def locate(lane: Any, value: float) -> int:
    """The first knot that is not below `value`."""
    # Four ways at a time and without branches. An unsigned index needs no check for its sign.
    at = np.uint64(0)
    for step in (KNOTS // 4, KNOTS // 16, KNOTS // 64, 1):
        below = 0
        for quarter in (1, 2, 3):
            below += lane.knots[at + np.uint64(quarter * step - 1)] < value
        at += np.uint64(below * step)
    return np.int64(at)  # type: ignore[return-value]


@inlined
def weights_above(lane: Any, at: int, value: float) -> tuple[float, float]:
    """The weight at or above `value`, and strictly above it, as of the last refit."""
    if at == lane.size:
        return 0.0, 0.0
    if lane.knots[at] == value:
        return lane.at_least[at], lane.more_than[at]
    if at == 0:
        return lane.frozen_total, lane.frozen_total
    share = (lane.knots[at] - value) / (lane.knots[at] - lane.knots[at - 1])
    weight = lane.at_least[at] + share * (lane.more_than[at - 1] - lane.at_least[at])
    return weight, weight


@inlined
def add(lane: Any, at: int, value: float, weight: float, is_censored: bool) -> None:
    """Count a value that `locate` placed `at` a knot."""
    lane.total += weight
    if lane.knots[at] != value:
        # An empty gap has only exact neighbours; one that outgrows its share has to be split.
        nearer_end = min(lane.at_least[at], lane.frozen_total - lane.at_least[at])
        gap = lane.gaps[at]
        if not is_censored and 0 < gap <= 4 + 3 * lane.coarseness * nearer_end:
            lane.gaps[at] = gap + weight
            return
        _insert(lane, at, value)
    if is_censored:
        lane.censored[at] += weight
    else:
        lane.atoms[at] += weight
    if lane.size == KNOTS - 1:
        _fold(lane)


@inner
def freeze(lane: Any) -> None:
    """Snapshot the weights. Points are scored against the snapshot until the next refit."""
    above = square = 0.0
    for at in range(lane.size - 1, -1, -1):
        lane.more_than[at] = above
        for weight in (lane.atoms[at] + lane.censored[at], lane.gaps[at]):
            square += weight * ((above + weight / 2) / lane.total - 0.5) ** 2
            above += weight
        lane.at_least[at] = above - lane.gaps[at]
    lane.frozen_total, lane.rank_variance = above, square / lane.total


@inner
def forget(lane: Any, total: float) -> None:
    """Let the whole past weigh no more than `total` points."""
    if lane.total > total:
        factor, lane.total = total / lane.total, total
        for at in range(lane.size):
            lane.atoms[at] *= factor
            lane.gaps[at] *= factor
            lane.censored[at] *= factor


@inner
def _insert(lane: Any, at: int, value: float) -> None:
    above = weights_above(lane, at, value)[0]
    lower_part = 0.0
    if 0 < at < lane.size:
        share = (value - lane.knots[at - 1]) / (lane.knots[at] - lane.knots[at - 1])
        lower_part = share * lane.gaps[at]
        lane.gaps[at] -= lower_part
    for source in range(lane.size - 1, at - 1, -1):
        _move(lane, source, source + 1)
    lane.knots[at], lane.gaps[at] = value, lower_part
    lane.atoms[at] = lane.censored[at] = 0.0
    lane.at_least[at] = lane.more_than[at] = above
    lane.size += 1


@inner
def _move(lane: Any, source: int, target: int) -> None:
    lane.knots[target] = lane.knots[source]
    lane.atoms[target] = lane.atoms[source]
    lane.gaps[target] = lane.gaps[source]
    lane.censored[target] = lane.censored[source]
    lane.at_least[target] = lane.at_least[source]
    lane.more_than[target] = lane.more_than[source]


@inner
def _fold(lane: Any) -> None:
    """Drop the knots whose gaps can be joined, more coarsely each time until few enough remain."""
    lane.coarseness = max(_FINEST, lane.coarseness / 1.1)
    while True:
        kept, below = 1, lane.atoms[0] + lane.censored[0]
        for at in range(1, lane.size - 1):
            joined = lane.gaps[at] + lane.atoms[at] + lane.gaps[at + 1]
            nearer_end = min(below, lane.total - below - joined - lane.censored[at])
            if joined <= lane.coarseness * nearer_end or lane.coarseness > 10:
                # Censored weight goes to both neighbours, so that its mean level stays.
                low, high = lane.knots[kept - 1], lane.knots[at + 1]
                upward = lane.censored[at] * (lane.knots[at] - low) / (high - low)
                lane.censored[at + 1] += upward
                lane.censored[kept - 1] += lane.censored[at] - upward
                below += lane.censored[at] - upward
                lane.gaps[at + 1] = joined
            else:
                below += lane.gaps[at] + lane.atoms[at] + lane.censored[at]
                _move(lane, at, kept)
                kept += 1
        _move(lane, lane.size - 1, kept)
        for at in range(kept + 1, lane.size):
            lane.knots[at], lane.gaps[at] = math.inf, 0.0
        lane.size = kept + 1
        if lane.size <= _KNOTS_AFTER_FOLDING:
            return
        lane.coarseness *= 1.1
