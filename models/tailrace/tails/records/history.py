"""What is known of the years outside the gauged record: their thresholds and their peaks."""

import math
from typing import NamedTuple

import numpy as np

from tailrace.errors import InputError
from tailrace.tails.settings import FitSettings, FlowInterval, HistoricalPeriod


class HistoricalSpan(NamedTuple):
    """One historical period, negated for a lower tail."""

    bound: float
    years: int
    peaks: np.ndarray
    intervals: np.ndarray
    """Rows of the least and the greatest value of a peak that is known only as a range."""

    @property
    def below(self) -> int:
        """The years whose peak did not reach the bound."""
        return self.years - self.peaks.size - len(self.intervals)


def historical_spans(settings: FitSettings) -> list[HistoricalSpan]:
    """The period that `historical_years` describes, and then those of `historical_periods`."""
    periods, sign = list(settings.historical_periods), settings.sign
    if years := settings.historical_years:
        first = {"threshold": settings.perception_threshold, "peaks": settings.historical_peaks}
        periods.insert(0, HistoricalPeriod.checked({"years": years, **first}))
    spans = []
    for period in periods:
        peaks, intervals = sign * np.array(period.peaks), as_ranges(period.intervals, sign)
        least = np.append(peaks, intervals[:, 0]).min(initial=math.inf)
        bound = least if period.threshold is None else sign * period.threshold
        spans.append(HistoricalSpan(bound, period.years, peaks, intervals))
        if not -math.inf < bound < math.inf:
            raise InputError(
                "a historical period needs a threshold, or peaks from which to take it"
            )
        if least < bound or spans[-1].below < 0:
            raise InputError(
                "historical peaks must all reach their period's perception threshold, and be no "
                "more than its years"
            )
    return spans


def as_ranges(intervals: tuple[FlowInterval, ...], sign: float) -> np.ndarray:
    """Rows of least and greatest value, negated for a lower tail. An open end is infinite."""
    ends = [
        (
            -math.inf if each.lower is None else each.lower,
            math.inf if each.upper is None else each.upper,
        )
        for each in intervals
    ]
    return np.sort(sign * np.array(ends).reshape(-1, 2), axis=1)


def peak_ranges(settings: FitSettings) -> np.ndarray:
    """All peaks that are known only as a range, gauged or historical."""
    historical = (span.intervals for span in historical_spans(settings))
    return np.vstack([as_ranges(settings.flow_intervals, settings.sign), *historical])
