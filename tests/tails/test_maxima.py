import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import tailrace
from tests.tails.samples import codes, daily, gev, port_pirie


def test_port_pirie_matches_coles():
    fit = tailrace.fit_gev(port_pirie())
    assert fit.parameters() == pytest.approx((3.875, 0.198, -0.050), abs=5e-4)
    assert fit.log_likelihood == pytest.approx(4.339058, abs=1e-5)
    errors = {"location": 0.02793, "scale": 0.02025, "shape": 0.09826}
    assert fit.standard_errors() == pytest.approx(errors, rel=1e-3)
    assert fit.return_level(100, interval="profile")[1:4] == pytest.approx(
        (4.69, 4.49, 5.26), abs=5e-3
    )
    assert fit.return_level(100, interval="delta")[2:4] == pytest.approx((4.38, 5.00), abs=5e-3)
    gumbel = tailrace.fit(port_pirie(), distribution="gumbel")
    assert gumbel.parameters() == pytest.approx((3.869, 0.195, 0), abs=5e-4)


@given(st.integers(20, 300), st.floats(-0.4, 0.8), st.integers(0, 10**6), st.floats(-6, 9))
def test_fits_reach_the_maximum_in_any_units(size, shape, seed, power):
    sample, unit = gev(size, shape, seed), 10**power
    fit, scaled = (tailrace.fit_gev(x, estimator="mle") for x in (sample, sample * unit))
    assert fit.log_likelihood >= stats.genextreme.logpdf(sample, -shape, 10, 2).sum()
    assert scaled.log_likelihood + size * np.log(unit) == pytest.approx(
        fit.log_likelihood, abs=1e-6
    )
    assert_allclose(
        np.array(scaled.return_level(100)[1:4]) / unit, fit.return_level(100)[1:4], 1e-5
    )


def test_a_lower_tail_mirrors_the_upper_one():
    sample = gev(60)
    upper, lower = tailrace.fit_gev(sample), tailrace.fit_gev(-sample, tail="lower")
    assert lower.parameters() == pytest.approx((-upper.location, upper.scale, upper.shape))
    high, low = upper.return_level(50), lower.return_level(50)
    assert low[1:4] == pytest.approx((-high.level, -high.ci_upper, -high.ci_lower))
    assert lower.return_period(low.level) == pytest.approx(50)


def test_the_penalty_comes_in_for_short_records_and_at_the_bound():
    assert tailrace.fit_gev(gev(29)).settings["estimator"] == "robust"
    assert tailrace.fit_gev(gev(30)).settings["estimator"] == "mle"
    against_a_wall = -stats.weibull_min(0.6).rvs(50, np.random.default_rng(0))
    assert tailrace.fit_gev(against_a_wall, estimator="mle").shape == -1
    rescued = tailrace.fit_gev(against_a_wall)
    assert rescued.shape > -1
    assert "shape_at_bound" in codes(rescued)


@pytest.mark.parametrize("estimator", ["mle", "penalised", "lmoments", "bayes"])
@pytest.mark.parametrize("distribution", ["gev", "glo"])
def test_every_estimator_finds_the_truth(distribution, estimator):
    rng = np.random.default_rng(1)
    variates = rng.gumbel(size=1500) if distribution == "gev" else rng.logistic(size=1500)
    sample = 10 + 2 * np.expm1(0.15 * variates) / 0.15
    fit = tailrace.fit(sample, distribution=distribution, estimator=estimator)
    errors = tailrace.fit(sample, distribution=distribution).standard_errors().values()
    assert (np.abs(np.subtract(fit.parameters(), (10, 2, 0.15))) < 4 * np.array([*errors])).all()


def test_the_generalised_logistic_is_a_shifted_log_logistic():
    sample = gev(80, 0.3)
    fit = tailrace.fit(sample, distribution="glo")
    law = stats.fisk(1 / fit.shape, fit.location - fit.scale / fit.shape, fit.scale / fit.shape)
    assert fit.log_likelihood == pytest.approx(law.logpdf(sample).sum())
    assert fit.return_level([2, 100]).level == pytest.approx(law.isf([0.5, 0.01]))


@pytest.mark.parametrize(
    ("ours", "scipys"),
    [({"fixed_shape": 0.2}, {"f0": -0.2}), ({"fixed_location": 10}, {"floc": 10}),
     ({"fixed_scale": 2.5}, {"fscale": 2.5})],
)  # fmt: skip
def test_fixed_parameters_match_scipy(ours, scipys):
    sample = gev(100)
    fit = tailrace.fit_gev(sample, **ours)
    c, location, scale = stats.genextreme.fit(sample, **scipys)
    assert fit.parameters() == pytest.approx((location, scale, -c), abs=2e-4)
    levels = fit.return_level(100)
    assert levels.ci_lower < levels.level < levels.ci_upper < np.inf


def test_r_largest_recovers_the_truth_more_precisely_than_maxima():
    rates = np.random.default_rng(0).exponential(size=(200, 5)).cumsum(axis=1)
    table = 10 + 2 * (rates**-0.1 - 1) / 0.1
    table[3, 3:] = np.nan
    fit = tailrace.fit(table, distribution="r_largest")
    errors = fit.standard_errors()
    assert fit.count == 998
    assert (
        np.abs(np.subtract(fit.parameters(), (10, 2, 0.1))) < 4 * np.array([*errors.values()])
    ).all()
    maxima = tailrace.fit_gev(table[:, 0])
    assert errors["shape"] < maxima.standard_errors()["shape"]
    only_first = tailrace.fit(table, distribution="r_largest", largest=1)
    assert only_first.parameters() == pytest.approx(maxima.parameters())


def test_r_largest_takes_separate_events_from_a_dense_series():
    days = daily()
    doubled = np.maximum(days, days.shift(1).fillna(0) - 1e-3)  # each storm lasts two days
    fit = tailrace.fit(doubled, distribution="r_largest", largest=4, year_start=1)
    assert fit.count == 160
    assert abs(fit.scale - 1) < 4 * fit.standard_errors()["scale"]


def test_historical_years_enter_the_likelihood_as_censored():
    sample, old = gev(30), [25.0, 21.0]
    fit = tailrace.fit_gev(
        sample, historical_peaks=old, historical_years=150, perception_threshold=20
    )

    def deviance(point):
        law = stats.genextreme(-point[2], *point[:2])
        return -law.logpdf([*sample, *old]).sum() - 148 * law.logcdf(20)

    best = optimize.minimize(deviance, [10, 2, 0.1], method="Nelder-Mead")
    assert fit.parameters() == pytest.approx(best.x, abs=1e-3)
    assert fit.log_likelihood == pytest.approx(-best.fun)


@pytest.mark.parametrize("distribution", ["gev", "lp3"])
def test_dry_years_neither_break_the_fit_nor_give_negative_levels(distribution):
    rng, wet = np.random.default_rng(0), stats.lognorm(0.6)
    fit = tailrace.fit(wet.rvs(80, rng) * (np.arange(80) % 5 < 2), distribution=distribution)
    levels = fit.return_level([1.1, 100], confidence=0.999)
    assert "censored_maxima" in codes(fit)
    assert levels.ci_lower[0] >= 0
    assert levels.ci_lower[1] < wet.isf(0.01 / 0.4) < levels.ci_upper[1]


def test_every_container_gives_the_same_fit():
    sample = gev(40)
    expected = tailrace.fit_gev(sample).parameters()
    for container in (list, pd.Series, pl.Series, xr.DataArray, lambda x: pd.DataFrame({"a": x})):
        assert tailrace.fit_gev(container(sample)).parameters() == expected
    fits = tailrace.fit(pl.DataFrame({"year": range(1950, 1990), "a": sample, "b": 2 * sample}))
    assert list(fits) == ["a", "b"]
    assert fits["b"].scale == pytest.approx(2 * tailrace.fit_gev(sample, estimator="robust").scale)


def test_a_fit_does_not_change_with_its_input():
    sample = gev(40)
    fit = tailrace.fit_gev(sample)
    before = fit.extremes.copy()
    sample[:] = 0
    assert (fit.extremes == before).all()
    with pytest.raises(AttributeError):
        fit.log_likelihood = 0
