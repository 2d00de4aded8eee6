"""Whether two ways of running a graph give the same answers."""

import numpy as np

_TOLERANCE = 2e-3
# A near-tie, such as between two neighbours, may round either way on a few rows.
_SHARE_THAT_MUST_AGREE = 0.98


def row_errors(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        error = np.abs(found - expected) / (1 + np.abs(expected))
    return error.reshape(len(error), -1).max(axis=1)


def are_small(errors: np.ndarray) -> bool:
    share = np.mean(errors <= _TOLERANCE)
    return bool(np.isfinite(errors).all() and share >= _SHARE_THAT_MUST_AGREE)
