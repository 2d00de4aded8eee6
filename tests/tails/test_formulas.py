import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from tailrace.tails import formulas
from tailrace.tails.distributions.likelihood import GEV, GPD, LOGISTIC, Likelihood, evaluate

SHAPES = [-0.4, -1e-9, 0.0, 1e-5, 0.02, 0.7]
VALUES = np.array([0.0, 0.01, 1.0, 4.0, 9.0])


@pytest.mark.parametrize("shape", SHAPES)
def test_formulas_match_scipy_inside_and_past_the_end_point(shape):
    gpd, gev = stats.genpareto(shape, scale=2), stats.genextreme(-shape, 1, 2)
    assert_allclose(formulas.gpd_log_survival(VALUES, 2, shape), gpd.logsf(VALUES), 1e-11)
    assert_allclose(formulas.gpd_log_density(VALUES, 2, shape), gpd.logpdf(VALUES), 1e-11)
    assert_allclose(-np.exp(formulas.gev_log_rate(VALUES, 1, 2, shape)), gev.logcdf(VALUES), 1e-11)
    assert_allclose(formulas.gpd_excess(-VALUES, 2, shape), gpd.isf(np.exp(-VALUES)), 1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_float32_tensors_are_accurate_and_have_finite_gradients(shape):
    parameter = torch.tensor(shape, requires_grad=True)
    values = torch.tensor(VALUES, dtype=torch.float32)
    excess = formulas.gpd_excess(-values, 2.0, parameter)
    assert_allclose(excess.detach(), formulas.gpd_excess(-VALUES, 2, shape), 3e-6)
    density = formulas.gpd_log_density(values, 2.0, parameter)
    (excess.sum() + density[density.isfinite()].sum()).backward()
    assert parameter.grad.isfinite()


@pytest.mark.parametrize("family", [GEV, LOGISTIC, GPD])
@pytest.mark.parametrize("shape", [-0.15, 0.0, 0.3])
def test_analytic_derivatives_match_differences(family, shape):
    rng = np.random.default_rng(0)
    rows = np.column_stack(
        [rng.uniform(0, 2, 40), rng.integers(0, 2, (40, 2)), rng.random((40, 3))]
    )
    likelihood = Likelihood(rows, np.array([0, 1, 2] * 2), np.ones(6, dtype=bool), family, 1.3)
    theta = np.array([0.1, 0.2, shape, 0.1, -0.1, 0.0])

    def at(point):
        gradient, hessian = np.empty(6), np.empty((6, 6))
        return evaluate(likelihood, point, True, gradient, hessian), gradient, hessian

    pairs = [(at(theta + step), at(theta - step)) for step in 1e-6 * np.eye(6)]
    for order in (0, 1):
        differences = [(above[order] - below[order]) / 2e-6 for above, below in pairs]
        assert_allclose(at(theta)[order + 1], differences, 1e-5, 1e-5)
