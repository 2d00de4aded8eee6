import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

import tailrace
from tailrace.tails.formulas import gpd_excess
from tailrace.tasks.quantile.conditional import ConditionalDistribution, Parameters
from tailrace.tasks.quantile.schema import QuantileQuery
from tailrace.tasks.train import draft
from testbed.cuda_kernels import nodes_without_kernel
from testbed.simulators.regression import REGRESSIONS

SMOOTH = REGRESSIONS["smooth"]


@pytest.fixture(scope="module")
def model():
    x, y = SMOOTH.sample(5000, 5, np.random.default_rng(0))
    return tailrace.train(np.column_stack([x, y]), task="quantile", target=5)


@pytest.fixture(scope="module")
def rows():
    return SMOOTH.sample(2000, 5, np.random.default_rng(1))[0]


def test_the_default_beats_any_constant_answer(model, rows):
    # The best constant's error is the spread of the truth, which no unconditional GPD can beat.
    probabilities = [0.01, 0.9, 0.99, 0.999]
    truth = SMOOTH.quantiles(rows, probabilities)
    errors = np.sqrt(np.mean((model.quantiles(rows, probabilities) - truth) ** 2, axis=0))
    assert (errors < 0.7 * truth.std(axis=0)).all()
    assert model.manifest.validation.passed


@pytest.mark.parametrize("probability", [0.01, 0.25, 0.5, 0.9, 0.99, 0.999])
def test_quantiles_are_exceeded_as_often_as_they_claim(model, rows, probability):
    quantiles = model.quantiles(rows, probability)[:, 0]
    reached = stats.t.cdf(quantiles / SMOOTH.scale(rows), SMOOTH.freedom(rows)).mean()
    assert abs(reached - probability) < 3.5 * np.sqrt(probability * (1 - probability) / 5000)


@pytest.mark.filterwarnings("error")
def test_quantiles_never_cross_or_overflow(model, rows):
    probabilities = [5e-324, 1e-30, *np.linspace(0.001, 0.999, 500), 1 - 1e-16]
    quantiles = model.quantiles(
        np.vstack([rows[:50], rows[:50] * 1e4, rows[:50] * 1e300]), probabilities
    )
    assert np.isfinite(quantiles).all()
    assert (quantiles[:, 1:] >= quantiles[:, :-1]).all()


@pytest.mark.parametrize("probability", [1e-5, 0.03, 0.5, 0.87, 0.99, 1 - 1e-7])
def test_exceedance_inverts_quantiles(model, rows, probability):
    levels = model.quantiles(rows, probability)[:, 0]
    np.testing.assert_allclose(model.exceedance(rows, levels), 1 - probability, rtol=1e-6)


@pytest.mark.filterwarnings("error")
def test_exceedance_of_wild_levels(model, rows):
    wild = np.vstack([rows[:20], rows[:20] * 1e300])
    np.testing.assert_allclose(model.exceedance(wild, 1.7e308), 0, atol=1e-100)
    np.testing.assert_allclose(model.exceedance(wild, -1.7e308), 1)


@pytest.mark.parametrize("bad", [0, 1, [], [0.5, np.nan], "0.5", True, [[0.5]], None, 10**400])
def test_bad_probabilities_are_refused(model, rows, bad):
    with pytest.raises(tailrace.InputError, match="probabilities"):
        model.quantiles(rows, bad)


@pytest.mark.parametrize("bad", [np.inf, None, "3", [1.0, 2.0]])
def test_bad_levels_are_refused(model, rows, bad):
    with pytest.raises(tailrace.InputError, match="level"):
        model.exceedance(rows, bad)


def test_the_answer_holds_the_tail_that_gives_its_quantiles(model, rows):
    answer = model.answer(rows, [0.9999], shortfall=True)
    rate = 1e-4 / model.manifest.settings["tail_fraction"]
    tail = stats.genpareto(answer["shape"], answer["threshold"], answer["scale"])
    np.testing.assert_allclose(answer["quantiles"][:, 0], tail.isf(rate), rtol=1e-6)
    quantiles, shape = answer["quantiles"][:, 0], answer["shape"]
    mean = (quantiles + answer["scale"] - shape * answer["threshold"]) / (1 - shape)
    np.testing.assert_allclose(answer["shortfall"][:, 0], mean, rtol=1e-5)
    # Student's shape is 1 / freedom, which here runs from 0.11 to 0.32.
    assert np.corrcoef(shape, 1 / SMOOTH.freedom(rows))[0, 1] > 0.7
    assert 0.1 < np.median(shape) < 0.26


@pytest.mark.parametrize("probability", [1e-3, 0.3, 0.8])
def test_shortfall_in_the_body_is_the_mean_of_the_higher_quantiles(model, rows, probability):
    edges = expit(np.linspace(logit(probability), 27, 1001))
    middles = model.quantiles(rows[:20], (edges[1:] + edges[:-1]) / 2)
    mean = middles @ np.diff(edges) / (1 - probability)
    found = model.expected_shortfall(rows[:20], probability)[:, 0]
    np.testing.assert_allclose(found, mean, atol=0.01)


def test_the_labels_name_every_column_of_an_answer(model, rows):
    query = QuantileQuery(periods=[10, 1e4], shortfall=True, conformal=True, confidence=0.9)
    answer = model.answer_table(rows, query)
    table = answer.to_frame()
    np.testing.assert_array_equal(table["period_10000_ci_upper"], answer["ci_upper"][:, 1])
    np.testing.assert_array_equal(table["shape"], answer["shape"])
    assert model.period_unit == "observations"
    np.testing.assert_allclose(answer["quantiles"], model.quantiles(rows, [0.9, 0.9999]))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "either probabilities or periods"),
        ({"probabilities": 0.9, "periods": 10}, "either"),
        ({"periods": [0.5]}, "periods must lie above 1 observations"),
        ({"periods": [1e300]}, "periods must lie"),
        ({"probabilities": 1 - 1e-12, "conformal": True}, "no further"),
        ({"probabilities": 0.9, "confidence": 1}, "confidence"),
    ],
)
def test_bad_questions_are_refused(model, rows, asked, message):
    with pytest.raises(tailrace.InputError, match=message):
        model.answer(rows, **asked)


def test_intervals_hold_the_truth_and_widen_with_rarity(model, rows):
    probabilities = [0.001, 0.5, 0.99, 0.9999]
    answer = model.answer(rows, probabilities, confidence=0.95)
    low, high, truth = answer["ci_lower"], answer["ci_upper"], SMOOTH.quantiles(rows, probabilities)
    assert ((low < answer["quantiles"]) & (answer["quantiles"] < high)).all()
    # All rows share one fit's errors, so one sample can only show gross failure.
    assert ((low < truth) & (truth < high))[:, 1:].mean(axis=0).min() > 0.75
    widths = np.median(high - low, axis=0)
    assert widths[1] < widths[2] < widths[3] < 3 * np.median(truth[:, 3])


def test_conformal_bounds_are_passed_no_more_than_they_claim(model, rows):
    probabilities = np.array([1e-5, 0.01, 0.9, 0.99, 0.9999, 1 - 1e-6])
    bounds = model.answer(rows, probabilities, conformal=True)["bound"]
    passing = stats.t.sf(
        np.abs(bounds) / SMOOTH.scale(rows)[:, None], SMOOTH.freedom(rows)[:, None]
    )
    claimed = np.minimum(probabilities, 1 - probabilities)
    slack = np.where(claimed > 1 / 5000, 3 / np.sqrt(5000 * claimed), 0)
    assert (passing.mean(axis=0) < claimed * (1 + slack)).all()
    assert (passing.mean(axis=0)[1:4] > claimed[1:4] / 2).all()
    assert np.isfinite(bounds[:, 4]).all()


def test_a_row_far_outside_the_training_range_is_flagged(model):
    rows = [[0.0] * 5, [1.05, 0, 0, 0, 0], [0, 0, 3, 0, 0], [-1e300, 0, 0, 0, 0]]
    assert model.answer(rows, 0.99)["out_of_range"].tolist() == [False, False, True, True]


def test_a_missing_predictor_is_averaged_over(model):
    known = np.column_stack([np.linspace(-1, 1, 400), np.full((400, 4), 0.5)])
    answer = model.answer([[None, 0.5, 0.5, 0.5, 0.5], known[0]], [0.1, 0.9, 0.999, 0.99999])
    reached = [model.exceedance(known, level).mean() for level in answer["quantiles"][0]]
    np.testing.assert_allclose(reached, [0.9, 0.1, 1e-3, 1e-5], rtol=0.15)
    assert answer["out_of_range"].tolist() == [True, False]


def test_the_card_names_the_drivers_and_new_data_confirm_it(model):
    x, y = SMOOTH.sample(40_000, 5, np.random.default_rng(7))
    found = model.evaluate(np.column_stack([x, y]))
    for record in (found, model.manifest.validation.model_dump()):
        drivers = record["tables"]["drivers"]
        assert drivers["column"][:2] == ["0", "1"]
        assert sum(drivers["share"][:2]) > 0.9
        assert record["figures"]["tail_skill"] > 0.1
    # The fit saw 500 and 50 rows beyond the two levels.
    np.testing.assert_allclose(found["tables"]["calibration"]["occurrence"], 1, atol=0.4)
    wider = model.evaluate(np.column_stack([x, 1.5 * y]))["tables"]["calibration"]
    assert min(wider["occurrence"]) > 1.5
    assert min(wider["severity"]) > 2 * found["tables"]["calibration"]["severity"][0]


@pytest.mark.parametrize("shape", [-0.4, 0.0, 1e-9, 0.3])
def test_served_tails_are_the_gpd(shape):
    law = Parameters(*np.float32([[[-1, 1]], [[2, 3]], [[shape, shape]]]))
    found = ConditionalDistribution([0.1, 0.9]).quantiles(law, [1e-4, 1 - 1e-4])[0]
    excess = gpd_excess(np.log([1e-3]), 1.0, shape)[0]
    np.testing.assert_allclose(found, [-1 - 2 * excess, 1 + 3 * excess], rtol=1e-6)


def test_lower_tail_with_categories_gaps_a_trend_and_an_offset():
    random, count = np.random.default_rng(2), 6000
    site, x = random.choice(["hill", "coast"], count), random.uniform(0, 10, count)
    gap = random.random(count) < 0.2
    scale = np.where(site == "coast", 3.0, 1.0)
    y = 1e9 + 20 * np.where(gap, 2, x) - scale * random.exponential(size=count)
    frame = pd.DataFrame({"site": site, "x": np.where(gap, np.nan, x), "y": y})
    model = tailrace.train(frame, task="quantile", target="y", tail="lower")

    rows = [{"site": "hill", "x": 1.0}, {"site": "coast", "x": 9.0}, {"site": "coast", "x": None}]
    depths = 1e9 + np.array([20, 180, 40]) - model.quantiles(rows, [0.001])[:, 0]
    # From 230 excesses a site, this quantile has a standard error of about 8%.
    np.testing.assert_allclose(depths, -np.log(0.001) * np.array([1, 3, 3]), rtol=0.28)
    assert model.manifest.validation.passed
    assert nodes_without_kernel(model.graph) == []

    # An unseen site is either known one, so its 1-in-1,000 low is the coast's 1-in-500.
    moon = model.answer([{"site": "moon", "x": 1.0}], 0.001, shortfall=True, confidence=0.9)
    assert 1e9 + 20 - moon["quantiles"] == pytest.approx(3 * np.log(500), rel=0.28)
    assert moon["out_of_range"].all()
    assert moon["shortfall"] < moon["quantiles"] < moon["ci_upper"] < moon["threshold"]
    assert not model.answer(rows, 0.001)["out_of_range"].any()


def test_a_target_that_is_mostly_zero():
    random, count = np.random.default_rng(3), 8000
    x = random.uniform(1, 3, count)
    rain = np.where(random.random(count) < 0.1, x * random.exponential(size=count), 0)
    model = draft({"x": x, "rain": rain}, task="quantile", target="rain")
    quantiles = model.quantiles([[2.0]], [0.01, 0.5, 0.999])[0]
    assert quantiles[0] == quantiles[1] == 0
    assert quantiles[2] == pytest.approx(2 * np.log(100), rel=0.25)
    assert model.exceedance([[2.0]], -0.1) == 1
    assert model.expected_shortfall([[2.0]], 0.5) == pytest.approx(0.1 * 2 / 0.5, rel=0.25)
    assert model.exceedance([[2.0]], 0.0) == pytest.approx(0.1, abs=0.03)
    assert model.manifest.validation.passed


def test_counts_get_whole_quantiles_and_exact_exceedances():
    random = np.random.default_rng(5)
    x = random.uniform(1, 5, 8000)
    model = draft({"x": x, "n": random.poisson(x)}, task="quantile", target="n")
    assert model.quantiles([[3.0]], [0.3, 0.55, 0.94]).tolist() == [[2, 3, 6]]
    found = model.exceedance([[3.0]] * 4, [0, 2, 2.9, 5])
    np.testing.assert_allclose(found, stats.poisson(3).sf([0, 2, 2, 5]), atol=0.03)
    assert model.manifest.validation.passed


def test_a_target_without_a_tail_is_refused():
    x = np.random.default_rng(4).normal(size=500)
    for y in (x > 0) * 1.0, np.minimum(x, 0.5):
        with pytest.raises(tailrace.InputError, match="'y' has no upper tail"):
            tailrace.train({"x": x, "y": y}, task="quantile", target="y")
