"""`eta-flow`: a flow of coarse fields, then the eta map to fine ones (Chang and Sapsis, 2025)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from tailrace.bundle.fields.grid import positions
from tailrace.bundle.fields.severity import Severity
from tailrace.data.series import Series
from tailrace.tasks.eta.schema import EtaDetails
from tailrace.tasks.eta.train.downscaler import WIDTH, Downscaling
from tailrace.tasks.eta.train.learning import EtaProblem, fit_plain, fit_tail_law
from tailrace.tasks.eta.train.observable import Observable
from tailrace.tasks.eta.train.reference_law import RAREST, ReferenceLaw
from tailrace.tasks.eta.train.references import read_law
from tailrace.tasks.storm.options import EtaFlowOptions
from tailrace.tasks.storm.train.flow import CoarseFlow, SizeGrowth
from tailrace.tasks.storm.train.inputs import StormData
from tailrace.tasks.storm.train.skeleton import FieldGenerator, periods_of
from tailrace.training.dataset import folds
from tailrace.training.fields import common_places, paired
from tailrace.training.layers.curve import Interpolator
from tailrace.training.layers.networks import in_chunks
from tailrace.training.run import Run

_POOL = 10_000
_LEAST_HEIGHT = 1e-6
_SIZES_COUNTED_TO = 0.04
_CALIBRATING_DRAWS = 30_000


class Coarse(NamedTuple):
    fields: np.ndarray
    """Standardised, without gaps."""
    places: tuple[np.ndarray, np.ndarray]
    """The positions of the coarse cells and of the fine ones."""
    pairs: tuple[np.ndarray, np.ndarray]
    """The indices of the coarse and of the fine fields that belong together."""
    held: np.ndarray


class StormGenerator(nn.Module):
    """The flow and the map, then one factor on the whole field that depends on its severity."""

    def __init__(
        self, flow: CoarseFlow, problem: EtaProblem, network: nn.Module, origin: float
    ) -> None:
        super().__init__()
        self.flow, self.frame, self.network = flow, problem.frame, network
        self.observable, self._origin = problem.observable, origin
        self._zero, self.factor = self.observable.of_flat(origin), Interpolator(np.ones_like)

    def forward(self, noise: Tensor) -> Tensor:
        fields, log_heights = self._mapped(noise)
        return self._origin + (fields - self._origin) * self.factor(log_heights)[:, None]

    def calibrate(self, law: ReferenceLaw, run: Run) -> None:
        """Set the factor to hold the severity to `law`, also far beyond the pool.

        Sizes are drawn evenly over the first noise value and weighted back to its normal
        distribution.
        """
        scores = np.linspace(-4, 8, _CALIBRATING_DRAWS)
        noise = run.noise(len(scores), len(self.flow.root) + 1)
        noise[:, 0] = run.tensor(scores)
        found = in_chunks(lambda part: self._mapped(part)[1], noise, 512).cpu().numpy()
        order, weights = np.argsort(-found, kind="stable"), np.exp(-(scores**2) / 2)
        survival = np.cumsum(weights[order]) / weights.sum()
        rates = np.geomspace(law.commonest, RAREST, 48)
        own = np.interp(np.log(rates), np.log(survival), found[order])
        wanted = self.observable.standard(law.levels(rates)) - self._zero
        if (usable := (own > np.log(2 * _LEAST_HEIGHT)) & (wanted > 0)).any():
            own, wanted = own[usable], np.log(wanted[usable])
            calm = min(own[0], wanted[0]) - 1
            knots = [calm, *own], [calm, *wanted]
            self.factor = Interpolator(
                lambda logs: np.exp(np.interp(logs, *knots) - logs), calm, own[-1]
            )
        self.to(run.device)

    def _mapped(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        fields = self.observable.bounded(self.frame(self.flow(noise), self.network))
        return fields, (self.observable(fields) - self._zero).clamp(min=_LEAST_HEIGHT).log()


def fit(data: StormData, options: EtaFlowOptions, run: Run) -> FieldGenerator:
    fields, encoder = data.fields, data.fields.encoder
    severity: Any = Severity.of(options.severity, encoder.names, encoder.grid)
    whole = encoder.filled(fields.values)
    coarse = (
        _averaged(data, options.coarse_cells, run) if data.coarse is None else _given(data, run)
    )

    held = data.held[coarse.pairs[1]]
    if held.all() or not held.any():
        held = folds(len(held), 5, data.timed, run.random) == 0
    rows = np.flatnonzero(~held), np.flatnonzero(held)
    inputs = run.tensor(coarse.fields[coarse.pairs[0]])
    targets = run.tensor(data.rows[coarse.pairs[1]])
    frame = Downscaling(*coarse.places, run)
    frame.regress(inputs, targets, rows, run)
    observable = Observable(severity, encoder.columns, data.sign, False, run)
    problem = EtaProblem(frame, inputs, targets, rows, observable)
    start = frame.network(width := options.width or WIDTH, run)
    plain = fit_plain(
        problem, start, options.steps, run.part(0, 0.2, "fitting the labelled fields")
    )

    periods = _periods(data, whole, problem, plain, coarse, options, run)
    clustering = periods["extremal_indices"].get("trained", (1.0, 1.0))[data.sign > 0]
    own, per_year = Series(severity(whole), fields.times), periods["observations_per_year"]
    law, from_rate = read_law(options, own, encoder, severity, per_year, run, clustering)
    learning = run.part(0.2, 0.45, "learning the coarse fields")
    origin = data.sign * float(np.nanmin(data.sign * data.rows))
    growth = _growth(law, observable, origin, len(coarse.fields))
    flow = CoarseFlow(coarse.fields, coarse.held, data.sign, growth, 2 * options.steps, learning)
    noise_size = coarse.fields.shape[1] + 1
    network = fit_tail_law(
        problem,
        plain,
        in_chunks(flow, run.noise(_POOL, noise_size)),
        law.levels,
        from_rate=from_rate,
        weight=options.weight,
        steps=options.steps,
        run=run.part(0.45, 0.95, "matching the reference"),
    )
    generator = StormGenerator(flow, problem, network, origin)
    generator.calibrate(law, run)
    eta = EtaDetails(
        reference=law.stored(data.sign, options.reference_name),
        farthest_labelled=data.sign * np.max(data.sign * own.values),
    )
    settings = {"tail_fraction": from_rate, "width": width}
    return FieldGenerator(generator, noise_size, periods, {}, {"eta": eta}, settings=settings)


def _growth(law: ReferenceLaw, observable: Observable, origin: float, count: int) -> SizeGrowth:
    """Scale whole coarse fields with the reference, so the map has only fine detail to add."""
    from_rate = min(max(_SIZES_COUNTED_TO, 5 / count), law.commonest)
    start = float(observable.standard(law.levels(np.array([from_rate])))[0])
    height = max(start - observable.of_flat(origin), 0.1)

    def factors(rates: np.ndarray) -> np.ndarray:
        return 1 + (observable.standard(law.levels(np.maximum(rates, RAREST))) - start) / height

    return SizeGrowth(from_rate, factors)


def _averaged(data: StormData, cells: int, run: Run) -> Coarse:
    """The data's own fields, averaged over compact groups of cells."""
    places, groups = positions(data.fields.encoder.grid), np.arange(len(data.columns))
    if cells < len(np.unique(places, axis=0)):
        groups = kmeans2(places, cells, minit="++", rng=run.random)[1]
    members = groups[:, None] == np.unique(groups)
    means, every = members / members.sum(axis=0), np.arange(len(data.rows))
    fields = data.fields.standard(filled=True) @ means
    return Coarse(fields, (means.T @ places, places), (every, every), data.held)


def _given(data: StormData, run: Run) -> Coarse:
    coarse, fine = data.coarse, data.fields
    assert coarse is not None
    return Coarse(
        coarse.standard(filled=True),
        common_places(coarse.encoder.grid, fine.encoder.grid),
        paired(coarse, fine),
        folds(len(coarse.values), 5, coarse.times is not None, run.random) == 0,
    )


def _periods(
    data: StormData,
    whole: np.ndarray,
    problem: EtaProblem,
    plain: nn.Module,
    coarse: Coarse,
    options: EtaFlowOptions,
    run: Run,
) -> dict[str, Any]:
    """From the longer record: a few months do not show the season, nor how storms cluster."""
    if data.coarse is None:
        return periods_of(data.fields, whole, options, run)
    mapped = in_chunks(lambda part: problem.predict(plain, part), run.tensor(coarse.fields), 1024)
    rows = data.fields.encoder.restore(mapped.cpu().numpy())
    return periods_of(data.fields._replace(times=data.coarse.times), rows, options, run)
