"""One reader behind Python, the command line and uploads."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from tailrace.data.changes import changes_of
from tailrace.data.files.columnar import read_columnar
from tailrace.data.files.columns import ColumnTyper, RawTable
from tailrace.data.files.delimited import read_delimited
from tailrace.data.files.json_rows import read_records, starts_as_json
from tailrace.data.files.sheets import read_sheet
from tailrace.data.files.source import Source, is_zarr, local_path, open_source, too_large
from tailrace.data.files.winfap import as_table_text
from tailrace.data.frames import describe_interleaving
from tailrace.data.notes import KEY, Notes, listed
from tailrace.data.options import ReadOptions
from tailrace.errors import InputError

MAX_BYTES = 4 << 30
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
    UnicodeError,
    NotImplementedError,
)


def read(source: Any, *, max_bytes: int | None = MAX_BYTES, **options: Any) -> Any:
    """Read a table into a DataFrame with its times as the index, or a grid into an xarray Dataset.

    `source` is a path, "-" for standard input, bytes or a binary file object. The format is told
    by content: CSV and its kin, Excel, Parquet, Arrow IPC, JSON Lines, NetCDF or a Zarr folder,
    also inside gzip, bzip2, xz or zip. `options` are those of `ReadOptions`. `max_bytes` bounds
    the unpacked size; a grid on disk is opened lazily and has no bound.
    """
    settings = ReadOptions.checked(options)
    path = local_path(source)
    with _damage_reported(), ExitStack() as stack:
        if path is not None and path.is_dir():
            return _open_zarr(path)
        opened = open_source(source, settings.sheet, max_bytes, False, stack)
        if opened.format == "netcdf":
            return _open_netcdf(opened, path)
        frame = next(_frames(opened, settings, whole=True), None)
        if frame is None:
            raise InputError("changes needs two rows, and the file has one")
        frame.attrs[KEY]["interleaved"] = describe_interleaving(frame)
        pa.default_memory_pool().release_unused()  # the text, which is larger than the frame
        return frame


def read_chunks(
    source: Any, *, strays_are_gaps: bool = False, **options: Any
) -> Iterator[pd.DataFrame]:
    """`read` as frames of a few megabytes each, or from a pipe as its lines arrive.

    The first frame settles the columns, their types and the order of dates. Without times, the
    index counts rows on from one frame to the next. With `strays_are_gaps`, text among numbers is
    a missing value with a notice, so that one bad line does not end a live feed.
    """
    settings = ReadOptions.checked(options)
    with _damage_reported(), ExitStack() as stack:
        opened = open_source(source, settings.sheet, None, True, stack)
        if opened.format == "netcdf":
            raise InputError("the file is a NetCDF grid, where a table is needed")
        yield from _frames(opened, settings, False, strays_are_gaps)


def _frames(
    source: Source, options: ReadOptions, whole: bool, strays_are_gaps: bool = False
) -> Iterator[pd.DataFrame]:
    frames = _typed(_raw_tables(source, options, whole), ColumnTyper(options, strays_are_gaps))
    return changes_of(frames, options.changes) if options.changes else frames


def _typed(tables: Iterator[RawTable], typist: ColumnTyper) -> Iterator[pd.DataFrame]:
    count, where = 0, typist.options.where
    for raw in tables:
        frame = typist.frame(raw)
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
    notes = Notes()
    return read_delimited(chain([as_table_text(first, notes)], texts), options, whole, notes)


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
        raise InputError(f"the file cannot be read: {cause}") from None


def _open_zarr(path: Path) -> Any:
    import xarray as xr

    if not is_zarr(path):
        raise InputError(f"{str(path)!r} is a folder, and not a Zarr store")
    with _grid_errors_reported():
        return xr.open_zarr(path, consolidated=False)


def _open_netcdf(source: Source, path: Path | None) -> Any:
    import xarray as xr

    on_disk = path is not None and source.seeks
    content: Any = path if on_disk else source.whole().read()
    with _grid_errors_reported():
        dataset = xr.open_dataset(content, engine="netcdf4", create_default_indexes=on_disk)
    if on_disk:
        return dataset
    with dataset:
        if source.max_bytes is not None and dataset.nbytes > source.max_bytes:
            raise too_large(source.max_bytes)
    with _grid_errors_reported():
        return xr.load_dataset(content, engine="netcdf4")


@contextmanager
def _grid_errors_reported() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, RuntimeError, OverflowError) as error:
        raise InputError(f"the grid cannot be read: {' '.join(str(error).split())[:200]}") from None
