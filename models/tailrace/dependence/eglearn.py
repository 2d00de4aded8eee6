"""EGlearn (Engelke, Lalancette and Volgushev, 2025): lasso neighbourhoods from every root vote."""

import numpy as np

from tailrace.tails.compiled import inner, kernel

# Of a wide table only some roots vote. Their votes differ little, and each costs columns cubed.
_WORK = 1_000_000
_FEWEST_ROOTS = 9
_FEWEST_ROWS = 5
_MOST_SWEEPS = 200
_TOLERANCE = 1e-3


def eglearn(logs: np.ndarray, level: float, penalties: np.ndarray) -> np.ndarray:
    """A graph for each of the falling `penalties`, from log Pareto rows. Not all connect."""
    width = logs.shape[1]
    roots = np.flatnonzero((logs > level).sum(axis=0) >= _FEWEST_ROWS)
    count = min(len(roots), max(_FEWEST_ROOTS, _WORK // width**2))
    votes, voters = np.zeros((len(penalties), width, width)), np.zeros((width, width))
    for root in roots[np.linspace(0, len(roots) - 1, count).astype(int)]:
        others = np.delete(np.arange(width), root)
        place = np.ix_(others, others)
        correlation = _rooted_correlation(logs[logs[:, root] > level], root)
        chosen = _neighbours(np.ascontiguousarray(correlation[place]), penalties)
        votes[:, others[:, None], others] += chosen | chosen.mT
        voters[place] += 1
    return votes > voters / 2


def _rooted_correlation(logs: np.ndarray, root: int) -> np.ndarray:
    """The correlation of the logs, after subtracting that of the root column."""
    if np.isnan(logs).any():
        steps = logs - logs[:, [root]]
        seen = ~np.isnan(steps)
        steps = np.where(seen, steps - np.nansum(steps, axis=0) / seen.sum(axis=0).clip(min=1), 0)
        covariance = (steps.T @ steps).astype(np.float64)
    else:
        covariance = np.cov(logs - logs[:, [root]], rowvar=False)
    spread = np.sqrt(covariance.diagonal()) + 1e-12
    correlation = covariance / spread / spread[:, None]
    np.fill_diagonal(correlation, 1)
    return correlation


@kernel
def _neighbours(correlation: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """By penalty, column and other column: whether the lasso of one on the rest keeps the other."""
    width = len(correlation)
    chosen = np.zeros((len(penalties), width, width), dtype=np.bool_)
    for target in range(width):
        slopes, left = np.zeros(width), correlation[target].copy()
        for number in range(len(penalties)):
            for _ in range(_MOST_SWEEPS):
                if _sweep(correlation, target, penalties[number], slopes, left) < _TOLERANCE:
                    break
            for at in range(width):
                chosen[number, target, at] = slopes[at] != 0
    return chosen


@inner
def _sweep(
    correlation: np.ndarray, target: int, penalty: float, slopes: np.ndarray, left: np.ndarray
) -> float:
    """One round of coordinate descent, and its largest move. `left` is what is unexplained."""
    moved = 0.0
    for at in range(len(slopes)):
        pull = left[at] + slopes[at]
        change = pull - min(max(pull, -penalty), penalty) - slopes[at]
        if change != 0 and at != target:
            slopes[at] += change
            moved = max(moved, abs(change))
            for other in range(len(slopes)):
                left[other] -= change * correlation[at, other]
    return moved
