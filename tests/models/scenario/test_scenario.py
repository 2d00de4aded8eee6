"""Asking a scenario model: seeds, periods, conditions and summaries."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tailrace
from tailrace.bundle.fields.severity import Severity
from tailrace.bundle.manifest import Column
from tailrace.tasks.scenario.events import Conditions, ScenarioEvent, draw_within, locate
from tailrace.tasks.scenario.model import ScenarioModel
from tailrace.tasks.scenario.schema import Bounds, ScenarioDetails, ScenarioQuery
from testbed.simulators.copulas import logistic, with_margins

NAMES = ["a", "b", "c", "d"]


@pytest.fixture(scope="module")
def model():
    """Two dependent pairs that are independent of each other."""
    random = np.random.default_rng(0)
    rows = with_margins(np.hstack([logistic(4000, 2, random), logistic(4000, 2, random)]))
    return tailrace.train(pd.DataFrame(rows, columns=NAMES), task="scenario", effort=0.5)


@pytest.fixture(scope="module")
def crowd(model):
    return model.sample(2_000_000, seed=0)


def afresh(model):
    return ScenarioModel(model.manifest, model.graph, model.runtime)


def normal_event(rarity=None, given=(), at=False):
    """An event of ten independent standard normal columns, whose chances are known exactly."""
    names = list("abcdefghij")
    bounds = {name: Bounds(above=level) for name, level in dict(given).items()}
    conditions = Conditions(bounds, [Column(name=name) for name in names])
    event = ScenarioEvent(Severity.of("sum", names), 1, rarity, at, conditions)
    return event, locate(event, np.float64, len(names), ScenarioDetails())


@pytest.mark.parametrize("rarity", [0.3, 1e-2, 3e-5, 1e-9])
def test_levels_are_right_within_their_stated_error(rarity):
    event, found = normal_event(rarity)
    assert found.probability == pytest.approx(rarity, rel=0.01)
    assert found.error < 0.35 * rarity
    assert abs(np.log(stats.norm.sf(found.level / 10**0.5) / rarity)) < 4 * found.error / rarity
    _, rows = draw_within(event, found, np.float64, ScenarioDetails(), np.random.default_rng(0))
    beyond = stats.truncnorm(found.level / 10**0.5, np.inf)
    assert stats.kstest(rows.sum(axis=1) / 10**0.5, beyond.cdf).statistic < 0.08


def test_the_chance_of_conditions_is_right_within_its_stated_error():
    found = normal_event(given={"a": 3, "b": 2.5, "c": 1})[1]
    true = stats.norm.sf([3, 2.5, 1]).prod()
    assert abs(np.log(found.probability / true)) < 4 * found.error / found.probability < 1


def test_at_keeps_within_a_tenth_of_the_period():
    found = normal_event(1e-4, at=True)[1]
    chances = stats.norm.sf(np.append(found.rows.sum(axis=1), found.level) / 10**0.5)
    periods = chances[-1] / chances
    assert (periods.min(), periods.max()) == pytest.approx((0.9, 1.1), abs=0.04)


@pytest.mark.parametrize(
    ("asked", "meets"),
    [
        ({"period": 500}, "a + b + c + d > @level"),
        ({"period": 500, "tail": "lower"}, "a + b + c + d < @level"),
        ({"period": 500, "severity": {"a": 1, "c": -2}}, "a - 2 * c > @level"),
        ({"period": 500, "severity": "max"}, "a > @level | b > @level | c > @level | d > @level"),
        ({"given": {"a": {"above": 2}, "c": {"above": -3, "below": -2}}}, "a > 2 & -3 < c < -2"),
        ({"period": 100, "severity": "a", "given": {"d": {"above": 1}}}, "a > @level & d > 1"),
    ],
)
def test_conditioned_rows_match_rejection(model, crowd, asked, meets):
    rows = model.sample(2000, seed=1, **asked)
    known = {"level": rows.attrs["level"]}
    rejected = crowd.query(meets, local_dict=known)
    assert len(rows.query(meets, local_dict=known)) == 2000
    assert len(rows.drop_duplicates()) >= 1900
    chance, counted = rows.attrs["probability"], len(rejected) / len(crowd)
    error = np.hypot(rows.attrs["probability_error"], (counted / len(crowd)) ** 0.5)
    assert abs(chance - counted) < 4 * error < 0.4 * chance
    # Either pair can make the event, and its share is as uncertain as the probability.
    assert stats.ks_2samp(rows, rejected).statistic.max() < 0.06 + 2 * error / chance


@pytest.mark.parametrize("asked", [{}, {"period": 1000}])
def test_a_seed_fixes_the_rows_however_they_are_drawn(model, asked):
    rows = model.sample(5000, seed=7, **asked).to_numpy()
    np.testing.assert_array_equal(np.vstack([*afresh(model).sample_blocks(5000, 7, **asked)]), rows)
    for count in (1, 1025, 4097):
        np.testing.assert_array_equal(model.sample(count, 7, **asked), rows[:count])
    assert not np.allclose(model.sample(5, seed=8, **asked), rows[:5])
    unseeded = model.sample(5, **asked)
    pd.testing.assert_frame_equal(model.sample(5, unseeded.attrs["seed"], **asked), unseeded)


def test_threads_share_a_model(model):
    shared, periods = afresh(model), [50, 200] * 3
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda period: shared.sample(10, 1, period=period), periods))
    for period, answer in zip(periods, answers, strict=True):
        pd.testing.assert_frame_equal(answer, model.sample(10, 1, period=period))


def test_work_is_bounded_cached_and_can_be_stopped(model, monkeypatch):
    model, query, counts = afresh(model), ScenarioQuery(n=2000, period=1e4), []

    def stop():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        model.ask(query, stop)
    with pytest.raises(TimeoutError):
        next(model.ask(ScenarioQuery(n=10**10), stop).blocks)
    generate = model.generate
    monkeypatch.setattr(model, "generate", lambda z: counts.append(len(z)) or generate(z))
    list(model.ask(query).blocks)
    assert model.work(query) / 3 < sum(counts) <= model.work(query)
    counts.clear()
    list(model.ask(query).blocks)
    assert sum(counts) == 2 * model.details.chains * model.details.moves


@pytest.mark.parametrize(("tail", "sign"), [("upper", 1), ("lower", -1)])
def test_a_summary_describes_the_same_rows(model, tail, sign):
    asked = {"n": 2000, "seed": 3, "period": 50, "tail": tail}
    rows, answer = model.sample(**asked), model.sample(**asked, summary=True, percentiles=[10, 50])
    assert json.loads(json.dumps(answer, allow_nan=False))["level"] == rows.attrs["level"]
    summary = answer["summary"]
    described = [*summary["columns"], summary["severity"]]
    for found, (name, values) in zip(
        described, rows.assign(severity=rows.sum(axis=1)).items(), strict=True
    ):
        worst, histogram = sign * values, found["histogram"]
        assert found["name"] == name
        assert found["percentiles"] == pytest.approx(np.percentile(values, [10, 50]))
        assert found["value_at_risk"][1] == pytest.approx(sign * worst.quantile(0.99))
        assert found["expected_shortfall"][1] == pytest.approx(sign * worst.nlargest(20).mean())
        assert histogram["counts"] == np.histogram(values, histogram["edges"])[0].tolist()
        assert sum(histogram["counts"]) + histogram["below"] + histogram["above"] == 2000


def test_an_answer_says_when_it_lies_far_beyond_the_data(model):
    assert model.sample(1, period=1e4).attrs["warnings"] == []
    assert model.sample(1, period=1e7).attrs["warnings"][0]["code"] == "far_extrapolation"


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"n": 0}, "n"),
        ({"n": 2.5}, "n"),
        ({"n": True}, "n"),
        ({"n": 10**9}, "sample_blocks streams more"),
        ({"n": 10**8, "summary": True}, "a summary holds"),
        ({"seed": -1}, "seed"),
        ({"period": 1}, "longer than 1 observations"),
        ({"period": 2e9}, "rarer than 1e-09"),
        ({"period": float("nan")}, "period"),
        ({"at": True}, "at needs a period"),
        ({"given": {"a": {"above": 1e300}}}, "rarer than 1e-09"),
        ({"given": {"a": {"above": 60}, "c": {"above": 60}}}, "rarer than 1e-09"),
        ({"given": {"e": {"above": 1}}}, "no column 'e'"),
        ({"given": {"a": {"above": 2, "below": 1}}}, "both above 2 and below 1"),
        ({"given": {"a": {}}}, "above, below or both"),
        ({"severity": "total"}, "'total' is not sum"),
        ({"severity": [1, 2]}, "2 weights for 4 columns"),
        ({"severity": {"a": 0}}, "every weight is 0"),
        ({"severity": {"a": 1e308}, "period": 100}, "overflows"),
        ({"severity": {"region": {"lat": [0, 1]}}}, "needs a field"),
        ({"log_density": True}, "needs method comet"),
        ({"periods": 10}, "unknown option"),
    ],
)
def test_bad_requests_are_refused(model, asked, message):
    with pytest.raises(tailrace.InputError, match=message):
        model.sample(**asked)
