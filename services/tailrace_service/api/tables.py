"""Tables in a request's body. It is light to import, since confined children run it."""

import io
from typing import Any

import tailrace
from tailrace.errors import InputError
from tailrace_service.api import limits

Cell = float | str | bool | None

_ARROW_FILE = b"ARROW1"


def is_text(body: bytes) -> bool:
    from tailrace.data.files.source import Source

    return Source(io.BytesIO(body[:16]), None).format == "text"


def read_frame(body: bytes) -> Any:
    return tailrace.read(body, max_bytes=limits.BODY_BYTES)


def read_arrow(body: bytes) -> Any:
    import pyarrow as pa

    open_reader = pa.ipc.open_file if body.startswith(_ARROW_FILE) else pa.ipc.open_stream
    try:
        table = open_reader(body).read_all()
        # A column of nulls has any length for nothing.
        cells = table.num_rows * table.num_columns
        limits.require_at_most(cells, limits.BODY_VALUES, "the number of values")
        # Reading trusts the offsets in the body; a bad one would crash the process on first use.
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"the body is not Arrow IPC: {str(error)[:200]}") from None
    limits.require_at_most(table.nbytes, 8 * limits.BODY_VALUES, "the unpacked size in bytes")
    return table
