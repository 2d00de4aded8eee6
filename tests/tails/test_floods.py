import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tailrace
from tailrace.tails.distributions.pearson import skew_error
from tests.tails.samples import codes, gev

# Big Sandy River at Bruceton (USGS 03606500), 1930-1973, and three floods of 1897-1929, in ft3/s.
# The expected figures are the output of the USGS program PeakfqSA 0.997 for them.
BIG_SANDY = [
    9100, 2060, 7820, 3220, 5580, 17000, 6740, 13080, 4270, 5940, 1680, 1200, 10100, 3780, 5340,
    5630, 12000, 3980, 6130, 4740, 9880, 5230, 4260, 5000, 3320, 5480, 11800, 5150, 3350, 2400,
    1460, 3770, 7480, 2740, 3100, 7180, 1920, 9060, 3080, 2700, 4330, 5080, 12000, 7640,
]  # fmt: skip
HISTORY = {"historical_peaks": [25000, 21000, 18500], "historical_years": 33}


@pytest.mark.parametrize(
    ("regional", "moments", "levels"),
    [
        ({}, (3.717788, 0.290800, 0.017089), (5211.46, 25000.13, 42025.68)),
        (
            {"regional_skew": -0.5, "regional_skew_mse": 0},
            (3.724215, 0.297548, -0.5),
            (5609.41, 20222.74, 27411.68),
        ),
    ],
)
def test_expected_moments_match_peakfqsa(regional, moments, levels):
    fit = tailrace.fit(BIG_SANDY, distribution="lp3", **HISTORY, **regional)
    assert fit.parameters() == pytest.approx(moments, abs=1e-6)
    assert fit.return_level([2, 100, 1000]).level == pytest.approx(levels, rel=1e-5)


def test_a_regional_skew_is_weighted_by_mean_squared_errors():
    logs = np.log10(BIG_SANDY)
    station = stats.skew(logs, bias=False)
    assert skew_error(77, np.array(0.017089)) == pytest.approx(
        0.069503, abs=1e-6
    )  # PeakfqSA's figure
    error = skew_error(44, station)
    fit = tailrace.fit(BIG_SANDY, regional_skew=0.4, regional_skew_mse=0.1)
    weighted = (0.1 * station + error * 0.4) / (0.1 + error)
    assert fit.parameters() == pytest.approx((logs.mean(), logs.std(ddof=1), weighted))


def test_low_flows_use_the_lower_quantiles_of_the_same_law():
    fit = tailrace.fit(BIG_SANDY, distribution="lp3", tail="lower")
    law = stats.pearson3(fit.shape, fit.location, fit.scale)
    assert fit.shape == pytest.approx(stats.skew(np.log10(BIG_SANDY), bias=False))
    levels = fit.return_level(10)
    assert 0 < levels.ci_lower < levels.level == pytest.approx(10 ** law.ppf(0.1))


def test_censored_low_outliers_have_no_say_in_the_fit():
    fits = [
        tailrace.fit([*BIG_SANDY, low], distribution="lp3", censor_below=1000) for low in (3, 900)
    ]
    assert fits[0].parameters() == fits[1].parameters()
    assert (
        fits[0].shape > tailrace.fit([*BIG_SANDY, 3], distribution="lp3", censor_below=0).shape + 2
    )


def region(scales):
    """Stations of growing size; the same relative scale means the same growth curve."""
    columns = {f"s{i}": (i + 1) * gev(40, seed=i, scale=scale) for i, scale in enumerate(scales)}
    return pd.DataFrame(columns, pd.Index(range(1980, 2020), name="year"))


def test_pooling_narrows_the_interval_around_the_truth():
    frame = region([2] * 12)
    frame.iloc[:15, 3] = np.nan
    fit = tailrace.fit(frame, column="s1", pool=list(frame))
    pooled, alone = fit.return_level(100, 0.99), tailrace.fit(frame["s1"]).return_level(100, 0.99)
    assert pooled.ci_lower < 2 * stats.genextreme.isf(0.01, -0.1, 10, 2) < pooled.ci_upper
    assert pooled.ci_upper - pooled.ci_lower < (alone.ci_upper - alone.ci_lower) / 2


def test_copies_of_one_station_add_no_certainty():
    frame = region([2]).assign(a=lambda f: 2 * f.s0, b=lambda f: 3 * f.s0, c=lambda f: 5 * f.s0)
    few, many = (tailrace.fit(frame, column="s0", pool=pool) for pool in (["a"], ["a", "b", "c"]))
    ours, theirs = many.return_level(100), few.return_level(100)
    # Independent stations would narrow it by 29%; 999 draws leave each width about 5% uncertain.
    assert ours.ci_upper - ours.ci_lower == pytest.approx(
        theirs.ci_upper - theirs.ci_lower, rel=0.2
    )


def test_unlike_stations_are_reported():
    frame = region([0.5, 4] * 4)
    assert "heterogeneous_pool" in codes(tailrace.fit(frame, column="s0", pool=list(frame)))
