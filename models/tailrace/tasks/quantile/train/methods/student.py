"""`student`: the tail of a Student's t whose scale and degrees of freedom depend on the row.

It learns from every row, not from the excesses alone, so it is far more precise where residuals are
Student-like and biased where they are not. The lower half counts only if it mirrors the upper.
"""

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit
from torch import nn

from tailrace.tasks.quantile.options import QuantileOptions
from tailrace.tasks.quantile.train.contract import Excesses, TailHead
from tailrace.tasks.quantile.train.learners.contract import (
    FOLDS,
    LearnerProblem,
    best_intercept,
    held_out,
    predict,
    then_linear,
)
from tailrace.tasks.quantile.train.learners.likelihoods import StudentLikelihood
from tailrace.tasks.quantile.train.learners.splines import fit_additive
from tailrace.training.run import Run

# The log-likelihood that separate fits to the two halves must gain to reject symmetry.
_ASYMMETRY = 5.0
# Two halves that both fit are evidence for the tail, which `auto` weighs beside the excesses.
_CREDIT, _DISCREDIT = 6.0, -3.0
_EDGES = np.array([0, 0.01, 0.03, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.97, 0.99, 1])
# The served GPD meets Student's quantiles this deep in the tail, and twice as deep.
_DEPTH = 3.0


def fit(excesses: Excesses, options: QuantileOptions, run: Run) -> TailHead:
    tail, gpd = excesses.tail, excesses.gpd
    residuals = (tail.values - tail.knots[:, tail.middle]) / tail.spread()
    problem = LearnerProblem(tail.inputs, residuals, tail.folds, StudentLikelihood(0, 0))
    problem = problem.at_most(options.most_rows, run)
    upper = problem.values > 0
    both, above, below = (_constant(problem.values[rows]) for rows in (slice(None), upper, ~upper))
    symmetric = both[1] - above[1] - below[1] < _ASYMMETRY
    law = both[0] if symmetric else above[0]
    problem = LearnerProblem(problem.inputs, problem.values, problem.folds, law)
    module = fit_additive(problem if symmetric else problem.among(upper), run)
    credit = _CREDIT if symmetric and _fits(law, module, problem, run) else _DISCREDIT

    # Over the range that occurs, the GPD's outputs are as good as linear in Student's.
    outputs = predict(module, problem.inputs[:500], run).reshape(-1, 2)
    outputs = outputs + 0.01 * run.random.standard_normal(outputs.shape)
    log_scale, shape = law.parameters(outputs)
    rates = np.mean(residuals > 1) * np.exp(-_DEPTH * np.arange(3))[:, None]
    near, far = np.diff(-stdtrit(1 / shape, rates), axis=0)
    index = np.log(far / near) / _DEPTH + 1e-12
    goal = gpd.outputs_for(log_scale + np.log(near * index / np.expm1(index * _DEPTH)), index)
    mapping = np.linalg.lstsq(np.column_stack([outputs, np.ones(len(outputs))]), goal)[0]
    module = then_linear(module, np.kron(np.eye(FOLDS), mapping[:2]), np.tile(mapping[2], FOLDS))
    return TailHead([module], credit, settings={"symmetric": bool(symmetric)})


def _fits(law: StudentLikelihood, module: nn.Module, problem: LearnerProblem, run: Run) -> bool:
    """Whether held-out rows pass a chi-squared test of fit at the 1% level."""
    log_scale, shape = law.parameters(held_out(module, problem.inputs, problem.folds, run))
    counts = np.histogram(stdtr(1 / shape, problem.values * np.exp(-log_scale)), _EDGES)[0]
    expected = np.diff(_EDGES) * len(problem.values)
    return ((counts - expected) ** 2 / expected).sum() < chdtri(len(counts) - 3, 0.01)


def _constant(values: np.ndarray) -> tuple[StudentLikelihood, float]:
    """The maximum-likelihood fit to all `values`, and its negative log-likelihood."""
    zero = np.zeros((len(values), 2))
    law = StudentLikelihood(float(np.log(np.median(np.abs(values)) / 0.73 + 1e-6)), 0.2)
    log_scale, shape = law.parameters(best_intercept(law, zero, values))
    law = StudentLikelihood(float(log_scale), float(shape))
    return law, float(law.losses(zero, values).sum())
