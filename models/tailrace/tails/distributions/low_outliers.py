"""The multiple Grubbs-Beck test of Bulletin 17C, for small floods that would bend the upper tail.

Each of the smaller half of the logarithms is compared with the mean and standard deviation of all
larger ones. The p-values are those of Cohn and others (2013): given the k-th smallest value of a
normal sample, the statistic is nearly noncentral t, and that is averaged over the k-th value.
"""

import numpy as np
from scipy import special

_OUTWARD, _INWARD = 0.005, 0.10
_FEWEST_PEAKS = 10
_NODES = np.linspace(-6, 6, 49)


def low_outlier_count(ordered: np.ndarray) -> int:
    """How many of the sorted, non-negative peaks are low outliers. Zeros always are."""
    size, zeros = ordered.size, int(np.count_nonzero(ordered == 0))
    if size < _FEWEST_PEAKS or zeros >= size // 2:
        return zeros
    # Zeros take part as tiny floods, so several of them hide each other from the inward sweep.
    logs, tested = np.log10(np.maximum(ordered / ordered[-1], 1e-12)), size // 2
    larger = size - 1 - np.arange(tested)
    mean, square = (np.cumsum(logs[::-1] ** k)[larger - 1] / larger for k in (1, 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (logs[:tested] - mean) / np.sqrt((square - mean**2) * larger / (larger - 1))
    p = p_values(size, 1 + np.arange(tested), statistic)
    from_the_median = np.flatnonzero(p < _OUTWARD).max(initial=-1) + 1
    from_the_smallest = np.append(p < _INWARD, False).argmin()
    return int(max(zeros, from_the_median, from_the_smallest))


def p_values(size: int, ranks: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """P(statistic <= the given one) for each rank, from 1, of a normal sample of this size."""
    rank, larger = ranks[:, None], size - ranks[:, None]
    z = special.ndtri(special.betaincinv(rank, larger + 1, special.ndtr(_NODES)))
    # The raw and then the central moments of a normal variable above z.
    first = np.exp(-(z**2) / 2 - special.log_ndtr(-z)) / np.sqrt(2 * np.pi)
    second = 1 + z * first
    third, fourth = (2 + z**2) * first, 3 * second + z**3 * first
    variance = second - first**2
    central_third = third - 3 * first * second + 2 * first**3
    central_fourth = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
    # The sample variance is taken as a gamma variable with the right mean and variance.
    spread = (central_fourth - variance**2) / larger + 2 * variance**2 / (larger * (larger - 1))
    order = variance**2 / spread
    deviation = np.sqrt(variance / order) * special.poch(order, 0.5)
    covariance = central_third / np.sqrt(larger * (larger - 1)) / (2 * deviation)
    # Taking this multiple of the sample deviation from the sample mean leaves them uncorrelated.
    slope = covariance / (variance - deviation**2)
    error = np.sqrt(variance / larger - slope * covariance)
    shift = (first - slope * deviation - z) / error
    bound = -np.sqrt(variance) / error * (statistics[:, None] + slope)
    # The noncentral t is taken as normal. Its exact form would find 38 low outliers at Orestimba
    # Creek, where the bulletin has 30.
    with np.errstate(invalid="ignore"):
        below = special.ndtr(
            (shift - bound * (1 - 1 / (8 * order))) / np.sqrt(1 + bound**2 / (4 * order))
        )
    weights = np.exp(-(_NODES**2) / 2)
    # Values that tie with all larger ones have no statistic, and are no outliers.
    return np.where(np.isfinite(statistics), below @ weights / weights.sum(), statistics != -np.inf)
