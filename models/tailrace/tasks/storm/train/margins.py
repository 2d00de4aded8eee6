"""A GEV for each cell of block maxima."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from tailrace.tails.distributions.likelihood import GEV
from tailrace.tails.distributions.lmoments import from_lmoments, sample_lmoments
from tailrace.tails.formulas import gev_value
from tailrace.tasks.storm.train.inputs import StormData
from tailrace.training.run import Run

_SHAPES = (-0.5, 0.6)


class GevMargins(nn.Module):
    """From the log of each cell's exceedance rate in a block, to its value."""

    def __init__(self, data: StormData, run: Run) -> None:
        super().__init__()
        self._sign, self._column = data.sign, data.columns[0]
        self._parameters_found = _fit(data.sign * data.rows.T.astype(np.float64))
        self.location, self.scale, self.shape = (
            nn.Buffer(run.tensor(values)) for values in self._parameters_found
        )

    def forward(self, log_rates: Tensor) -> Tensor:
        return self._sign * gev_value(log_rates, self.location, self.scale, self.shape)

    def in_units(self) -> dict[str, Any]:
        """For the manifest."""
        location, scale, shape = self._parameters_found
        return {
            "location": (self._sign * self._column.center + location * self._column.scale).tolist(),
            "scale": (scale * self._column.scale).tolist(),
            "shape": shape.tolist(),
        }


def _fit(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By L-moments, with each cell's skewness drawn towards the mean of all.

    A few decades cannot tell one cell's shape from its neighbour's. How far cells really differ
    shows in how well the skewness of their odd blocks agrees with that of their even ones.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        mean, spread, own = sample_lmoments(samples)
        odd, even = (sample_lmoments(samples[:, start::2])[2] for start in (0, 1))
    known = np.isfinite(own + odd + even)
    common = own[known].mean() if known.any() else 0.0
    trust = 0.0
    if known.sum() > 2 and own[known].var() > 0:
        trust = np.clip(np.cov(odd[known], even[known])[0, 1] / own[known].var(), 0, 1)
    skewness = np.where(known, common + trust * (own - common), common)
    low, high = (2 * (3**shape - 1) / (2**shape - 1) - 3 for shape in _SHAPES)
    found = from_lmoments(GEV, mean, np.maximum(spread, 1e-9), skewness.clip(low, high))
    return found[:, 0], np.exp(found[:, 1]), found[:, 2]
