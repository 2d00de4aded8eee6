"""`heffernan-tawn`: conditional extremes (Heffernan and Tawn, 2004), on logistic margins.

Given that one column, the leader, is extreme at y, the others are a y + y^b Z. A scenario draws a
new y, and resamples the residuals Z of one extreme training row, with some added noise.
Asymptotically dependent pairs have a = 1 and b = 0; the others get both from the likelihood.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit, ndtr
from torch import Tensor, nn

from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator, refittable
from tailrace.tasks.scenario.train.methods.copulas import mixing_of
from tailrace.tasks.scenario.train.persistence import compare_pairs
from tailrace.tasks.scenario.train.splice import ExtremeRows, find_extremes, splice
from tailrace.training.layers.curve import Interpolator, look_up
from tailrace.training.run import Run

_POWERS = np.linspace(0, 0.7, 15)[:, None]
_PRIOR_SPREAD = 0.1
_MOST_ROWS_FITTED = 3000
_MOST_VALUES_STORED = 500_000
_BISECTIONS = 8
# Raising a row's least y by x multiplies its weight in the far tail by e^x, so x is capped.
_MOST_LIFT = 1.5
_BLUR, _WIDEST_GAP = 0.3, 1.5


class ConditionalTail(nn.Module):
    """Stored rows by columns, the lower side's first, each in the order of its farthest column."""

    def __init__(self, parts: Sequence[Tensor], lower_rows: int) -> None:
        super().__init__()
        self.slopes, self.powers, self.residuals, self.lifts, self.blurs, self.mixing = map(
            nn.Buffer, parts
        )
        self.uniform = Interpolator(lambda noise: ndtr(noise) * (1 - 1e-6))
        self.lower_rows, self.upper_rows = lower_rows, len(self.slopes) - lower_rows

    def forward(self, sign: Tensor, radius: Tensor, pick: Tensor, noise: Tensor) -> Tensor:
        upper = sign.squeeze(1).relu()
        among = self.lower_rows + upper * (self.upper_rows - self.lower_rows)
        row = ((self.uniform(pick.squeeze(1)) * among).floor() + upper * self.lower_rows).long()
        residual = look_up(self.residuals, row) + look_up(self.blurs, row) * (noise @ self.mixing)
        radius = (radius.squeeze(1) + self.lifts.gather(0, row))[:, None]
        spread = (look_up(self.powers, row) * radius.log()).exp()
        return look_up(self.slopes, row) * radius + spread * residual


@refittable
def fit(copula: Copula, options: Any, run: Run) -> CopulaGenerator:
    logits = copula.table()
    extremes, columns = find_extremes(logits), logits.shape[1]
    pairs = compare_pairs(logits)
    rows, leaders = _stored_rows(logits, extremes, run)
    radii = np.abs(rows[np.arange(len(rows)), leaders % columns])[:, None]
    slopes, powers = np.zeros((2, *rows.shape))
    for done, leader in enumerate(np.unique(leaders)):
        led, sign = leaders == leader, 1 if leader < columns else -1
        up, down = pairs.persistent[leader].reshape(2, columns)
        rising, falling = pairs.correlation[leader].reshape(2, columns)
        expected = np.where(rising > falling, np.maximum(rising, 0), -np.maximum(falling, 0))
        slope, power = _regress(logits, sign * logits[:, leader % columns], expected)
        # A column that is dependent in both signs, as under a Student copula, keeps its own sign.
        way = np.where(up & down, np.sign(rows[led]), 1.0 * up - down)
        coefficients = np.where(way > 0, *pairs.coefficient[leader].reshape(2, columns))
        way *= _same_event(way * rows[led], radii[led], coefficients, run)
        slopes[led], powers[led] = np.where(up | down, way, slope), power * ~(up | down)
        slopes[led, leader % columns], powers[led, leader % columns] = sign, 0
        run.report(0.5 * done / (2 * columns))
    residuals = (rows - slopes * radii) / radii**powers
    least = _least_radii(slopes, powers, residuals, extremes.threshold, radii)
    # Columns close to the leader get the least noise, or strong dependence would be lost.
    blurs = _BLUR * np.clip(radii - np.abs(rows), 0, _WIDEST_GAP)
    lifts = least[:, 0] - extremes.threshold
    parts = slopes, powers, residuals, lifts, blurs / radii**powers, mixing_of(logits)
    tail = ConditionalTail([*map(run.tensor, parts)], lower_rows=int(np.sum(leaders >= columns)))
    return splice(logits, extremes, tail, run, holds_training_rows=True)


def _stored_rows(
    logits: np.ndarray, extremes: ExtremeRows, run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """Extreme rows and the tail that leads each, numbered as in `corner_counts`."""
    rows, leaders, columns = [], [], logits.shape[1]
    for side in (-1, 1):
        own = np.flatnonzero(extremes.side == side)
        if not len(own):  # It is never drawn, but its place in the tables must be filled.
            own = (side * logits).max(axis=1).argmax(keepdims=True)
        kept = logits[run.random.permutation(own)[: _MOST_VALUES_STORED // 2 // columns]]
        leader = (side * kept).argmax(axis=1)
        # Neighbours in this order are alike, which lets conditioning move among them.
        order = np.lexsort((kept.sum(axis=1) - columns * side * (side * kept).max(axis=1), leader))
        rows.append(kept[order])
        leaders.append(leader[order] + columns * (side < 0))
    return np.concatenate(rows), np.concatenate(leaders)


def _same_event(
    values: np.ndarray, radii: np.ndarray, coefficients: np.ndarray, run: Run
) -> np.ndarray:
    """Which values of dependent columns came with the leader, rather than by coincidence.

    Carrying a coincidence outwards would overstate weak dependence. The odds are those of a
    logistic max-stable pair, doubled because a part of the event may hide below a coincidence.
    """
    alpha = np.log2(coefficients).clip(0.05, 1)
    rates = np.logaddexp(0, -values) ** (1 / alpha) + np.logaddexp(0, -radii) ** (1 / alpha)
    odds = 2 * (1 - alpha) / alpha / rates**alpha
    return run.random.random((len(values), 1)) < odds / (1 + odds)


def _least_radii(
    slopes: np.ndarray, powers: np.ndarray, residuals: np.ndarray, least: float, radii: np.ndarray
) -> np.ndarray:
    """The least y at which each row's leader is its largest column. Beyond it, y is exponential."""
    low, high = np.full_like(radii, least), radii.clip(least, least + _MOST_LIFT)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        reach = np.abs(slopes * middle + middle**powers * residuals).max(axis=1, keepdims=True)
        leads = reach <= middle + 1e-9
        low, high = np.where(leads, low, middle), np.where(leads, middle, high)
    return low


def _regress(
    logits: np.ndarray, leader: np.ndarray, correlations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every column's a and b given one leader, by the Gaussian pseudo-likelihood.

    A few hundred rows say little about either, so each has a prior, centred on the value that best
    matches a Gaussian copula of the pair's correlation at practical levels.
    """
    chance = min(0.2, 10 / math.sqrt(len(logits)), _MOST_ROWS_FITTED / len(logits))
    beyond = leader > min(-logit(chance), np.partition(leader, -6)[-6])
    others, radius = logits[beyond], np.maximum(leader[beyond], 0.1)
    usual_power = 0.4 * np.abs(correlations)
    usual_slope = 0.6 * correlations / (1 - usual_power)

    count, weights = len(radius), radius**-_POWERS
    drift = radius * weights - (radius * weights).mean(axis=1, keepdims=True)
    drifts, cross = np.square(drift).sum(axis=1, keepdims=True), (drift * weights) @ others
    squares = np.square(weights) @ np.square(others) - np.square(weights @ others) / count
    variance = np.maximum(squares - cross**2 / drifts, 1e-6) / count
    pull = variance / _PRIOR_SPREAD**2
    slopes = np.clip((cross + pull * usual_slope) / (drifts + pull), -1, 1)
    left = np.maximum(squares - 2 * slopes * cross + slopes**2 * drifts, 1e-6)
    losses = count / 2 * np.log(left) + _POWERS * np.log(radius).sum()
    losses += ((slopes - usual_slope) ** 2 + (_POWERS - usual_power) ** 2) / (2 * _PRIOR_SPREAD**2)
    best = losses.argmin(axis=0)
    return slopes[best, np.arange(len(best))], _POWERS[best, 0]
