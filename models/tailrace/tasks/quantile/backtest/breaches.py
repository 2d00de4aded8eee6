"""Tests of quantile forecasts by their breaches: the times at which a quantile was exceeded."""

from typing import Any

import numpy as np
from scipy.special import chdtrc, xlogy

from tailrace.evaluate.calibration import count_band


def _log_likelihood(hits: float, count: float, rate: float | None = None) -> float:
    rate = hits / max(count, 1) if rate is None else rate
    return float(xlogy(hits, rate) + xlogy(count - hits, 1 - rate))


def _test(gain: float, freedom: int) -> dict[str, float]:
    statistic = max(2 * gain, 0.0)
    return {"statistic": statistic, "p_value": float(chdtrc(freedom, statistic))}


def breach_tests(breaches: np.ndarray, rate: float) -> dict[str, Any]:
    """Kupiec's (1995) test of the rate, and Christoffersen's (1998) of independence and of both."""
    hits, count = int(breaches.sum()), len(breaches)
    coverage = _log_likelihood(hits, count) - _log_likelihood(hits, count, rate)
    before, after = breaches[:-1], breaches[1:]
    apart = sum(_log_likelihood(part.sum(), len(part)) for part in (after[before], after[~before]))
    dependence = apart - _log_likelihood(after.sum(), len(after))
    return {
        "breaches": hits,
        "expected": count * rate,
        "band": [int(end) for end in count_band(count, rate)],
        "kupiec": _test(coverage, 1),
        "christoffersen": _test(dependence, 1),
        "conditional_coverage": _test(coverage + dependence, 2),
    }
