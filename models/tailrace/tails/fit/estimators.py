"""From standardised rows to a fitted model, by the estimator that the settings ask for."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tailrace.errors import InputError, Notice
from tailrace.tails.distributions.covariates import OWNERS as PARAMETER_OWNERS
from tailrace.tails.distributions.covariates import Covariates
from tailrace.tails.distributions.fitted import LikelihoodModel, bound_work
from tailrace.tails.distributions.likelihood import (
    COUNT,
    GPD,
    LOCATION,
    SCALE,
    SHAPE,
    VALUE,
    Likelihood,
)
from tailrace.tails.distributions.optimise import (
    ALL_FREE,
    AT_BOUND,
    AUTOMATIC,
    FAILED,
    OWNERS,
    PENALISED,
    PLAIN,
    SHORT_RECORD,
    USED_PENALTY,
    estimate,
)
from tailrace.tails.intervals.posterior import posterior_draws
from tailrace.tails.records.record import Record
from tailrace.tails.settings import FitSettings

BEYOND_END_POINT = Notice(
    "beyond_end_point", "the fitted distribution ends below the most extreme value observed"
)
MODES = {"auto": AUTOMATIC, "mle": PLAIN, "penalised": PENALISED, "bayes": PENALISED}


class EstimationProblem(NamedTuple):
    """Rows ready for `likelihood.evaluate`, and where to start."""

    rows: np.ndarray
    start: np.ndarray
    centre: float
    spread: float
    family: int
    size: int
    """The number of maxima or peaks."""
    log_units: float = 0.0
    rate_weight: float = 1.0
    """Infinite when the rate is known."""
    covariates: Covariates | None = None
    floors: np.ndarray | None = None
    censored: bool = False


def fit_problem(
    problem: EstimationProblem, settings: FitSettings, record: Record
) -> tuple[LikelihoodModel, float]:
    """The model and its log-likelihood. Warnings are added to the record's notices."""
    likelihood, theta = _constrained(problem, settings)
    estimator, loglik = settings.estimator, None
    centre, spread, floors = problem.centre, problem.spread, problem.floors
    if estimator in MODES:
        short = estimator == "auto" and problem.size < SHORT_RECORD
        loglik, status = estimate(likelihood, theta, PENALISED if short else MODES[estimator])
        if status == FAILED:
            raise InputError(
                f"the likelihood of {record.label} has no maximum: too few of its extremes "
                "differ, or the model has too many covariates or an impossible fixed value"
            )
        if estimator == "auto":
            estimator = "penalised" if status == USED_PENALTY else "mle"
        rescued = status == USED_PENALTY and settings.estimator == "auto" and not short
        if rescued or status == AT_BOUND:
            outcome = "it was penalised" if rescued else "the fit is not regular"
            message = f"the most likely shape is at its bound (-1 or 3), so {outcome}"
            record.notices.append(Notice("shape_at_bound", message))
    model = LikelihoodModel(
        theta, problem.log_units, likelihood, centre, spread, estimator, floors, problem.censored
    )
    if estimator == "bayes":
        draws = posterior_draws(model, np.random.default_rng(0))
        model, loglik = replace(model, theta=draws.mean(axis=0)), None
    elif loglik is None:
        model = _by_moments(model, problem, record)
    elif (problem.family != GPD or theta.size == 3) and not problem.censored:
        # At its estimate a GPD's rate adds -1 for each peak, times the rate's weight.
        loglik += problem.size * likelihood.rate_weight * (problem.family == GPD)
        return model, loglik - problem.size * math.log(problem.spread)
    return model, model.log_likelihood(loglik)


def _constrained(
    problem: EstimationProblem, settings: FitSettings
) -> tuple[Likelihood, np.ndarray]:
    """The likelihood with its slopes and fixed parameters, and a starting theta."""
    theta, owners, free = problem.start, OWNERS, ALL_FREE
    location, scale = settings.fixed_location, settings.fixed_scale
    shape = 0.0 if settings.distribution == "gumbel" else settings.fixed_shape
    known_rate = problem.rate_weight == math.inf
    if problem.covariates or known_rate or (location, scale, shape) != (None, None, None):
        parameters = problem.covariates.parameters if problem.covariates else ()
        owners = np.array([0, 1, 2, *(PARAMETER_OWNERS[name] for name in parameters)])
        theta = np.append(theta, np.zeros(len(parameters)))
        free = np.ones(theta.size, dtype=bool)
        free[LOCATION] = not known_rate
        if location is not None:
            location *= settings.sign
            theta[LOCATION], free[LOCATION] = (location - problem.centre) / problem.spread, False
        if scale is not None:
            theta[SCALE], free[SCALE] = math.log(scale / problem.spread), False
        if shape is not None:
            theta[SHAPE], free[SHAPE] = shape, False
        if not free[owners[3:]].all():
            raise InputError("a parameter that is fixed cannot have covariates")
        if not free.any():
            raise InputError("every parameter is fixed, so there is nothing to fit")
        bound_work(len(problem.rows) * (theta.size // 3) ** 2, len(parameters), "its covariates")
        if problem.size < 3 * len(parameters) + 5:
            raise InputError(f"{problem.size} extremes are too few for so many covariates")
    weight = 1.0 if known_rate else problem.rate_weight
    return Likelihood(problem.rows, owners, free, problem.family, weight), theta


def _by_moments(
    model: LikelihoodModel, problem: EstimationProblem, record: Record
) -> LikelihoodModel:
    """L-moments or Hill's estimator, which both need a plain sample."""
    free, rows = model.likelihood.free, problem.rows
    fixed = not free[SCALE] or not (free[LOCATION] or problem.family == GPD)
    fixed = fixed or (model.estimator == "hill" and not free[SHAPE])
    if fixed or problem.covariates or problem.censored:
        raise InputError(
            f"estimator {model.estimator} cannot use covariates, censored values or these fixed "
            "parameters: use mle"
        )
    theta, status = model.refitted(rows)
    if status == FAILED:
        raise InputError(f"too few extremes of {record.label} differ for {model.estimator}")
    model = replace(model, theta=theta)
    largest = problem.centre + problem.spread * rows[rows[:, COUNT] > 0, VALUE].max()
    if model.log_rates(np.array([largest]))[0] == -math.inf:
        record.notices.append(BEYOND_END_POINT)
    return model
