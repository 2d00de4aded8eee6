"""A stream's latest points with their alarm levels, kept only for charts."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tailrace.tails.stream.stream import Batch, Observed

POINTS_KEPT = 360

# Part of a stored stream's format.
_POINT = np.dtype(
    [
        ("time", "<M8[us]"),
        ("value", "<f8"),
        ("alarm_level", "<f8"),
        ("lower_alarm_level", "<f8"),
        ("anomaly", "?"),
    ]
)


def remember(recent: bytearray, batch: "Batch", observed: "Observed") -> None:
    """Add a scored batch to `recent`, and drop the oldest points."""
    last = slice(-POINTS_KEPT, None)
    values, lower = batch.values[last], observed.lower_alarm_level
    points = np.empty(len(values), _POINT)
    points["time"] = np.datetime64("NaT") if batch.times is None else batch.times[last]
    points["value"] = values
    points["alarm_level"] = observed.alarm_level[last]
    points["lower_alarm_level"] = np.nan if lower is None else lower[last]
    points["anomaly"] = observed.anomaly[last]
    recent += points.tobytes()
    del recent[: -POINTS_KEPT * _POINT.itemsize]


def recall(recent: bytearray) -> np.ndarray:
    """The points as records, oldest first."""
    return np.frombuffer(bytes(recent), _POINT)
