"""Return levels, periods and measures of risk of a fit, in the data's own units and sign."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.data.series import as_floats
from tailrace.errors import InputError
from tailrace.tails.fit.fitted_tail import FittedTail
from tailrace.tails.intervals.curve import CountedCurve, LevelCurve
from tailrace.tails.intervals.limits import ConfidenceLimits, normal_score, resolve_interval
from tailrace.tails.levels import Levels
from tailrace.tails.settings import LevelQuery


def levels_for(fit: FittedTail, query: LevelQuery) -> Levels:
    curve = curve_for(fit, query)
    if query.annual_probabilities:
        chances = numbers_within(query.annual_probabilities, "annual_probabilities", 1e-16, 1)
        log_rates = np.log(-np.log1p(-chances))
        periods = periods_of(fit, log_rates)
    else:
        asked = query.periods or usual_periods(fit, curve)
        periods = numbers_within(asked, "periods", 0 if fit.exceedances else 1, 1e16)
        log_rates = -np.log(periods) if fit.exceedances else np.log(-np.log1p(-1 / periods))
        chances = -np.expm1(-1 / periods) if fit.exceedances else 1 / periods
    if curve.lacks(log_rates):
        raise InputError(
            f"a period of {periods.min():g} has a level short of the threshold: periods must "
            f"be longer than {math.exp(-curve.edge):.4g} {fit.period_unit}"
        )
    rows = curve.rows(log_rates, normal_score(query.confidence))
    if not fit.exceedances and np.partition(fit.extremes, 1)[1] == fit.extremes.min() == 0:
        rows = np.maximum(rows, 0.0)  # what the fit puts below 0 stands for the dry years
    level, lower, upper = _in_own_sign(fit, rows).T
    predictive = fit.given.sign * curve.predictive(log_rates, rows[:, 0]) + 0.0
    return Levels(periods, level, lower, upper, chances, predictive)


def risk(
    fit: FittedTail, probabilities: object, query: LevelQuery, shortfall: bool, score: float | None
) -> np.ndarray:
    """Rows of value at risk or expected shortfall, with limits at the normal `score`."""
    asked = numbers_within(probabilities, "probabilities", 0, 1)
    chances = np.minimum(asked, 1 - asked) if fit.given.tail == "lower" else 1 - asked
    if fit.exceedances is None and fit.resolved["block"] == "none":
        curve = curve_for(fit, query, shortfall)
        log_rates = np.log(-np.log1p(-chances)) + fit.model.log_units
    elif fit.exceedances and fit.exceedances.every:
        curve = curve_for(fit, query, shortfall, every=True)
        log_rates = np.log(chances) + curve.log_observations
    else:
        raise InputError("value at risk and shortfall need every exceedance: fit a gpd")
    if curve.lacks(log_rates):
        least = 1 - math.exp(curve.edge - curve.log_observations)
        raise InputError(f"probabilities must be above {least:.6g}, where the threshold lies")
    return _in_own_sign(fit, curve.rows(log_rates, score))


def curve_for(
    fit: FittedTail, query: LevelQuery, shortfall: bool = False, every: bool = False
) -> LevelCurve:
    """The return-level curve: of cluster peaks, or with `every` of all exceedances."""
    over, point = fit.exceedances, query.covariate_values
    declustered = bool(fit.resolved.get("decluster"))
    model = model_at(fit, point, over.every if over and every else None)
    interval = fit.interval if query.interval == "auto" else query.interval
    method = resolve_interval(model, interval, shortfall)
    candidates = over.rivals if over and not (every and declustered) else ()
    rivals = [(chance, model_at(fit, point, rival)) for chance, rival in candidates]
    curve = LevelCurve(ConfidenceLimits(model, method, query.seed, shortfall, rivals))
    if over:
        body = over.body if (every or not declustered) and not fit.covariates else None
        log_observations = math.log(over.observations / fit.record_length)
        inflation = over.inflations[every]
        curve = LevelCurve(curve.limits, over.threshold, body, log_observations, inflation)
    if not runs_dry(fit):
        return curve
    if fit.covariates or (every and declustered):
        return replace(curve, ceiling=0.0)
    log_count = math.log(fit.rate) if fit.rate else fit.model.log_units
    return CountedCurve(**vars(curve), extremes=np.sort(fit.extremes)[::-1], log_count=log_count)


def model_at(fit: FittedTail, point: Mapping[str, float] | None, model: Any = None) -> Any:
    """The fit's model, or another `model` of its data, at these covariate values."""
    model = model or fit.model
    if fit.covariates:
        return model.at(fit.covariates.standardised(point))
    if point:
        raise InputError("covariate_values were given, but the fit has no covariates")
    return model


def runs_dry(fit: FittedTail) -> bool:
    """Whether lows pile up at 0, more than rounding explains, and never fall below it."""
    if fit.given.tail == "upper" or fit.extremes.max() != 0:
        return False
    *others, zeros = np.unique(fit.extremes, return_counts=True)[1]
    return zeros >= max(3, 2 * max(others, default=0))


def usual_periods(fit: FittedTail, curve: LevelCurve) -> list[float]:
    usual = [2.0, 5, 10, 20, 50, 100, 200, 500, 1000]
    if fit.period_unit == "observations":
        return [10.0**k for k in range(16) if 10.0**k > 1.5 * math.exp(-curve.edge)][:4]
    if fit.record_length < 1 and fit.exceedances:
        usual = [0.01, 0.1, 1, 10]
    return [period for period in usual if period > 1.2 * math.exp(-curve.edge)] or [1e4]


def periods_of(fit: FittedTail, log_rates: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", divide="ignore"):
        return np.exp(-log_rates) if fit.exceedances else 1 / (0 - np.expm1(-np.exp(log_rates)))


def log_rates_of(fit: FittedTail, values: object, curve: LevelCurve) -> np.ndarray:
    levels = fit.given.sign * numbers_within(values, "values")
    if curve.body is None and curve.threshold is not None and (levels < curve.threshold).any():
        raise InputError(f"values short of the threshold {fit.threshold:g} were not fitted")
    return curve.log_rates(levels)


def numbers_within(
    given: object, label: str, above: float = -math.inf, below: float = math.inf
) -> np.ndarray:
    """One or more numbers as an array, all strictly between the bounds."""
    numbers = as_floats([given] if np.isscalar(given) else given, label)
    if not (inside := (numbers > above) & (numbers < below)).all():
        bounds = "numbers" if above == -math.inf else f"above {above:g} and below {below:g}"
        raise InputError(f"{label} must be {bounds}, not {numbers[~inside][0]:g}")
    return numbers


def _in_own_sign(fit: FittedTail, rows: np.ndarray) -> np.ndarray:
    """Rows of estimate, lower and upper limit, negated again for a lower tail."""
    return rows if fit.given.tail == "upper" else 0 - rows[:, [0, 2, 1]]
