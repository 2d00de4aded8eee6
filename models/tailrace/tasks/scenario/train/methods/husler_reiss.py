"""Extreme rows from a Hüsler-Reiss graphical model (Engelke and Hitz, 2020), for wide tables.

Exact simulation draws a normal vector, tilted towards one column, and accepts it with a probability
equal to its largest share. An ONNX graph cannot reject, so it starts from one of many stored exact
draws and takes one Metropolis step, which preserves their distribution.
"""

import numpy as np
import torch
from scipy.special import log_ndtr, ndtr, softmax
from torch import Tensor, nn

from tailrace.dependence.graphs import fit_graph
from tailrace.dependence.husler_reiss import covariance_of, square_root
from tailrace.dependence.ranks import graph_rate
from tailrace.schema import sign_of
from tailrace.tasks.scenario.options import HuslerReissOptions
from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator
from tailrace.tasks.scenario.train.splice import find_extremes, splice
from tailrace.training.layers.curve import Interpolator, look_up
from tailrace.training.run import Run

_STORED = 2048
_PROPOSED = 16 * _STORED


class HuslerReissTail(nn.Module):
    def __init__(self, variogram: np.ndarray, logits: np.ndarray, edge: float, run: Run) -> None:
        super().__init__()
        width, self.edge = len(variogram), edge
        root = square_root(covariance_of(variogram))
        sites = np.arange(_PROPOSED) * width // _PROPOSED
        normal = run.random.standard_normal((_PROPOSED, width), dtype=np.float32)
        logs = normal @ root.astype(np.float32) - variogram.astype(np.float32)[sites] / 2
        shares = softmax(logs, axis=1).max(axis=1).astype(np.float64)
        kept = np.searchsorted(shares.cumsum(), (np.arange(_STORED) + 0.5) / _STORED * shares.sum())
        self.root = nn.Buffer(run.tensor(root))
        self.tilts = nn.Buffer(run.tensor(variogram / 2))
        self.sites = nn.Buffer(run.tensor(sites[kept, None]))
        self.stored = nn.Buffer(run.tensor(logs[kept] - logs[kept].max(axis=1, keepdims=True)))
        self.stored_totals = nn.Buffer(run.tensor(-np.log(shares[kept, None])))
        self.ordinary = nn.Buffer(run.tensor(square_root(np.atleast_2d(np.cov(logits.T)))))
        self.place = Interpolator(lambda pick: ndtr(pick) * (_STORED - 1e-2))
        self.log_uniform = Interpolator(log_ndtr)

    def forward(self, sign: Tensor, radius: Tensor, pick: Tensor, noise: Tensor) -> Tensor:
        at = self.place(pick).long()[:, 0]
        logs = noise @ self.root - look_up(self.tilts, look_up(self.sites, at)[:, 0])
        fresh = logs - logs.amax(dim=1, keepdim=True)
        # The root ignores the mean of the noise, which is thus free to decide the step.
        chance = self.log_uniform(noise.sum(dim=1, keepdim=True) / noise.shape[1] ** 0.5)
        odds = look_up(self.stored_totals, at) - fresh.exp().sum(dim=1, keepdim=True).log()
        extreme = radius + torch.where(chance < odds, fresh, look_up(self.stored, at))
        # A column that takes no part in an event is ordinary, not extreme on the other side.
        ordinary = noise @ self.ordinary
        return sign * torch.maximum(extreme, torch.minimum(ordinary, 2 * self.edge - ordinary))


def fit(copula: Copula, options: HuslerReissOptions, run: Run) -> CopulaGenerator:
    logits, sign = copula.table(), sign_of(options.tail)
    variogram, settings = np.zeros((1, 1)), {}
    if logits.shape[1] > 1:
        logs = np.logaddexp(0, sign * logits)
        fitted = fit_graph(logs, graph_rate(len(logs)), options.graph, options.penalty)
        variogram, edges = fitted.variogram, int(fitted.graph.sum()) // 2
        settings = {"graph": fitted.method, "penalty": fitted.penalty, "edges": edges}
    run.report(0.5)
    extremes = find_extremes(logits, (sign,))
    tail = HuslerReissTail(variogram, logits, extremes.threshold, run)
    return splice(logits, extremes, tail, run)._replace(settings=settings)
