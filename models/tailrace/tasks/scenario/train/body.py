"""The body that tail-only methods share: a Gaussian mixture of the rows that are not extreme."""

import warnings

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

from tailrace.training.layers.curve import look_up
from tailrace.training.run import Run

_COMPONENTS = (2, 4, 8, 16)
_MOST_ROWS = 10_000
# Every component is computed for every row, so their number falls as the columns grow.
_MOST_WIDTH = 160
_RIDGE = 1e-4


class MixtureBody(nn.Module):
    """`pick` chooses a component, and `noise` the place within it."""

    def __init__(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        super().__init__()
        # In order of size, so that a small change of `pick` is mostly a small change of the row.
        order = means.sum(axis=1).argsort()
        cuts = ndtri(np.cumsum(weights[order])[:-1].clip(1e-12, 1 - 1e-12))
        roots = np.linalg.cholesky(covariances[order]).transpose(0, 2, 1)
        self.cuts = nn.Buffer(torch.tensor(cuts).float())
        self.means = nn.Buffer(torch.tensor(means[order]).float())
        self.mixing = nn.Buffer(torch.tensor(np.hstack(list(roots))).float())
        self.positions = nn.Buffer(torch.arange(means.shape[1]))

    def forward(self, pick: Tensor, noise: Tensor) -> Tensor:
        if len(self.means) == 1:
            return noise @ self.mixing + self.means
        component = (self.cuts[:, None] < pick.T).float().sum(dim=0).long()
        places = component[:, None] * len(self.positions) + self.positions
        return (noise @ self.mixing).gather(1, places) + look_up(self.means, component)


def fit_body(rows: np.ndarray, run: Run) -> MixtureBody:
    """Components are doubled for as long as the information criterion improves."""
    rows = rows[run.random.permutation(len(rows))[:_MOST_ROWS]]
    seed = int(run.random.integers(2**31))

    def mixture(components: int) -> GaussianMixture:
        model = GaussianMixture(
            components, reg_covar=_RIDGE, tol=3e-3, max_iter=40, random_state=seed
        )
        with warnings.catch_warnings(action="ignore"):  # A mixture need not converge to be of use.
            return model.fit(rows)

    best = mixture(1)
    for components in _COMPONENTS:
        if components * rows.shape[1] > min(_MOST_WIDTH, len(rows) / 10):
            break
        if (larger := mixture(components)).bic(rows) >= best.bic(rows):
            break
        best = larger
    return MixtureBody(best.weights_, best.means_, best.covariances_).to(run.device)
