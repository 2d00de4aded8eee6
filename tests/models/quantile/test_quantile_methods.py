"""Each method against a known truth that suits it, and the constant GPD that it has to beat."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tailrace.report import model_card
from tailrace.tasks.quantile.train.learners.likelihoods import Gpd, LocationScale, StudentLikelihood
from tailrace.tasks.train import draft

ROWS, RATE = 12_000, 0.2
QUICK = {"task": "quantile", "target": "y", "steps": 200, "tail_fraction": RATE}


def hidden_tail(rows, seed):
    """The body is the same for all rows, so only a method's tail can see that `a` matters."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(-1, 1, (rows, 4)), columns=list("abcd"))
    scale = np.exp(np.tanh(3 * frame.a.to_numpy()) * 0.6)
    tail = stats.genpareto(0.1, 10, scale)
    beyond = random.random(rows) < RATE
    y = np.where(beyond, tail.rvs(random_state=random), random.uniform(0, 10, rows))
    return frame.assign(y=y), tail.isf(0.001 / RATE)


def error(model, frame, truth):
    return np.sqrt(np.mean((model.quantiles(frame, 0.999)[:, 0] - truth) ** 2))


@pytest.mark.parametrize("method", ["linear", "gam", "gbex", "erf", "eqrn", "auto"])
def test_a_method_halves_the_error_of_the_best_constant(method):
    model, (new, truth) = (
        draft(hidden_tail(ROWS, 0)[0], method=method, **QUICK),
        hidden_tail(999, 1),
    )
    assert error(model, new, truth) < truth.std() / 2
    assert model.manifest.validation.passed
    assert model.manifest.validation.tables["drivers"]["column"][0] == "a"
    assert model.manifest.validation.figures.get("distillation_loss", 0) < 0.1


def test_the_lasso_switches_slopes_off():
    frame = hidden_tail(ROWS, 0)[0]
    free, held = (draft(frame, method="linear", lasso=lasso, **QUICK) for lasso in (0, 1000))
    assert (
        np.ptp(held.answer(frame, 0.9)["shape"]) < 1e-3 < np.ptp(free.answer(frame, 0.9)["shape"])
    )


def test_a_single_tree_is_spelled_out_in_the_users_units():
    frame = hidden_tail(ROWS, 0)[0]
    model = draft(frame.assign(a=1000 + 100 * frame.a), method="gbex", trees=1, depth=1, **QUICK)
    tree = model.manifest.validation.tables["tree"]
    (name, sign, cut), _ = (rule.split() for rule in tree["rule"])
    assert (name, sign) == ("a", "<=")
    assert float(cut) == pytest.approx(1000, abs=30)
    assert tree["relative_scale"][1] > 1.8 * tree["relative_scale"][0]
    assert f"a &gt; {cut}" in model_card(model.manifest)


def test_weissman_finds_a_tail_index_that_varies():
    random = np.random.default_rng(2)
    x = random.uniform(-1, 1, (ROWS, 3))
    y = random.random(ROWS) ** -(0.5 + 0.2 * x[:, 0])
    model = draft(pd.DataFrame(x).assign(y=y), method="weissman", **QUICK)
    # Hill's standard error is the index over the root of the 800 or so excesses nearby.
    shapes = model.answer([[-0.6, 0, 0], [0.6, 0, 0]], 0.999)["shape"]
    np.testing.assert_allclose(shapes, [0.38, 0.62], atol=0.07)


def test_student_noise_gets_its_far_tail_and_skewed_noise_is_not_taken_for_it():
    random = np.random.default_rng(3)
    x = random.uniform(-1, 1, ROWS)
    for law, is_student in ((stats.t(5), True), (stats.gamma(3), False)):
        y = (2 + x) * law.rvs(ROWS, random_state=random)
        model = draft({"x": x, "y": y}, task="quantile", target="y", effort=0.4)
        weights = model.manifest.validation.tables["candidates"]
        assert (weights["weight"][weights["method"].index("student")] == 1) == is_student
        # From 660 excesses this quantile has a standard error of about 7%.
        assert model.quantiles([[0.0]], 0.9999) == pytest.approx(2 * law.isf(1e-4), rel=0.2)


def test_the_threshold_rises_to_where_the_tail_begins():
    random = np.random.default_rng(4)
    rare = random.random(20_000) < 0.022
    y = np.where(rare, 1 + random.exponential(size=20_000), random.random(20_000))
    model = draft({"x": random.random(20_000), "y": y}, task="quantile", target="y", effort=0.2)
    assert model.manifest.settings["tail_fraction"] < 0.025
    assert model.quantiles([[0.5]], 0.9999) == pytest.approx(1 + np.log(220), rel=0.25)


def test_useless_predictors_leave_the_unconditional_answer():
    random = np.random.default_rng(5)
    frame = pd.DataFrame(random.normal(size=(4000, 8))).assign(y=random.exponential(size=4000))
    auto, plain = (
        draft(frame, task="quantile", target="y", method=method, steps=200).quantiles(frame, 0.999)
        for method in ("auto", "unconditional")
    )
    assert np.ptp(plain) == 0
    assert plain[0, 0] == pytest.approx(np.log(1000), rel=0.2)
    # The unconditional answer's own standard error is 7%.
    assert np.sqrt(np.mean((auto / plain - 1) ** 2)) < 0.07


@pytest.mark.parametrize(
    "law", [Gpd(1.5, 0.3), Gpd(1, 0), Gpd(2, -0.2), LocationScale(), StudentLikelihood(0, 0.2)]
)
def test_slopes_are_the_derivatives_of_the_losses(law):
    values, outputs = np.linspace(0.1, 4, 20), np.tile([0.1, 0.0], (20, 1))
    for output, step in enumerate(1e-5 * np.eye(2)):
        slope = (law.losses(outputs + step, values) - law.losses(outputs - step, values)) / 2e-5
        np.testing.assert_allclose(law.slopes(outputs, values)[0][:, output], slope, atol=5e-3)
