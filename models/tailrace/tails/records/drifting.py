"""Prices, whose extremes are one or two long episodes and say nothing about the next."""

import re

import numpy as np

from tailrace.data.names import plain
from tailrace.data.wandering import note_wandering, wandering
from tailrace.errors import InputError
from tailrace.tails.records.checks import is_sorted
from tailrace.tails.records.record import Record, skips_weekends

_HORIZONS = (2, 5, 10)
_WATER = re.compile(r"lake|reservoir|water|river|sea\b|tide|stage|flow|discharge|gauge|gage|well\b")


def check_steady(record: Record, refuse: bool) -> None:
    """Warn of a record that wanders, and `refuse` one that does so as a price does.

    Lakes and groundwater wander too. But their moves run on from day to day or are undone by
    noise, whereas a price's are uncorrelated.
    """
    if record.kind == "annual" or not (found := wandering([(record.name or "", record.values)])):
        return
    if record.kind == "bare" and is_sorted(record.values):
        return
    is_traded = record.days is not None and record.step < 1.5 and skips_weekends(record.days)
    is_water = _WATER.search(plain(found[0])) is not None
    (notice,) = note_wandering([record.name or "the series"])
    if refuse and not is_water and (is_traded or _has_white_moves(record.values)):
        raise InputError(f"{notice.message} To fit the levels as they are, set decluster=false.")
    record.notices.append(notice)


def _has_white_moves(values: np.ndarray) -> bool:
    """Whether the variance of a move grows in step with its horizon (Lo and MacKinlay, 1988)."""
    moves = np.diff(values)
    if np.count_nonzero(moves) < moves.size / 2 or not np.ptp(moves):
        return False
    # Ranks, so that neither a crash nor a price's growth decides.
    ordered = np.sort(moves)
    ranks = np.searchsorted(ordered, moves) + np.searchsorted(ordered, moves, "right")
    path = np.cumsum(ranks - ranks.mean())
    ratios = [np.var(path[k:] - path[:-k]) / k / np.var(np.diff(path)) for k in _HORIZONS]
    margins = 0.3 + 3.5 * np.sqrt(np.array(_HORIZONS) / moves.size)
    return bool((np.abs(np.log(ratios)) < margins).all())
