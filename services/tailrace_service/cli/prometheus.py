"""A Prometheus query as a source of streams: first its history, then each new step."""

import hashlib
import json
import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from tailrace.errors import InputError
from tailrace.schema import Options
from tailrace.tails.stream.settings import Duration, StreamSettings, seconds_of
from tailrace_service.errors import UnavailableError
from tailrace_service.state.observations import StreamPart, Write

if TYPE_CHECKING:
    import httpx

# Prometheus gives at most 11,000 steps at once; fewer keep an answer of many series small.
_STEPS_AT_ONCE = 2000
# A step is read only once a scrape from before it has had time to land.
_SETTLING_SECONDS = 10
_RETRY_SECONDS = 5


class PrometheusSource(Options):
    prometheus: str | None = None
    """The address of a Prometheus server, such as http://localhost:9090."""
    query: str | None = None
    """A PromQL expression. Each series that it gives becomes a stream."""
    history: Duration = "14d"
    """How far back to learn from."""
    step: Duration = "1m"
    """The time between points, and between polls."""
    follow: bool = True
    """Keep polling after the history has been read."""


def follow_query(
    source: PrometheusSource,
    wanted: StreamSettings,
    stored: list[dict[str, Any]],
    take: Callable[[Write], Iterator[dict[str, Any]]],
) -> Iterator[dict[str, Any]]:
    """The answer for each stretch of time. A restart goes on where the `stored` streams end."""
    import httpx

    if not (source.prometheus and source.query):
        raise InputError("give both --prometheus and --query")
    if (step := round(1000 * seconds_of(source.step))) < 1:
        raise InputError("step must be at least 1ms")
    if wanted.false_alarm_rate is None and wanted.false_alarm_every is None:
        wanted = wanted.model_copy(update={"false_alarm_every": "30d"})
    # Other settings or another step make other streams, rather than being ignored or mixed in.
    family = _digest(
        [source.prometheus.rpartition("@")[2], source.query, step, wanted.model_dump()]
    )
    reached = False
    ends = {
        found["id"]: round(1000 * datetime.fromisoformat(found["last_time"]).timestamp())
        for found in stored
        if f".{family}." in found["id"] and found["last_time"]
    }
    start = max([1000 * (time.time() - seconds_of(source.history)), *ends.values()])
    start = int(start // step + 1) * step
    with httpx.Client(timeout=120) as client:
        while True:
            settled = 1000 * time.time() - min(step, 1000 * _SETTLING_SECONDS)
            end = min(int(settled // step) * step, start + _STEPS_AT_ONCE * step)
            if end < start:
                if not source.follow:
                    return
                time.sleep((start - settled) / 1000)
                continue
            try:
                found = _range(client, source.prometheus, source.query, start, end, step)
                reached = True
                if parts := [_part(family, series) for series in found]:
                    order = np.arange(sum(len(part.values) for part in parts))
                    yield from take(Write(parts, None, wanted, order))
            except UnavailableError as error:
                if not (reached and source.follow):
                    raise
                print(f"warning: {error}; trying again", file=sys.stderr)
                time.sleep(_RETRY_SECONDS)
            else:
                start = end + step


def _range(
    client: "httpx.Client", url: str, query: str, start: int, end: int, step: int
) -> list[dict[str, Any]]:
    """Times are in milliseconds."""
    import httpx

    form = {"query": query, "start": start / 1000, "end": end / 1000, "step": f"{step}ms"}
    try:
        response = client.post(f"{url.rstrip('/')}/api/v1/query_range", data=form)
        answer = response.json()
        if response.status_code in (400, 422):
            raise InputError(f"Prometheus refuses the query: {answer['error']}")
        return answer["data"]["result"]
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise InputError("--prometheus should look like http://localhost:9090") from None
    except httpx.HTTPError as error:
        raise UnavailableError(f"Prometheus cannot be reached ({type(error).__name__})") from None
    except (json.JSONDecodeError, KeyError, TypeError):
        raise UnavailableError(
            f"no answer from Prometheus: status {response.status_code}"
        ) from None


def _part(family: str, series: dict[str, Any]) -> StreamPart:
    if "values" not in series:
        raise InputError("the query gives histograms: ask for a number, as with histogram_quantile")
    labels = series["metric"]
    times, values = np.array(series["values"], np.float64).T
    values[np.isinf(values)] = math.nan
    name = re.sub(r"\W", "_", labels.get("__name__", "query"), flags=re.ASCII)[:80]
    stamps = np.rint(1000 * times).astype("datetime64[ms]")
    return StreamPart(f"{name}.{family}.{_digest(labels)}", values, stamps, labels)


def _digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
