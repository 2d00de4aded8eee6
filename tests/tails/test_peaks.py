import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tailrace
from tailrace.tails.distributions.optimise import fit_excesses
from tailrace.tails.fit.peaks import fit_peaks
from tailrace.tails.records.declustering import cluster_peaks, extremal_index
from tests.tails.samples import YEAR, codes, daily, english_rain, gpd, within_binomial


def test_english_rain_matches_coles():
    fit = tailrace.fit_gpd(english_rain(), threshold=30, observations_per_year=365)
    assert (fit.threshold, fit.count, fit.period_unit) == (30, 152, "years")
    assert (fit.scale, fit.shape, fit.log_likelihood) == pytest.approx(
        (7.44, 0.184, -485.094), abs=1e-3
    )
    # The published delta interval includes the rate's uncertainty.
    assert fit.return_level(100, interval="delta")[1:4] == pytest.approx(
        (106.3, 65.5, 147.2), abs=0.05
    )


def test_the_interval_near_the_threshold_is_the_rates_own():
    values = np.append(gpd(400, 0.0), -np.ones(39_600))
    fit = tailrace.fit_gpd(values, threshold=0, fixed_shape=0)
    levels = fit.return_level(130, interval="profile")
    # Half its width is 1.96 scale sqrt((1 - 1% + log(1.3)^2) / 400); a known rate leaves a quarter.
    expected = 1.96 * fit.scale * np.sqrt((0.99 + np.log(1.3) ** 2) / 400)
    assert (levels.ci_upper - levels.ci_lower) / 2 == pytest.approx(expected, rel=0.01)


def test_peaks_alone_give_the_batch_fit():
    rain = english_rain()
    batch = tailrace.fit_gpd(rain, threshold=30)
    alone = fit_peaks(rain[rain > 30], 30, rain.size)
    assert alone.return_level(1e5)[:4] == pytest.approx(batch.return_level(1e5)[:4])
    assert fit_excesses(rain[rain > 30] - 30) == pytest.approx((batch.scale, batch.shape))


def test_the_point_process_is_the_gpd_in_other_parameters():
    settings = {"threshold": 30, "observations_per_year": 365}
    process = tailrace.fit(english_rain(), distribution="point_process", **settings)
    pareto = tailrace.fit(english_rain(), **settings)
    assert process.scale + process.shape * (30 - process.location) == pytest.approx(pareto.scale)
    ours, theirs = (fit.return_level(100, interval="profile") for fit in (process, pareto))
    assert ours[1:4] == pytest.approx(theirs[1:4], rel=1e-4)


def test_a_moving_threshold_finds_the_same_process():
    frame = daily(60).to_frame().assign(u=lambda f: 4.5 + np.cos(f.index.month * np.pi / 6))
    fit = tailrace.fit(frame, threshold_column="u", decluster=False)
    errors = np.array([*fit.standard_errors().values()])
    assert (np.abs(np.subtract(fit.parameters(), (np.log(YEAR), 1, 0))) < 4 * errors).all()


def test_hill_and_weissman_follow_their_formulas():
    values = stats.pareto(2).rvs(5000, np.random.default_rng(0))
    fit = tailrace.fit_gpd(values, threshold=5, estimator="hill")
    top = values[values > 5]
    assert fit.shape == pytest.approx(np.log(top / 5).mean())
    levels = fit.return_level(1e5, confidence=0.999)
    assert levels.level == pytest.approx(5 * (1e5 * top.size / 5000) ** fit.shape)
    assert levels.ci_lower < 1e5**0.5 < levels.ci_upper


def test_the_automatic_threshold_stays_out_of_the_body():
    chosen = []
    for seed in range(9):
        body = np.random.default_rng(seed).uniform(0, 1, 4700)
        chosen.append(tailrace.fit_gpd(np.append(body, 1 + gpd(300, seed=seed))).threshold)
    assert 0.98 < np.median(chosen) < 1.5


def test_the_choice_of_threshold_widens_the_interval_and_can_be_repeated():
    chosen = tailrace.fit(daily())
    repeated = tailrace.fit(daily(), **chosen.settings)
    assert repeated.parameters() == pytest.approx(chosen.parameters())
    wide, narrow = chosen.return_level(100), repeated.return_level(100)
    assert wide.ci_upper - wide.ci_lower > narrow.ci_upper - narrow.ci_lower


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), max_size=30), st.integers(1, 4))
def test_cluster_peaks_match_a_plain_loop(rows, run_length):
    gaps, values = np.array(rows, dtype=int).reshape(-1, 2).T
    expected = []
    for index, value in enumerate(values):
        if not index or gaps[index] > run_length:
            expected.append(index)
        elif value > values[expected[-1]]:
            expected[-1] = index
    assert cluster_peaks(gaps.cumsum(), values, run_length).tolist() == expected


def test_storms_of_three_days_count_once_for_levels_and_thrice_for_risk():
    storms = daily(100).rolling(3, min_periods=1).max()
    fit = tailrace.fit_gpd(storms, threshold=4.5)
    # About 400 clusters: the intervals estimator's relative error is near 2 / sqrt(400).
    assert fit.extremal_index == pytest.approx(1 / 3, rel=0.3)
    levels = fit.return_level(10, confidence=0.999)
    assert levels.ci_lower < np.log(10 * YEAR) < levels.ci_upper
    every = tailrace.fit_gpd(storms, threshold=4.5, decluster=False)
    assert every.count > 2.8 * fit.count
    assert fit.value_at_risk(0.999) == pytest.approx(every.value_at_risk(0.999))
    assert "clustered_exceedances" in codes(every)


def test_seasons_are_not_taken_for_clusters():
    days = daily(100)
    exceedances = np.flatnonzero((days > 3) & days.index.month.isin([12, 1, 2]))
    plain, by_season = extremal_index(exceedances), extremal_index(exceedances, exceedances / YEAR)
    assert 1 - by_season < (1 - plain) / 2  # the days are independent, so the truth is 1


@pytest.mark.parametrize("distribution", ["auto", "gev"])
def test_prices_are_refused(distribution):
    prices = np.exp(((daily(12) - 1) / 100).cumsum()).rename("close")
    with pytest.raises(tailrace.InputError, match="wander like prices"):
        tailrace.fit(prices, distribution=distribution)
    assert "wandering" in codes(tailrace.fit(prices, distribution=distribution, decluster=False))


def test_a_lake_that_wanders_is_fitted_with_a_warning():
    inflow = (daily(12) - 1).ewm(alpha=0.2).mean()
    lake = (100 + inflow.cumsum()).rename("height")
    assert "wandering" in codes(tailrace.fit(lake))


def river(years, seed=0):
    """Showers drain slowly, and less falls in summer."""
    days = daily(years, seed) ** 3
    rain = days * (1.3 + np.cos(2 * np.pi * days.index.day_of_year / YEAR))
    return rain.ewm(alpha=0.03).mean().rolling(7).mean()


def test_low_flows_are_those_of_annual_minima():
    flow = river(60)
    fit, minima = tailrace.fit(flow, tail="lower"), flow.groupby(flow.index.year).min()
    assert (fit.distribution, fit.count) == ("lp3", pytest.approx(60, abs=1))
    assert within_binomial(np.sum(minima < fit.return_level(2).level), 60, 0.5)
    assert tailrace.fit(daily(), tail="lower").distribution == "gpd"


def test_the_threshold_of_a_short_persistent_record_stays_far_from_its_median():
    flow = river(12)
    assert tailrace.fit_gpd(flow, tail="lower").threshold < flow.quantile(0.25)


def test_risk_measures_match_the_truth_in_the_tail_and_the_body():
    law, size = stats.genpareto(0.2), 200_000
    values = law.rvs(size, np.random.default_rng(0))
    fit, chances = tailrace.fit_gpd(values), np.array([0.1, 0.01, 0.001])
    quantiles = law.isf(chances)
    # No worse than four standard errors of the sample's own quantiles and tail means.
    error = np.sqrt(chances / size) / law.pdf(quantiles)
    assert (np.abs(fit.value_at_risk(1 - chances) - quantiles) < 4 * error).all()
    means = (quantiles + 1) / 0.8
    assert (np.abs(fit.expected_shortfall(1 - chances) - means) < 4 * 2.1 * error).all()
    losses = tailrace.fit_gpd(-values, tail="lower")
    assert losses.value_at_risk([0.99, 0.01]) == pytest.approx([-fit.value_at_risk(0.99)] * 2)


def test_a_tail_without_a_mean_has_an_infinite_shortfall():
    assert tailrace.fit_gpd(gpd(2000, 1.5), threshold=0).expected_shortfall(0.99) == np.inf


@pytest.mark.parametrize("threshold", ["auto", 4])
def test_whole_numbers_and_many_zeros_do_not_bias_levels(threshold):
    days = daily(300)
    counts = pd.Series(np.round(2 * days).where(days > 1.5, 0), days.index)
    levels = tailrace.fit_gpd(counts, threshold, decluster=False).return_level(10, 0.999)
    assert levels.ci_lower < 2 * np.log(10 * YEAR) < levels.ci_upper
