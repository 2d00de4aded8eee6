"""From prices, counters and other running totals to their changes from one time to the next."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tailrace.data import frames
from tailrace.data.groups import stacking_columns
from tailrace.data.notes import KEY, shown
from tailrace.data.options import ChangeKind
from tailrace.errors import InputError


def changes_of(pieces: Iterator[pd.DataFrame], kind: ChangeKind) -> Iterator[pd.DataFrame]:
    """The pieces of one table in time order, each measurement replaced by its change.

    A change is taken since the last value of the same record. Rows without any are left out.
    """
    last: pd.DataFrame | None = None
    for piece in pieces:
        frame = piece.sort_index(kind="stable")
        if last is None:
            last, keys = frame.iloc[:0], stacking_columns(piece)
        elif len(last) and frame.index[0] < last.index[-1]:
            raise InputError("changes needs the rows of a large file or a pipe oldest first")
        frame = pd.concat([last, frame])
        records = frame.groupby(keys, dropna=False).ngroup() if keys else np.zeros(len(frame))
        changed, is_last = frame.copy(), np.zeros(len(frame), bool)
        for name in (measured := frames.numeric_columns(frame)):
            values = frame[name].to_numpy(np.float64, na_value=np.nan)
            if kind in ("relative", "log") and (values < 0).any():
                piece.attrs[KEY]["problems"][name] = (
                    f"column {shown(name)} has negative values, so it has no {kind} changes: "
                    "set changes to difference"
                )
                changed[name] = frame[name].astype("str")
                continue
            # Nothing has a price or a volume of 0.
            rows = np.flatnonzero(values > 0 if kind in ("relative", "log") else values == values)
            earlier = pd.Series(rows).groupby(np.asarray(records)[rows]).shift().dropna()
            now, before = rows[earlier.index], earlier.to_numpy(np.intp)
            changed[name] = _changes(values, frame.index, now, before, kind)
            is_last[np.setdiff1d(rows, before, assume_unique=True)] = True
        changed, last = changed.iloc[len(last) :], frame[is_last]
        numbers = frames.numeric_columns(changed) or measured
        if len(changed := changed.dropna(how="all", subset=numbers or None)):
            changed.attrs[KEY] = piece.attrs[KEY]
            yield changed


def _changes(values: Any, index: pd.Index, now: Any, before: Any, kind: ChangeKind) -> np.ndarray:
    new, old, changes = values[now], values[before], np.full(len(values), np.nan)
    if kind in ("relative", "log"):
        changes[now] = np.log(new / old) if kind == "log" else new / old - 1
        return changes
    # A counter that falls was reset, and has counted from 0.
    changes[now] = np.where(new < old, new, new - old) if kind == "counter" else new - old
    if kind == "counter" and index.dtype.kind == "M":
        seconds = (index[now] - index[before]).to_numpy() / np.timedelta64(1, "s")
        changes[now] /= np.where(seconds > 0, seconds, np.nan)
    return changes
