"""The tail loss of `evt-vae` and `evt-gan`: generated extremes against GPD quantiles.

Such hybrids are often written with the GPD's negative log-likelihood of the generated excesses.
That is least when the excesses vanish, so it shrinks the tail that it should protect.
"""

import numpy as np
import torch
from torch import Tensor

from tailrace.tails.formulas import gpd_excess
from tailrace.training.layers.tail import fit_tail
from tailrace.training.run import Run

TAIL_SHARE = 0.05


def views(rows: Tensor) -> Tensor:
    """Both tails of each column, and of a row's mean, least and greatest: the joint extremes."""
    joint = torch.stack([rows.mean(dim=1), rows.amin(dim=1), rows.amax(dim=1)], dim=1)
    return torch.cat([rows, joint, -rows, -joint], dim=1)


class TailLoss:
    """The mean distance, in GPD scales, of a batch's sorted extremes from where they should be."""

    def __init__(self, rows: Tensor, run: Run) -> None:
        ordered = views(rows).sort(dim=0).values.T.double().cpu().numpy()
        tails = [fit_tail(values, max(TAIL_SHARE, 15 / len(rows))) for values in ordered]
        self.kept = [at for at, tail in enumerate(tails) if tail is not None]
        parameters = np.reshape([tail for tail in tails if tail is not None], (-1, 4))
        self.threshold, self.scale, self.shape, self.rate = run.tensor(parameters.T)
        columns = rows.shape[1]
        # Columns and joint views weigh the same, however many columns there are.
        weights = np.array([1 / columns] * columns + [1 / 3] * 3)
        self.weights = run.tensor(np.tile(weights, 2)[self.kept] / 4)

    def __call__(self, generated: Tensor) -> Tensor:
        count = max(1, round(TAIL_SHARE * len(generated)))
        largest = views(generated)[:, self.kept].topk(count, dim=0).values
        # The median exceedance probability of each order statistic, since the distance is absolute.
        chances = (torch.arange(count, device=generated.device)[:, None] + 0.7) / len(generated)
        excesses = gpd_excess((chances / self.rate).log(), self.scale, self.shape)
        return ((largest - self.threshold - excesses).abs() / self.scale).mean(dim=0) @ self.weights
