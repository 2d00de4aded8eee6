"""Requests to write observations, for one stream or for many, and the shape of their answers."""

import hashlib
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NotRequired

import numpy as np
from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from tailrace.data.notes import shown
from tailrace.data.series import as_floats
from tailrace.data.time.times import as_times
from tailrace.errors import InputError
from tailrace.schema import Options
from tailrace.tails.stream.settings import StreamSettings
from tailrace_service.api import limits
from tailrace_service.state.records import check_name
from tailrace_service.state.stream_log import key_of

if TYPE_CHECKING:
    from tailrace.tails.stream.stream import Observed

_LabelName = Annotated[str, Field(min_length=1, max_length=128)]
Labels = Annotated[dict[_LabelName, Annotated[str, Field(max_length=1024)]], Field(max_length=64)]


class Observations(Options):
    # Any, because the library checks these in bulk and names the position of a bad one.
    values: list[Any]
    """Numbers, oldest first. null is a gap."""
    times: list[Any] | None = None
    """One for each value: ISO 8601 text, or seconds since 1970."""


@with_config(ConfigDict(extra="forbid"))
class Observation(TypedDict):
    stream: str
    value: Any
    time: NotRequired[Any]
    labels: NotRequired[Labels | None]


class ManyObservations(Options):
    rows: list[Observation]
    settings: StreamSettings = StreamSettings.model_construct()
    """For the streams that this request creates."""


class StreamPart(NamedTuple):
    """A request's observations for one stream."""

    id: str
    values: np.ndarray
    times: np.ndarray | None
    labels: dict[str, str]


class Write(NamedTuple):
    parts: list[StreamPart]
    key: str | None
    """The store's key for the caller's idempotency key."""
    settings: StreamSettings | None = None
    """If given, streams that do not exist are created."""
    order: np.ndarray | None = None
    """For many streams: where each of the request's rows stands among the parts, end to end."""

    @property
    def size(self) -> int:
        return sum(len(part.values) for part in self.parts)


def write_to_one(stream_id: str, fields: dict[str, Any], key: str | None) -> Write:
    values, times = fields.get("values"), fields.get("times")
    if not isinstance(values, list | np.ndarray) or fields.keys() - {"values", "times"}:
        Observations.checked(fields | {"values": []} if isinstance(values, np.ndarray) else fields)
    if isinstance(values, np.ndarray) and values.ndim > 1:
        raise InputError("values should be one list of numbers")
    floats = as_floats(values)
    part = StreamPart(check_name("stream", stream_id), floats, _stamps(times), {})
    return Write([part], _store_key(key_of("key", stream_id), key))


def write_to_many(fields: dict[str, Any], key: str | None) -> Write:
    request = ManyObservations.checked(fields)
    rows = request.rows
    if not rows:
        raise InputError("there are no rows")
    values = as_floats([row["value"] for row in rows], "value")
    stamps = _stamps([row.get("time") for row in rows])
    places: dict[str, list[int]] = {}
    labels: dict[str, dict[str, str]] = {}
    for at, row in enumerate(rows):
        name = row["stream"]
        places.setdefault(name, []).append(at)
        if (given := row.get("labels")) and labels.setdefault(name, given) != given:
            raise InputError(
                f"stream {shown(name)} comes with two sets of labels: give each its id"
            )
    limits.require_at_most(len(places), limits.STREAMS_PER_REQUEST, "the number of streams")
    grouped = np.array([at for found in places.values() for at in found])
    values, start, parts = values[grouped], 0, []
    stamps = None if stamps is None else stamps[grouped]
    for name, found in places.items():
        rows_of = slice(start, start := start + len(found))
        times = None if stamps is None or rows[found[0]].get("time") is None else stamps[rows_of]
        if times is None and any(rows[at].get("time") is not None for at in found):
            raise InputError(f"give a time in every row of stream {shown(name)}, or in none")
        parts.append(
            StreamPart(check_name("stream", name), values[rows_of], times, labels.get(name, {}))
        )
    return Write(parts, _store_key("observations-key", key), request.settings, np.argsort(grouped))


def _stamps(times: Any) -> np.ndarray | None:
    if times is None or (isinstance(times, list) and times.count(None) == len(times) > 0):
        return None
    return as_times(times, epoch=True)


def _store_key(scope: str, key: str | None) -> str | None:
    return f"{scope}:{hashlib.sha256(key.encode()).hexdigest()[:32]}" if key else None


def alarms_of(stream_id: str, labels: dict[str, str], observed: "Observed") -> list[dict[str, Any]]:
    return [
        {"stream": stream_id, "labels": labels} | {k: v for k, v in alarm.items() if k != "row"}
        for alarm in observed.alarms
    ]


def combine(write: Write, observed: list["Observed"]) -> dict[str, Any]:
    """The answer to a write from those of its parts, in the order of the request's rows."""
    if write.order is None:
        (only,) = observed
        answer = {"p_value": only.p_value, "anomaly": only.anomaly, "alarm_level": only.alarm_level}
        if only.lower_alarm_level is not None:
            answer["lower_alarm_level"] = only.lower_alarm_level
        return answer | {"count": only.count, "warnings": [w._asdict() for w in only.warnings]}

    def joined(name: str) -> np.ndarray:
        columns = [getattr(part, name) for part in observed]
        filled = [
            np.full(n, np.nan) if c is None else c for c, n in zip(columns, sizes, strict=True)
        ]
        return np.concatenate(filled)[write.order]

    sizes = [len(part.p_value) for part in observed]
    names = ["p_value", "anomaly", "alarm_level"]
    if any(part.lower_alarm_level is not None for part in observed):
        names.append("lower_alarm_level")
    warned: dict[str, list[tuple[str, str]]] = {}
    for part, result in zip(write.parts, observed, strict=True):
        for code, message in result.warnings:
            warned.setdefault(code, []).append((part.id, message))
    return {name: joined(name) for name in names} | {
        "count": np.repeat([part.count for part in observed], sizes)[write.order],
        "warnings": [
            {
                "code": code,
                "message": f"{first}{f' and {len(more)} more' if more else ''}: {message}",
            }
            for code, ((first, message), *more) in warned.items()
        ],
    }
