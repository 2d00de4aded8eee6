"""Streams as Prometheus series, under the labels of their sources."""

import re
from datetime import datetime
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_GAUGES = {
    "alarm_firing": "1 while the stream's alarm is firing.",
    "alarm_level": "The value beyond which the next point would be an anomaly.",
    "warming_up": "1 while the stream cannot judge its points yet.",
    "last_time_seconds": "The time of the stream's latest point.",
}


class _Streams(Collector):
    def __init__(self, streams: list[dict[str, Any]]) -> None:
        self._streams = streams

    def collect(self) -> list[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"tailrace_stream_{name}", text)
            for name, text in _GAUGES.items()
        }

        def add(name: str, labels: dict[str, str], value: float | None) -> None:
            if value is not None:
                gauges[name].add_sample(gauges[name].name, labels, float(value))

        for stream in self._streams:
            labels = {_exported(name): text for name, text in stream["labels"].items()}
            labels["stream"] = stream["id"]
            add("alarm_firing", labels, stream["alarm"] == "firing")
            add("warming_up", labels, stream["warming_up"])
            add("last_time_seconds", labels, _seconds(stream["last_time"]))
            first = "lower" if stream["settings"]["tail"] == "lower" else "upper"
            add("alarm_level", labels | {"tail": first}, stream["alarm_level"])
            add("alarm_level", labels | {"tail": "lower"}, stream["lower_alarm_level"])
        return list(gauges.values())


def _exported(label: str) -> str:
    """A source's label in Prometheus' spelling, renamed if it clashes with a reserved one."""
    label = re.sub(r"\W|^(?=\d)", "_", label, flags=re.ASCII)
    if label == "__name__":
        return "metric"
    taken = label in ("stream", "tail", "metric") or label.startswith("__")
    return f"source_{label}" if taken else label


def _seconds(time: str | None) -> float | None:
    try:
        return datetime.fromisoformat(time or "").timestamp()
    except ValueError:
        return None  # No times, or a year outside 1 to 9999.


def stream_exposition(streams: list[dict[str, Any]]) -> bytes:
    return generate_latest(_Streams(streams))
