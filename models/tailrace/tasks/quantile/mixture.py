"""The target's distribution when a predictor is missing: a mixture over its typical values."""

import numpy as np

from tailrace.tasks.quantile.conditional import ConditionalDistribution, Parameters, logit

_LOGITS = np.linspace(-16, 16, 129)
_GRID = tuple(1 / (1 + np.exp(-_LOGITS)))
_MASSES = np.gradient(np.array(_GRID))
# Each tail's GPD matches the mixture's quantiles at this log rate, and at twice it.
_DEPTH = 3.0


def mix(law: ConditionalDistribution, parts: Parameters, count: int) -> Parameters:
    """One distribution for each `count` consecutive rows of `parts`, with equal weights."""
    first, last = law.probabilities[0], 1 - law.probabilities[-1]
    deeper = np.exp([-_DEPTH, -2 * _DEPTH])
    wanted = logit([*first * deeper[::-1], *law.probabilities, *1 - last * deeper])
    pooled = np.clip(law.quantiles(parts, _GRID), -1e30, 1e30).reshape(-1, count * len(_GRID))
    order = pooled.argsort(axis=1)
    masses = np.tile(_MASSES / _MASSES.sum() / count, count)[order]
    reached = logit(masses.cumsum(axis=1) - masses / 2)
    ordered = np.take_along_axis(pooled, order, axis=1)
    points = np.array([np.interp(wanted, *row) for row in zip(reached, ordered, strict=True)])
    steps = np.maximum(np.diff(points), 1e-20)
    near, far = steps[:, [1, -2]], steps[:, [0, -1]]
    shape = np.clip(np.log(far / near) / _DEPTH, -1, 3) + 1e-12
    return Parameters(points[:, 2:-2], near * shape / np.expm1(shape * _DEPTH), shape)
