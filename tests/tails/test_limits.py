import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import tailrace
from tailrace.tails.fit.answer import levels_answer
from tailrace.tails.settings import LevelQuery
from tests.tails.samples import YEAR, codes, daily, gev, gpd, within_binomial

LIMITS, CHANCES = [10.0, 20.0, 40.0, 80.0], [0.4, 0.3, 0.2, 0.1]
CLAIMS = stats.genpareto(0.4, scale=2.0)


def capped_claims(size=20_000, seed=0):
    limits = np.random.default_rng(seed + 1000).choice(LIMITS, size, p=CHANCES)
    return np.minimum(gpd(size, 0.4, seed), limits), limits


def most_likely(law, start, values, capped):
    def loss(theta):
        fitted = law(*theta)
        return -fitted.logpdf(values[~capped]).sum() - fitted.logsf(values[capped]).sum()

    found = optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-7})
    return found.x, -found.fun


def test_capped_peaks_have_the_censored_likelihood():
    claims, limits = capped_claims(3000)
    fit = tailrace.fit_gpd(claims, threshold=2, limits=limits, estimator="mle")
    over = claims > 2
    (scale, shape), loglik = most_likely(
        lambda scale, shape: stats.genpareto(shape, 2, scale),
        (3, 0.3),
        claims[over],
        (claims == limits)[over],
    )
    assert (fit.scale, fit.shape, fit.log_likelihood) == pytest.approx((scale, shape, loglik), 1e-4)
    process = tailrace.fit(
        claims, distribution="point_process", threshold=2, limits=limits, estimator="mle"
    )
    assert process.shape == pytest.approx(shape, abs=1e-3)


@pytest.mark.parametrize("distribution", ["gev", "glo"])
def test_capped_maxima_have_the_censored_likelihood(distribution):
    def law(location, scale, shape):
        if distribution == "gev":
            return stats.genextreme(-shape, location, scale)
        return stats.fisk(1 / shape, location - scale / shape, scale / shape)

    peaks = np.minimum(gev(200), 14)
    fit = tailrace.fit(peaks, distribution=distribution, limits=14, estimator="mle")
    expected, loglik = most_likely(law, (10, 2, 0.1), peaks, peaks == 14)
    assert (*fit.parameters(), fit.log_likelihood) == pytest.approx((*expected, loglik), 1e-3)
    lows = tailrace.fit(
        -peaks, distribution=distribution, limits=-14, estimator="mle", tail="lower"
    )
    assert lows.return_level(50).level == pytest.approx(-fit.return_level(50).level)


def test_intervals_of_capped_values_cover_the_uncapped_truth():
    peaks = maxima = 0
    for seed in range(200):
        claims, limits = capped_claims(5000, seed)
        # The least limit lies below the threshold, and so hides exceedances.
        levels = tailrace.fit_gpd(claims, threshold=12, limits=limits).return_level(1e4)
        peaks += levels.ci_lower < CLAIMS.isf(1e-4) < levels.ci_upper
        levels = tailrace.fit_gev(np.minimum(gev(80, seed=seed), 15), limits=15).return_level(100)
        maxima += levels.ci_lower < stats.genextreme(-0.1, 10, 2).isf(0.01) < levels.ci_upper
    assert within_binomial(peaks, 200, 0.95)
    assert within_binomial(maxima, 200, 0.95)


def test_risk_is_that_of_the_uncapped_values_in_the_tail_and_the_body():
    size, chances = 200_000, np.array([0.2, 0.02, 0.001])
    claims, limits = capped_claims(size)
    fit, quantiles = tailrace.fit_gpd(claims, limits=limits), CLAIMS.isf(chances)
    # Four standard errors of the quantiles of the 10% of the claims that have the highest limit.
    error = 4 * np.sqrt(chances / (0.1 * size)) / CLAIMS.pdf(quantiles)
    assert (np.abs(fit.value_at_risk(1 - chances) - quantiles) < error).all()
    assert (np.abs(fit.expected_shortfall(1 - chances) - (quantiles + 2) / 0.6) < 3 * error).all()


def test_the_shortfall_of_capped_maxima_has_an_interval():
    fit = tailrace.fit_gev(np.minimum(gev(500), 17), limits=17)
    query = LevelQuery(expected_shortfall=[0.99], confidence=0.999)
    (row,) = levels_answer(fit, query)["expected_shortfall"]
    law = stats.genextreme(-0.1, 10, 2)
    assert 17 < row["ci_lower"] < law.expect(lb=law.isf(0.01), conditional=True) < row["ci_upper"]


def test_limits_come_as_a_list_a_column_or_piles():
    claims, limits = capped_claims(100_000)
    listed = tailrace.fit_gpd(claims, limits=limits)
    blank = pd.DataFrame({"claim": claims, "cap": np.where(claims < 1, np.inf, limits)})
    assert tailrace.fit_gpd(blank, limits="cap").parameters() == listed.parameters()
    found = tailrace.fit_gpd(claims)
    assert found.parameters() == listed.parameters()
    assert "10, 20, 40, 80" in dict(found.warnings)["capped_values"]
    assert tailrace.fit(claims, **found.settings).parameters() == pytest.approx(found.parameters())
    assert "capped_values" not in codes(tailrace.fit_gpd(claims, limits="none"))
    assert len(listed.to_bytes()) < claims.nbytes / 2


@pytest.mark.parametrize("distribution", ["gpd", "gev"])
def test_a_saturated_gauge_is_recognised(distribution):
    fit = tailrace.fit(daily(100).round(1).clip(upper=7), distribution=distribution)
    levels = fit.return_level(100, confidence=0.999)
    assert fit.settings["limits"] == "piles"
    assert 7 < levels.ci_lower < np.log(100 * YEAR) < levels.ci_upper


@pytest.mark.parametrize(
    ("step", "share"), [(0.1, 1), (1, 1), (5, 1), (1, 0.3), (5, 0.3), (10, 0.5)]
)
def test_rounding_is_not_taken_for_limits(step, share):
    for seed in range(10):
        claims = gpd(20_000, 0.3, seed)
        rounded = np.random.default_rng(seed + 100).random(claims.size) < share
        claims = np.where(rounded, np.round(claims / step) * step, claims)
        assert "limits" not in tailrace.fit_gpd(claims, threshold=4).settings


def test_a_share_does_not_pass_its_whole():
    humidity = (40 + 9 * daily()).clip(upper=100).rename("humidity")
    assert "capped_values" not in codes(tailrace.fit(humidity))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": [1, 2]}, "60 values but 2 limits"),
        ({"limits": "cap"}, "a table that holds that column"),
        ({"limits": {"0": 1}}, "limits: should be a number"),
        ({"limits": True}, "limits: should be a number"),
        ({"limits": 14, "distribution": "lp3"}, "not for lp3"),
        ({"limits": 14, "estimator": "lmoments"}, "use mle"),
        ({"limits": 0}, "every value of the series reaches its limit"),
        ({"limits": 7.5}, "too few uncapped maxima"),
    ],
)
def test_limits_that_cannot_be_used_are_refused(settings, message):
    with pytest.raises(tailrace.InputError, match=message):
        tailrace.fit(gev(60), **{"distribution": "gev"} | settings)


def test_a_large_pile_does_not_push_the_threshold_into_the_body():
    claims = np.minimum(gpd(40_000, 0.4), CLAIMS.isf(0.1))
    fit = tailrace.fit_gpd(claims)
    assert 0 < np.count_nonzero(fit.extremes < claims.max()) < 1.3 * 3.5 * 40_000**0.5
