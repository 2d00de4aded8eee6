"""`gmm`: a row's raw score rises with its negative log-density under a Gaussian mixture."""

import copy
import math
import warnings

import numpy as np
import torch
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

from tailrace.tasks.anomaly.options import GmmOptions
from tailrace.tasks.anomaly.train.contract import Sample, Scorer
from tailrace.training.layers.networks import log_sum_exp
from tailrace.training.run import Run

_MOST_ROWS = 10_000
_COUNTS_TRIED = (1, 2, 3, 4, 6, 8, 12, 16)
_RIDGE = 1e-3
# One wild value would otherwise get a component of its own, or a covariance that cannot be used.
_WILD = 100.0
_STEPS, _REFIT_STEPS = 50, 5


class MixtureDistance(nn.Module):
    def __init__(self, mixture: GaussianMixture, ceiling: float) -> None:
        """Densities are taken relative to exp(`ceiling`), which is about the highest."""
        super().__init__()
        self.means = nn.Buffer(torch.tensor(mixture.means_[:, None]).float())
        self.precisions = nn.Buffer(torch.tensor(mixture.precisions_).float())
        self.peaks = nn.Buffer(torch.tensor(_log_peaks(mixture)[:, None, None] - ceiling).float())

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        offsets = rows - self.means
        pulls = offsets @ self.precisions
        densities = self.peaks - (offsets * pulls).sum(dim=2, keepdim=True) / 2
        blame = (densities.softmax(dim=0) * offsets * pulls.abs()).sum(dim=0)
        return ((-log_sum_exp(densities, 0)[0]).relu() + 1).log(), blame


def _log_peaks(mixture: GaussianMixture) -> np.ndarray:
    """Each component's weighted log-density at its mean, up to a constant."""
    roots = np.diagonal(mixture.precisions_cholesky_, axis1=1, axis2=2)
    return np.log(mixture.weights_) + np.log(roots).sum(axis=1)


def fit(sample: Sample, options: GmmOptions, run: Run) -> Scorer:
    rows, seed = _usable(sample), int(run.random.integers(2**31))
    best, lowest = None, math.inf
    for count in [options.components] if options.components else _COUNTS_TRIED:
        mixture = GaussianMixture(
            min(count, len(rows) // 2), reg_covar=_RIDGE, max_iter=_STEPS, random_state=seed
        )
        if (criterion := _fitted(mixture, rows).bic(rows)) >= lowest:
            break
        best, lowest = mixture, criterion
        run.report(count / (options.components or _COUNTS_TRIED[-1]))
    assert best is not None
    ceiling = float(logsumexp(_log_peaks(best)))

    def refit(fewer: Sample) -> Scorer:
        # From the same start, so that every fold scores as the final mixture does.
        mixture = copy.deepcopy(best).set_params(warm_start=True, max_iter=_REFIT_STEPS)
        return Scorer(MixtureDistance(_fitted(mixture, _usable(fewer)), ceiling))

    # A component of one or two rows discloses them.
    reveals = bool(best.weights_.min() * len(rows) < 3)
    return refit(sample)._replace(refit=refit, holds_training_rows=reveals)


def _usable(sample: Sample) -> np.ndarray:
    return sample.rows[:_MOST_ROWS].double().clamp(-_WILD, _WILD).numpy()


def _fitted(mixture: GaussianMixture, rows: np.ndarray) -> GaussianMixture:
    with warnings.catch_warnings(action="ignore"):  # The steps are limited on purpose.
        return mixture.fit(rows)
