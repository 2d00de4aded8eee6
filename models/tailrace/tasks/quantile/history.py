"""A series as a forecasting graph takes it: for each moment, one row of recent values."""

import numpy as np

from tailrace.bundle.manifest import Column
from tailrace.tasks.quantile.schema import ForecastWindow

_ROWS_AT_ONCE = 4096


class Windows:
    """The layout of such a row. The target is the last of `columns`."""

    def __init__(self, columns: list[Column], history: ForecastWindow) -> None:
        self.history = history
        numeric = [at for at, column in enumerate(columns) if column.kind != "category"]
        coded = [at for at, column in enumerate(columns) if column.kind == "category"]
        pairs = [(at, lag) for lag in reversed(range(history.window)) for at in numeric]
        pairs += [(at, 0) for at in coded]
        self.recent = len(pairs)
        """How many values come before the target's older ones."""
        pairs += [(len(columns) - 1, lag) for lag in range(history.window, history.memory)]
        self.places, self.lags = np.array(pairs).T
        """For each value, its column and how many rows before the latest it stands."""

    def ending_at(self, series: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For each of `ends`, the values of the standardised series up to that row and no further.

        A gap repeats the value before it, and a series shorter than the memory repeats itself.
        """
        known = np.where(np.isnan(series), 0, np.arange(len(series))[:, None])
        filled = np.nan_to_num(np.take_along_axis(series, np.maximum.accumulate(known), axis=0))
        rows = np.empty((len(ends), len(self.lags)), dtype=np.float32)
        for start in range(0, len(ends), _ROWS_AT_ONCE):
            last = ends[start : start + _ROWS_AT_ONCE, None]
            rows[start : start + len(last)] = filled[(last - self.lags) % (last + 1), self.places]
        return rows

    def is_whole(self, series: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether a whole window ends at each of `ends`, with the target known in its last row."""
        return (ends >= self.history.window - 1) & ~np.isnan(series[np.maximum(ends, 0), -1])

    def by_column(self, names: list[str]) -> dict[str, np.ndarray]:
        return {name: np.flatnonzero(self.places == at) for at, name in enumerate(names)}
