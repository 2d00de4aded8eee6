"""Progression (Buriticá and Engelke, 2024): a median that goes on as a line on Laplace margins.

The ordinary model answers for the nearest row in the bulk, and each column that lies beyond adds
its own growth. The growth curves come from backfitting an additive model.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor, nn

from tailrace.tasks.predict.options import PredictOptions
from tailrace.tasks.predict.train.contract import Predictor, PredictProblem
from tailrace.tasks.predict.train.growth import GrowthCurve, fit_end, growth
from tailrace.tasks.predict.train.methods.ordinary import fit_ordinary
from tailrace.tasks.predict.train.region import Box, origin_of
from tailrace.training.layers.networks import in_chunks
from tailrace.training.run import Run

GrowthCurves = dict[tuple[int, int], GrowthCurve]
"""By the input's position and the side, 1 or -1."""

_MOST_INPUTS = 25
_ROWS_PER_INPUT = 20
_MOST_ROWS = 12_000
_SWEEPS = 3


class Growth(nn.Module):
    """The sum, over the ends, of how far the target has moved from its value at the threshold."""

    def __init__(self, ends: GrowthCurves, box: Box, run: Run) -> None:
        super().__init__()
        places, signs = np.transpose(list(ends))
        limits = np.where(signs > 0, box.high.cpu()[places], -box.low.cpu()[places])
        numbers = [
            (limit, end.threshold, end.scale, end.shape, end.rate, end.deepest, end.slope)
            for limit, end in zip(limits, ends.values(), strict=True)
        ]
        self.picks = nn.Buffer(run.tensor(places))
        self.signs = nn.Buffer(run.tensor(signs.astype(float)))
        self.numbers = nn.Buffer(run.tensor(np.transpose(numbers)))
        self.edge = nn.Buffer(self._rise(self.numbers[:1]))

    def forward(self, inputs: Tensor) -> Tensor:
        outwards = inputs.index_select(1, self.picks) * self.signs
        return (self._rise(torch.maximum(outwards, self.numbers[0])) - self.edge).sum(dim=1)

    def _rise(self, outwards: Tensor) -> Tensor:
        _, threshold, scale, shape, rate, deepest, slope = self.numbers
        excess = torch.maximum(outwards - threshold, -0.999 * scale / shape.clamp(min=1e-9))
        return slope * growth(excess, scale, shape, rate, deepest)


class Progression(nn.Module):
    def __init__(self, box: Box, ordinary: nn.Module, beyond: Growth | None) -> None:
        super().__init__()
        self.box, self.ordinary, self.beyond = box, ordinary, beyond

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        held, outside = self.box(inputs)
        bulk = self.ordinary(held)[:, 0]
        return bulk if self.beyond is None else bulk + self.beyond(inputs), outside


def fit(problem: PredictProblem, options: PredictOptions, run: Run) -> Predictor:
    problem.require_number("progression")
    problem.require_tails("progression")
    ends = _backfit(problem.only(_sample(problem, run)), run.part(0, 0.4))
    box, inputs = Box(problem, options.tail_fraction, run), run.tensor(problem.inputs)
    beyond = Growth(ends, box, run) if ends else None
    added = 0 if beyond is None else in_chunks(beyond, inputs).cpu().numpy()
    rest = replace(problem, inputs=box(inputs)[0].cpu().numpy(), values=problem.values - added)
    ordinary = fit_ordinary(rest, options, run.part(0.4, 1), median=True)
    table = {
        "column": [problem.measured[at].name for at, _ in ends],
        "side": ["upper" if sign > 0 else "lower" for _, sign in ends],
        "target": ["rises" if end.slope > 0 else "falls" for end in ends.values()],
        "growth": [*map(_in_words, ends.values())],
    }
    return Predictor(Progression(box, ordinary, beyond), tables={"ends": table})


def _in_words(end: GrowthCurve) -> str:
    if end.rate < 0:
        return "towards a limit"
    return f"as the power {end.rate / end.shape:.2g}" if end.shape else "exponentially"


def _sample(problem: PredictProblem, run: Run) -> np.ndarray:
    """Of a large table, random rows and with them the farthest, which say most about growth."""
    order = run.random.permutation(len(problem.values))
    reach = np.abs(problem.inputs[:, list(problem.measured)]).max(axis=1)
    return np.union1d(order[:_MOST_ROWS], np.argsort(-reach)[: _MOST_ROWS // 50])


def _backfit(problem: PredictProblem, run: Run) -> GrowthCurves:
    y, chosen = problem.values.astype(np.float64), _screen(problem)
    columns = {at: problem.inputs[:, at].astype(np.float64) for at in chosen}
    origins = {at: origin_of(columns[at], c) for at, c in problem.measured.items() if at in columns}
    pieces = int(np.clip(len(y) // (_ROWS_PER_INPUT * len(chosen)), 1, 6))
    ends: GrowthCurves = {}
    sweeps = _SWEEPS if len(chosen) > 1 else 1
    for sweep in range(sweeps):
        terms = {
            at: _terms(x, pieces, ends.get((at, -1)), ends.get((at, 1)))
            if at in origins
            else x[:, None]
            for at, x in columns.items()
        }
        parts = _median_regression(terms, y)
        errors = y - sum(parts.values())
        for number, (at, origin) in enumerate(origins.items()):
            for sign in (-1, 1):
                ends.pop((at, sign), None)
                if end := fit_end(sign * columns[at], errors + parts[at], sign * origin):
                    ends[at, sign] = end
            run.report((sweep + number / len(origins)) / sweeps)
    return ends


def _screen(problem: PredictProblem) -> list[int]:
    """Screen the inputs by their linear and quadratic rank correlation with the target."""
    y = rankdata(problem.values) / len(problem.values) - 0.5
    strengths = []
    for column in problem.inputs.T:
        x = rankdata(column) / len(column) - 0.5
        shapes = (x, x**2 - np.mean(x**2))
        strengths.append(sum((v @ y) ** 2 / (v @ v + 1e-12) for v in shapes))
    most = int(np.clip(len(y) // _ROWS_PER_INPUT, 1, _MOST_INPUTS))
    return sorted(np.argsort(strengths, kind="stable")[-most:].tolist())


def _terms(
    x: np.ndarray, pieces: int, lower: GrowthCurve | None, upper: GrowthCurve | None
) -> np.ndarray:
    """A piecewise linear function through the bulk, and at each end its curve, or else a line."""
    knots = np.quantile(x, np.linspace(0.1, 0.9, pieces + 1))
    ends = []
    for sign, end, knot in ((-1, lower, knots[0]), (1, upper, knots[-1])):
        outwards = np.maximum(sign * x, sign * knot)
        ends.append(end.rise(outwards) if end else outwards)
    return np.column_stack([np.clip(x[:, None], knots[:-1], knots[1:]), *ends])


def _median_regression(terms: dict[int, np.ndarray], y: np.ndarray) -> dict[int, np.ndarray]:
    """Each input's part of the sum that is nearest to y in absolute error."""
    x = np.column_stack([*terms.values(), np.ones(len(y))])
    x[:, :-1] -= np.median(x[:, :-1], axis=0)
    x /= np.abs(x).mean(axis=0) + 1e-12
    errors = np.abs(y - np.median(y))
    for _ in range(15):
        floor = 0.2 * np.median(errors) + 1e-3 * errors.mean() + 1e-12
        weighted = x.T * np.minimum(floor / (errors + 1e-300), 1)
        slopes = np.linalg.solve(weighted @ x + 1e-6 * np.eye(x.shape[1]), weighted @ y)
        errors = np.abs(y - x @ slopes)
    stops = np.cumsum([part.shape[1] for part in terms.values()])
    parts = np.split(x * slopes, stops, axis=1)[:-1]
    return {at: part.sum(axis=1) for at, part in zip(terms, parts, strict=True)}
