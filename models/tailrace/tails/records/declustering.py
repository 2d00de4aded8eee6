"""Runs declustering, with the run length from the extremal index."""

import numpy as np

from tailrace.errors import Notice

SEASONS_TO_TELL = 2.5
"""Years of record from which a season can be told from a cluster."""
_FEWEST_CLUSTERS = 20
_LONGEST_RUN_DAYS = 30.0
_CLUSTERED = 0.7


def cluster_starts(times: np.ndarray, run_length: float) -> np.ndarray:
    """Where each cluster begins: exceedances at most `run_length` apart are one cluster."""
    # The tolerance absorbs the rounding of times that are fractions of a day.
    return np.flatnonzero(np.diff(times, prepend=-np.inf) > run_length * (1 + 1e-4))


def cluster_peaks(times: np.ndarray, values: np.ndarray, run_length: float) -> np.ndarray:
    """The index of each cluster's (first) largest value, given exceedances in time order."""
    starts = cluster_starts(times, run_length)
    if not starts.size:
        return starts
    peaks = np.repeat(np.maximum.reduceat(values, starts), np.diff(starts, append=values.size))
    at_peak = np.flatnonzero(values == peaks)
    return at_peak[np.searchsorted(at_peak, starts)]


def extremal_index(positions: np.ndarray, years: np.ndarray | None = None) -> float:
    """The intervals estimator of Ferro and Segers (2003), from the exceedances' row numbers.

    It is one over the mean size of a cluster: 1 for independent values. Given the exceedances'
    times in `years`, gaps are measured on a clock that runs at each month's rate of exceedances,
    so that a quiet summer does not make the whole winter look like one cluster.
    """
    idle = positions[1:] - positions[:-1] - 1.0
    if not idle.size or idle.max() <= 1:
        return 1.0 if not idle.size or idle.min() > 0 else 1 / positions.size
    pace: np.ndarray | float = 1.0
    if years is not None:
        whole, part = np.divmod(years, 1)
        monthly = np.bincount((part * 12).astype(np.int64), minlength=12)
        smooth = np.roll(monthly, 1) + 2 * monthly + np.roll(monthly, -1)
        elapsed = np.append(0, smooth.cumsum()) / smooth.sum()
        clock = whole + np.interp(part * 12, np.arange(13), elapsed)
        pace = np.diff(clock) / np.maximum(np.diff(years), 1e-12)
    paced = idle * pace
    second = idle.size * paced @ (paced - pace)
    return min(1.0, float(2 * paced.sum() ** 2 / second)) if second > 0 else 1.0


def note_clusters(index: float, exceedances: int) -> list[Notice]:
    """Warn if exceedances were not declustered, although their extremal `index` is low."""
    if index >= _CLUSTERED or exceedances <= 50:
        return []
    message = (
        f"exceedances come in clusters (extremal index {index:.2f}) but each was counted, so "
        "periods are between exceedances, not events, and intervals are too narrow: consider "
        "decluster"
    )
    return [Notice("clustered_exceedances", message)]


def choose_run_length(times: np.ndarray, index: float, step: float, untimed: int | None) -> float:
    """The run length, of `step` or more, that leaves as many clusters as the `index` implies.

    `times` are in days, or else are row numbers in a record of `untimed` values.
    """
    clusters = max(int(index * times.size) + 1, _FEWEST_CLUSTERS)
    longest = _LONGEST_RUN_DAYS if untimed is None else untimed / 100
    gaps = np.sort(np.diff(times))[::-1]
    if clusters > gaps.size:
        return step
    run_length = gaps[clusters - 1]
    left = np.count_nonzero(gaps > run_length * (1 + 1e-4)) + 1
    if left < 0.8 * clusters:  # many gaps are of just this length
        run_length -= step
    return max(step, min(float(run_length), longest))
