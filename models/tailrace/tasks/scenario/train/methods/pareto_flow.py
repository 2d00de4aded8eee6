"""`pareto-flow`: a Pareto radius and a learned angle, for asymptotically dependent tails.

An extreme row is radius + T - max T on the logit scale, where a Pareto radius is exponential, and T
comes from a flow. Only the differences within T matter. So the flow is fitted to centred rows with
plain noise for their mean, and its likelihood needs no integral.
"""

import numpy as np
from torch import Tensor, nn

from tailrace.tasks.scenario.options import FlowOptions
from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator
from tailrace.tasks.scenario.train.flow import Flow
from tailrace.tasks.scenario.train.splice import find_extremes, splice
from tailrace.training.layers.networks import optimise
from tailrace.training.run import Run

_FEWEST_ROWS = 5


class ParetoTail(nn.Module):
    def __init__(self, lower: Flow, upper: Flow) -> None:
        super().__init__()
        self.lower, self.upper = lower, upper

    def forward(self, sign: Tensor, radius: Tensor, pick: Tensor, noise: Tensor) -> Tensor:
        lower = self.lower(noise)
        angle = lower + sign.relu() * (self.upper(noise) - lower)
        return sign * (radius + angle - angle.amax(dim=1, keepdim=True))


def fit(copula: Copula, options: FlowOptions, run: Run) -> CopulaGenerator:
    logits = copula.table()
    extremes = find_extremes(logits)
    flows = [
        _fit_angles(side, copula, extremes.threshold, options, run.part(start, start + 0.45))
        for side, start in ((-1, 0), (1, 0.45))
    ]
    return splice(logits, extremes, ParetoTail(*flows), run)


def _fit_angles(
    side: int, copula: Copula, threshold: float, options: FlowOptions, run: Run
) -> Flow:
    signed = side * copula.logits
    reach = signed.amax(dim=1).cpu().numpy()
    leads = reach >= -signed.amin(dim=1).cpu().numpy()

    def extreme(rows: np.ndarray) -> np.ndarray:
        found = rows[leads[rows] & (reach[rows] > threshold)]
        return found if len(found) >= _FEWEST_ROWS else rows[reach[rows].argsort()[-_FEWEST_ROWS:]]

    centred = signed - signed.mean(dim=1, keepdim=True)
    fixed = centred + run.noise(len(centred), 1)

    def loss(flow: Flow, batch: Tensor) -> Tensor:
        return -flow.log_density(centred[batch] + run.noise(len(batch), 1)).mean()

    def held_out_loss(flow: Flow, batch: Tensor) -> Tensor:
        return -flow.log_density(fixed[batch]).mean()

    rows = (extreme(copula.fitted), extreme(copula.held_out))
    start = Flow(fixed[run.tensor(rows[0])], options, run)
    return optimise(start, loss, held_out_loss, rows, options.steps, run, rate=3e-3)
