"""`pareto-gan`: heavy-tailed noise through a ReLU network (Huster and others, 2021).

Such a network is linear far out, so its outputs keep the noise's tail. It is trained, with no
critic, by the energy distance between rows whose margins were given that same tail.
"""

import numpy as np
from scipy.special import log_ndtr
from torch import Tensor, nn

from tailrace.tasks.scenario.options import NetworkScenarioOptions
from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator
from tailrace.tasks.scenario.train.methods.copulas import asinh, correlation
from tailrace.tasks.scenario.train.networks import Decoder, energy_distance
from tailrace.training.layers.curve import Interpolator
from tailrace.training.layers.networks import optimise
from tailrace.training.run import Run

_SHAPE = 0.5
# Distances enter by their square root, which has a variance under a tail of this shape.
_POWER = 0.5
_SPARE_NOISE = 2
_COMPARED = 1024


def _two_sided_pareto(sign: np.ndarray, log_chance: np.ndarray) -> np.ndarray:
    """From the log of the probability of lying further out on the same side."""
    return sign * np.expm1(-_SHAPE * (log_chance + np.log(2))) / _SHAPE


class ParetoNetwork(nn.Module):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder
        self.pareto = Interpolator(lambda z: _two_sided_pareto(np.sign(z), log_ndtr(-np.abs(z))))

    def heavy(self, noise: Tensor) -> Tensor:
        return self.decoder(self.pareto(noise))

    def forward(self, noise: Tensor) -> Tensor:
        return asinh(self.heavy(noise))


def fit(copula: Copula, options: NetworkScenarioOptions, run: Run) -> CopulaGenerator:
    logits = copula.logits.double().cpu().numpy()
    real = run.tensor(_two_sided_pareto(np.sign(logits), -np.logaddexp(0, np.abs(logits))))
    # Along principal axes, one large noise value moves all the columns that go together.
    sizes, axes = np.linalg.eigh(correlation(copula.table()))
    mixing = np.pad(0.8 * (axes * np.sqrt(sizes)).T, ((0, _SPARE_NOISE), (0, 0)))
    fixed = run.noise(2 * _COMPARED, len(mixing))

    def loss(model: ParetoNetwork, batch: Tensor) -> Tensor:
        batch = batch[:_COMPARED]
        return energy_distance(model.heavy(run.noise(len(batch), len(mixing))), real[batch], _POWER)

    def held_out_loss(model: ParetoNetwork, batch: Tensor) -> Tensor:
        return energy_distance(model.heavy(fixed), real[batch[:_COMPARED]], _POWER)

    start = ParetoNetwork(Decoder(run.tensor(mixing), options.width, run)).to(run.device)
    rows = (copula.fitted, copula.held_out)
    model = optimise(start, loss, held_out_loss, rows, options.steps, run, 1e-2)
    return CopulaGenerator(model, len(mixing))
