"""Finds the columns of a table that hold its times, and makes them its index."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.data import names
from tailrace.data.notes import Notes, Place, shown
from tailrace.data.options import ReadOptions
from tailrace.data.time import times
from tailrace.data.time.dates import CLOCK, DateParser, looks_like_date, parse_clocks
from tailrace.data.time.stamps import LAST_YEAR, Times, compose
from tailrace.errors import InputError

_SAMPLE = 50
_SPREADSHEET_DAY_ZERO = np.datetime64("1899-12-30", "us")
_LAST_SPREADSHEET_DAY = 110_000  # the year 2200
_CLOCK = re.compile(CLOCK)
_WATER_YEAR = re.compile(r"(?i:wy) ?(\d{4})|(\d{4}) ?[-/\u2013] ?(?:\d\d)?(\d\d)")


def holds_dates(texts: list[str]) -> bool:
    """Whether a sample of a column's cells, none empty, is mostly dates."""
    return 2 * sum(looks_like_date(text.strip()) for text in texts) >= max(len(texts), 1)


@dataclass
class TimeAxis:
    """Chooses the time columns on the first piece of a table, and keeps to them after."""

    options: ReadOptions = field(default_factory=ReadOptions)
    columns: list[Any] | None = None
    _parser: DateParser | None = None

    def index(self, frame: pd.DataFrame, place: Place, notes: Notes) -> pd.DataFrame:
        """`frame` with its times as the index: integers for plain years, else datetimes."""
        if self.columns is None:
            self.columns = self._choose(frame)
        if not self.columns:
            return frame
        first, *others = self.columns
        if _is_numeric(frame[first]) and others and names.names_year(first):
            index = pd.Index(_from_parts(frame, self.columns, place), name="time")
        else:
            stamps = self._parse(frame[first], place, notes)
            if others:
                stamps = times.as_times(stamps) + _clocks(frame[others[0]])
            is_named = stamps.dtype.kind == "M" or names.names_time(first)
            index = pd.Index(stamps, name=first if is_named else "year", copy=False)
            if index.hasnans:
                row = int(np.argmax(index.isna()))
                notes.problems[first] = f"column {shown(first)}, {place(row)}: the time is missing"
        return frame.drop(columns=self.columns).set_axis(index)

    def _choose(self, frame: pd.DataFrame) -> list[Any]:
        wanted = self.options.time_column
        if wanted is not None and wanted.lower() == "none":
            return []
        if wanted is not None:
            chosen = names.find_name(wanted, frame.columns)
            return _calendar_parts(frame, chosen) or [chosen, *_clock_column(frame, chosen)]
        dated = [name for name, column in frame.items() if _is_dated(column)]
        if dated:
            chosen = max(dated, key=lambda name: _merit_as_times(frame, name))
            return [chosen, *_clock_column(frame, chosen)]
        for name, column in frame.items():
            if _water_years(column) is not None:
                return [name]
            if names.names_time(name) and _holds_years(column, names.names_year(name)):
                parts = _calendar_parts(frame, name) or [name]
                ordered = column.is_monotonic_increasing or column.is_monotonic_decreasing
                if ordered or not frame.duplicated([*parts, *series_labels(frame)]).any():
                    return parts
        return []

    def _parse(self, column: pd.Series, place: Place, notes: Notes) -> NDArray[Any]:
        label = f"column {shown(column.name)}"
        if column.dtype.kind == "M":
            return times.as_times(column)
        if (years := _water_years(column)) is not None:
            return years
        if not _is_numeric(column):
            self._parser = self._parser or DateParser(label, self.options.date_order)
            return self._parser.parse(pa.array(column.astype("str")), place, notes)
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        if _holds_years(column, names.names_year(column.name)):
            return numbers.astype(np.int64)
        if _holds_day_numbers(column):
            # Spreadsheets count a 29 February 1900 that never was.
            seconds = np.rint((numbers + (numbers < 60)) * 86_400)
            stamps = _SPREADSHEET_DAY_ZERO + seconds.astype("timedelta64[s]")
            start = stamps[~np.isnat(stamps)].min().astype("datetime64[D]")
            message = f"{label} was read as spreadsheet day numbers, starting on {start}."
            notes.notice(None, "spreadsheet_dates", message)
            return stamps
        stamps = times.from_numbers(numbers, label, place)
        if (bad := np.flatnonzero(np.isnat(stamps) & ~np.isnan(numbers))).size:
            raise InputError(f"{label}, {place(bad[0])}: {numbers[bad[0]]:.0f} is not a date")
        return stamps


def series_labels(frame: pd.DataFrame) -> list[Any]:
    """The columns that may tell stations or quantities apart, in a table that stacks several."""
    named = (c for c in frame.columns if names.names_identifier(c) or names.names_quantity(c))
    return [name for name in named if frame[name].nunique() <= max(1, len(frame) / 5)]


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _spread(column: pd.Series) -> pd.Series:
    """Blocks of rows from all along a column. A stride would copy a whole column of text."""
    if len(column) < 10_000:
        return column
    return pd.concat([column.iloc[at : at + 100] for at in range(0, len(column), len(column) // 9)])


def _sample(column: pd.Series) -> pd.Series:
    given = _spread(column).dropna()
    return given.iloc[:: 1 + len(given) // _SAMPLE]


def _is_dated(column: pd.Series) -> bool:
    if column.dtype.kind == "M":
        return True
    if not _is_numeric(column):
        texts = [str(cell).strip() for cell in _sample(column)]
        # Digits that are text, as a stray cell leaves them: the parser will name that cell.
        digits = sum(text.isdigit() and len(text) in (4, 8, 10, 12, 14) for text in texts)
        return holds_dates(texts) or (names.names_time(column.name) and 2 * digits > len(texts))
    if not names.names_time(column.name) or names.names_year(column.name):
        return False
    numbers = _sample(column).to_numpy(np.float64)
    if not numbers.size or _holds_years(column, named=False):
        return False
    is_unix = bool(np.abs(numbers).max() > 1e8 and np.isfinite(numbers).all())
    return is_unix or _holds_day_numbers(column) or times.from_digits(numbers) is not None


def _holds_years(column: pd.Series, named: bool) -> bool:
    """Whole numbers that can be years. A column not called year must look like recent ones."""
    if not _is_numeric(column) or column.empty:
        return False
    low, high = (0, LAST_YEAR) if named else (1000, 2500)
    if not low <= column.min() <= column.max() <= high:
        return False
    return bool(np.all(column.to_numpy(np.float64, na_value=np.nan) % 1 == 0))


def _water_years(column: pd.Series) -> NDArray[np.int64] | None:
    """The first year in each of 1998/99, 1998-1999 or WY1998, if all cells are of that kind."""
    if _is_numeric(column) or len(column) < 2 or not _WATER_YEAR.fullmatch(str(column.iloc[0])):
        return None
    years = []
    for cell in column:
        found = _WATER_YEAR.fullmatch(str(cell).strip())
        if not found or (found[2] and (int(found[2]) + 1) % 100 != int(found[3])):
            return None
        years.append(int(found[1] or found[2]))
    return np.array(years)


def _holds_day_numbers(column: pd.Series) -> bool:
    """Spreadsheet dates. Only a column called date may start near 1900: others count from 1."""
    name = names.plain(column.name)
    if not 2500 < column.max() <= _LAST_SPREADSHEET_DAY:
        return False
    if names.names_date(name) and name not in ("day", "timestamp", "dt"):
        return bool(column.min() >= 1)
    return bool(column.min() >= 10_000) and column.diff().lt(0).mean() < 0.01


def _merit_as_times(frame: pd.DataFrame, name: Any) -> tuple[bool, ...]:
    """A sort key that demotes creation dates, which are constant, and often empty dates."""
    sample = _spread(frame[name])
    is_filled = bool(sample.notna().mean() > 0.9)
    return sample.nunique() > 1, is_filled, not names.names_bookkeeping(name)


def _clock_column(frame: pd.DataFrame, dates: Any) -> list[Any]:
    """The column with the time of day, where the dates alone would repeat."""
    head = frame[dates].iloc[:1000]
    beside = list(frame.columns).index(dates) + 1
    for at, name in enumerate(frame.columns):
        column = frame[name]
        if _is_numeric(column):
            is_hour = names.plain(name) in names.CALENDAR_PARTS["hour"]
            if is_hour and not head.is_unique and 0 <= column.min() <= column.max() <= 24:
                return [name]
        elif at != beside - 1 and (not head.is_unique or (at == beside and len(head) < 3)):
            clocks = [_CLOCK.fullmatch(str(cell).strip().lower()) for cell in _sample(column)]
            if clocks and all(clocks):
                return [name]
    return []


def _clocks(column: pd.Series) -> NDArray[np.timedelta64]:
    if _is_numeric(column):
        return (column.fillna(0).to_numpy(np.float64) * 3600).astype("timedelta64[s]")
    return parse_clocks(pa.array(column.astype("str")))


def _calendar_parts(frame: pd.DataFrame, year: Any) -> list[Any]:
    """The year, month, day, hour and minute columns, as far as the table has them."""
    parts = [year]
    for spellings, largest in zip(names.CALENDAR_PARTS.values(), (12, 31, 24, 59), strict=True):
        found = [
            name
            for name in frame.columns
            if names.plain(name) in spellings or (largest == 59 and name == "mm")
            if name not in parts and _is_numeric(frame[name]) and frame[name].max() <= largest
        ]
        if not found or not names.names_year(year):
            break
        parts.append(found[0])
    return parts if len(parts) > 1 else []


def _from_parts(frame: pd.DataFrame, parts: list[Any], place: Place) -> Times:
    given = [frame[name].to_numpy(np.float64, na_value=np.nan) for name in parts]
    year, month, day, hour, minute = given + [np.zeros(1)] * (5 - len(given))
    # As in dates written whole, a month, day or hour that is not known counts as the first.
    seconds = np.nan_to_num(hour) * 3600 + np.nan_to_num(minute) * 60
    stamps = compose(year, np.fmax(month, 1), np.fmax(day, 1), seconds)
    if (bad := np.flatnonzero(np.isnat(stamps))).size:
        fields = ", ".join(f"{n} {v[bad[0]]:g}" for n, v in zip(parts, given, strict=True))
        raise InputError(f"{place(bad[0])}: {fields} is not a date")
    return stamps
