"""TIREX and extreme PLS, alone and in front of quantile methods."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.utils.estimator_checks import check_estimator

import tailrace
from tailrace.dependence.drivers import TIREX, ExtremePLS
from tailrace.report import model_card
from tailrace.tasks.train import draft
from testbed.simulators.predict import single_index


@pytest.mark.parametrize("finder", [TIREX(), TIREX(order=2), ExtremePLS()], ids=repr)
def test_scikit_learn_accepts_them(finder):
    check_estimator(finder, on_skip=None)


@pytest.mark.parametrize(
    ("finder", "least"), [(TIREX(), 0.99), (TIREX(order=2), 0.99), (ExtremePLS(), 0.95)], ids=repr
)
def test_the_direction_of_a_single_index_is_found(finder, least):
    x, y, direction = single_index(20_000, np.random.default_rng(0))
    assert finder.fit(x, y).components_[0] @ direction > least
    assert finder.set_params(tail="lower").fit(x, y).components_[0] @ direction < -least


def test_only_the_second_order_sees_a_symmetric_effect():
    x, y, direction = single_index(20_000, np.random.default_rng(0))
    first, second = (TIREX(order=n).fit(x, np.abs(y)).components_[0] @ direction for n in (1, 2))
    assert abs(first) < 0.95 < 0.99 < abs(second)


def test_tirex_ignores_units_and_mixing_and_what_drives_only_the_bulk():
    random = np.random.default_rng(0)
    x = random.standard_normal((20_000, 4))
    y = np.where(random.random(len(x)) < 0.3, 10 * np.exp(x[:, 0]), x[:, 1])
    mixed = x @ random.standard_normal((4, 4)) * [1e-9, 1, 1e9, 1]
    mixed = np.column_stack([mixed, mixed[:, 1], np.full(len(x), 0.1)])
    assert np.corrcoef(TIREX().fit_transform(mixed, y)[:, 0], x[:, 0])[0, 1] > 0.99


def test_sparsity_switches_idle_columns_off():
    x, y, direction = single_index(20_000, np.random.default_rng(0))
    weights = ExtremePLS(sparsity=0.3).fit(x, y).components_[0]
    assert not weights[direction == 0].any()
    assert weights[:3].all()


def scaled_by_one_direction(rows, columns, seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns))
    scale = np.exp(x.sum(axis=1) / np.sqrt(columns) / 2)
    return pd.DataFrame(x).assign(y=scale * random.standard_normal(rows)), scale


@pytest.mark.slow
def test_a_reduced_quantile_model_finds_the_direction_and_the_quantile():
    frame, _ = scaled_by_one_direction(4000, 20, 0)
    new, scale = scaled_by_one_direction(4000, 20, 1)
    model = draft(frame, task="quantile", target="y", method="gam", reduce="tirex", steps=40)
    weights = np.array(model.manifest.validation.tables["directions"]["direction 1"])
    assert weights.sum() / np.sqrt(20) / np.linalg.norm(weights) > 0.9
    # One quantile for all rows would be off by 0.4 at best.
    assert np.abs(np.log(model.quantiles(new, 0.99)[:, 0] / scale / norm.ppf(0.99))).mean() < 0.2
    assert model.manifest.validation.passed


@pytest.mark.slow
def test_a_reduced_forecast_exports_and_its_card_names_the_directions():
    frame, _ = scaled_by_one_direction(600, 2, 0)
    options = {"method": "eqrn-recurrent", "window": 3, "steps": 10}
    model = tailrace.train(
        frame, task="quantile", target="y", reduce="epls", components=2, **options
    )
    assert np.isfinite(model.forecast(frame, [0.99])).all()
    assert "Direction 2" in model_card(model.manifest)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"components": 2}, "give reduce too"), ({"reduce": "tirex2", "components": 3}, "2 inputs")],
)
def test_impossible_reductions_are_refused(options, message):
    with pytest.raises(tailrace.InputError, match=message):
        draft(scaled_by_one_direction(200, 2, 0)[0], task="quantile", target="y", **options)
