"""The default estimator, predictive levels, and what every answer carries."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import tailrace
from tailrace.tails.distributions.likelihood import WEAK_PRIOR
from tailrace.tails.fit.answer import levels_answer
from tailrace.tails.settings import LevelQuery
from tests.tails.samples import codes, daily, english_rain, gev, gpd, port_pirie, within_binomial


def annual(sample, **settings):
    return tailrace.fit(sample, observations_per_year=1, **settings)


def flashy(seed):
    """Floods over three orders of magnitude, with a thin upper tail, and their 100-year level."""
    logs = stats.pearson3(-0.8, 4, 0.85)
    return 10 ** logs.rvs(80, np.random.default_rng(seed)), 10 ** logs.isf(0.01)


@pytest.mark.parametrize("distribution", ["auto", "gev"])
def test_small_floods_do_not_set_the_upper_tail(distribution):
    for sample, truth in map(flashy, range(30)):
        levels = annual(sample, distribution=distribution).return_level(100)
        assert levels.level < 3 * max(sample.max(), truth)
        assert levels.ci_lower < 1.5 * max(sample.max(), truth)


def test_a_named_estimator_is_kept_however_poor_and_a_named_distribution_says_when_it_is_not():
    sample, truth = flashy(0)
    plain, guarded = tailrace.fit_gev(sample, estimator="mle"), tailrace.fit_gev(sample)
    assert plain.return_level(100).level > 3 * truth
    assert (guarded.settings["estimator"], codes(guarded)) == ("robust", {"refitted"})
    assert guarded.log_likelihood < plain.log_likelihood


def test_the_sizes_of_the_smallest_maxima_do_not_matter():
    sample = np.sort(gev(50))
    drier = np.append(sample[:10] - 5, sample[10:])
    assert annual(drier).parameters() == pytest.approx(annual(sample).parameters(), rel=1e-5)


def test_the_prior_acts_at_every_length_and_fades():
    law = stats.genextreme(0.3, 10, 2)
    errors = [annual(law.ppf((np.arange(n) + 0.5) / n)).shape + 0.3 for n in (20, 60, 200, 5000)]
    assert (np.diff(errors) < 0).all()
    assert abs(errors[-1]) < 0.01


def test_peaks_have_a_prior_unless_the_threshold_is_given():
    chosen = tailrace.fit_gpd(gpd(1000, -0.3))
    given = tailrace.fit_gpd(gpd(1000, -0.3), chosen.threshold)
    assert (chosen.settings["estimator"], given.settings["estimator"]) == ("robust", "mle")
    assert given.shape < chosen.shape < 0.1


def test_named_models_give_the_published_fits():
    assert tailrace.fit_gev(port_pirie()).shape == pytest.approx(-0.050, abs=5e-4)
    assert tailrace.fit(english_rain(), threshold=30).shape == pytest.approx(0.184, abs=1e-3)


def test_a_fit_that_misses_the_largest_values_changes_course_or_says_so():
    ordinary = stats.norm(100, 10).ppf((np.arange(56) + 0.5) / 56)
    sample = np.append(ordinary, [300, 320, 350, 400])
    assert annual(sample).model.likelihood.prior == WEAK_PRIOR
    assert "poor_fit" in codes(tailrace.fit(sample, distribution="gumbel"))


def test_the_default_repeats_from_its_settings_and_follows_a_change_of_datum():
    sample = gev(45)
    fit = annual(sample)
    assert tailrace.fit(sample, **fit.settings).parameters() == fit.parameters()
    levels, moved = fit.return_level(100), annual(273 + 1.8 * sample).return_level(100)
    for name in ("level", "ci_lower", "ci_upper", "predictive_level"):
        assert getattr(moved, name) == pytest.approx(273 + 1.8 * getattr(levels, name), rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "runs"),
    [({}, 1500), ({"estimator": "mle"}, 1500), ({"estimator": "lmoments"}, 120)],
)
def test_predictive_levels_are_exceeded_as_often_as_stated(settings, runs):
    """Rivers differ, so the shape is drawn too, from about the spread of real ones."""
    rng, chances = np.random.default_rng(0), []
    for shape in rng.normal(0.1, 0.13, runs):
        law = stats.genextreme(-shape, 10, 2)
        levels = annual(law.rvs(25, rng), **settings).return_level(100)
        chances.append(100 * law.sf([levels.level, levels.predictive_level]))
    (best, predictive), error = np.mean(chances, axis=0), stats.sem(chances)[1]
    assert 0.8 - 3 * error < predictive < 1.25 + 3 * error
    assert best > 1.4 * predictive


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tail": "lower", "non_negative": False},
        {"threshold": 5, "estimator": "hill"},
        {"threshold": 5, "estimator": "lmoments"},
        {"threshold": 5, "distribution": "point_process"},
        {"distribution": "gumbel"},
        {"distribution": "glo"},
        {"distribution": "lp3"},
        {"distribution": "r_largest"},
        {"distribution": "gev", "estimator": "bayes"},
        {"distribution": "gev", "location_covariates": ["time"]},
    ],
    ids=str,
)
def test_every_model_has_a_predictive_level_beyond_its_estimate(settings):
    fit = tailrace.fit(daily(25), **settings)
    levels, sign = fit.return_level([50, 500]), fit.given.sign
    furthest = levels.ci_upper if sign > 0 else levels.ci_lower
    assert (sign * levels.level < sign * levels.predictive_level).all()
    assert sign * levels.predictive_level[0] < sign * furthest[0]


@pytest.mark.parametrize("estimator", ["robust", "penalised", "lmoments"])
def test_an_estimate_lies_inside_an_interval_of_its_own(estimator):
    for sample in (flashy(0)[0], gev(20, -0.4)):
        levels = tailrace.fit_gev(sample, estimator=estimator).return_level([2, 100])
        assert ((levels.ci_lower < levels.level) & (levels.level < levels.ci_upper)).all()
    own, plain = (tailrace.fit_gev(flashy(0)[0], estimator=name) for name in (estimator, "mle"))
    assert own.return_level(100).ci_upper < plain.return_level(100).ci_upper / 2


def test_default_intervals_cover_a_law_that_is_not_gev():
    logs = stats.pearson3(0.3, 2, 0.25)
    samples, truth = 10 ** logs.rvs((1000, 40), np.random.default_rng(0)), 10 ** logs.isf(0.01)
    limits = np.array([annual(sample).return_level(100)[2:4] for sample in samples])
    assert within_binomial(np.sum((limits[:, 0] < truth) & (truth < limits[:, 1])), 1000, 0.95)


LOWS = stats.norm(2, 0.9).ppf((np.arange(25) + 0.5) / 25)


def test_a_quantity_that_is_never_negative_gets_no_negative_level():
    fit = annual(LOWS, tail="lower")
    levels = fit.return_level([10, 1000])
    assert [levels.level[1], levels.ci_lower[1], levels.predictive_level[1]] == [0, 0, 0]
    assert "below_zero" in codes(fit) & codes(levels)
    assert annual(np.exp(2 * LOWS)).return_level(1.01, interval="delta").ci_lower == 0


def test_temperatures_may_fall_below_zero_though_none_has():
    expected = annual(LOWS - 10, tail="lower").return_level(1000).level + 10
    grid = xr.DataArray(LOWS[:, None], dims=["year", "x"], attrs={"units": "degC"})
    assert expected < 0
    for fit in (
        annual(pd.Series(LOWS, name="tmin"), tail="lower"),
        annual(LOWS, tail="lower", non_negative=False),
        tailrace.fit_gev(grid, dim="year", tail="lower"),
    ):
        assert fit.return_level(1000).level.item() == pytest.approx(expected, rel=1e-4)


def test_python_gets_the_warnings_of_the_json_answer_and_a_short_period_spares_the_rest():
    fit, periods = tailrace.fit_gpd(daily(25), threshold=6), [0.1, 100, 5000]
    levels = pickle.loads(pickle.dumps(fit.return_level(periods)))
    answer = levels_answer(fit, LevelQuery(periods=periods, design_life=10))
    assert [notice._asdict() for notice in levels.warnings] == answer["warnings"]
    assert {"period_too_short", "far_extrapolation"} <= codes(levels)
    assert np.isnan(levels.level[0])
    assert [row["level"] for row in answer["levels"]] == [
        None,
        *fit.return_level(periods[1:]).level,
    ]
