"""Imputes a row's missing values from its other values."""

import numpy as np

from tailrace.bundle.encoder import FARTHEST
from tailrace.tasks.anomaly.schema import GapModel

_NUMBERS_AT_ONCE = 2**19


class GapFiller:
    def __init__(self, model: GapModel) -> None:
        self._centres, self._loadings = np.array(model.centres), np.array(model.loadings)
        self._precision, self._categorical = 1 / np.array(model.noise), np.array(model.categorical)
        self._rarity = -2 * np.log(model.shares)
        self._levels = {at: np.array(levels) for at, levels in enumerate(model.levels) if levels}

    def fill(self, rows: np.ndarray) -> None:
        """Replace each NaN in standardised rows, in place. No row affects another."""
        gappy = np.flatnonzero(np.isnan(rows).any(axis=1))
        step = max(1, _NUMBERS_AT_ONCE // (self._loadings.size + self._centres.size))
        for start in range(0, len(gappy), step):
            chosen = gappy[start : start + step]
            rows[chosen] = self._completed(rows[chosen])

    def _completed(self, rows: np.ndarray) -> np.ndarray:
        """The conditional mean around the likeliest centre, by Woodbury's identity."""
        seen, loadings = ~np.isnan(rows)[:, None], self._loadings
        offsets = np.where(seen, rows[:, None] - self._centres, 0.0)
        offsets = np.where(self._categorical, offsets != 0, offsets)
        weighted = offsets * self._precision
        evidence = (weighted @ loadings).mT
        information = (loadings.T * (seen * self._precision)) @ loadings + np.eye(loadings.shape[1])
        factors = np.linalg.solve(information, evidence)
        misfit = (weighted * offsets).sum(axis=2) - (evidence * factors).sum(axis=1)
        best = (misfit + self._rarity).argmin(axis=1)
        likely = self._centres[best] + factors[np.arange(len(rows)), :, best] @ loadings.T
        for at, levels in self._levels.items():
            likely[:, at] = levels[np.abs(likely[:, at, None] - levels).argmin(axis=1)]
        return np.where(seen[:, 0], rows, likely.clip(-FARTHEST, FARTHEST))
