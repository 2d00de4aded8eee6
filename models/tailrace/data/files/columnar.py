"""Parquet and Arrow IPC, whose columns have types already."""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.data.files.columns import RawTable
from tailrace.data.files.layout import MOST_COLUMNS, unique_names
from tailrace.data.files.source import BLOCK_BYTES, Source, check_size
from tailrace.data.notes import KEY, Notes
from tailrace.errors import InputError


def read_columnar(source: Source, whole: bool) -> Iterator[RawTable]:
    schema, batches = _open(source)
    if len(schema) > MOST_COLUMNS:
        raise InputError(f"the table has more than {MOST_COLUMNS:,} columns")
    batches = _within_limit(batches, source.max_bytes)
    first = 1
    for piece in [pa.Table.from_batches(batches, schema)] if whole else batches:
        piece.validate(full=True)
        yield _raw(piece, schema, first)
        first += piece.num_rows


def _open(source: Source) -> tuple[Any, Iterator[Any]]:
    if source.format == "parquet":
        import pyarrow.parquet as pq  # slow to import

        file = pq.ParquetFile(source.whole())
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), source.max_bytes)
        rows = max(1, BLOCK_BYTES // 8 // max(8, file.metadata.num_columns))
        return file.schema_arrow, file.iter_batches(rows)
    if source.format == "arrow":
        file = pa.ipc.open_file(source.whole())
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(io.BufferedReader(source))
    return stream.schema, iter(stream)


def _within_limit(batches: Iterator[Any], max_bytes: int | None) -> Iterator[Any]:
    size = 0
    for batch in batches:
        size += max(batch.nbytes, 8 * batch.num_rows * batch.num_columns)
        check_size(size, max_bytes)
        yield batch


def _raw(piece: Any, schema: Any, first: int) -> RawTable:
    columns = dict(zip(unique_names(piece.column_names), piece.columns, strict=True))
    for name, array in columns.items():
        if pa.types.is_string_view(array.type):  # as Polars writes text
            columns[name] = array.cast(pa.large_string())
    # pandas stores its index last, and under this name when it has none.
    index = columns.pop("__index_level_0__", None)
    if index is not None and pa.types.is_timestamp(index.type):
        columns = {"time": index} | columns
    return RawTable(columns, np.arange(first, first + piece.num_rows), "row", _stored_notes(schema))


def _stored_notes(schema: Any) -> Notes:
    """The notes of a frame that was read by Tailrace and then saved by pandas."""
    try:
        stored = json.loads((schema.metadata or {})[b"PANDAS_ATTRS"])[KEY]
        notices = [
            [name and str(name), str(code), str(text)] for name, code, text in stored["notices"]
        ]
        problems = {str(name): str(text) for name, text in stored["problems"].items()}
        return Notes(notices, problems, bool(stored["named"]))
    except (KeyError, ValueError, TypeError, AttributeError):
        return Notes()
