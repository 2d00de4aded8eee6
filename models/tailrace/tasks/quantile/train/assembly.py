"""Join the body and the tail into one graph, validate it, and fill in the manifest."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.bundle.manifest import Column
from tailrace.evaluate.calibration import clustering
from tailrace.tasks.quantile.conditional import ConditionalDistribution, Parameters
from tailrace.tasks.quantile.history import Windows
from tailrace.tasks.quantile.options import QuantileOptions
from tailrace.tasks.quantile.schema import QuantileDetails
from tailrace.tasks.quantile.train.body import QuantileBody
from tailrace.tasks.quantile.train.contract import Excesses, TailHead
from tailrace.tasks.quantile.train.graph import BodyFeatures, QuantileGraph
from tailrace.tasks.quantile.train.inputs import Preprocessor
from tailrace.tasks.quantile.train.learners.contract import LearnerSum, held_out
from tailrace.tasks.quantile.train.uncertainty import CONFORMAL_RATES, conformal_scores, covariance
from tailrace.tasks.quantile.validation import drivers, validate
from tailrace.training.clock import distinct_times, rows_per_year
from tailrace.training.dataset import TrainingTable
from tailrace.training.layers.tail import GpdTail, fit_above
from tailrace.training.run import Run, Trained

_STAND_INS = 16
# A value is out of range once it lies this share of the training range beyond either end.
_RANGE_MARGIN = 0.25


@dataclass(frozen=True)
class BodyFit:
    """Everything that is fitted before the method fits the tail."""

    given: TrainingTable
    examples: TrainingTable
    """The same table, or for a forecast the table of lagged values."""
    windows: Windows | None
    sign: int
    preprocessor: Preprocessor
    body: QuantileBody
    summary: BodyFeatures
    excesses: Excesses


def assemble(base: BodyFit, head: TailHead, options: QuantileOptions, run: Run) -> Trained:
    (_, gpd, tail), dataset, sign = base.excesses, base.examples, base.sign
    target, count, rows = dataset.target, tail.last + 1, len(tail.values)
    assert target is not None
    # Recalibrate: a knot's probability is the share of held-out values below it.
    below = (tail.values[:, None] <= tail.knots[:, :count]).sum(axis=0)
    probabilities = (below + np.linspace(0.25, 0.75, count)) / (rows + 1)
    law, sizes = ConditionalDistribution(probabilities.tolist()), [tail.sizes(0), tail.sizes()]
    far = fit_above(sizes[0]) or _exponential(1 / -math.log(min(2 * probabilities[0], 0.9)))
    graph = QuantileGraph(
        base.preprocessor, base.body, base.summary, base.excesses, head, far, sign, run
    )

    scale, shape = gpd.parameters(held_out(LearnerSum(head.modules), tail.inputs, tail.folds, run))
    found = Parameters(
        tail.knots[:, :count],
        np.column_stack([far.scale * tail.spread(0), scale * tail.spread()]),
        np.column_stack([np.full(rows, far.shape), shape]),
    )
    baseline, plain = _unconditional(tail.values, probabilities)
    validation = validate(law, found, baseline, tail.values, target, sign, dataset.timed)

    def predict(encoded: np.ndarray) -> Parameters:
        return Parameters(*(t.cpu().numpy() for t in graph(run.tensor(encoded))[:3])).mirrored(sign)

    columns = [*base.given.columns, target] if base.windows else base.given.columns
    names = [column.name for column in columns]
    groups = {name: np.array([at]) for at, name in enumerate(names)}
    groups = base.windows.by_column(names) if base.windows else groups
    shares = drivers(law, predict, dataset.rows, groups, run.random)
    blend = {"learner": base.body.weights.keys(), "weight": base.body.weights.values()}
    tables: dict[str, Any] = {"drivers": shares, "body": blend} | head.tables
    if options.reduce:
        tables["directions"] = base.preprocessor.loadings()
    table = base.given.rows
    table = np.column_stack([table, base.given.target_values]) if base.windows else table
    facts = QuantileDetails(
        knot_probabilities=list(law.mirrored(sign).probabilities),
        baseline={
            name: part[0].tolist() for name, part in baseline.mirrored(sign)._asdict().items()
        },
        covariance=[covariance(side[side > 0], run) for side in sizes][::sign],
        effective_rows=rows / (clustering(sizes[1] > 0) if dataset.timed else 1),
        conformal_rates=CONFORMAL_RATES.tolist(),
        conformal_scores=[*map(conformal_scores, (sizes[0] / far.scale, sizes[1] / scale))][::sign],
        usual_range=np.transpose([*map(_usual_range, columns, table.T)]).tolist(),
        stand_ins=np.transpose([_stand_ins(values, run) for values in table.T]).tolist(),
        observations_per_year=options.observations_per_year
        or rows_per_year(distinct_times(base.given.times, run), base.given.target_values),
        history=base.windows and base.windows.history,
    )
    window = {"window": base.windows.history.window} if base.windows else {}
    return Trained(
        module=graph,
        examples=run.tensor(dataset.rows[dataset.examples(run.random)]),
        inputs={"rows": ("row", "lagged" if base.windows else "column")},
        outputs={
            "knots": ("row", "knot"),
            "scale": ("row", "side"),
            "shape": ("row", "side"),
            "members": ("row", "member"),
        },
        validation=validation.extended(head.figures, tables),
        tail_parameters={f"{target.name}: {options.tail}": plain.in_units(target, sign)},
        settings={"tail_fraction": float(1 - probabilities[-1])} | window | head.settings,
        details={"law": facts, "columns": columns},
        rows_per_run=2048,
    )


def _exponential(scale: float) -> GpdTail:
    """Stands in for a side that has too few distinct values for a fit."""
    return GpdTail(0.0, max(scale, 1e-9), 0.0, 0.0)


def _unconditional(values: np.ndarray, probabilities: np.ndarray) -> tuple[Parameters, GpdTail]:
    """The distribution that ignores the predictors, and its upper tail."""
    knots = np.quantile(values, probabilities)
    lower = fit_above(-values, -knots[0]) or _exponential(knots[1] - knots[0])
    upper = fit_above(values, knots[-1]) or _exponential(knots[-1] - knots[-2])
    scale, shape = np.array([[[lower.scale, upper.scale]], [[lower.shape, upper.shape]]])
    return Parameters(knots[None], scale, shape), upper


def _usual_range(column: Column, values: np.ndarray) -> tuple[float, float]:
    if column.kind == "category":
        return 0, len(column.categories) - 1
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = _RANGE_MARGIN * (high - low) + column.constant
    return low - margin, high + margin


def _stand_ins(values: np.ndarray, run: Run) -> np.ndarray:
    """Evenly spaced quantiles, shuffled so that columns vary independently."""
    shares = (run.random.permutation(_STAND_INS) + 0.5) / _STAND_INS
    return np.nanquantile(values, shares, method="lower")
