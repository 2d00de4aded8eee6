"""Low outliers, zeros, flow intervals and several perception thresholds."""

import numpy as np
import pytest
from scipy import stats

import tailrace
from tailrace.tails.distributions.low_outliers import low_outlier_count, p_values
from tailrace.tails.fit.diagnostics import observed_levels

LOGS = stats.pearson3(0.4, 3.0, 0.3)


def peaks(count, seed=0):
    return 10 ** LOGS.rvs(count, np.random.default_rng(seed))


@pytest.mark.parametrize(("size", "rank"), [(30, 1), (58, 2), (82, 30)])
def test_grubbs_beck_p_values_are_those_of_normal_samples(size, rank):
    draws = 40_000
    ordered = np.sort(np.random.default_rng(size).normal(size=(draws, size)))
    larger = ordered[:, rank:]
    statistics = (ordered[:, rank - 1] - larger.mean(axis=1)) / larger.std(axis=1, ddof=1)
    found = p_values(size, np.array([rank]), np.quantile(statistics, [0.1]))
    assert found == pytest.approx(0.1, abs=4 * (0.1 * 0.9 / draws) ** 0.5)


def test_small_floods_and_zeros_have_no_say_in_the_upper_tail():
    flows = 10 ** stats.norm(3, 0.3).ppf((np.arange(50) + 0.5) / 50)
    small, dry = (
        tailrace.fit([*flows, *low], distribution="lp3") for low in ([2, 5, 9], [0, 0, 1])
    )
    assert small.parameters() == dry.parameters()
    assert (
        tailrace.fit([*flows, 2, 5, 9], distribution="lp3", censor_below=0).shape < small.shape - 2
    )
    assert "low_outliers" in [warning.code for warning in small.warnings]
    assert low_outlier_count(flows) == 0
    assert 0 < small.goodness_of_fit()["p_value"] <= 1


@pytest.mark.parametrize("zeros", [1, 10, 30])
def test_zeros_count_as_years_below_the_least_flood(zeros):
    flows = np.append(np.zeros(zeros), peaks(30))
    fit = tailrace.fit(flows, distribution="lp3", censor_below=0)
    same = tailrace.fit(flows, distribution="lp3", censor_below=flows[zeros:].min())
    assert (fit.parameters(), fit.count) == (same.parameters(), 30 + zeros)


def test_a_narrow_interval_is_nearly_its_value():
    flows = peaks(400)
    exact = tailrace.fit(flows, distribution="lp3", censor_below=0)
    ranges = [(0.999 * flow, 1.001 * flow) for flow in flows[:5]]
    fit = tailrace.fit(flows[5:], distribution="lp3", censor_below=0, flow_intervals=ranges)
    # Only peaks of known size get the correction for bias, which is of the order 1 / 400.
    assert fit.parameters() == pytest.approx(exact.parameters(), abs=1 / 400)
    assert fit.count == 400


def test_periods_with_their_own_thresholds_and_ranges_recover_the_truth():
    random, errors = np.random.default_rng(1), []
    for _ in range(60):
        periods = []
        for years, chance in ((400, 0.01), (100, 0.05)):
            flows, threshold = 10 ** LOGS.rvs(years, random), 10 ** LOGS.isf(chance)
            noted = flows[flows > threshold]
            ranges = [
                (threshold, 1.5 * threshold) if flow < 1.5 * threshold else (1.5 * threshold, None)
                for flow in noted
            ]
            periods.append({"years": years, "threshold": threshold, "intervals": ranges})
        gauged = 10 ** LOGS.rvs(40, random)
        fits = (
            tailrace.fit(gauged, distribution="lp3", censor_below=0, historical_periods=given)
            for given in (periods, ())
        )
        errors.append(
            [stats.pearson3.isf(0.01, f.shape, f.location, f.scale) - LOGS.isf(0.01) for f in fits]
        )
    with_history, without = np.array(errors).T
    assert abs(with_history.mean()) < 3 * stats.sem(with_history)
    assert with_history.std() < without.std() / 2


@pytest.mark.parametrize("distribution", ["lp3", "gev"])
def test_one_period_may_be_given_in_two_parts(distribution):
    given = {"distribution": distribution, "perception_threshold": 5000}
    whole = tailrace.fit(peaks(40), historical_peaks=[6000, 7000], historical_years=100, **given)
    rest = [{"years": 70, "threshold": 5000, "peaks": [7000]}]
    parts = tailrace.fit(
        peaks(40), historical_peaks=[6000], historical_years=30, historical_periods=rest, **given
    )
    assert parts.parameters() == pytest.approx(whole.parameters(), rel=1e-6)
    assert observed_levels(parts).x == pytest.approx(observed_levels(whole).x)
    assert parts.count == 42


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"flow_intervals": [(9, 3)]}, "lower below upper"),
        ({"flow_intervals": [(3, 9)], "distribution": "gev"}, "flow_intervals"),
        ({"historical_periods": [{"years": 5}]}, "needs a threshold"),
        ({"historical_periods": [{"years": 1, "peaks": [9000, 9001]}]}, "no more than its years"),
        (
            {"historical_periods": [{"years": 9, "threshold": 50, "intervals": [(9, 60)]}]},
            "must all reach",
        ),
        (
            {
                "historical_periods": [{"years": 9, "intervals": [(5e3, 6e3)]}],
                "distribution": "gev",
            },
            "need distribution lp3",
        ),
    ],
)
def test_evidence_that_cannot_be_used_is_refused(settings, message):
    with pytest.raises(tailrace.InputError, match=message):
        tailrace.fit(peaks(30), **{"distribution": "lp3"} | settings)
