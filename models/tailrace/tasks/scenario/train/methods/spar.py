"""`spar`: a radius given the angle, beyond a threshold that depends on the angle.

Rows are whitened logits. Beyond the threshold the radius has a GPD (semi-parametric angular-radial
model) or, in the geometric variant, a truncated gamma distribution whose rate is the gauge
function. The threshold is exceeded equally often at every angle, so the body's angles serve the
tail too.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import gammaincc, gammainccinv, ndtri
from torch import Tensor, nn

from tailrace.tails.formulas import gpd_excess, gpd_log_density
from tailrace.tasks.scenario.options import SparOptions
from tailrace.tasks.scenario.train.body import MixtureBody, fit_body
from tailrace.tasks.scenario.train.contract import Copula, CopulaGenerator
from tailrace.tasks.scenario.train.methods.copulas import mixing_of
from tailrace.tasks.scenario.train.networks import relu_network
from tailrace.training.layers.curve import Interpolator, normal_depth
from tailrace.training.layers.networks import optimise
from tailrace.training.run import Run

# On logistic margins a radius has a tail close to the exponential.
_LARGEST_SHAPE = 0.05
_FARTHEST_EXCESS = 15.0
_DEEPEST = 200.0


class AngleFunction(nn.Module):
    """Positive functions of the angle, which start as constants."""

    def __init__(self, columns: int, start: list[float], width: int, run: Run) -> None:
        super().__init__()
        self.network = relu_network(columns, width, len(start), run)
        self.length = math.sqrt(columns)
        self.log_start = nn.Parameter(run.tensor(np.log(start)))

    def forward(self, angle: Tensor) -> Tensor:
        return (self.log_start + 2 * self.network(angle * self.length).tanh()).exp()


class GpdRadius(nn.Module):
    def __init__(self, columns: int, excess: float, width: int, run: Run) -> None:
        super().__init__()
        self.law = AngleFunction(columns, [excess, 1.0], width, run)

    def parameters_at(self, angle: Tensor) -> tuple[Tensor, Tensor]:
        law = self.law(angle)
        return law[:, :1], _LARGEST_SHAPE * (law[:, 1:] - 1) / (law[:, 1:] + 1)

    def forward(self, angle: Tensor, threshold: Tensor, depth: Tensor) -> Tensor:
        return threshold + gpd_excess(-depth, *self.parameters_at(angle))

    def losses(self, angle: Tensor, threshold: Tensor, radius: Tensor) -> Tensor:
        scale, shape = self.parameters_at(angle)
        excess = (radius - threshold) / scale
        near = excess.clamp(max=_FARTHEST_EXCESS)  # Past an end point there is no gradient.
        return scale.log() - gpd_log_density(near, 1.0, shape) + (excess - near)


class GammaRadius(nn.Module):
    """Its shape is the number of columns, and its rate the gauge, learned times the threshold."""

    def __init__(self, columns: int, beyond: float, width: int, run: Run) -> None:
        super().__init__()
        self.columns = columns
        self.scaled_gauge = AngleFunction(columns, [gammainccinv(columns, beyond)], width, run)
        self.farthest = float(gammainccinv(columns, math.exp(-_DEEPEST)))
        self.depth = Interpolator(
            lambda t: -np.log(gammaincc(columns, t)), 0.0, self.farthest, 4096
        )
        # In the root of the depth, which resolves the steep start.
        self.value = Interpolator(
            lambda root: gammainccinv(columns, np.exp(-(root**2))), 0.0, (2 * _DEEPEST) ** 0.5, 4096
        )

    def forward(self, angle: Tensor, threshold: Tensor, depth: Tensor) -> Tensor:
        start = self.scaled_gauge(angle).clamp(max=self.farthest)
        reached = self.value((self.depth(start) + depth).relu().sqrt())
        return threshold * (reached / start).clamp(min=1.0)

    def losses(self, angle: Tensor, threshold: Tensor, radius: Tensor) -> Tensor:
        start = self.scaled_gauge(angle).clamp(max=self.farthest).double()
        beyond = torch.special.gammaincc(torch.full_like(start, self.columns), start)
        return (start * radius / threshold - self.columns * start.log() + beyond.log()).float()


class Spar(nn.Module):
    def __init__(
        self,
        body: MixtureBody,
        threshold: AngleFunction,
        radius: nn.Module,
        mixing: Tensor,
        beyond: float,
    ) -> None:
        super().__init__()
        self.body, self.threshold, self.radius = body, threshold, radius
        self.depth, self.cut, self.log_beyond = normal_depth(), -ndtri(beyond), math.log(beyond)
        self.mixing = nn.Buffer(mixing)

    def forward(self, noise: Tensor) -> Tensor:
        return self.both(noise)[0]

    def both(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Rows and their direction, by which a contour is put in order."""
        first = noise[:, :1]
        radius, angle = _polar(self.body(noise[:, 1:2], noise[:, 2:]))
        threshold = self.threshold(angle)
        inner = torch.minimum(radius, threshold * threshold / radius)
        outer = self.radius(angle, threshold, (self.depth(first) + self.log_beyond).relu())
        radius = inner + (first > float(self.cut)).float() * (outer - inner)
        return (radius * angle) @ self.mixing, angle


def _polar(rows: Tensor) -> tuple[Tensor, Tensor]:
    radius = ((rows * rows).sum(dim=1, keepdim=True) + 1e-12).sqrt()
    return radius, rows / radius


def fit(copula: Copula, options: SparOptions, run: Run) -> CopulaGenerator:
    mixing, beyond = mixing_of(copula.table()), options.radial_fraction
    white, columns = copula.logits @ run.tensor(np.linalg.inv(mixing)), len(mixing)
    radii, angles = _polar(white)

    def trained(
        network: nn.Module, losses: Callable[..., Tensor], among: np.ndarray, part: Run
    ) -> nn.Module:
        def loss(network: nn.Module, batch: Tensor) -> Tensor:
            return losses(network, batch).mean()

        fitted, held_out = (rows[among[rows]] for rows in (copula.fitted, copula.held_out))
        if min(len(fitted), len(held_out)) < 2:
            return network.requires_grad_(False)
        return optimise(network, loss, loss, (fitted, held_out), options.steps, part, 3e-3)

    def pinball(network: AngleFunction, batch: Tensor) -> Tensor:
        errors = (radii[batch] / network(angles[batch])).log()
        return errors * (1 - beyond - (errors < 0).float())

    own = run.tensor(copula.fitted)
    start = AngleFunction(columns, [float(radii[own].quantile(1 - beyond))], options.width, run)
    threshold = trained(start, pinball, np.ones(len(radii), dtype=bool), run.part(0, 0.5))
    assert isinstance(threshold, AngleFunction)
    # Early stopping leaves the threshold exceeded a little too often or too seldom.
    threshold.log_start.add_((radii / threshold(angles))[own].log().quantile(1 - beyond))
    levels = threshold(angles)
    outside = (radii > levels)[:, 0].cpu().numpy()

    radius: nn.Module = (
        GpdRadius(columns, float((radii - levels)[radii > levels].mean()), options.width, run)
        if options.radius == "gpd"
        else GammaRadius(columns, beyond, options.width, run).to(run.device)
    )
    radius = trained(
        radius,
        lambda law, batch: law.losses(angles[batch], levels[batch], radii[batch]),
        outside,
        run.part(0.5, 0.9),
    )
    inside = copula.fitted[~outside[copula.fitted]]
    body = fit_body(white.double().cpu().numpy()[inside], run)
    module = Spar(body, threshold, radius, run.tensor(mixing), beyond).to(run.device)
    return CopulaGenerator(module, columns + 2, radial=True, second_output="direction")
