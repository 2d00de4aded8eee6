"""From prices, counters and other running totals to their changes from one time to the next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tailrace.data import frames
from tailrace.data.notes import KEY, shown
from tailrace.data.options import ChangeKind
from tailrace.errors import InputError


def changes_of(pieces: Iterator[pd.DataFrame], kind: ChangeKind) -> Iterator[pd.DataFrame]:
    """The pieces of one table in time order, each measurement replaced by its change.

    The first row has no change, and is left out.
    """
    last: pd.DataFrame | None = None
    for piece in pieces:
        frames.refuse_interleaved(piece)
        frame = piece.sort_index(kind="stable")
        if last is not None:
            if frame.index[0] < last.index[0]:
                raise InputError("changes needs the rows of a large file or a pipe oldest first")
            frame = pd.concat([last, frame])
        last, changed = frame.iloc[-1:], frame.iloc[1:].copy()
        if len(changed):
            for name in frames.numeric_columns(frame):
                changed[name] = _changes(frame[name], kind)
            changed.attrs[KEY] = piece.attrs[KEY]
            yield changed


def _changes(column: pd.Series, kind: ChangeKind) -> np.ndarray:
    values = column.to_numpy(np.float64, na_value=np.nan)
    rises = np.diff(values)
    if kind == "difference":
        return rises
    if kind == "counter":
        rises = np.where(rises < 0, values[1:], rises)  # it was reset, and counted from 0
        if column.index.dtype.kind != "M":
            return rises
        seconds = np.diff(column.index.to_numpy()) / np.timedelta64(1, "s")
        return rises / np.where(seconds > 0, seconds, np.nan)
    if (values < 0).any():
        raise InputError(
            f"column {shown(column.name)} has negative values, so it has no {kind} changes: "
            "set changes to difference"
        )
    values = np.where(values > 0, values, np.nan)  # nothing has a price or a volume of 0
    return np.diff(np.log(values)) if kind == "log" else values[1:] / values[:-1] - 1
