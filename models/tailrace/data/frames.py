"""Tables from any library as pandas frames, and the columns in them that hold measurements."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tailrace.data import names
from tailrace.data.containers import is_dataset, is_partitioned, is_xarray
from tailrace.data.conventions import within_valid_range
from tailrace.data.notes import KEY, LEFT_OUT, listed, notes_of, shown
from tailrace.data.time.axis import TimeAxis
from tailrace.errors import InputError, Notice

MOST_FLAGS = 20
"""A column with more distinct numbers than this does not look like quality flags."""


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame from pandas, Polars, Arrow, xarray, an array, rows or a mapping of columns.

    A pandas frame is returned as it is. Polars and Arrow have no index, so their first column of
    datetimes becomes one. An array's columns are numbered from 0.
    """
    if is_partitioned(data):
        raise InputError(
            "a Dask frame or a folder of Parquet files is fitted by group: set by (--by)"
        )
    if isinstance(data, pd.DataFrame | pd.Series):
        frame = data if isinstance(data, pd.DataFrame) else data.to_frame()
    elif is_xarray(data):
        frame = _from_xarray(data)
    elif hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        frame = _from_arrow(data)
    elif isinstance(data, np.ndarray | list | tuple | Mapping):
        try:
            frame = pd.DataFrame(data)
        except (ValueError, TypeError) as error:
            raise InputError(f"the data is not a table of rows and columns: {error}") from None
    else:
        raise InputError(f"the data should be a table or an array, not {type(data).__name__}")
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"several columns have the name {listed(repeated)}")
    return frame


def with_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with an index of stations, or one of several levels, moved to its columns."""
    if frame.index.nlevels == 1 and not names.names_record(frame.index.name):
        return frame
    flat = frame.reset_index([name for name in frame.index.names if name in frame], drop=True)
    flat = flat.reset_index(drop=flat.index.names == [None])
    flat.attrs.pop(KEY, None)  # so that its times are looked for again
    return flat


def with_times(data: Any) -> pd.DataFrame:
    """`as_frame`, with a column of dates or years moved to the index, as the reader does."""
    frame = with_labels(as_frame(data))
    index = frame.index
    if KEY in frame.attrs or index.dtype.kind not in "iu" or names.names_time(index.name):
        return frame
    return TimeAxis().index(frame, lambda row: f"row {row}", notes_of(frame))


def measurements(frame: pd.DataFrame) -> list[Any]:
    """The columns that a fit may choose: numeric, and no identifier, flag or empty column."""
    problems, numeric = notes_of(frame).problems, _numeric_names(frame)
    plain = [name for name in numeric if not is_label(frame[name])]
    varying = [name for name in plain if name in problems or _varies(frame[name])]
    return varying or plain or numeric


def numeric_columns(frame: pd.DataFrame) -> list[Any]:
    """Every column of numbers but identifiers and flags, whatever its values."""
    return [name for name, c in frame.items() if c.dtype.kind in "iuf" and not is_label(c)]


def is_label(column: pd.Series) -> bool:
    """Whether a column identifies or flags its rows. Its name and its values must both say so."""
    name = column.name
    if names.names_quantity(name) and column.nunique() <= len(column) / 5:
        return True
    if not (names.names_identifier(name) or names.names_flag(name)):
        return False
    if names.names_coordinate(name) or not _holds_numbers(column):
        return True
    values = column.dropna()
    if (values % 1 != 0).any():
        return False
    is_serial = values.is_unique or values.is_monotonic_increasing
    return not names.is_ambiguous(name) or is_serial or values.nunique() <= MOST_FLAGS


def note_unused(frame: pd.DataFrame, used: Iterable[Any]) -> tuple[Notice, ...]:
    """A warning that names the numeric columns which an automatic choice of `used` left out."""
    known = set(map(str, used))
    unused = [name for name in _numeric_names(frame) if str(name) not in known]
    message = (
        f"Left out as identifiers, flags or constants: {listed(unused, len(unused))}. "
        "To fit one of them, name it with column."
    )
    return (Notice("unused_column", message),) if unused else ()


def pick_variable(dataset: Any, name: str | None) -> Any:
    """The variable of an xarray Dataset that is named, or the only one with the most dimensions."""
    found = {
        key: field
        for key, field in dataset.data_vars.items()
        if name is not None or (field.dtype.kind in "iuf" and not names.names_bounds(key))
    }
    return within_valid_range(dataset[names.pick_field(found, name, "column")])


def column_values(column: pd.Series) -> np.ndarray:
    """Float64 with NaN for gaps, also from numbers held as text. Other cells are refused."""
    numbers = column if _holds_numbers(column) else pd.to_numeric(column.astype(str), "coerce")
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    if (wrong := ~np.isfinite(values) & column.notna().to_numpy()).any():
        row = int(wrong.argmax())
        cell = f"column {shown(column.name)}, row {row + 1}"
        raise InputError(f"{cell}: {shown(str(column.iloc[row]))} is not a finite number")
    return values


def _holds_numbers(column: pd.Series) -> bool:
    if column.dtype != object:
        return column.dtype.kind in "iuf"
    numbers = ("integer", "floating", "mixed-integer-float", "decimal")
    return pd.api.types.infer_dtype(column) in numbers


def _numeric_names(frame: pd.DataFrame) -> list[Any]:
    """The columns with a number in them, also those that a stray cell has left as text."""
    damaged = notes_of(frame).problems
    return [n for n, c in frame.items() if n in damaged or (_holds_numbers(c) and c.notna().any())]


def _varies(column: pd.Series) -> bool:
    return bool(column.dropna().min() != column.dropna().max())


def _from_arrow(data: Any) -> pd.DataFrame:
    array = pa.chunked_array(data if hasattr(data, "__arrow_c_stream__") else [pa.array(data)])
    if pa.types.is_struct(array.type):
        table = pa.Table.from_struct_array(array)
    else:
        table = pa.table({getattr(data, "name", None) or "value": array})
    frame = table.to_pandas(date_as_object=False)
    dated = [name for name, column in frame.items() if column.dtype.kind == "M"]
    return frame.set_index(dated[0]) if dated else frame


def _from_xarray(data: Any) -> pd.DataFrame:
    if is_dataset(data):
        if len(data.dims) <= 1:
            data = data.assign({name: within_valid_range(data[name]) for name in data})
            frame = data.reset_coords(drop=True).to_dataframe()
            frame.attrs[LEFT_OUT] = " ".join(data[v].attrs.get(LEFT_OUT, "") for v in data).strip()
            return frame
        data = pick_variable(data, None)
    if data.ndim not in (1, 2):
        raise InputError(f"the data has {data.ndim} dimensions, and a table has rows and columns")
    rows = next((dim for dim in data.dims if names.names_time(dim)), data.dims[0])
    table = data.transpose(rows, ...).to_pandas()
    return table if data.ndim == 2 else table.to_frame(data.name or "value")
