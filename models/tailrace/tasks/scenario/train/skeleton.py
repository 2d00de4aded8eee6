"""Train a scenario model: margins with GPD tails around a method's copula. See `contract.py`."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from tailrace.bundle.encoder import Encoder
from tailrace.bundle.fields.severity import Severity
from tailrace.bundle.manifest import Column
from tailrace.data.notes import listed
from tailrace.data.wandering import note_wandering, wandering
from tailrace.errors import InputError
from tailrace.evaluate.calibration import to_logits
from tailrace.tasks.scenario.options import ScenarioOptions
from tailrace.tasks.scenario.schema import ScenarioDetails
from tailrace.tasks.scenario.train.contract import FOLDS, Copula, CopulaGenerator, FitGenerator
from tailrace.tasks.scenario.train.draws import draw, own_quantiles
from tailrace.tasks.scenario.train.gaps import fill_gaps
from tailrace.tasks.scenario.train.margins import Margin, Margins
from tailrace.tasks.scenario.train.periods import read_periods
from tailrace.tasks.scenario.train.tails import fit_margins
from tailrace.tasks.scenario.validation import ValidationSettings, draws_checked, validate
from tailrace.training.dataset import Needs, TrainingTable, as_table, check_size, encode_table
from tailrace.training.run import Run, Trained

NEEDS = Needs(rows=100, categories=False, counters=False, generated=True)

_FEWEST_VALUES = 30
_EXAMPLES = 512
# What one level of a rare event may cost, in generated values; a row's overhead is that of 6 more.
_VALUES_A_LEVEL = 400_000
_ROW_OVERHEAD = 6


class ScenarioGraph(nn.Module):
    """The whole graph: the generator, the margins, and zeros for the constant columns."""

    def __init__(self, generator: CopulaGenerator, margins: Margins, varying: np.ndarray) -> None:
        super().__init__()
        self.generator: Any = generator.module
        self.margins, self.second_output = margins, generator.second_output
        self.placing = None if varying.all() else nn.Buffer(torch.eye(len(varying))[varying])

    def forward(self, noise: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if self.second_output is None:
            return self._placed(self.margins(self.generator(noise)))
        generated, second = self.generator.both(noise)
        rows, slopes = self.margins.with_slopes(generated)
        if self.second_output == "log_density":
            second = second - slopes.clamp(min=1e-20).log().sum(dim=1)
        return self._placed(rows), second

    def _placed(self, rows: Tensor) -> Tensor:
        return rows if self.placing is None else rows @ self.placing


def prepare(data: Any, options: ScenarioOptions, run: Run) -> TrainingTable:
    """A text that never changes, such as a station's name, is a label and is left out."""
    frame = as_table(data)
    if options.columns is None:
        texts = frame.select_dtypes(include=["object", "string", "category"])
        labels = [name for name in texts if _is_label(texts[name])]
        for name in labels:
            run.warn("unused_column", f"Column {name!r} is not used: it holds one text only.")
        frame = frame.drop(columns=labels)
    return encode_table(frame, options, NEEDS, run)


def _is_label(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) == "string" and values.nunique() == 1


def train(
    dataset: TrainingTable,
    fit: FitGenerator,
    options: ScenarioOptions,
    run: Run,
) -> Trained:
    encoder = Encoder(dataset.columns)
    severity = Severity.of(options.severity, encoder.names)
    varying = np.array([not column.constant for column in dataset.columns])
    columns = [column for column in dataset.columns if not column.constant]
    usable = _usable_rows(dataset.rows[:, varying], columns, run)
    given, folds = dataset.rows[usable][:, varying], dataset.folds(FOLDS, run.random)[usable]
    if np.bincount(folds, minlength=FOLDS).min() < len(folds) / (2 * FOLDS):
        folds = np.arange(len(folds)) * FOLDS // len(folds)
    _check_steady(given, columns, dataset.timed, options, run)
    filled = fill_gaps(given, run.part(0, 0.04, "filling gaps"))

    def restored(standard: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(standard), len(varying)))
        rows[:, varying] = standard
        return encoder.restore(rows)

    real, times = restored(filled), None if dataset.times is None else dataset.times[usable]
    periods = read_periods(real, encoder.names, times, options, run)
    particles = max(_VALUES_A_LEVEL // (len(varying) + _ROW_OVERHEAD), 5000)
    details = ScenarioDetails(**periods, particles=particles)
    copula = Copula.holding_out(run.tensor(to_logits(filled, run.random)), folds, 0)
    copula = copula._replace(names=[column.name for column in columns])
    generator = fit(copula, options, run.part(0.05, 0.8, "learning the dependence"))

    checking = run.part(0.8, 0.85, "checking on held-out rows")
    fraction = options.tail_fraction or min(0.2, max(0.01, 4 / math.sqrt(len(given))))
    # A column that was hardly seen outside the held-out rows lends them its filled values.
    sparse = (~np.isnan(given[copula.fitted])).sum(axis=0) < _FEWEST_VALUES
    seen = np.where(sparse, filled, given)[copula.fitted]
    logits = to_logits(draw(generator, draws_checked(len(varying)), checking), run.random)
    trial = zip(fit_margins(columns, seen, fraction), logits.T, strict=True)
    generated = restored(np.column_stack([margin.values_at(own) for margin, own in trial]))
    settings = ValidationSettings(dataset.columns, severity, options.tail, dataset.timed)
    validation = validate(real, folds == 0, generated, settings, run.random)

    final = generator
    if generator.refit is not None:
        every = copula._replace(fitted=np.arange(len(folds)))
        final = generator.refit(every, run.part(0.85, 0.92, "learning from all rows"))
    margins = fit_margins(columns, given, fraction, run)
    quantiles = own_quantiles(final, run.part(0.92, 1, "fitting the margins"))
    module = ScenarioGraph(final, Margins(margins, quantiles), varying).to(run.device)
    second_axes = {"log_density": ("row",), "direction": ("row", "axis")}
    return Trained(
        module=module,
        examples=_examples(module, final.noise_size, run),
        inputs={"noise": ("row", "noise")},
        outputs={"rows": ("row", "column")}
        | {name: axes for name, axes in second_axes.items() if name == final.second_output},
        validation=validation.extended({}, generator.tables),
        tail_parameters=_tail_parameters(columns, margins),
        settings={"tail_fraction": fraction, **generator.settings, **final.settings},
        details={"scenario": details},
        holds_training_rows=final.holds_training_rows,
        rows_per_run=2048 if len(varying) <= 32 else 512,
    )


def _usable_rows(rows: np.ndarray, columns: list[Column], run: Run) -> np.ndarray:
    missing = np.isnan(rows)
    usable, counts = ~missing.all(axis=1), (~missing).sum(axis=0)
    check_size(int(usable.sum()), NEEDS)
    if counts.min() < _FEWEST_VALUES:
        raise InputError(
            f"column {columns[counts.argmin()].name!r} has only {counts.min()} values and "
            f"{_FEWEST_VALUES} are needed: choose the others with `columns`"
        )
    if gappy := [c.name for c, count in zip(columns, counts, strict=True) if count < usable.sum()]:
        run.warn(
            "incomplete_rows",
            f"{missing[usable].mean():.1%} of the values are missing, in {listed(gappy, 8)}. To "
            "learn dependence they were drawn from similar rows; each column's margin uses only "
            "its real values.",
        )
    return usable


def _check_steady(
    rows: np.ndarray, columns: list[Column], timed: bool, options: ScenarioOptions, run: Run
) -> None:
    """Refuse or warn of random walks: their scenarios would replay the highest and lowest years."""
    found = wandering(
        (column.name, values)
        for column, values in zip(columns, rows.T, strict=True)
        if timed or not _is_sorted(pd.Index(values).dropna())
    )
    notices = note_wandering(found)
    if len(found) > len(columns) / 2 and options.decluster is not False:
        raise InputError(
            f"{notices[0].message} To learn the levels as they are, set decluster=false."
        )
    run.notices.extend(notices)


def _is_sorted(values: pd.Index) -> bool:
    return values.is_monotonic_increasing or values.is_monotonic_decreasing


def _examples(module: nn.Module, size: int, run: Run) -> Tensor:
    """Noise to check the export on, without rows at a discontinuity, which may round either way."""
    noise = run.noise(_EXAMPLES, size) * run.tensor(np.linspace(1, 2, _EXAMPLES)[:, None])
    with torch.no_grad():
        results = [module(noise + nudge) for nudge in (-3e-6, 3e-6)]
    low, high = (torch.column_stack(r) if isinstance(r, tuple) else r for r in results)
    jumps = ((high - low).abs() / (1 + high.abs())).amax(dim=1)
    return noise[jumps <= jumps.median().clamp(min=3e-4)]


def _tail_parameters(columns: list[Column], margins: list[Margin]) -> dict[str, dict[str, float]]:
    return {
        f"{column.name}: {side}": tail.gpd.in_units(column, sign)
        for column, margin in zip(columns, margins, strict=True)
        for side, sign, tail in (("lower", -1, margin.lower), ("upper", 1, margin.upper))
        if tail is not None
    }
