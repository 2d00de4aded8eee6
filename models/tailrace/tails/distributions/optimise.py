"""One damped Newton optimiser, for fits and for the constrained fits of a profile likelihood."""

import math
from typing import Literal, NamedTuple

import numpy as np

from tailrace.errors import InputError
from tailrace.tails.compiled import inner, kernel
from tailrace.tails.distributions.likelihood import (
    COUNT,
    EXPOSURE,
    GEV,
    GPD,
    GREATEST_SHAPE,
    LEAST_SHAPE,
    LOCATION,
    LOGISTIC,
    SCALE,
    SHAPE,
    VALUE,
    WEAK_PRIOR,
    Likelihood,
    evaluate,
    level_term,
)

PLAIN, PENALISED, AUTOMATIC = 0, 1, 2
"""Modes: maximum likelihood, with the penalty on the shape, or that only where it is needed."""
CONVERGED, USED_PENALTY, AT_BOUND, FAILED = 0, 1, 2, 3
SHORT_RECORD = 30
NO_PIVOT = -1

# At a shape of exactly -1 the maximum lies on the edge of the support, where Newton cannot go.
_EDGE = 0.999
_COLLAPSED_LOG_SCALE = -18.0
OWNERS = np.arange(3)
ALL_FREE = np.ones(3, dtype=np.bool_)


class Constraint(NamedTuple):
    """The constraint of a profile: the pivot, an entry of theta, is solved to give this level."""

    pivot: int
    variate: float
    shortfall: bool
    level: float


@inner
def shape_bounds(family: int) -> tuple[float, float]:
    return -_EDGE, _EDGE if family == LOGISTIC else GREATEST_SHAPE


@inner
def eliminate(matrix: np.ndarray, vector: np.ndarray, active: np.ndarray) -> tuple[float, bool]:
    """Solve for the active entries in place. Returns log |det| and whether all pivots were > 0."""
    size = vector.size
    log_determinant, positive = 0.0, True
    for step in range(size):
        if active[step]:
            pivot = matrix[step, step]
            positive = positive and pivot > 0
            log_determinant += math.log(abs(pivot))
            for row in range(size):
                if active[row] and row != step:
                    factor = matrix[row, step] / pivot
                    vector[row] -= factor * vector[step]
                    for column in range(step, size):
                        matrix[row, column] -= factor * matrix[step, column]
    for step in range(size):
        vector[step] = vector[step] / matrix[step, step] if active[step] else 0.0
    return log_determinant, positive


@inner
def _objective(
    likelihood: Likelihood,
    theta: np.ndarray,
    penalised: bool,
    held: Constraint,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> float:
    """The log-likelihood. Under a constraint the pivot is solved for, by the chain rule."""
    pivot, family = held.pivot, likelihood.family
    if pivot != NO_PIVOT:
        level, slope, _ = level_term(family, theta, held.variate, held.shortfall)
        if pivot == LOCATION:
            theta[LOCATION] += held.level - level
        else:
            ratio = (held.level - (0.0 if family == GPD else theta[LOCATION])) / slope[SCALE]
            if not 0 < ratio < math.inf:
                return -math.inf
            theta[SCALE] += math.log(ratio)
    loglik = evaluate(likelihood, theta, penalised, gradient, hessian)
    if pivot != NO_PIVOT:
        _, slope, curve = level_term(family, theta, held.variate, held.shortfall)
        multiplier = gradient[pivot] / slope[pivot]
        for entry in range(3):
            for other in range(3):
                hessian[entry, other] -= multiplier * curve[entry][other]
        for entry in range(3):
            if entry != pivot:
                lean = -slope[entry] / slope[pivot]
                gradient[entry] += lean * gradient[pivot]
                for other in range(theta.size):
                    hessian[entry, other] += lean * hessian[pivot, other]
                for other in range(theta.size):
                    hessian[other, entry] += lean * hessian[other, pivot]
    return loglik


@inner
def maximise(
    likelihood: Likelihood,
    theta: np.ndarray,
    penalised: bool,
    held: Constraint,
    hessian: np.ndarray,
) -> tuple[float, bool]:
    """Maximise from `theta`, in place. Returns the log-likelihood and whether it converged."""
    size, free = theta.size, likelihood.free
    gradient, step, start = np.empty(size), np.empty(size), np.empty(size)
    matrix, active = np.empty((size, size)), free.copy()
    least, greatest = shape_bounds(likelihood.family)
    loglik, length, damping, promised, repairs = -math.inf, 1.0, 0.0, 0.0, 0
    for _ in range(600):
        reached = _objective(likelihood, theta, penalised, held, gradient, hessian)
        if loglik == -math.inf and reached == -math.inf:
            # The start is outside the support, which a shape nearer 0 or a larger scale widens.
            repairs += 1
            if repairs > 40:
                break
            if free[SHAPE]:
                theta[SHAPE] *= 0.7 if repairs > 2 else 0.95
            for entry in range(3, size):
                theta[entry] *= 0.7
            if held.pivot == SCALE and likelihood.family != GPD and free[LOCATION]:
                theta[LOCATION] -= 0.01 * 1.5**repairs
            elif free[SCALE]:
                theta[SCALE] += 0.02 * repairs
            elif free[LOCATION]:
                theta[LOCATION] -= math.copysign(0.01 * 1.5**repairs, theta[SHAPE])
            continue
        if reached >= loglik + 1e-4 * length * promised - 1e-13 * abs(loglik) or length == 0:
            loglik = reached
            if length == 0:
                return loglik, promised < 1e-4
            if theta[SCALE] < _COLLAPSED_LOG_SCALE:
                return loglik, False
            for entry in range(size):
                start[entry] = theta[entry]
                active[entry] = free[entry] and entry != held.pivot
            if theta[SHAPE] <= least if gradient[SHAPE] < 0 else theta[SHAPE] >= greatest:
                active[SHAPE] = False
            damping = 0.0
            for _ in range(30):
                for entry in range(size):
                    step[entry] = gradient[entry]
                    for other in range(size):
                        matrix[entry, other] = -hessian[entry, other]
                    matrix[entry, entry] += damping * (abs(hessian[entry, entry]) + 1e-6)
                if eliminate(matrix, step, active)[1]:
                    outward = step[SHAPE] < 0 and theta[SHAPE] <= least
                    if not (outward or (step[SHAPE] > 0 and theta[SHAPE] >= greatest)):
                        break
                    active[SHAPE] = False
                else:
                    damping = max(4 * damping, 1e-3)
            promised = 0.0
            for entry in range(size):
                promised += step[entry] * gradient[entry]
            if not promised > 1e-11:
                return loglik, damping == 0 and promised <= 1e-11
            length = min(1.0, 1 / (abs(step[SHAPE]) + 0.3 * abs(step[SCALE]) + 1e-300))
            room = (least if step[SHAPE] < 0 else greatest) - theta[SHAPE]
            if abs(step[SHAPE]) * length > abs(room):
                length = room / step[SHAPE] * (1 + 1e-9)
        else:
            length = length * 0.4 if length > 1e-10 else 0.0
        for entry in range(size):
            theta[entry] = start[entry] + length * step[entry]
        if free[SHAPE]:
            theta[SHAPE] = min(max(theta[SHAPE], least), greatest)
    return loglik, False


@inner
def _at_least_shape(likelihood: Likelihood, theta: np.ndarray) -> float:
    """The maximum at shape -1, where the end point is the largest value, written into `theta`."""
    rows = likelihood.rows
    top, count, exposure, moment = -math.inf, 0.0, 0.0, 0.0
    for row in range(rows.shape[0]):
        if rows[row, COUNT] < 0:  # capped values have no closed form
            return -math.inf
        top = max(top, rows[row, VALUE])
        count += rows[row, COUNT]
        exposure += rows[row, EXPOSURE]
        moment += rows[row, EXPOSURE] * rows[row, VALUE]
    if likelihood.family == GPD:
        scale = top
        loglik = likelihood.rate_weight * (
            count * theta[LOCATION] - exposure * math.exp(theta[LOCATION])
        )
    else:
        scale = (top * exposure - moment) / count
        theta[LOCATION], loglik = top - scale, -count
    theta[SCALE], theta[SHAPE] = math.log(scale), LEAST_SHAPE
    return loglik - count * theta[SCALE]


@kernel
def estimate(likelihood: Likelihood, theta: np.ndarray, mode: int) -> tuple[float, int]:
    """Fit from the start in `theta`, in place. Returns the log-likelihood and a status."""
    size, free, family = theta.size, likelihood.free, likelihood.family
    hessian, start = np.empty((size, size)), theta.copy()
    held = Constraint(NO_PIVOT, 0.0, False, 0.0)
    least, greatest = shape_bounds(family)
    if mode != PENALISED or not free[SHAPE]:
        loglik, converged = maximise(likelihood, theta, np.bool_(False), held, hessian)
        closed_form = family == GPD or (family == GEV and free[LOCATION])
        if closed_form and size == 3 and free[SCALE] and free[SHAPE]:
            edge = theta.copy()
            at_edge = _at_least_shape(likelihood, edge)
            if at_edge > loglik:
                loglik, converged = at_edge, True
                for entry in range(size):
                    theta[entry] = edge[entry]
        inside = least < theta[SHAPE] < greatest or not free[SHAPE]
        if converged and inside:
            return loglik, CONVERGED
        if mode == PLAIN or not free[SHAPE]:
            usable = not inside and theta[SCALE] >= _COLLAPSED_LOG_SCALE and loglik > -math.inf
            return loglik, AT_BOUND if usable else FAILED
        for entry in range(size):
            theta[entry] = start[entry]
    converged = maximise(likelihood, theta, np.bool_(True), held, hessian)[1]
    loglik = evaluate(likelihood, theta, np.bool_(False), start, hessian)
    return loglik, USED_PENALTY if converged else FAILED


@kernel
def standardise(ordered: np.ndarray, family: int) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Rows and a starting theta for sorted maxima or excesses, with their centre and spread.

    The start matches three quantiles, and the centre and spread are its location and scale, so
    the optimiser sees the same numbers in any units. The GPD's exposure is one per excess.
    """
    size = ordered.size
    if family == GPD:
        low, middle, high, spacing = 0.0, ordered[size // 2], ordered[size * 7 // 8], 0.0
        shape = math.log2(max(math.sqrt(max(high / middle - 0.75, 0.0)) - 0.5, 0.5))
        variate = math.log(2)
    else:  # reduced variates -0.83, 0.52 and 1.87
        low, middle, high = ordered[size // 10], ordered[size * 11 // 20], ordered[size * 6 // 7]
        spacing = 1.35
        shape = math.log((high - middle) / (middle - low)) / spacing if low < middle < high else 0.0
        variate = 2 * spacing
    shape = min(max(0.6 * shape, -0.3), 1.5) if math.isfinite(shape) else 0.0
    if family == GPD:
        centre, spread = 0.0, middle / variate / (1 + 0.4 * shape)
    else:
        spread = max((high - low) / variate / (1 + 0.8 * max(shape, 0.0)), (low - ordered[0]) / 3)
        spread = spread if spread > 0 else (ordered[-1] - ordered[0]) / 5
        centre = middle - 0.52 * spread
    rows = np.empty((size, 3))
    for row in range(size):
        rows[row, VALUE] = (ordered[row] - centre) / spread
        rows[row, COUNT] = 1.0
        rows[row, EXPOSURE] = 1.0 if family != GPD else size if row == 0 else 0.0
    reach = -shape * rows[0 if shape > 0 else -1, VALUE]
    theta = np.empty(3)
    theta[LOCATION] = theta[SCALE] = 0.0
    theta[SHAPE] = shape * 0.7 / reach if reach > 0.7 else shape
    return rows, theta, centre, spread


@kernel
def _fit_samples(
    values: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    family: int,
    mode: int,
    owners: np.ndarray,
    free: np.ndarray,
) -> np.ndarray:
    results = np.empty((starts.size, 5))
    for sample in range(starts.size):
        count = counts[sample]
        ordered = values[starts[sample] : starts[sample] + count]
        rows, theta, centre, spread = standardise(ordered, family)
        loglik, status = estimate(
            Likelihood(rows, owners, free, family, 1.0, WEAK_PRIOR), theta, mode
        )
        results[sample, 0] = centre + spread * theta[LOCATION] if family != GPD else 0.0
        results[sample, 1] = spread * math.exp(theta[SCALE])
        results[sample, 2] = theta[SHAPE]
        results[sample, 3] = loglik - count * (math.log(spread) - (family == GPD))
        results[sample, 4] = status
    return results


def fit_samples(values: np.ndarray, counts: np.ndarray, family: int, mode: int) -> np.ndarray:
    """Fit many samples, laid end to end in `values`, each sorted and of at least two values.

    Returns a row for each: location, scale, shape, log-likelihood and status.
    """
    return _fit_samples(values, np.cumsum(counts) - counts, counts, family, mode, OWNERS, ALL_FREE)


def fit_excesses(
    excesses: np.ndarray, penalised: bool | Literal["auto"] = False
) -> tuple[float, float]:
    """The GPD's scale and shape for positive excesses, with the shape held to [-1, 3]."""
    ordered = np.sort(np.asarray(excesses, dtype=np.float64), axis=None)
    if ordered.size < 2 or not (ordered[0] >= 0 and 0 < ordered[-1] < math.inf):
        raise InputError("a GPD needs at least 2 excesses, all finite and positive")
    rows, theta, _, spread = standardise(ordered, GPD)
    short = penalised == "auto" and ordered.size < SHORT_RECORD
    mode = PENALISED if penalised is True or short else AUTOMATIC if penalised else PLAIN
    if estimate(Likelihood(rows, OWNERS, ALL_FREE, GPD, 1.0), theta, mode)[1] == FAILED:
        raise InputError("no GPD fits these excesses: too many of them are zero or tied")
    return spread * math.exp(theta[SCALE]), float(theta[SHAPE])
