"""`brown-resnick`: a max-stable process, served as the Pareto process of its single storms.

A block's maxima are the cell-wise maximum of a Poisson number of storms. The graph draws one such
storm: a Pareto size times a log-Gaussian profile about a random cell, with a mean of 1. That
needs no rejection, and the size is one noise value.
"""

import numpy as np
import torch
from scipy.special import ndtr, softmax
from torch import Tensor, nn

from tailrace.bundle.fields.grid import positions
from tailrace.dependence.husler_reiss import covariance_of, square_root
from tailrace.dependence.max_stable import BrownResnick, fit_brown_resnick
from tailrace.tails.formulas import gev_log_rate
from tailrace.tasks.storm.block_maxima import simulate_maxima
from tailrace.tasks.storm.options import BrownResnickOptions
from tailrace.tasks.storm.schema import Variogram
from tailrace.tasks.storm.train.inputs import StormData
from tailrace.tasks.storm.train.margins import GevMargins
from tailrace.tasks.storm.train.skeleton import FieldGenerator, periods_of
from tailrace.tasks.storm.validation import SIMULATIONS_CHECKED
from tailrace.training.layers.curve import Interpolator, look_up, normal_depth
from tailrace.training.run import Run

# Storms too small to be served account for this share of a cell's exceedances of the two-block
# return level, and for less further out.
_SHARE_LOST = 0.02
_PROFILES = 2000
# The distribution of maxima says nothing of a cell that the storm misses. It rests this many scales
# below its location, where the GEV would run on to absurd values.
_RESTING = -4.0


class ParetoProcess(nn.Module):
    def __init__(self, variogram: np.ndarray, margins: GevMargins, run: Run) -> None:
        super().__init__()
        cells, root = len(variogram), square_root(covariance_of(variogram))
        root[np.abs(root) < 1e-12] = 0
        normal = run.random.standard_normal((_PROFILES, cells)) @ root
        about = variogram[run.random.integers(cells, size=_PROFILES)]
        self.storms_per_block = _storms_needed(cells * softmax(normal - about / 2, axis=1))
        self.root = nn.Buffer(run.tensor(root))
        self.drifts = nn.Buffer(run.tensor(-variogram / 2))
        resting = gev_log_rate(torch.full_like(margins.shape, _RESTING), 0, 1, margins.shape)
        self.resting = nn.Buffer(resting.clamp(max=20.0))
        self.depth, self.margins = normal_depth(), margins
        self.centre = Interpolator(lambda noise: ndtr(noise) * (cells - 0.01))
        self._offset = float(np.log(self.storms_per_block / cells))

    def forward(self, noise: Tensor) -> Tensor:
        drift = look_up(self.drifts, self.centre(noise[:, 1]).floor().long())
        logs = noise[:, 2:] @ self.root + drift
        logs = logs - logs.amax(1, keepdim=True)
        log_shares = logs - logs.clamp(min=-60.0).exp().sum(1, keepdim=True).log()
        log_rates = self._offset - self.depth(noise[:, :1]) - log_shares
        return self.margins(log_rates.minimum(self.resting))


def _storms_needed(profiles: np.ndarray) -> float:
    """The rate of the largest storms that leaves out only `_SHARE_LOST` of what matters."""
    rates = np.geomspace(1, profiles.shape[1], 40)
    return float(next(r for r in rates if np.maximum(profiles - 2 * r, 0).mean() <= _SHARE_LOST))


def fit(data: StormData, options: BrownResnickOptions, run: Run) -> FieldGenerator:
    encoder, turned = data.fields.encoder, data.sign * data.rows
    places, margins = positions(encoder.grid), GevMargins(data, run)

    def process_of(rows: np.ndarray, part: Run) -> BrownResnick:
        return fit_brown_resnick(
            rows, places, anisotropic=options.anisotropic, on_step=lambda: part.report(0)
        )

    # Validate a fit without the held-out rows. With four parameters, refitting on all is safe.
    first = process_of(turned[~data.held], run.part(0, 0.3, "fitting the process"))
    trial = Variogram(**first._asdict())
    run.part(0.3, 0.6, "simulating")
    checked = simulate_maxima(
        encoder, trial, margins.in_units(), data.sign, SIMULATIONS_CHECKED, run.random
    )
    process = process_of(turned, run.part(0.6, 1, "fitting the process"))
    module = ParetoProcess(process.variogram(places[:, None] - places), margins, run).to(run.device)
    blocks = periods_of(data.fields, encoder.filled(data.fields.values), options, run)
    storms_per_year = module.storms_per_block * (blocks["observations_per_year"] or 1)
    return FieldGenerator(
        module,
        noise_size=len(places) + 2,
        periods={"observations_per_year": storms_per_year},
        storms={"margins": margins.in_units(), "variogram": Variogram(**process._asdict())},
        details={},
        checked=checked,
    )
