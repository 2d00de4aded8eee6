"""The conditional distribution of a target: a body of quantile knots, and a GPD on each side.

Between knots the target is linear in the logit of the probability, so quantiles cannot cross, and
`exceedance` is the exact inverse of `quantiles`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# The graph's numbers are float32, so adding this changes none but 0. With it NumPy's own expm1
# and log1p need no case for shape 0, which makes one row ten times cheaper than `tails.formulas`.
_NOT_ZERO = np.float64(1e-60)
_SHORTFALL_STEPS = 192
_DEEPEST_LOGIT = -12.0
_OUTWARDS = np.array([-1.0, 1.0])


class Parameters(NamedTuple):
    """The outputs of a quantile graph. The axis `side` is (lower, upper)."""

    knots: np.ndarray
    """Rows by knots, rising."""
    scale: np.ndarray
    """Rows by sides: of the GPD beyond the first knot and of that beyond the last."""
    shape: np.ndarray
    """Rows by sides."""

    def mirrored(self, sign: int) -> "Parameters":
        """The distribution of `sign` times the target."""
        if sign > 0:
            return self
        return Parameters(-self.knots[:, ::-1], self.scale[:, ::-1], self.shape[:, ::-1])


class Positions(NamedTuple):
    """Where some probabilities lie among the knots."""

    left: np.ndarray
    right: np.ndarray
    share: np.ndarray
    side: np.ndarray
    depth: np.ndarray
    """Minus the log survival probability within that side's GPD; 0 in the body."""
    outwards: np.ndarray


def logit(probabilities: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.log(probabilities) - np.log1p(np.negative(probabilities))


@lru_cache(maxsize=256)
def _locate(knots: tuple[float, ...], probabilities: tuple[float, ...]) -> Positions:
    place = np.interp(logit(probabilities), logit(knots), np.arange(len(knots)))
    left = place.astype(np.intp)
    below = np.log(knots[0]) - np.log(probabilities)
    above = np.log1p(-knots[-1]) - np.log1p(np.negative(probabilities))
    side = (above > 0).astype(np.intp)
    depth = np.maximum(np.maximum(below, above), 0)
    right = np.minimum(left + 1, len(knots) - 1)
    return Positions(left, right, place - left, side, depth, _OUTWARDS[side])


class ConditionalDistribution:
    """Evaluates `Parameters` whose knots are the quantiles at the given probabilities."""

    def __init__(self, knot_probabilities: Sequence[float]) -> None:
        self.probabilities = tuple(knot_probabilities)
        logits = logit(knot_probabilities)
        self._first_logit, self._logit_steps = logits[0], np.diff(logits)
        self._ends = np.array([0, len(logits) - 1])

    def mirrored(self, sign: int) -> "ConditionalDistribution":
        """The same for `Parameters.mirrored(sign)`."""
        return (
            self
            if sign > 0
            else ConditionalDistribution([1 - p for p in reversed(self.probabilities)])
        )

    def locate(self, probabilities: Sequence[float]) -> Positions:
        return _locate(self.probabilities, tuple(probabilities))

    def quantiles(self, law: Parameters, probabilities: Sequence[float]) -> np.ndarray:
        """Rows by probabilities. It may overflow to infinity, but is never NaN."""
        at = _locate(self.probabilities, tuple(probabilities))
        # Probabilities by rows, because NumPy is several times faster along a long last axis.
        body = law.knots.T[at.left].astype(np.float64)
        if at.share.any():
            body += at.share[:, None] * (law.knots.T[at.right] - body)
        shape = law.shape.T[at.side] + _NOT_ZERO
        with np.errstate(over="ignore"):
            excess = np.expm1(shape * at.depth[:, None]) / shape * law.scale.T[at.side]
        return np.add(body.T, (at.outwards[:, None] * excess).T, order="C")

    def exceedance(self, law: Parameters, level: np.ndarray) -> np.ndarray:
        """P(target > level) per row, for float64 levels of shape (1, 1) or (rows, 1)."""
        past = level - law.knots
        gaps = np.subtract(law.knots[:, 1:], law.knots[:, :-1], dtype=np.float64) + _NOT_ZERO
        crossed = np.minimum(np.maximum(past[:, :-1], 0), gaps) / gaps
        odds = np.exp(self._first_logit + (crossed * self._logit_steps).sum(axis=1))
        excess = np.maximum(past.take(self._ends, axis=1) * _OUTWARDS, 0)
        shape = law.shape + _NOT_ZERO
        with np.errstate(divide="ignore", under="ignore"):
            beyond = np.exp(-np.log1p(np.maximum(shape * excess / law.scale, -1)) / shape)
        return (1 + odds * (1 - beyond[:, 0])) / (1 + odds) * beyond[:, 1]

    def shortfall(self, law: Parameters, rates: np.ndarray, low: float, high: float) -> np.ndarray:
        """Rows by rates: the expected shortfall, with the target clipped to the bounds.

        It is infinite where the shape is 1 or more and there is no upper bound.
        """
        tail_rate = 1 - self.probabilities[-1]
        scale, shape = law.scale[:, 1:], law.shape[:, 1:] + _NOT_ZERO
        within = np.minimum(rates, tail_rate)
        with np.errstate(over="ignore", divide="ignore"):
            growth = shape * np.log(tail_rate / within)
            start, scale = (
                law.knots[:, -1:] + scale * np.expm1(growth) / shape,
                scale * np.exp(growth),
            )
            # The mean of a GPD's excess that stops at the upper bound.
            room = np.maximum(high - start, 0) / (scale + _NOT_ZERO) if high < np.inf else np.inf
            depth = np.log1p(np.maximum(shape * room, -1)) / shape
            lightness = np.where(shape == 1, 1e-12, 1 - shape)
            beyond = np.minimum(start, high) - scale * np.expm1(-lightness * depth) / lightness
        beyond = np.maximum(beyond, low)
        if (rates <= tail_rate).all():
            return beyond
        # Within the body, sum the quantiles over thin slices of probability.
        logits = np.linspace(_DEEPEST_LOGIT, logit(self.probabilities)[-1], _SHORTFALL_STEPS + 1)
        edges = 1 / (1 + np.exp(-logits))
        slices = np.clip(self.quantiles(law, tuple((edges[1:] + edges[:-1]) / 2)), low, high)
        widths = np.diff(np.maximum(edges[:, None], 1 - rates), axis=0) * (rates > tail_rate)
        return (beyond * within + slices @ widths) / (within + widths.sum(axis=0))
