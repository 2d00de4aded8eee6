"""Engression (Shen and Meinshausen, 2024): a generator of the target, fitted by the energy score.

Noise that enters before a curve shows the curve beyond the range of the inputs. So the first
candidate is just that model, and a free network replaces it only if held-out rows plainly say so.
"""

import math

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import qmc
from torch import Tensor, nn

from tailrace.tasks.predict.options import PredictOptions
from tailrace.tasks.predict.train.contract import Predictor, PredictProblem
from tailrace.tasks.predict.train.region import Box
from tailrace.training.layers.networks import dense, in_chunks, optimise, perceptron, random_layer
from tailrace.training.run import Run

_SERVED_DRAWS = 512
_TRAINING_DRAWS = 8
_CHECKED_DRAWS = 16
_MOST_ROWS_CHECKED = 4000
_NOISE = 3
_BENDS = 48


class TargetGenerator(nn.Module):
    """Inputs, and noise as draws by 3 or rows by draws by 3, to rows by draws of the target."""

    def __init__(self, problem: PredictProblem, run: Run) -> None:
        super().__init__()
        x = np.column_stack([problem.inputs.clip(-10, 10), np.ones(len(problem.inputs))])
        y = problem.values.clip(-10, 10)
        slopes = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
        self.line = dense(run.tensor(slopes[:-1, None]), run.tensor(slopes[-1:]))
        spread = max(float(np.std(y - x @ slopes)), 1e-3)
        self.inner, self.outer = (nn.Parameter(run.tensor(s * spread)) for s in (0.9, 0.3))


class PreAdditiveGenerator(TargetGenerator):
    """target = curve(line(inputs) + noise) + more noise."""

    def __init__(self, problem: PredictProblem, run: Run) -> None:
        super().__init__(problem, run)
        bends = np.linspace(-3.5, 3.5, _BENDS)
        self.bends = nn.Buffer(run.tensor(bends))
        self.sides = nn.Buffer(run.tensor(np.sign(bends)))
        self.turns = nn.Parameter(run.tensor(np.zeros(_BENDS)))
        self.offset = nn.Parameter(run.tensor(0.0))
        self.middle = float(problem.values.clip(-10, 10).mean())

    def forward(self, inputs: Tensor, noise: Tensor) -> Tensor:
        index = self.line(inputs) + self.inner * noise[..., 0]
        hinges = (((index - self.middle)[..., None] - self.bends) * self.sides).relu()
        return index + 0.3 * hinges @ self.turns + self.offset + self.outer * noise[..., 1]


class FreeNoise(TargetGenerator):
    """A line plus a network of the inputs and the noise."""

    def __init__(self, problem: PredictProblem, width: int, run: Run) -> None:
        super().__init__(problem, run)
        count = problem.inputs.shape[1]
        self.of_inputs = random_layer(count, width, run, bias=1)
        self.of_noise = nn.Parameter(run.noise(_NOISE, width) * 0.3)
        self.rest = nn.Sequential(nn.ReLU(), perceptron([width, width, 1], nn.ReLU, run, bias=1))

    def forward(self, inputs: Tensor, noise: Tensor) -> Tensor:
        bent = self.rest(self.of_inputs(inputs)[:, None] + noise @ self.of_noise)[..., 0]
        return self.line(inputs) + self.inner * noise[..., 0] + self.outer * noise[..., 1] + bent


class Engression(nn.Module):
    """Every row gets the same quasi-random noise, so that predictions are deterministic."""

    def __init__(self, generator: TargetGenerator, box: Box, run: Run) -> None:
        super().__init__()
        self.generator, self.box = generator, box
        self.noise = nn.Buffer(_even_noise(_SERVED_DRAWS, run))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        draws = self.generator(inputs, self.noise)
        return draws.mean(dim=1), self.box(inputs)[1], draws


def fit(problem: PredictProblem, options: PredictOptions, run: Run) -> Predictor:
    problem.require_number("engression")
    inputs, values = run.tensor(problem.inputs), run.tensor(problem.values)
    fitted, held = problem.split()
    held, even = run.random.permutation(held)[:_MOST_ROWS_CHECKED], _even_noise(_CHECKED_DRAWS, run)

    def loss(generator: TargetGenerator, rows: Tensor) -> Tensor:
        draws = generator(inputs[rows], run.noise(len(rows), _TRAINING_DRAWS, _NOISE))
        return energy_score(draws, values[rows], independent=True).mean()

    def scores(generator: TargetGenerator, rows: Tensor) -> Tensor:
        return energy_score(generator(inputs[rows], even), values[rows], independent=False)

    def trained(generator: TargetGenerator, part: Run) -> tuple[TargetGenerator, np.ndarray]:
        split = fitted, held
        best = optimise(generator, loss, lambda *a: scores(*a).mean(), split, options.steps, part)
        return best, in_chunks(lambda rows: scores(best, rows), run.tensor(held)).cpu().numpy()

    inner, of_inner = trained(PreAdditiveGenerator(problem, run), run.part(0, 0.5))
    free, of_free = trained(FreeNoise(problem, options.width, run), run.part(0.5, 1))
    gains = of_inner - of_free
    is_free = bool(gains.mean() > 2 * gains.std() / math.sqrt(len(gains)) + 0.005 * of_free.mean())
    module = Engression(free if is_free else inner, Box(problem, options.tail_fraction, run), run)
    return Predictor(module, generates=True, settings={"noise": "free" if is_free else "inner"})


def energy_score(draws: Tensor, values: Tensor, *, independent: bool) -> Tensor:
    """E|y - g| - E|g - g'| / 2 for each row. Unless `independent`, the draws are quasi-random."""
    count = draws.shape[1]
    weights = 2 * torch.arange(count, device=draws.device, dtype=draws.dtype) - (count - 1)
    between = draws.sort(dim=1).values @ weights / (count * (count - independent))
    return (draws - values[:, None]).abs().mean(dim=1) - between


def _even_noise(count: int, run: Run) -> Tensor:
    return run.tensor(ndtri(qmc.Sobol(_NOISE, scramble=False).random(count) + 0.5 / count))
