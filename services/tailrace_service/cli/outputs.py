"""Where a command's table goes: standard output, or a file that appears once it is whole."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import numpy as np
import typer

from tailrace.errors import InputError
from tailrace_service.api.formats import ARROW, CSV, as_texts, table_pieces

if TYPE_CHECKING:
    from tailrace.bundle.manifest import Manifest

_SCREENFUL = 40

Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        help="Write CSV to this file; Arrow to a .arrow file; fields to a .nc file.",
    ),
]


def table_type(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix in (".parquet", ".xlsx", ".zarr"):
        raise InputError(f"cannot write {suffix}: name a .csv or .arrow file, or .nc for fields")
    return ARROW if suffix in (".arrow", ".arrows") else CSV


def is_netcdf(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() in (".nc", ".nc4")


def require_fields(manifest: "Manifest") -> None:
    if manifest.answer_grid is None:
        raise InputError("NetCDF is for fields, and this model gives a table: name a .csv file")


def is_terminal(output: Path | None) -> bool:
    return output is None and sys.stdout.isatty()


def table(
    output: Path | None,
    labels: Sequence[str],
    blocks: Iterable[Iterable[np.ndarray]],
    about: Mapping[str, Any] | None = None,
) -> Iterator[bytes]:
    """CSV or Arrow with every digit, or rounded and aligned for a terminal."""
    if is_terminal(output):
        return _for_reading(labels, blocks)
    return table_pieces(table_type(output), labels, blocks, about)


def _for_reading(labels: Sequence[str], blocks: Iterable[Iterable[np.ndarray]]) -> Iterator[bytes]:
    import pandas as pd

    from tailrace.report.wording import brief, printable

    for block in blocks:
        columns = (column for array in block for column in np.atleast_2d(array.T))
        cells = ([*map(printable, as_texts(c))] if c.dtype == object else c for c in columns)
        frame = pd.DataFrame(dict(enumerate(cells))).set_axis([*map(printable, labels)], axis=1)
        shown, note = frame, ""
        if {"p_value", "anomaly"} <= {*labels} and len(frame) > _SCREENFUL:
            shown = frame[frame["anomaly"]]
            note = f"{len(frame) - len(shown):,} ordinary rows are left out: -o FILE keeps all.\n"
        text = shown.to_string(index=False, float_format=lambda number: brief(number, 4))
        yield ((f"{text}\n" if len(shown) else "") + note).encode()


def write(content: Iterable[bytes], output: Path | None) -> None:
    with destination(output) as file:
        for piece in content:
            file.write(piece)
            file.flush()


@contextmanager
def destination(output: Path | None) -> Iterator[BinaryIO]:
    """A bad row half way leaves an earlier file as it was."""
    if output is None:
        yield sys.stdout.buffer
        return
    draft = output.resolve().parent / f".{output.name}.{os.getpid()}"
    try:
        # A pipe or a device must be written to, and never replaced.
        is_special = output.exists() and not output.is_file()
        with (output if is_special else draft).open("wb") as file:
            yield file
        if not is_special:
            draft.replace(output.resolve())
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
