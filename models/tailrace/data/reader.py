"""One reader behind Python, the command line and uploads."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, Any, Unpack

import pandas as pd
import pyarrow as pa

from tailrace.data.changes import changes_of
from tailrace.data.conventions import decoded
from tailrace.data.files.columnar import read_columnar
from tailrace.data.files.columns import ColumnTyper, RawTable
from tailrace.data.files.delimited import read_delimited
from tailrace.data.files.json_rows import read_records, starts_as_json
from tailrace.data.files.sheets import read_sheet
from tailrace.data.files.source import Source, check_size, is_zarr, local_path, open_source
from tailrace.data.groups import describe_stacking
from tailrace.data.notes import KEY, listed
from tailrace.data.options import ReadArguments, ReadOptions
from tailrace.errors import InputError
from tailrace.typing import with_settings, xr

FileLike = str | PathLike[str] | bytes | IO[bytes]

MAX_BYTES = 4 << 30
_GRID_ERRORS = (ValueError, KeyError, RuntimeError, OverflowError)
_FILE_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
    UnicodeError,
    NotImplementedError,
)


@with_settings(ReadOptions)
def read(
    source: FileLike, *, max_bytes: int | None = MAX_BYTES, **options: Unpack[ReadArguments]
) -> "pd.DataFrame | xr.Dataset":
    r"""Read a table or a grid, detecting its format, layout, times and missing values.

    Parameters
    ----------
    source : path, bytes or binary file
        Delimited text, Excel, Parquet, Arrow IPC, JSON Lines, NetCDF or a Zarr folder, also inside
        gzip, bzip2, xz or zip. "-" reads standard input.
    max_bytes : int or None
        The largest unpacked size to accept. A grid on disk is opened lazily and has no limit.

    Returns
    -------
    pandas.DataFrame or xarray.Dataset
        A table with its times as the index, or the Dataset of a NetCDF file or Zarr store. Warnings
        about a table are kept in its `attrs`, and fits and models repeat them. A folder of Parquet
        files gives a Dask frame, for a fit with `by`.

    Raises
    ------
    InputError
        If the file is damaged or ambiguous. The message names the option that resolves it.

    Examples
    --------
    >>> import tailrace
    >>> frame = tailrace.read(b"date;flow\n30.01.2024;12,5\n31.01.2024;14,0\n")
    >>> frame["flow"].tolist(), str(frame.index[0].date())
    ([12.5, 14.0], '2024-01-30')
    """
    settings = ReadOptions.checked(options)
    path = local_path(source)
    with _reporting(_FILE_ERRORS, "file"), ExitStack() as stack:
        if path is not None and path.is_dir():
            return _open_folder(path, settings)
        opened = open_source(source, settings.sheet, max_bytes, False, stack)
        if opened.format == "netcdf":
            return _open_netcdf(opened, path)
        frame = next(_frames(opened, ColumnTyper(settings), whole=True), None)
        if frame is None:
            raise InputError("changes needs two rows, and the file has one")
        frame.attrs[KEY]["stacked"] = describe_stacking(frame)
        pa.default_memory_pool().release_unused()  # the text, which is larger than the frame
        return frame


@with_settings(ReadOptions)
def read_chunks(
    source: FileLike, *, strays_are_gaps: bool = False, **options: Unpack[ReadArguments]
) -> Iterator[pd.DataFrame]:
    r"""Read a table in chunks of a few megabytes, or from a pipe as its lines arrive.

    The first chunk fixes the columns, their types and the order of day and month.

    Parameters
    ----------
    source : path, bytes or binary file
        As for `tailrace.read`, but not a grid.
    strays_are_gaps : bool
        Read text in a numeric column as a missing value, with a warning, so that one bad line does
        not end a live feed.

    Yields
    ------
    pandas.DataFrame
        Indexed by its times, or else by row numbers that continue from the previous chunk.

    Examples
    --------
    >>> from tailrace.data.reader import read_chunks
    >>> [chunk["load"].tolist() for chunk in read_chunks(b"load\n0.5\n0.7\n")]
    [[0.5, 0.7]]
    """
    settings = ReadOptions.checked(options)
    with _reporting(_FILE_ERRORS, "file"), ExitStack() as stack:
        opened = open_source(source, settings.sheet, None, True, stack)
        if opened.format == "netcdf":
            raise InputError("the file is a NetCDF grid, where a table is needed")
        yield from _frames(opened, ColumnTyper(settings, strays_are_gaps), whole=False)


def _frames(source: Source, typer: ColumnTyper, whole: bool) -> Iterator[pd.DataFrame]:
    frames = _typed(_raw_tables(source, typer.options, whole), typer)
    return changes_of(frames, kind) if (kind := typer.options.changes) else frames


def _typed(tables: Iterator[RawTable], typer: ColumnTyper) -> Iterator[pd.DataFrame]:
    count, where = 0, typer.options.where
    for raw in tables:
        frame = typer.frame(raw)
        if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
            frame.index += count
        count += len(frame)
        if len(frame) and len(frame.columns):
            yield frame
        elif len(frame):
            raise InputError("the table has no column of values")
    if not count:
        raise InputError(f"no row has {listed(where)}" if where else "the file has no rows of data")


def _raw_tables(source: Source, options: ReadOptions, whole: bool) -> Iterator[RawTable]:
    if source.format == "workbook":
        return iter([read_sheet(source.whole(), options)])
    if source.format != "text":
        return read_columnar(source, whole)
    texts = source.texts(options.encoding)
    first = next(texts, "")
    if starts_as_json(first):
        return read_records(chain([first], texts), whole)
    return read_delimited(chain([first], texts), options, whole)


@contextmanager
def _reporting(errors: tuple[type[Exception], ...], subject: str) -> Iterator[None]:
    """Turn a library's complaint about damaged content into an `InputError`."""
    try:
        yield
    except errors as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
        raise InputError(f"the {subject} cannot be read: {cause}") from None


def _open_folder(path: Path, options: ReadOptions) -> Any:
    if is_zarr(path):
        with _reporting(_GRID_ERRORS, "grid"):
            return decoded(xr.open_zarr(path, consolidated=False, decode_times=False))
    if not any(path.rglob("*.parquet")) or options.model_fields_set:
        raise InputError(f"{str(path)!r} is a folder: give Zarr or Parquet, and no reading option")
    import dask.dataframe

    with _reporting(_GRID_ERRORS, "folder"):
        return dask.dataframe.read_parquet(path)


def _open_netcdf(source: Source, path: Path | None) -> "xr.Dataset":
    options: dict[str, Any] = {"engine": "netcdf4", "decode_times": False}
    with _reporting(_GRID_ERRORS, "grid"):
        if path is not None and source.seeks:
            return decoded(xr.open_dataset(path, **options))
        content = source.whole().read()
        with xr.open_dataset(content, create_default_indexes=False, **options) as dataset:
            size = dataset.nbytes
    check_size(size, source.max_bytes)
    with _reporting(_GRID_ERRORS, "grid"):
        return decoded(xr.load_dataset(content, **options)).load()
