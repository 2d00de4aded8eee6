"""Convert strings, datetimes, years and Unix times to `Times`."""

from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.data.notes import Notes, Place, position, shown
from tailrace.data.time import stamps
from tailrace.data.time.stamps import LAST_YEAR, MICROSECONDS, NOT_A_TIME, Times
from tailrace.errors import InputError

_MICROSECONDS_A_DAY = 86_400_000_000
_EPOCH, _EPOCH_UTC = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_FEW = 16  # so many times are converted faster one by one than as an array


def as_times(times: Any, notes: Notes | None = None, *, epoch: bool = False) -> Times:
    """Times from ISO or other date strings, datetimes, years or Unix times; missing ones are NaT.

    With `epoch`, every number is a Unix time, so that the reading cannot depend on the batch.
    """
    if isinstance(times, list | tuple):
        return _from_objects(list(times), notes, epoch)
    if hasattr(times, "to_timestamp") and str(getattr(times, "dtype", "")).startswith("period"):
        times = (times.dt if hasattr(times, "dt") else times).to_timestamp()
    if getattr(getattr(times, "dtype", None), "tz", None) is not None:
        times = times.array.tz_convert(None)
    array = np.asarray(times)
    if array.ndim != 1:
        raise InputError("times should be one list, with a time for each value")
    if array.dtype.kind == "M":
        return array.astype(MICROSECONDS, copy=False)
    if array.dtype.kind in "iuf":
        return from_epoch(array, "times", position) if epoch else from_numbers(array)
    if array.dtype.kind == "m":
        return array.astype("timedelta64[us]").view(MICROSECONDS)
    return _from_objects(array.tolist(), notes, epoch)


def from_numbers(numbers: NDArray[Any], label: str = "times", place: Place = position) -> Times:
    """Years (also with fractions), digits such as 20240131 or 2024013118, or else Unix times."""
    if not np.any(np.abs(numbers) > LAST_YEAR):
        return from_years(numbers)
    digits = from_digits(numbers)
    return from_epoch(numbers, label, place) if digits is None else digits


def from_years(years: NDArray[Any]) -> Times:
    return stamps.within_year(np.floor(years), years % 1)


def from_digits(numbers: NDArray[Any]) -> Times | None:
    """YYYYMM, YYYYMMDD and so on down to seconds, if nearly all the numbers are such dates."""
    known = numbers[np.isfinite(numbers)]
    width = len(str(int(abs(known[known.size // 2])))) if known.size else 0
    if width not in (6, 8, 10, 12, 14) or np.any(known != np.floor(known)):
        return None
    rest = np.where(np.isfinite(numbers), numbers, np.nan) * 10.0 ** (14 - width)
    fields = []
    for _ in range(5):
        rest, field = np.divmod(rest, 100)
        fields.append(field)
    second, minute, hour, day, month = fields
    valid = (hour <= 24) & (minute < 60) & (second < 60) & (rest >= 1000) & (rest < 2600)
    seconds = np.where(valid, hour * 3600 + minute * 60 + second, np.nan)
    times = stamps.from_fields(rest, month, day if width > 6 else 1, seconds)
    failures = known.size - int(np.sum(~np.isnat(times)))
    # Ten digits may be Unix seconds as well. Those end in any two digits, and hours do not.
    if width == 10 and (failures or np.nanmin(rest) < 1850):
        return None
    return times if failures <= known.size // 20 else None


def from_epoch(numbers: NDArray[Any], label: str, place: Place) -> Times:
    """Unix times. Each one's size tells seconds from milli-, micro- and nanoseconds."""
    size = np.abs(numbers, dtype=np.float64)
    if np.count_nonzero(size < 1e11) == size.size:
        return np.rint(numbers * np.float64(1e6)).astype(np.int64).view(MICROSECONDS)
    if np.any(size >= 9e18):
        row = int(np.argmax(size >= 9e18))
        raise InputError(f"{label}, {place(row)}: {numbers[row]} is not a time")
    factor = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    return np.rint(numbers * factor).astype(MICROSECONDS)


def _from_objects(items: list[Any], notes: Notes | None, epoch: bool) -> Times:
    kinds = set(map(type, items)) - {type(None)}
    is_plain = kinds <= {int, float}
    if epoch and is_plain and len(items) <= _FEW and all(t and abs(t) < 1e11 for t in items):
        return np.array([round(t * 1e6) for t in items], dtype=np.int64).view(MICROSECONDS)
    if is_plain or all(issubclass(k, Real) and k is not bool for k in kinds):
        try:
            numbers = np.array(items, dtype=np.float64)
        except OverflowError:
            raise InputError("times: a number is too large to be a time") from None
        return from_epoch(numbers, "times", position) if epoch else from_numbers(numbers)
    if any(issubclass(kind, str) for kind in kinds):
        return _from_texts(items, notes)
    return np.array([_moment(item, row) for row, item in enumerate(items)], dtype=MICROSECONDS)


def _from_texts(items: list[Any], notes: Notes | None) -> Times:
    if len(items) <= _FEW and all(isinstance(text, str) and text[4:8:3] == "--" for text in items):
        try:
            ticks = [_microseconds(datetime.fromisoformat(text)) for text in items]
            return np.array(ticks, dtype=np.int64).view(MICROSECONDS)
        except (ValueError, OverflowError):
            pass  # the full parser knows more forms, and names the position
    import pyarrow as pa

    from tailrace.data.time.dates import DateParser

    texts = [
        item if isinstance(item, str) else _as_text(item, row) for row, item in enumerate(items)
    ]
    try:
        array = pa.array(texts, pa.string())
    except UnicodeError:
        raise InputError("times: a time holds characters that are not valid Unicode") from None
    return DateParser("times").parse(array, position, notes or Notes())


def _as_text(item: Any, row: int) -> str | None:
    if isinstance(item, Real) and not isinstance(item, bool) and item == item:
        raise InputError(f"times, {position(row)}: a number among times given as text")
    moment = _moment(item, row)
    return None if np.isnat(moment) else str(moment)


def _moment(item: Any, row: int) -> np.datetime64:
    is_nan = isinstance(item, float) and item != item
    if item is None or is_nan or type(item).__name__ in ("NaTType", "NAType"):
        return NOT_A_TIME
    if isinstance(item, datetime):
        return np.datetime64(_microseconds(item), "us")
    if isinstance(item, date | np.datetime64):
        return np.datetime64(item).astype(MICROSECONDS)
    if hasattr(item, "calendar"):
        return _from_model_calendar(item)
    raise InputError(f"times, {position(row)}: {shown(item)} is not a date or time")


def _microseconds(moment: datetime) -> int:
    return (moment - (_EPOCH if moment.utcoffset() is None else _EPOCH_UTC)) // _TICK


def _from_model_calendar(item: Any) -> np.datetime64:
    """A cftime date. Years of 360 or 366 days are stretched evenly over the real year."""
    clock = (item.hour * 3600 + item.minute * 60 + item.second) * 1_000_000
    if days := {"360_day": 360, "all_leap": 366}.get(item.calendar):
        start, end = (np.datetime64(item.year + step - 1970, "Y") for step in (0, 1))
        share = (item.dayofyr - 1 + clock / _MICROSECONDS_A_DAY) / days
        return start + (end.astype(MICROSECONDS) - start) * share
    month = np.datetime64((item.year - 1970) * 12 + item.month - 1, "M")
    return month + np.timedelta64((item.day - 1) * _MICROSECONDS_A_DAY + clock, "us")
