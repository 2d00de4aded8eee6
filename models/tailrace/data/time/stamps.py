"""The one representation of times: `datetime64[us]` without a zone, which spans 290,000 years."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.datetime64]
MICROSECONDS = np.dtype("datetime64[us]")
NOT_A_TIME = np.datetime64("NaT", "us")
LAST_YEAR = 100_000


def compose(year: Any, month: Any, day: Any, seconds: Any) -> Times:
    """Times from calendar fields; NaT where a field is NaN or the day does not exist."""
    valid = (np.abs(year) <= LAST_YEAR + 1) & (month >= 1) & (month <= 12)
    valid = valid & (day >= 1) & (day <= 31) & np.isfinite(seconds)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    days = months.astype("datetime64[M]") + np.where(valid, day - 1, 0).astype("timedelta64[D]")
    valid &= days < (months + 1).astype("datetime64[M]")
    clock = np.rint(np.where(valid, seconds, 0) * 1e6).astype("timedelta64[us]")
    return np.where(valid, days + clock, NOT_A_TIME)


def within_year(year: Any, share: Any) -> Times:
    """The times at which this share of each year has passed."""
    start, end = compose(year, 1, 1, 0), compose(year + 1, 1, 1, 0)
    return start + (end - start) * share


def from_fields(year: Any, month: Any, day: Any, seconds: Any) -> Times:
    """`compose`, but a model's years of 360 days are stretched evenly over the real ones."""
    if np.size(day) >= 60 and np.any((month == 2) & (day == 30)) and not np.any(day > 30):
        days = np.where(month <= 12, (month - 1) * 30 + day - 1 + seconds / 86_400, np.nan)
        return within_year(year, days / 360)
    return compose(year, month, day, seconds)
