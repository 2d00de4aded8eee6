"""Piles of equal values at a policy's or an instrument's limit, told apart from rounding.

Both leave ties. Rounding leaves many, of similar size, and takes nothing from the values beyond.
A limit leaves one pile among nearly distinct values, and thins out or ends what lies beyond it.
"""

import math
import re

import numpy as np

from tailrace.data.names import plain
from tailrace.tails.records.checks import is_sorted
from tailrace.tails.records.record import Record

_FEWEST_TIED = 3
_FEWEST_DISTINCT = 5
_MOST_LIMITS = 10
_NEIGHBOURS = 20
_TOP_CHANCE, _INNER_CHANCE = 1e-3, 2e-5
_LEAST_SHARE = 0.05
"""Of the values that reach a pile. A smaller pile hardly changes a fit."""
_DETACHED = 8.0
_BINS = 40
_SHARE_NAMES = re.compile(r"\b(humid\w*|rh\w?|percent\w*|pct|share|fraction|cover|util\w*|cpu)\b")


def find_piles(record: Record) -> np.ndarray:
    """The values, in rising order, at which the record seems to be capped."""
    values = record.values
    if record.kind in ("sampled", "bare") and not is_sorted(values):
        values = values[np.append(True, values[1:] != values[:-1])]  # a plateau is one reading
    # At 0 or on its near side, as for lows of a river, a pile is a floor that nothing passes.
    distinct, counts = np.unique(values[values > 0], return_counts=True)
    if distinct.size < _FEWEST_DISTINCT or counts.max() < _FEWEST_TIED:
        return np.empty(0)
    piles = _inner_piles(distinct, counts)
    if _ends_in_pile(distinct, counts, piles) and not _is_whole(record, distinct[-1]):
        piles = np.append(piles, distinct.size - 1)
    return distinct[piles]


def _inner_piles(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The places of limits that only some values have, so that others pass them."""
    reaching = counts[::-1].cumsum()[::-1]
    tied = np.flatnonzero((counts >= _FEWEST_TIED) & (counts >= _LEAST_SHARE / 10 * reaching))
    tied = tied[(tied > 0) & (tied < counts.size - 1)]  # the least value is a floor or a deductible
    around = _around(counts, tied)
    chances, rivals = _log_chances(counts[tied], around), around[:, :6].max(axis=1, initial=0)
    stands_out = (chances < math.log(_INNER_CHANCE)) | _towers(counts[tied], rivals, 2.5)
    spikes = tied[stands_out]
    is_large = counts[spikes] >= _LEAST_SHARE * reaching[spikes]
    piles = spikes[is_large & (reaching[spikes + 1] < reaching[0] / 2)]
    heaps = np.count_nonzero(~stands_out & (counts[tied] > 2 * rivals)) + spikes.size - piles.size
    gaps = np.diff(distinct[piles])
    even = np.count_nonzero(np.isclose(gaps[1:], gaps[:-1]))
    if not 0 < piles.size <= _MOST_LIMITS or heaps > max(2, piles.size / 2) or even > 3:
        return piles[:0]
    # A few piles among distinct values are limits unless the density says otherwise. Among other
    # ties, or at even steps, they are rounding unless it says otherwise.
    is_doubtful = heaps > 1 or even or np.median(_around(counts, piles[-1:])[0, :6]) > 1
    least = 1.0 if is_doubtful else -4.0
    return piles if _thinning(distinct, counts, spikes, piles) > least else piles[:0]


def _around(counts: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each place, the counts on both sides of it, nearest first; 0 beyond the ends."""
    offsets = np.outer(np.arange(1, _NEIGHBOURS + 1), (-1, 1)).ravel()
    return np.pad(counts, _NEIGHBOURS)[places[:, None] + offsets + _NEIGHBOURS]


def _log_chances(counts: np.ndarray, around: np.ndarray) -> np.ndarray:
    """The log chance of so many ties, if their number is geometric with the neighbours' mean."""
    around = np.sort(around, axis=1)
    # The two largest may be other limits.
    around[:, -2:][around[:, -2:] > np.maximum(_FEWEST_TIED, 3 * around[:, -3:-2])] = 0
    sizes, totals = np.count_nonzero(around, axis=1), around.sum(axis=1) + 0.5
    return (counts - 1) * np.log1p(-sizes / totals)


def _towers(counts: np.ndarray, rivals: np.ndarray, factor: float) -> np.ndarray:
    """Whether counts are `factor` times their rivals, and further above them than chance allows."""
    return (counts > factor * rivals) & (counts - rivals > 3.3 * np.sqrt(counts + rivals))


def _ends_in_pile(distinct: np.ndarray, counts: np.ndarray, piles: np.ndarray) -> bool:
    """Whether more values equal the largest than a falling tail, however rounded, would give."""
    top, others = counts.item(-1), np.delete(counts[:-1], piles)
    base = distinct[-min(distinct.size, _NEIGHBOURS)]
    if top < _FEWEST_TIED or distinct[-1] - base > _DETACHED * (distinct[-2] - base):
        return False  # far from the rest, it is rather a code
    around = others[None, -_NEIGHBOURS:]
    is_rare = _log_chances(counts[-1:], around)[0] < math.log(_TOP_CHANCE) and top > around.max()
    return bool(is_rare or _towers(counts[-1], others[-3:].max(), 1.5))


def _is_whole(record: Record, value: float) -> bool:
    """Whether the value is all of a share, such as a humidity of 100%, which nothing passes."""
    name = record.name or ""
    return value in (1, 100) and ("%" in name or bool(_SHARE_NAMES.search(plain(name))))


def _thinning(
    distinct: np.ndarray, counts: np.ndarray, spikes: np.ndarray, piles: np.ndarray
) -> float:
    """The log-likelihood ratio for the other values thinning out beyond `piles`, as beyond limits.

    Their density, smooth in the log of the value, is fitted with and without those steps.
    """
    reaching = counts[::-1].cumsum()[::-1]
    first = np.searchsorted(-reaching, -4 * reaching[piles[0]])
    others = np.setdiff1d(np.arange(min(first, piles[0] - 1), counts.size - 1), spikes)
    if others.size < _NEIGHBOURS:
        return -math.inf
    logs, steps = np.log(distinct[others]), np.log(distinct[piles])
    # Edges lie between values, so that rounding does not make some bins fuller than others.
    between = (logs[1:] + logs[:-1]) / 2
    evenly = np.linspace(between[0], between[-1], _BINS).clip(max=between[-1])
    edges = np.union1d(between[np.searchsorted(between, evenly)], steps[steps > between[0]])
    seen = np.histogram(logs, edges, weights=counts[others])[0]
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    passing = np.append(1.0, np.cumprod(1 - counts[piles] / reaching[piles]))
    stepped = widths * passing[np.searchsorted(steps, middles)]
    return _smooth_fit(middles, seen, stepped) - _smooth_fit(middles, seen, widths)


def _smooth_fit(places: np.ndarray, seen: np.ndarray, exposure: np.ndarray) -> float:
    """The greatest log-likelihood of Poisson counts whose log rate is quadratic in `places`."""
    basis = np.vander((places - places.mean()) / places.std(), 3)
    means, offset = seen + 0.5, np.log(exposure)
    for _ in range(12):
        roots = np.sqrt(means)
        working = np.log(means) - offset + (seen - means) / means
        slopes = np.linalg.lstsq(basis * roots[:, None], working * roots)[0]
        means = np.exp(np.clip(offset + basis @ slopes, -60, 30))
    return float(seen @ np.log(means) - means.sum())
