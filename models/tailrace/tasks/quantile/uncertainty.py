"""Confidence intervals for a quantile, and conformal bounds for the target itself."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from tailrace.errors import InputError
from tailrace.tasks.quantile.conditional import ConditionalDistribution, Parameters, logit
from tailrace.tasks.quantile.schema import QuantileDetails

# Each fold's difference from the mean of all: in shift, log stretch, log scale and shape.
_MEMBER_PARTS = 4
# Resampling cannot see the bias of smoothing. Simulations with a known truth set this factor.
_ALLOWANCE = 1.4


def intervals(
    law: ConditionalDistribution,
    facts: QuantileDetails,
    rows: Parameters,
    members: np.ndarray,
    probabilities: Sequence[float],
    confidence: float,
    sign: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper limits, rows by probabilities. They are wider on the extreme side."""
    at, knots = law.locate(probabilities), rows.knots.astype(np.float64)
    quantiles = np.clip(law.quantiles(rows, probabilities), -1e100, 1e100)
    middle = law.quantiles(rows, [0.5])
    excess = at.outwards * (quantiles - knots[:, [0, -1]].take(at.side, axis=1)) * (at.depth > 0)
    bend = rows.shape.take(at.side, axis=1) * at.depth
    bend = np.where(np.abs(bend) < 1e-4, 1e-4, np.maximum(bend, -500))
    by_shape = at.depth * (-1 / np.expm1(-bend) - 1 / bend)

    # What all rows share: the error of an empirical quantile, and that of the constant GPD.
    held = np.clip(probabilities, law.probabilities[0], law.probabilities[-1])
    slopes = np.diff(knots) / np.diff(logit(law.probabilities))
    slope = slopes.take(np.minimum(at.left, slopes.shape[1] - 1), axis=1)
    variance = slope**2 / (facts.effective_rows * held * (1 - held))
    of_scale, of_both, of_shape = np.array(facts.covariance)[at.side].T
    variance += excess**2 * (of_scale + 2 * by_shape * of_both + by_shape**2 * of_shape)

    # What is particular to a row: a jackknife over the fits that each left one fold out.
    modelled = at.outwards * excess * (at.outwards == sign)
    each = members.reshape(len(knots), _MEMBER_PARTS, -1, 1).transpose(2, 1, 0, 3)
    for shift, stretch, log_scale, shape in each:
        error = sign * shift + (quantiles - middle) * stretch
        variance += (error + modelled * (log_scale + by_shape * shape)) ** 2 * (1 - 1 / len(each))

    score = _ALLOWANCE * NormalDist().inv_cdf(0.5 + confidence / 2)
    reach = np.abs(quantiles - middle) + (knots[:, -1:] - knots[:, :1]) / 4 + 1e-30
    ratio = np.minimum(score * np.sqrt(variance) / reach, 50)
    outwards, inwards = reach * np.expm1(ratio), -reach * np.expm1(-ratio)
    above = np.asarray(probabilities) >= 0.5
    return (
        quantiles - np.where(above, inwards, outwards),
        quantiles + np.where(above, outwards, inwards),
    )


def conformal_bounds(
    facts: QuantileDetails, rows: Parameters, probabilities: Sequence[float]
) -> np.ndarray:
    """Upper bounds for probabilities from one half up, and lower bounds for the others."""
    asked = np.asarray(probabilities)
    side, rates = (asked >= 0.5).astype(np.intp), np.minimum(asked, 1 - asked)
    tabulated = np.array(facts.conformal_rates)
    if rates.min() < tabulated[-1] * (1 - 1e-6):
        raise InputError(f"conformal bounds reach to a chance of {tabulated[-1]:g} and no further")
    table = np.nan_to_num(np.array(facts.conformal_scores, dtype=np.float64), nan=np.inf)
    both = [np.interp(-np.log(rates), -np.log(tabulated), scores) for scores in table]
    scores = np.where(side, both[1], -both[0])
    return rows.knots[:, [0, -1]].take(side, axis=1) + rows.scale.take(side, axis=1) * scores
