"""Filling gaps so that dependence survives, by predictive mean matching on normal scores.

A gap gets the value of a row whose other columns predict the same. Beside an extreme neighbour that
is what such rows really showed, so joint extremes are kept, where a regression would dull them.
"""

import numpy as np
from scipy.special import expit, ndtri

from tailrace.evaluate.calibration import to_logits
from tailrace.training.run import Run

_SWEEPS = 10
_DONORS_EACH_SIDE = 4
_LEAST_EIGENVALUE = 0.02
_VALUES_AT_ONCE = 4_000_000


def fill_gaps(rows: np.ndarray, run: Run) -> np.ndarray:
    missing = np.isnan(rows)
    if not missing.any():
        return rows
    filled, normal = rows.copy(), np.zeros(rows.shape, order="F")
    for at, seen in enumerate(~missing.T):
        normal[seen, at] = ndtri(expit(to_logits(rows[seen, at, None], run.random)[:, 0]))
    _draw_jointly(normal, missing, run.random)
    ridge = (1e-3 + 0.5 * rows.shape[1] / len(rows)) * np.eye(rows.shape[1])
    for sweep in range(_SWEEPS):
        precision = np.linalg.inv(normal.T @ normal / len(rows) + ridge)
        for at in np.flatnonzero(missing.any(axis=0)).tolist():
            predicted = normal[:, at] - normal @ precision[at] / precision[at, at]
            gaps, seen = np.flatnonzero(missing[:, at]), np.flatnonzero(~missing[:, at])
            seen = seen[predicted[seen].argsort()]
            reach = min(_DONORS_EACH_SIDE, len(seen) // 2)
            place = predicted[seen].searchsorted(predicted[gaps]).clip(reach, len(seen) - reach)
            donors = seen[place + run.random.integers(-reach, reach, len(gaps))]
            normal[gaps, at], filled[gaps, at] = normal[donors, at], rows[donors, at]
        run.report((sweep + 1) / _SWEEPS)
    return filled


def _draw_jointly(normal: np.ndarray, missing: np.ndarray, random: np.random.Generator) -> None:
    """Initialise each row's gaps jointly, since Gibbs steps mix badly between similar columns."""
    seen = 1.0 - missing
    sizes, axes = np.linalg.eigh(normal.T @ normal / np.maximum(seen.T @ seen, 1))
    precision = axes / np.maximum(sizes, _LEAST_EIGENVALUE) @ axes.T
    # Noise of this covariance, once solved for, has the covariance of the gaps given the rest.
    pull = random.standard_normal(normal.shape) @ np.linalg.cholesky(precision).T
    pull -= normal @ precision
    counts = missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for part in np.array_split(alike, 1 + len(alike) * count**2 // _VALUES_AT_ONCE):
            gaps = np.nonzero(missing[part])[1].reshape(-1, count)
            among = precision[gaps[:, :, None], gaps[:, None, :]]
            drawn = np.linalg.solve(among, pull[part[:, None], gaps, None])
            normal[part[:, None], gaps] = drawn[..., 0]
