"""Alarms as episodes of anomalies: firing once they have lasted, resolved once they are over."""

import math
from typing import Any

import numpy as np

from tailrace.tails.compiled import inner
from tailrace.tails.stream.state import FIRING, PENDING, QUIET

STATES = ("ok", "pending", "firing")
EVENT_FIELDS = 9


@inner
def update_episode(state: Any, is_anomaly: bool, value: float, p_value: float) -> bool:
    """Take one more point. Returns whether an alarm fired or was resolved."""
    if not is_anomaly:
        state.calm += 1
        state.ordinary += 1
        was_firing = state.episode == FIRING
        # Before it fires, an episode must be anomalies four times in five.
        is_patchy = not was_firing and 4 * state.ordinary > state.anomalies
        if state.calm >= state.resolve_after or is_patchy:
            state.episode = QUIET
        return was_firing and state.episode == QUIET
    if state.episode == QUIET:
        state.episode, state.episode_index, state.episode_time = PENDING, state.position, state.now
        state.anomalies = state.ordinary = 0
        state.worst_p = math.inf
    state.anomalies += 1
    state.calm = 0
    further = abs(value - state.levels[0]) > abs(state.worst_value - state.levels[0])
    if p_value < state.worst_p or (p_value == state.worst_p and further):
        state.worst_p, state.worst_value = p_value, value
    too_short = state.now - state.episode_time < state.sustain_time
    too_few = state.anomalies + state.ordinary < state.sustain_count
    if state.episode == FIRING or too_short or too_few:
        return False
    state.episode = FIRING
    return True


@inner
def write_event(state: Any, row: int, event: np.ndarray) -> None:
    event[0], event[1], event[2], event[3] = state.episode, row, state.position, state.now
    event[4], event[5], event[6] = state.episode_index, state.episode_time, state.anomalies
    event[7], event[8] = state.worst_value, state.worst_p
