"""One column of measurements with its times, from any library's container."""

from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tailrace.data import names
from tailrace.data.codes import SCREENED, find_codes
from tailrace.data.containers import has_columns, is_xarray
from tailrace.data.conventions import within_valid_range
from tailrace.data.notes import KEY, Notes, Place, listed, notes_of, position, refuse_damaged, shown
from tailrace.data.time.times import Times, as_times
from tailrace.errors import InputError, Notice
from tailrace.typing import Floats

_PLAIN_TYPES = frozenset({float, int, type(None), np.float64})
_lowest, _highest = np.fmin.reduce, np.fmax.reduce


class Series(NamedTuple):
    """Values in the order given, NaN where missing; times may repeat and need not be sorted."""

    values: Floats
    times: Times | None = None
    """`datetime64[us]`, in UTC if a zone was given, with no NaT. A plain year is its 1 January."""
    name: str | None = None
    notices: tuple[Notice, ...] = ()


def as_series(values: Any, times: Any = None) -> Series:
    """Check a list, array, column or one-column table. Its index gives the times, unless given.

    A missing-value code that cannot be a measurement, such as -999 among flows, is refused. A
    `Series` passes unchanged. The result may share memory with the input.
    """
    if type(values) is np.ndarray and times is None:
        return _screened(as_floats(values, finite=False), None, ())
    if isinstance(values, Series):
        return values if times is None else _timed(values, times, Notes())
    if has_columns(values):
        return as_series(pick_column(values, None), times)

    values = within_valid_range(values) if is_xarray(values) else values
    name = getattr(values, "name", None)
    name = None if name is None or name == "" else str(name)
    notes = notes_of(values)
    refuse_damaged(values, [name])
    floats = as_floats(values, _label(name), finite=False)
    screened = KEY in getattr(values, "attrs", ())
    series = _screened(floats, name, notes.about(name), screened)
    found, untimed = Notes(), None
    if times is None:
        times = _own_times(values, found)
        untimed = notes.problems.get(getattr(times, "name", ""))
    return series if times is None else _timed(series, times, found, untimed)


def pick_column(frame: Any, column: str | None) -> Series:
    """The named column of a table, or else its only column of measurements."""
    from tailrace.data import frames, groups

    table = frames.with_times(frame)
    candidates = [column] if column in table.columns else frames.measurements(table)
    # In a file without names, any name means its only series.
    if column is not None and (notes_of(table).named or len(candidates) != 1):
        candidates = [names.find_name(column, table.columns)]
    if not candidates:
        raise InputError(f"no column holds numbers; the columns are {listed(table.columns)}")
    groups.refuse_stacked(table)
    if len(candidates) > 1:
        raise InputError(
            f"several columns could be meant; set column to one of {listed(candidates)}, "
            "or fit each with --by column"
        )
    return as_series(table[candidates[0]])


def as_observations(values: Any, times: Any = None) -> tuple[Floats, Times | None]:
    """One or many points for a stream. Codes are kept, and numbers as times are Unix times."""
    if values is None or isinstance(values, float | int | np.generic):
        values, times = [values], times if times is None or np.ndim(times) else [times]
    elif hasattr(values, "attrs"):
        refuse_damaged(values, getattr(values, "columns", [getattr(values, "name", None)]))
        if times is None:
            indexes = values.indexes.values() if is_xarray(values) else [values.index]
            times = next((index for index in indexes if index.dtype.kind == "M"), None)
    floats = as_floats(values)
    if times is None:
        return floats, None
    stamps = _one_each(as_times(times, epoch=True), floats)
    if np.count_nonzero(missing := np.isnat(stamps)):
        raise InputError(f"times, {position(int(missing.argmax()))}: the time is missing")
    return floats, stamps


def as_floats(values: Any, label: str = "values", *, finite: bool = True) -> Floats:
    """A one-dimensional float64 array, NaN for None. Text, booleans and infinity are refused."""
    if type(values) is np.ndarray:
        array = values
    elif isinstance(values, list | tuple | Iterator):
        array = _from_objects(list(values), label)
    elif isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iuf":
        array = np.ma.filled(values.astype(np.float64), np.nan)
    elif type(values).__module__.startswith("pyarrow"):
        array = values.to_numpy(zero_copy_only=False)
    else:
        array = np.asarray(values)
    if array.ndim != 1:
        if array.ndim != 2 or 1 not in array.shape:
            found = f"an array of shape {array.shape}" if array.ndim else type(values).__name__
            raise InputError(f"{label} should be one list of numbers, not {found}")
        array = array.ravel()
    if array.dtype != np.float64:
        if array.dtype.kind in "mM":
            raise InputError(f"{label} should be numbers, not times")
        numeric = array.dtype.kind in "iuf"
        array = array.astype(np.float64) if numeric else _from_objects(array.tolist(), label)
    if finite and np.count_nonzero(np.isinf(array)):
        raise _infinite(array, label, position)
    return array


def _label(name: str | None) -> str:
    return "values" if name is None else f"column {shown(name)}"


def _from_objects(items: list[Any], label: str) -> Floats:
    if not _PLAIN_TYPES.issuperset(map(type, items)):
        items = [None if type(item).__name__ == "NAType" else item for item in items]
        fits = (isinstance(x, Real | Decimal | None) and not isinstance(x, bool) for x in items)
        if wrong := [row for row, is_number in enumerate(fits) if not is_number]:
            # Among numbers held as text, the cell to show is the one that is no number at all.
            row = next((row for row in wrong if not _spells_number(items[row])), wrong[0])
            cause = "is text, not a number" if isinstance(items[row], str) else "is not a number"
            raise InputError(f"{label}, {position(row)}: {shown(items[row])} {cause}")
    try:
        return np.array(items, dtype=np.float64)
    except OverflowError:
        row = next(row for row, item in enumerate(items) if item and abs(item) > 1e308)
        raise InputError(f"{label}, {position(row)}: the number is too large") from None


def _spells_number(item: Any) -> bool:
    try:
        float(item)
    except (TypeError, ValueError):
        return False
    return isinstance(item, str)


def _infinite(values: Floats, label: str, place: Place) -> InputError:
    row = int(np.argmax(np.isinf(values)))
    return InputError(f"{label}, {place(row)}: {values[row]} is not a finite number")


def _screened(
    values: Floats, name: str | None, notices: tuple[Notice, ...], screened: bool = False
) -> Series:
    """Infinity and codes both sit at an end of the range, so two reductions find either."""
    if values.size:
        low, high = float(_lowest(values)), float(_highest(values))
        if low == -np.inf or high == np.inf:
            raise _infinite(values, _label(name), position)
        if not screened and (low in SCREENED or high in SCREENED):
            codes = find_codes(values, in_memory=True)
            if codes.missing:
                row = int(np.argmax(np.isin(values, list(codes.missing))))
                raise InputError(
                    f"{_label(name)}, {position(row)}: {values[row]:.10g} is a missing-value code, "
                    "far from all measurements; replace it with NaN, as tailrace.read does"
                )
            notices += tuple(codes.notices(_label(name)))
    return Series(values, None, name, notices)


def _one_each(stamps: Times, values: Floats) -> Times:
    if stamps.size != values.size:
        raise InputError(f"there are {values.size} values but {stamps.size} times")
    return stamps


def _timed(series: Series, times: Any, notes: Notes, if_untimed: str | None = None) -> Series:
    values, stamps = series.values, _one_each(as_times(times, notes), series.values)
    if (untimed := np.isnat(stamps)).any():
        if (rows := np.flatnonzero(untimed & ~np.isnan(values))).size:
            cell = f"{_label(series.name)}, {position(rows[0])}"
            raise InputError(if_untimed or f"{cell}: the value {values[rows[0]]:.10g} has no time")
        values, stamps = values[~untimed], stamps[~untimed]
    return Series(values, stamps, series.name, series.notices + notes.about())


def _own_times(values: Any, notes: Notes) -> Any:
    """The index of a pandas or xarray column, if it holds times and not row labels."""
    if is_xarray(values):
        index = next((index for index in values.indexes.values() if len(index) > 1), None)
    else:
        index = getattr(values, "index", None)
    if not hasattr(index, "dtype") or index is None or index.nlevels > 1 or not len(index):
        return None
    if index.dtype.kind in "Mm" or str(index.dtype).startswith("period"):
        return index
    if index.dtype.kind not in "iuf":
        from tailrace.data.time.dates import looks_like_date

        first = index[0]
        dated = hasattr(first, "year") or (isinstance(first, str) and looks_like_date(first))
        return index if dated else None
    if names.names_year(index.name):
        return index
    first, last = index.min(), index.max()
    if index.name is not None and not names.names_time(index.name):
        return None
    # Row numbers left by a filter start near 0 or are sparse; a record's years are neither.
    if first >= 800 and 1850 <= last <= 2300 and last - first < 2 * len(index):
        message = f"The index was read as the years {first:g} to {last:g}."
        if index.name is None:
            notes.notice(None, "index_read_as_years", message)
        return index
    return None
