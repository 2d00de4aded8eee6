"""Series that are laid out as calendars, with a column for each day or month, as one column."""

import re
from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from tailrace.data import names
from tailrace.data.notes import KEY, notes_of, refuse_damaged, shown
from tailrace.data.time.axis import series_labels
from tailrace.data.time.dates import month_named
from tailrace.data.time.stamps import Times, compose

_NUMBERED = re.compile(r"(\D*?) ?(\d\d?)")
_DAYS, _MONTHS = np.arange(1, 32), np.arange(1, 13)


def unfold_days(frame: pd.DataFrame) -> pd.DataFrame:
    """Daily values from rows of months by 31 days, or of days by 12 months; else `frame`."""
    if frame.index.dtype.kind == "M" and (found := _day_columns(frame)):
        starts = pd.DatetimeIndex(frame.index)
        if not starts.is_month_start.all():
            return frame
        name, columns = found
        stamps = compose(_column(starts.year), _column(starts.month), _DAYS, 0)
    elif (months := _month_columns(frame)) and (day := _day_column(frame)) is not None:
        name, columns = "value", list(months)
        stamps = compose(_column(frame.index), np.array([*months.values()]), _column(day), 0)
    else:
        return frame
    # What shows a calendar is that 30 February and its like are left empty.
    unreal = np.isnat(stamps)
    if not unreal.any() or frame[columns].notna().to_numpy()[unreal].any():
        return frame
    return _unfolded(frame, columns, stamps, name, "daily")


def unfold_months(frame: pd.DataFrame) -> pd.DataFrame:
    """Monthly values from rows of years by 12 months; else `frame`."""
    if not (found := _month_columns(frame)) or not notes_of(frame).named:
        return frame
    # Columns from October to September are a water year, which is named after its end.
    columns, months = list(found), np.array([*found.values()])
    stamps = compose(_column(frame.index) - (months > months[-1]), months, 1, 0)
    return _unfolded(frame, columns, stamps, "value", "monthly")


def _column(values: Any) -> np.ndarray:
    return np.asarray(values, np.float64)[:, None]


def _day_columns(frame: pd.DataFrame) -> tuple[str, list[Any]] | None:
    """The stem and the names of columns such as FLOW1 to FLOW31."""
    groups: dict[str, dict[int, Any]] = defaultdict(dict)
    for name in frame.columns if frame.shape[1] >= _DAYS.size else ():
        if (found := _NUMBERED.fullmatch(names.plain(name))) and not names.names_flag(found[1]):
            groups[found[1]][int(found[2])] = name
    whole = [stem for stem, columns in groups.items() if list(columns) == _DAYS.tolist()]
    if len(whole) != 1:
        return None
    stem = "value" if whole[0] in ("", "d", *names.CALENDAR_PARTS["day"]) else whole[0]
    return stem, list(groups[whole[0]].values())


def _month_columns(frame: pd.DataFrame) -> dict[Any, int]:
    if frame.index.dtype.kind not in "iu" or frame.index.name is None:
        return {}
    months = {name: month_named(name) for name in frame.columns if month_named(name)}
    if not notes_of(frame).named and frame.shape[1] == 13 and not frame.index.is_unique:
        months = dict(zip(frame.columns[1:], _MONTHS.tolist(), strict=True))  # after the day
    return months if sorted(months.values()) == _MONTHS.tolist() else {}


def _day_column(frame: pd.DataFrame) -> pd.Series | None:
    spellings = (*names.CALENDAR_PARTS["day"], "column 2")
    days = (column for name, column in frame.items() if names.plain(name) in spellings)
    return next((column for column in days if column.dtype.kind in "iuf"), None)


def _unfolded(
    frame: pd.DataFrame, columns: list[Any], stamps: Times, name: str, step: str
) -> pd.DataFrame:
    refuse_damaged(frame, columns)
    if any(frame[column].dtype.kind not in "iuf" for column in columns):
        return frame
    rows, places = np.nonzero(~np.isnat(stamps))
    order = np.argsort(stamps[rows, places], kind="stable")
    rows, places = rows[order], places[order]
    labels = series_labels(frame)
    series = frame[labels].iloc[rows].set_axis(pd.Index(stamps[rows, places], name="time"))
    series[name] = frame[columns].to_numpy(np.float64, na_value=np.nan)[rows, places]
    notes = notes_of(frame)
    first_of_each = dict(reversed(notes.about(*columns)))
    notes.notices = [[name, code, text] for code, text in first_of_each.items()]
    span = f"{shown(columns[0])} to {shown(columns[-1])}"
    notes.notice(name, "calendar_layout", f"Columns {span} were read as one {step} series.")
    series.attrs = {KEY: asdict(notes)}
    return series
