"""Predictive levels: those exceeded as often as stated, on average over what the fit is unsure of.

A likelihood's posterior is integrated on a grid that follows its ridge: over the shape, then over
the scale, with the location (or rate) normal given both. Other estimators use their bootstrap.
"""

import math

import numpy as np

from tailrace.tails.compiled import inner, kernel
from tailrace.tails.distributions.fitted import FittedDistribution
from tailrace.tails.distributions.likelihood import (
    GPD,
    LOCATION,
    SCALE,
    SHAPE,
    Likelihood,
    evaluate,
    frequency,
    level_term,
    reduced_variate,
)
from tailrace.tails.distributions.optimise import (
    NO_PIVOT,
    Constraint,
    eliminate,
    maximise,
    shape_bounds,
)

_STEP = 1.2  # in standard deviations; the trapezoid rule is all but exact for a bell this wide
_MOST_STEPS = 12
_NEGLIGIBLE = 9.0  # a fall in log density
_MOST_REPLICATES = 400


@inner
def _ridge(hessian: np.ndarray, free: np.ndarray, entry: int) -> tuple[np.ndarray, float]:
    """How theta moves with one standard deviation of an entry, and the log |det| of `hessian`."""
    move = np.empty(free.size)
    move.fill(0.0)
    move[entry] = -1.0
    log_determinant = eliminate(hessian.copy(), move, free)[0]
    deviation = math.sqrt(move[entry])
    for other in range(free.size):
        move[other] = move[other] / deviation if deviation > 0 else 0.0
    return move, log_determinant


@inner
def _add_slice(
    likelihood: Likelihood,
    mode: np.ndarray,
    height: float,
    hessian: np.ndarray,
    nodes: np.ndarray,
    count: int,
) -> int:
    """Add the nodes at one shape, around its `mode` of log density `height`. Returns the count."""
    size, free = mode.size, likelihood.free.copy()
    along, log_determinant = _ridge(hessian, free, np.int64(SCALE))
    reach, free[SCALE] = _MOST_STEPS if free[SCALE] else 0, False
    deviation = _ridge(hessian, free, np.int64(LOCATION))[0][LOCATION]
    theta, gradient = np.empty(size), np.empty(size)
    for side in (1, -1):
        for step in range(side < 0, reach + 1):
            for entry in range(size):
                theta[entry] = mode[entry] + side * step * _STEP * along[entry]
            density = height
            if step:
                density = evaluate(likelihood, theta, np.bool_(True), gradient, hessian)
            if not density > height - _NEGLIGIBLE:
                break
            for offset in (-deviation, deviation):
                nodes[count, LOCATION] = theta[LOCATION] + offset
                nodes[count, SCALE], nodes[count, SHAPE] = theta[SCALE], theta[SHAPE]
                nodes[count, 3] = density - log_determinant / 2
                count += 1
    return count


@kernel
def posterior_nodes(likelihood: Likelihood, start: np.ndarray) -> np.ndarray:
    """Rows of the first three entries of theta and a log weight; none if there is no mode."""
    size, unconstrained = start.size, Constraint(NO_PIVOT, 0.0, False, 0.0)
    nodes, count = np.empty((2 * (2 * _MOST_STEPS + 1) ** 2, 4)), np.int64(0)
    mode, hessian, free = start.copy(), np.empty((size, size)), likelihood.free.copy()
    least, greatest = shape_bounds(likelihood.family)
    if free[SHAPE]:
        mode[SHAPE] = min(max(mode[SHAPE], -0.7), greatest - 0.1)
    top, converged = maximise(likelihood, mode, np.bool_(True), unconstrained, hessian)
    if not converged:
        return nodes[:0]
    along = _ridge(hessian, free, np.int64(SHAPE))[0]
    reach, free[SHAPE] = _MOST_STEPS if free[SHAPE] else 0, False
    rows, owners, _, family, rate_weight, prior = likelihood
    given_shape = Likelihood(rows, owners, free, family, rate_weight, prior)
    for side in (1, -1):
        theta = mode.copy()
        for step in range(side < 0, reach + 1):
            for entry in range(size if step else 0):
                theta[entry] += side * _STEP * along[entry]
            if reach and not least < theta[SHAPE] < greatest:
                break
            height, found = maximise(given_shape, theta, np.bool_(True), unconstrained, hessian)
            if not (found and height > top - _NEGLIGIBLE):
                break
            count = _add_slice(given_shape, theta, height, hessian, nodes, count)
    return nodes[:count]


@kernel
def mixture_levels(
    nodes: np.ndarray, family: int, by_rate: bool, variates: np.ndarray
) -> np.ndarray:
    """The standardised level at each reduced variate of a mixture of `posterior_nodes`.

    What is averaged is the rate of exceedances if `by_rate`, and otherwise a block's chance of one.
    """
    count, top = nodes.shape[0], -math.inf
    for node in range(count):
        top = max(top, nodes[node, 3])
    weights, precisions, total = np.empty(count), np.empty(count), 0.0
    for node in range(count):
        weights[node] = math.exp(nodes[node, 3] - top)
        precisions[node] = math.exp(-nodes[node, SCALE])
        total += weights[node]
    levels = np.empty(variates.size)
    for row in range(variates.size):
        wanted = total * frequency(family, by_rate, variates[row])[0]
        low, high, level = math.inf, -math.inf, math.nan
        for node in range(count):
            own = level_term(family, nodes[node], variates[row], np.bool_(False))[0]
            low, high, level = min(low, own), max(high, own), own if weights[node] == 1 else level
        for _ in range(200):
            found = density = 0.0
            for node in range(count):
                first, shape = nodes[node, LOCATION], nodes[node, SHAPE]
                z = (level - (0.0 if family == GPD else first)) * precisions[node]
                if 1 + shape * z > 0:
                    variate = reduced_variate(z, shape)[0] - (first if family == GPD else 0.0)
                    own, fall = frequency(family, by_rate, variate)
                    found += weights[node] * own
                    density += weights[node] * fall * precisions[node] / (1 + shape * z)
                elif shape > 0:
                    found += weights[node]
            low, high = (level, high) if found > wanted else (low, level)
            gap = math.log(found / wanted)
            if abs(gap) < 1e-9 or not high - low > 1e-12 * abs(level):
                break
            level += gap * found / density
            if not low < level < high:
                level = (low + high) / 2
        levels[row] = level
    return levels


def bootstrap_levels(
    model: FittedDistribution, replicates: np.ndarray, log_rates: np.ndarray
) -> np.ndarray:
    """The truth may lie as far from the estimate as the estimate does from each replicate."""
    thetas = 2 * model.theta - replicates[:_MOST_REPLICATES]
    # Each theta's curve is traced from far below every level to far above, and joined by lines.
    own = log_rates - model.log_units
    grid = np.arange(max(own.max(), 1.0) + 0.4, own.min() - 8, -0.4)
    curves = model.transformed(model.levels(thetas, grid + model.log_units))
    curves = np.clip(np.nan_to_num(curves), -1e300, 1e300)
    candidates = np.unique(np.quantile(curves, np.linspace(0, 1, 2000)))
    rates = np.exp([np.interp(candidates, curve, grid) for curve in curves])
    mean_rates = rates.mean(axis=0) if model.by_rate else -np.log(np.exp(-rates).mean(axis=0))
    return model.transformed(np.interp(-own, -np.log(mean_rates), candidates), back=True)
