"""Routes for looking around: columns, rows, a stream's latest points, and training methods."""

import asyncio
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from tailrace.errors import InputError
from tailrace.schema import Count, NoticeJson, Options
from tailrace_service.api import limits
from tailrace_service.api.formats import to_json
from tailrace_service.api.questions import SCORE, Reason, ScoreOptions, checked_frame
from tailrace_service.inference.http import bodies
from tailrace_service.inference.http.hot import Call, HotRoute, Reply
from tailrace_service.inference.threads import computing, fitting

if TYPE_CHECKING:
    import pandas as pd

_RATES = (0.0001, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25)
PROBABILITIES = (*_RATES, 0.5, *(round(1 - rate, 4) for rate in reversed(_RATES)))
_SHOWN_VALUES = 2_000_000

Cell = float | str | bool | None


class ColumnSummary(TypedDict):
    """A `measurement` holds numbers and is no identifier or flag. Only it has `quantiles`."""

    name: str
    kind: Literal["measurement", "other"]
    count: int
    quantiles: NotRequired[list[float | None]]


class ColumnsAnswer(TypedDict):
    """`warnings` tell what was noticed when the file was read."""

    columns: list[ColumnSummary]
    probabilities: list[float]
    warnings: list[NoticeJson]


class RowsQuery(Options):
    last: Annotated[Count, Field(ge=1, le=100_000)] = 1000
    """How many of the latest rows. They come oldest first."""
    columns: list[str] | None = None
    """By default all. The times come first in any case."""


class RowsAnswer(TypedDict):
    columns: list[str]
    rows: list[list[Cell]]


class OddestQuery(Options):
    dataset: str | None = None
    """A data set to score in place of the body. It takes an admin key."""
    top: Annotated[Count, Field(ge=1, le=1000)] = 25
    """How many rows to give."""
    false_alarm_rate: float = ScoreOptions.model_fields["false_alarm_rate"].default
    """A row is an anomaly when its p-value is below this."""


class OddRow(TypedDict):
    """`row` counts from 1. `values` follow the answer's `columns`."""

    row: int
    time: str | None
    values: list[Cell]
    p_value: float
    score: float
    anomaly: bool
    explanation: list[Reason]


class OddestAnswer(TypedDict):
    """Of `count` rows, `anomalies` were flagged."""

    columns: list[str]
    rows: list[OddRow]
    count: int
    anomalies: int
    version: int


class RecentAnswer(TypedDict):
    """Oldest first. A null is a gap, a stream without times, or a level that does not apply."""

    time: list[str | None]
    value: list[float | None]
    alarm_level: list[float | None]
    lower_alarm_level: list[float | None]
    anomaly: list[bool]


class MethodDescription(TypedDict):
    """`options` is a JSON schema. A task's first method is its default."""

    task: str
    name: str
    options: dict[str, Any]


class MethodList(TypedDict):
    methods: list[MethodDescription]


def _table(call: Call, name: str) -> "pd.DataFrame":
    state = call.plane.state
    return state.datasets.get(name).table(state.files)


async def columns(call: Call, name: str) -> Reply:
    def describe() -> bytes:
        from tailrace.data.frames import measurements
        from tailrace.data.notes import notes_of

        frame = _table(call, name)
        measured, found = set(measurements(frame)), []
        for label, values in frame.items():
            kind = "measurement" if label in measured else "other"
            found.append({"name": label, "kind": kind, "count": int(values.count())})
            if label in measured and values.dtype.kind in "iuf":
                found[-1]["quantiles"] = values.quantile(PROBABILITIES).to_numpy(float)
        notices = [notice._asdict() for notice in notes_of(frame).about(*frame)]
        return to_json({"columns": found, "probabilities": PROBABILITIES, "warnings": notices})

    return await fitting(describe)


async def rows(call: Call, name: str) -> Reply:
    query = RowsQuery.checked(call.query_fields(RowsQuery))

    def read() -> bytes:
        from tailrace.data.names import find_name
        from tailrace.data.time.ordering import time_order

        frame = _table(call, name)
        order = time_order(frame)
        frame = frame.tail(query.last) if order is None else frame.iloc[order[-query.last :]]
        if query.columns:
            asked = [column for column in query.columns if column != frame.index.name]
            frame = frame[[*dict.fromkeys(find_name(column, frame.columns) for column in asked)]]
        frame = frame.reset_index(drop=frame.index.name in (None, *frame))
        limits.require_at_most(frame.size, _SHOWN_VALUES, "the number of values shown")
        return to_json({"columns": [*frame], "rows": _cells(frame)})

    return await fitting(read)


async def oddest(call: Call, name: str) -> Reply:
    """The body is a file in any format that `tailrace.read` takes, unless `dataset` names one."""
    query = OddestQuery.checked(call.query_fields(OddestQuery))
    counting = ScoreOptions.checked({"false_alarm_rate": query.false_alarm_rate})
    if bool(call.body) == (query.dataset is not None):
        raise InputError("send a file as the body, or name a dataset")
    if query.dataset is not None:
        call.plane.access.check(call.headers, "admin")
    served = (await call.plane.models.get(name)).require(SCORE)
    if query.dataset is None:
        frame = await bodies.frame(call.body, call.plane.state.reading)
    else:
        frame = await fitting(_table, call, query.dataset)
    table = await computing(checked_frame, served.model, frame)
    found = await served.ask(SCORE, counting, table)
    top = np.argsort(-found["score"], kind="stable")[: query.top]

    def explain() -> bytes:
        odd = SCORE.run(served.model, table[top], counting.model_copy(update={"explain": True}))
        shown, names = frame.iloc[top], served.model.encoder.names
        times = _cells(shown.index.to_frame()) if shown.index.name else [[None]] * len(top)
        values = _cells(shown.reset_index(drop=shown.index.name in (None, *shown))[names])
        listed = [
            {"row": row + 1, "time": times[at][0] and str(times[at][0]), "values": values[at]}
            | {field: odd[field][at] for field in ("p_value", "score", "anomaly", "explanation")}
            for at, row in enumerate(top.tolist())
        ]
        counts = {"count": len(table), "anomalies": int(found["anomaly"].sum())}
        return to_json({"columns": names, "rows": listed, "version": served.version} | counts)

    return await computing(explain)


async def recent(call: Call, stream_id: str) -> Reply:
    """The last 360 points as they were judged."""
    points = await call.plane.streams.recent(stream_id)
    answer = {field: points[field] for field in RecentAnswer.__annotations__}
    times = np.datetime_as_string(points["time"], "ms", "UTC").tolist()
    return to_json(answer | {"time": [None if time == "NaT" else time for time in times]})


async def methods(call: Call) -> Reply:
    return await asyncio.to_thread(_methods)


@cache
def _methods() -> bytes:
    from tailrace.tasks.table import METHODS

    described = [
        {"task": method.task, "name": method.name, "options": method.options.model_json_schema()}
        for method in METHODS
    ]
    return to_json({"methods": described})


def _cells(frame: "pd.DataFrame") -> list[list[Cell]]:
    times = frame.select_dtypes(["datetime", "datetimetz", "timedelta"])
    plain = frame.astype(dict.fromkeys(times, "str")).astype(object)
    return plain.where(frame.notna(), None).to_numpy().tolist()


ROUTES = [
    HotRoute(
        "GET",
        "/v1/datasets/{name}/columns",
        columns,
        "A data set's columns and their quantiles",
        "datasets",
        ColumnsAnswer,
    ),
    HotRoute(
        "GET",
        "/v1/datasets/{name}/rows",
        rows,
        "A data set's latest rows",
        "datasets",
        RowsAnswer,
        query=RowsQuery,
        scope="admin",
    ),
    HotRoute(
        "POST",
        "/v1/models/{name}/oddest",
        oddest,
        "The most unusual rows of a file, with reasons",
        "models",
        OddestAnswer,
        query=OddestQuery,
        takes_tables=True,
    ),
    HotRoute(
        "GET",
        "/v1/streams/{id}/recent",
        recent,
        "A stream's latest points",
        "streams",
        RecentAnswer,
    ),
    HotRoute("GET", "/v1/methods", methods, "Training methods and options", "jobs", MethodList),
]
