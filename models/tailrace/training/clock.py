"""How many years a table's rows cover, reading their times as `tailrace.fit` does."""

from typing import Any

import numpy as np
import pandas as pd

from tailrace.data.series import as_series
from tailrace.errors import InputError
from tailrace.tails.records.record import Record, read_record
from tailrace.tails.settings import FitSettings
from tailrace.training.run import Run


def timed_record(values: np.ndarray, times: Any) -> Record | None:
    """The values as a record, or None if the times give no years, as times of day do not."""
    if times is None:
        return None
    try:
        # Standardised values must not be searched for missing-value codes, so zeros stand in.
        timed = as_series(np.zeros(len(values)), times)._replace(values=values.astype(np.float64))
        return read_record(timed, FitSettings())
    except InputError:
        return None


def rows_per_year(times: Any, values: np.ndarray | None = None) -> float | None:
    """Rows in a year of observed time: 90 for daily winter data. NaN in `values` is a gap."""
    if values is None and times is not None:
        # A smooth stand-in, so that uneven times are read as samples and not as events.
        values = np.cos(np.arange(len(times)))
    record = None if values is None else timed_record(values, times)
    return None if record is None else len(record.values) / record.length


def distinct_times(times: pd.Index | None, run: Run | None) -> pd.Index | None:
    """The times, or None if several sites or units share each; `run` then gets a warning."""
    if times is None or times.nunique() >= len(times) / 2:
        return times
    if run is not None:
        run.warn(
            "repeated_times",
            "Several rows share each time, so periods count rows. To ask in years, train with "
            "observations_per_year: how often one site or unit is observed.",
        )
    return None
