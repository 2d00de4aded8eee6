"""The Anderson-Darling test of a fit.

Tables of its p-values assume known parameters and no ties. Here records are simulated from the
fit, rounded as the data are, and refitted by the same estimator, so neither is assumed.
"""

from typing import Any

import numpy as np

from tailrace.errors import InputError
from tailrace.tails.answer_schema import GoodnessOfFit
from tailrace.tails.distributions.fitted import FittedDistribution, LikelihoodModel
from tailrace.tails.distributions.likelihood import COUNT, GPD, VALUE
from tailrace.tails.distributions.optimise import FAILED
from tailrace.tails.distributions.pooling import PooledModel

_SIMULATIONS = 999


def anderson_darling(
    model: FittedDistribution, extremes: np.ndarray, rng: np.random.Generator
) -> GoodnessOfFit:
    if isinstance(model, PooledModel):
        raise InputError("a pooled fit has no goodness-of-fit test: test each station alone")
    with np.errstate(all="ignore"):
        test = _test_likelihood if isinstance(model, LikelihoodModel) else _test_pearson
        observed, simulated = test(model, extremes, rng)
    p_value = (1 + np.sum(simulated >= observed)) / (1 + np.sum(~np.isnan(simulated)))
    return {"statistic": float(observed), "p_value": float(p_value)}


def _statistic(chances: np.ndarray, censored: int = 0) -> np.ndarray:
    """The `censored` smallest chances were not fitted, so they are taken to be evenly spread."""
    ordered = np.clip(np.sort(chances), 1e-12, 1 - 1e-12)
    ordered[..., :censored] = ordered[..., [censored]] * np.arange(1, censored + 1) / (censored + 1)
    size = ordered.shape[-1]
    logs = np.log(ordered) + np.log1p(-ordered[..., ::-1])
    return -size - logs @ np.arange(1, 2 * size, 2) / size


def _rounded_like(simulated: np.ndarray, data: np.ndarray) -> np.ndarray:
    distinct = np.unique(data)
    if distinct.size > 0.95 * data.size:
        return simulated
    step = np.diff(distinct).min()
    return distinct[0] + np.round((simulated - distinct[0]) / step) * step


def _test_likelihood(model: Any, _: np.ndarray, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    rows = model.likelihood.rows.copy()
    events = rows[:, COUNT] > 0
    records = _rounded_like(model.simulate(rng, _SIMULATIONS), rows[events, VALUE])
    if model.likelihood.family == GPD:  # rounding must not take a peak back to the threshold
        records = np.where(records > 1e-9, records, rows[events, VALUE].min())
    observed = _statistic(np.exp(-model.event_rates(rows, model.theta)), model.smallest)
    simulated = []
    for values in records:
        rows[events, VALUE] = values
        theta, status = model.refitted(rows)
        if status != FAILED:
            simulated.append(_statistic(np.exp(-model.event_rates(rows, theta)), model.smallest))
    return observed, np.array(simulated)


def _test_pearson(
    model: Any, extremes: np.ndarray, rng: np.random.Generator
) -> tuple[Any, np.ndarray]:
    if model.bounds.size > 1 or model.ranges.size:
        raise InputError("historical maxima and flow intervals have no goodness-of-fit test")

    def statistic(logs: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Of the peaks above any low outliers, given that they are above them."""
        known = logs[~np.isnan(logs)]
        return _statistic(model.chances(known, theta) / model.chances(model.bounds, theta))

    logs, unseen = model.simulate(rng, _SIMULATIONS)
    logs = model.transformed(_rounded_like(model.transformed(logs, back=True), extremes))
    simulated = [*map(statistic, logs, model.refits(logs, unseen, rng))]
    return statistic(model.logs, model.theta), np.array(simulated)
