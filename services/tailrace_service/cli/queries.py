"""Commands that ask a published model about the rows of a file, chunk by chunk."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import typer

from tailrace.data.notes import notes_of
from tailrace.data.options import ReadOptions
from tailrace.errors import InputError
from tailrace.schema import Options
from tailrace_service.api.fields import to_netcdf
from tailrace_service.api.formats import json_pieces
from tailrace_service.api.questions import (
    EXCEEDANCE,
    FORECAST,
    PREDICT,
    QUANTILES,
    SCORE,
    Columns,
    RowOperation,
    headings,
    require_task,
    runs_whole,
    takes_series,
)
from tailrace_service.cli import outputs
from tailrace_service.cli.common import AsJson, File, progress_bars, read_file, warner
from tailrace_service.cli.outputs import Output
from tailrace_service.cli.remote import Remote
from tailrace_service.cli.summaries import check_destination
from tailrace_service.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

    from tailrace.bundle.model import Model
    from tailrace_service.client import RemoteModel

Name = Annotated[str, typer.Argument(help="A published model: NAME, or NAME@3 for a version.")]

_NOT_BY_ROW = {"version", "period_unit", "classes", "level", "reference", "columns", "grid"}


class Question(NamedTuple):
    operation: RowOperation
    options: Options
    file: str
    reading: ReadOptions
    output: Path | None
    as_json: bool


class Part(NamedTuple):
    """The answer to one chunk."""

    times: "pd.Index | None"
    columns: Columns
    headings: list[str]
    about: dict[str, Any]


def _row_command(operation: RowOperation) -> Any:
    def command(
        name: Name,
        file: File,
        options: Options,
        reading: ReadOptions,
        settings: Settings,
        remote: Remote,
        output: Output = None,
        as_json: AsJson = False,
    ) -> None:
        if output:
            check_destination(output, file)
        question = Question(operation, options, file, reading, output, as_json)
        if client := remote.client():
            content = _from_server(client.model(name).pinned(), question)
        else:
            model, version = open_published(settings, name)
            require_task(name, model, operation.task, operation.name)
            content = _from_model(model, version, question)
        outputs.write(content, output)

    command.__annotations__["options"] = operation.options
    return command


score, quantiles, forecast, exceedance, predict = map(
    _row_command, (SCORE, QUANTILES, FORECAST, EXCEEDANCE, PREDICT)
)


def open_published(settings: Settings, reference: str) -> tuple["Model", int]:
    from tailrace_service.state import State
    from tailrace_service.state.registry import split_reference

    name, number = split_reference(reference)
    registry = State(settings).registry
    version = registry.get(name).find(number)
    return registry.open(version, settings.device), version.version


def _from_model(model: "Model", version: int, question: Question) -> Iterable[bytes]:
    operation, options = question.operation, question.options
    if outputs.is_netcdf(question.output):
        outputs.require_fields(model)
        rows = _whole(question)
        columns = operation.run(model, model.encoder.table(rows), options)
        return [to_netcdf(model, version, columns, rows)]
    about, whole = operation.about(model, version, options), runs_whole(model, options)

    def parts() -> Iterator[Part]:
        done = 0
        for chunk in _chunks(question, whole or bool(model.manifest.grid), takes_series(model)):
            table = model.encoder.table(chunk, first_row=done + 1)
            columns = operation.run(model, table, options)
            yield Part(_times(chunk), columns, headings(model, options, columns), about)
            done += len(table)

    return _written(parts(), question)


def _from_server(model: "RemoteModel", question: Question) -> Iterable[bytes]:
    name, asked = question.operation.name, question.options.model_dump(exclude_unset=True)
    if outputs.is_netcdf(question.output):
        return [model.ask_netcdf(name, _whole(question), **asked)]

    def part(chunk: Any) -> Part:
        if question.as_json:
            about = model.ask_json(name, chunk, **asked)
            lists = [field for field in about if field not in _NOT_BY_ROW]
            return Part(
                None, {key: np.fromiter(about.pop(key), object) for key in lists}, [], about
            )
        found = model.ask(name, chunk, **asked)
        columns = {str(at): values.to_numpy() for at, (_, values) in enumerate(found.items())}
        return Part(_times(chunk), columns, [*found], found.attrs)

    whole = model.takes_series or bool(asked.get("samples") or model.description["grid"])
    return _written(map(part, _chunks(question, whole, model.takes_series)), question)


def _whole(question: Question) -> Any:
    return read_file(question.file, question.reading)


def _times(chunk: Any) -> "pd.Index | None":
    if hasattr(chunk, "coords"):
        return next((index for index in chunk.indexes.values() if index.dtype.kind == "M"), None)
    return chunk.index if chunk.index.name else None


def _chunks(question: Question, whole: bool, in_order: bool) -> Iterator[Any]:
    from tailrace.data.reader import read_chunks
    from tailrace.data.time.ordering import time_order

    done, options, warn = 0, question.reading.model_dump(exclude_unset=True), warner()
    if whole:
        rows = _whole(question)
        warn(_noticed(rows))
        order = time_order(rows) if in_order else None
        yield rows if order is None else rows.iloc[order]
        return
    with progress_bars(outputs.is_terminal(question.output)) as bars:
        bar = bars.add_task("reading", total=None)
        for chunk in read_chunks(question.file, **options):
            warn(_noticed(chunk))
            yield chunk
            done += len(chunk)
            bars.update(bar, description=f"{done:,} rows")
    if not done:
        raise InputError("the file has no rows")


def _noticed(rows: Any) -> list[dict[str, str]]:
    return [notice._asdict() for notice in notes_of(rows).about(*rows)]


def _written(parts: Iterator[Part], question: Question) -> Iterable[bytes]:
    first = next(parts)
    parts = chain([first], parts)
    if question.as_json:
        columns = [part.columns for part in parts]
        lists = {field: [chunk[field] for chunk in columns] for field in first.columns}
        return chain(json_pieces(first.about, lists), [b"\n"])
    # A forecast is for a time that the file does not have.
    if first.times is None or question.operation is FORECAST:
        labels, blocks = first.headings, ([*part.columns.values()] for part in parts)
    else:
        labels = [str(first.times.name), *first.headings]
        blocks = ([np.asarray(part.times), *part.columns.values()] for part in parts)
    return outputs.table(question.output, labels, blocks, first.about)
