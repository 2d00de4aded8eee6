"""The examples of a forecast: each target value beside the rows before it."""

from dataclasses import replace

import numpy as np

from tailrace.errors import InputError
from tailrace.tasks.quantile.history import Windows
from tailrace.tasks.quantile.options import QuantileOptions
from tailrace.tasks.quantile.schema import ForecastWindow
from tailrace.tasks.quantile.train.learners.contract import FOLDS
from tailrace.training.dataset import TrainingTable

_USUAL_WINDOW = 10
_USUAL_VALUES, _MOST_VALUES = 200, 1000
_MOST_VALUES_IN_ALL = 5 * 10**8
# How many of the target's values the volatility remembers.
_MEMORY = 100


def as_examples(
    dataset: TrainingTable, options: QuantileOptions, fewest: int
) -> tuple[TrainingTable, Windows, np.ndarray]:
    """One row of earlier values for each target value, their layout, and each row's fold.

    Folds are blocks of time, and no row's window reaches back into the block before its own.
    """
    assert options.horizon is not None
    assert dataset.target is not None
    if dataset.times is not None and dataset.times.nunique() < 0.9 * len(dataset.times):
        raise InputError(
            "a forecast needs one row for each time, and times repeat: give each site or series "
            "a column of its own"
        )
    columns = [*dataset.columns, dataset.target]
    window = options.window or max(1, min(_USUAL_WINDOW, _USUAL_VALUES // len(columns)))
    history = ForecastWindow(horizon=options.horizon, window=window, memory=max(_MEMORY, window))
    windows, count = Windows(columns, history), len(dataset.rows)
    if windows.recent > _MOST_VALUES or len(windows.lags) * count > _MOST_VALUES_IN_ALL:
        raise InputError(
            f"a window of {window} rows of {len(columns)} columns over {count:,} rows is too "
            "large: choose fewer columns or rows, or a shorter window"
        )
    series = np.column_stack([dataset.rows, dataset.target_values])
    reach = window + history.horizon - 1
    blocks = np.arange(count) * (FOLDS * int(np.clip(count // (125 * reach), 1, 4))) // count
    ends = np.arange(count) - history.horizon
    used = windows.is_whole(series, ends) & ~np.isnan(dataset.target_values)
    used &= blocks[np.maximum(np.arange(count) - reach, 0)] == blocks
    if used.sum() < fewest:
        raise InputError(
            f"a forecast needs at least {fewest} usable rows, and a window of {window} with a "
            f"horizon of {history.horizon} leaves {used.sum()}"
        )
    lagged = [
        columns[at].model_copy(
            update={"name": f"{columns[at].name}[t-{lag + history.horizon}]", "nullable": False}
        )
        for at, lag in zip(windows.places, windows.lags, strict=True)
    ]
    rows, values = windows.ending_at(series, ends[used]), dataset.target_values[used]
    examples = replace(dataset, columns=lagged, rows=rows, target_values=values, timed=True)
    return examples, windows, blocks[used] % FOLDS
