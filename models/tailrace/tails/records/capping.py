"""Values at a limit, of which it is only known that they reached it."""

import numpy as np

from tailrace.errors import InputError, Notice
from tailrace.tails.records.blocks import Blocks
from tailrace.tails.records.record import Record

_PRECISION = 1e-7  # that of a value stored as float32


def cap_at_limits(record: Record, limits: np.ndarray, rows: int, sign: float) -> None:
    """Mark the values that reach `limits`: one, or one for each of `rows`, if it is finite."""
    if limits.size not in (1, rows):
        raise InputError(f"there are {rows:,} values but {limits.size:,} limits")
    limits = np.where(np.isfinite(limits), limits, np.nan)
    bounds = sign * np.broadcast_to(limits, rows)[record.rows]
    capped = record.values >= bounds - _PRECISION * np.abs(bounds)
    if not capped.any():
        return
    if capped.all():
        raise InputError(f"every value of {record.label} reaches its limit, so none is known")
    message = f"{capped.sum():,} values count only as reaching their limit"
    if beyond := np.count_nonzero(record.values > bounds + _PRECISION * np.abs(bounds)):
        message += f", though {beyond:,} of them pass it"
    record.values, record.capped = np.where(capped, bounds, record.values), capped
    record.notices.append(Notice("capped_values", message))


def cap_at_piles(record: Record, piles: np.ndarray, sign: float) -> None:
    record.capped = np.isin(record.values, piles)
    named = ", ".join(f"{sign * pile:.10g}" for pile in piles)
    message = (
        f"{record.capped.sum():,} values pile up at {named}, "
        "as at a policy's or an instrument's limit, and count only as reaching it: levels are "
        "those without limits (if the values are exact, set limits to none)"
    )
    record.notices.append(Notice("capped_values", message))


def capped_maxima(record: Record, places: np.ndarray | slice, blocks: Blocks | None) -> np.ndarray:
    """Which of the maxima at `places` are capped."""
    capped = record.capped_at(np.arange(record.values.size)[places])
    if blocks and record.capped is not None:
        totals = np.append(0, np.cumsum(record.capped))
        doubtful = np.count_nonzero((totals[blocks.ends] > totals[blocks.starts]) & ~capped)
        if doubtful > capped.size / 10:
            raise InputError(
                f"in {doubtful} years of {record.label} a capped value may have passed the largest "
                "one, so the maxima are unknown: use distribution gpd"
            )
    return capped


def shares_beyond(counts: np.ndarray) -> np.ndarray:
    """The estimate by Kaplan and Meier (1958) of the share beyond each of some sorted values.

    `counts`, along the last axis, is how often each value occurs: negative if it is capped.
    """
    reaching = np.abs(counts[..., ::-1]).cumsum(axis=-1)[..., ::-1]
    return np.cumprod(1 - np.maximum(counts, 0) / np.maximum(reaching, 1), axis=-1)


def sorted_counts(values: np.ndarray, capped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in rising order, with a count of 1 each, or -1 if capped. Those end their ties."""
    order = np.lexsort((capped, values))
    return values[order], np.where(capped[order], -1.0, 1.0)


def hidden_factor(record: Record, threshold: float) -> float:
    """How many values would pass `threshold` without limits, for each that does."""
    if record.capped is None or not (low := record.values[record.capped] <= threshold).any():
        return 1.0
    near = record.values >= record.values[record.capped][low].min()
    ordered, counts = sorted_counts(record.values[near], record.capped[near])
    below = np.searchsorted(ordered, threshold, "right")
    return float(shares_beyond(counts)[below - 1] * ordered.size / max(ordered.size - below, 1))
