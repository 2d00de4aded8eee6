"""Adds a point to a lane, so that neither an outlier nor an incident can blind the detector.

An anomaly is censored at the alarm level: leaving it out would make the level sink. And
anomalies draw on an allowance that refills at a few times the false-alarm rate, so a long run of
them counts for no more than chance could explain.
"""

import math
from typing import Any

from tailrace.tails.compiled import inlined, inner
from tailrace.tails.stream import sketch
from tailrace.tails.stream.state import LOWER, PENDING, UPPER

_REFILL = 3.0
_RECENT = 500.0  # points
_SOON = 32


@inlined
def learn(state: Any, lane: Any, at: int, value: float, is_guarded: bool) -> None:
    """Add a value that was located `at` a knot. Without the guard there is no allowance."""
    if value > lane.cap[UPPER] or -value > lane.cap[LOWER]:
        _learn_anomaly(state, lane, at, value, is_guarded)
    elif state.count >= lane.overdrawn_until:  # else it is a milder point of an incident
        sketch.add(lane, at, value, 1.0, False)
        is_extreme = value > lane.alarm[UPPER] or -value > lane.alarm[LOWER]
        if is_extreme and not lane.exponent[UPPER] + lane.exponent[LOWER]:
            lane.next_refit = 0  # there is no tail yet, as at the end of a constant start


@inner
def _learn_anomaly(state: Any, lane: Any, at: int, value: float, is_guarded: bool) -> None:
    waited = state.count - lane.last_anomaly
    lane.last_anomaly = state.count
    lane.recent = 1 + lane.recent * math.exp(-waited / _RECENT)
    if lane.recent > _RECENT / 2 and not state.streak and state.episode != PENDING:
        # Half of the recent points are anomalies and no drift is tracked, so take them as normal.
        lane.overdrawn_until = 0
        sketch.add(lane, at, value, 1.0, False)
        if is_guarded or not state.follows_drift:
            lane.next_refit = min(lane.next_refit, state.count + 4 * _SOON)
        return

    weight = 1.0
    if is_guarded:
        lane.drawn = max(lane.drawn - _REFILL * lane.censoring_rate * waited, 0.0)
        allowance = 1 + lane.censoring_rate * lane.total / 2
        weight = min(max(allowance - lane.drawn, 0.0), 1.0)
        lane.drawn += weight
        if weight < 0.5:
            lane.overdrawn_until = state.count + _SOON // 2
            if waited > 2:  # separate anomalies that keep coming say that the level is too low
                weight = max(weight, min(waited / 50, 0.25))
                lane.next_refit = min(lane.next_refit, state.count + _SOON)
    if weight > 0.02:
        cap = lane.cap[UPPER] if value > lane.cap[UPPER] else -lane.cap[LOWER]
        sketch.add(lane, sketch.locate(lane, cap), cap, weight, True)
