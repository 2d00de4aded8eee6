import numpy as np
import pytest
from scipy import optimize, stats

import tailrace
from tailrace.tails.fit.answer import levels_answer
from tailrace.tails.settings import LevelQuery
from tests.tails.samples import gev, gpd, within_binomial


def misses(fits, truth, **question):
    limits = np.array([fit.return_level(100, **question)[2:4] for fit in fits])
    return np.sum(limits[:, 1] < truth), np.sum(limits[:, 0] > truth)


@pytest.mark.parametrize(("size", "shape"), [(20, 0.4), (30, -0.2)])
def test_default_intervals_miss_equally_on_each_side(size, shape):
    fits = map(tailrace.fit_gev, gev((2500, size), shape))
    for count in misses(fits, stats.genextreme.isf(0.01, -shape, 10, 2)):
        assert within_binomial(count, 2500, 0.025)


def test_the_plain_profile_is_too_low_where_the_correction_is_needed():
    fits = map(tailrace.fit_gev, gev((2500, 30), -0.2))
    too_low, _ = misses(fits, stats.genextreme.isf(0.01, 0.2, 10, 2), interval="profile")
    assert not within_binomial(too_low, 2500, 0.025)


def test_gpd_intervals_cover_with_a_random_number_of_peaks():
    law = stats.genpareto(0.2, scale=2)
    samples = gpd((1500, 500), 0.2)
    fits = (tailrace.fit_gpd(x, law.isf(0.1), observations_per_year=20) for x in samples)
    for count in misses(fits, law.isf(1 / 2000)):
        assert within_binomial(count, 1500, 0.025)


@pytest.mark.parametrize("period", [1.5, 5, 1000])
def test_profile_limits_lie_on_the_likelihood_contour(period):
    sample = gev(50)
    fit = tailrace.fit_gev(sample)

    def deviance(point, level):
        location = level - stats.genextreme.isf(1 / period, -point[1], 0, point[0])
        return min(-stats.genextreme.logpdf(sample, -point[1], location, point[0]).sum(), 1e9)

    for limit in fit.return_level(period, interval="profile")[2:4]:
        ends = [
            optimize.minimize(deviance, [2.5, shape], (limit,), "Nelder-Mead").fun
            for shape in (0.0, 0.3)
        ]
        assert 2 * (fit.log_likelihood + min(ends)) == pytest.approx(
            stats.chi2.ppf(0.95, 1), abs=1e-3
        )


@pytest.mark.parametrize("interval", ["delta", "bootstrap", "posterior"])
def test_all_methods_agree_on_a_long_record(interval):
    fit = tailrace.fit_gev(gev(2000))
    expected, found = fit.return_level(20), fit.return_level(20, interval=interval)
    # A limit from 999 resamples is off by about 2% of the width; skewness adds as much.
    assert found[2:4] == pytest.approx(
        expected[2:4], abs=0.1 * (expected.ci_upper - expected.ci_lower)
    )


def test_a_seed_repeats_a_bootstrap():
    fit = tailrace.fit_gev(gev(40), interval="bootstrap")
    assert fit.return_level(50, seed=1) == fit.return_level(50, seed=1) != fit.return_level(50)


def test_the_predictive_level_of_an_exponential_matches_its_closed_form():
    excesses = gpd(12, 0.0)
    fit = tailrace.fit_gpd(excesses, 0, fixed_shape=0, estimator="bayes")
    levels = fit.return_level(1000)
    # With a flat prior on the log scale the predictive law is Lomax, the posterior inverse gamma.
    assert levels.predictive_level == pytest.approx(
        stats.lomax.isf(1e-3, 12, 0, excesses.sum()), rel=0.03
    )
    scales = stats.invgamma.interval(0.95, 12, 0, excesses.sum())
    assert levels[2:4] == pytest.approx(np.log(1000) * np.array(scales), rel=0.03)


def test_an_unbounded_end_is_infinite_in_python_and_null_in_json():
    fit = tailrace.fit_gev([1.0, 1.3, 2.0, 5.0, 30.0, 400.0])
    assert fit.return_level(100).ci_upper == np.inf
    answer = levels_answer(fit, LevelQuery(periods=[100]))
    assert answer["levels"][0]["ci_upper"] is None
    assert "unbounded_interval" in [warning["code"] for warning in answer["warnings"]]


def test_a_periods_interval_is_the_inverse_of_the_levels():
    fit = tailrace.fit_gev(gev(80))
    (row,) = levels_answer(fit, LevelQuery(return_period_of=[18]))["return_periods"]
    levels = fit.return_level([row["period"], row["ci_lower"], row["ci_upper"]])
    assert [levels.level[0], levels.ci_upper[1], levels.ci_lower[2]] == pytest.approx(
        [18] * 3, rel=1e-4
    )


def test_goodness_of_fit_is_uniform_on_rounded_data_and_rejects_a_mixture():
    fits = (tailrace.fit(x, observations_per_year=1) for x in gev((30, 40)).round())
    assert stats.kstest([fit.goodness_of_fit()["p_value"] for fit in fits], "uniform").pvalue > 1e-3
    mixture = np.append(gev(40), gev(40, location=30, seed=1))
    for settings in ({}, {"distribution": "gev"}, {"distribution": "lp3", "censor_below": 0}):
        assert (
            tailrace.fit(mixture, observations_per_year=1, **settings).goodness_of_fit()["p_value"]
            < 0.01
        )
