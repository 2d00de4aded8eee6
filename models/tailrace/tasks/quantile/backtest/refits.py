"""Refit forward in time, so that every forecast comes from a model that saw only its past."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tailrace.bundle.encoder import Encoder
from tailrace.data.frames import as_frame, measurements
from tailrace.data.notes import listed
from tailrace.data.time.ordering import times_of
from tailrace.errors import InputError
from tailrace.tasks.quantile.backtest.breaches import breach_tests
from tailrace.tasks.quantile.backtest.options import BacktestOptions
from tailrace.training import Progress, check_installed

_SIGNIFICANCE = 0.05


class Backtest(NamedTuple):
    summary: dict[str, Any]
    """The settings and, for each probability, the breaches and their tests, as plain JSON types."""
    values: pd.Series
    """The target on the rows that were forecast."""
    quantiles: np.ndarray
    """Those rows by probabilities."""


def backtest(data: Any, *, progress: Progress | None = None, **settings: Any) -> Backtest:
    """Test a quantile method on a table in time order. `settings` are `BacktestOptions`."""
    options, frame = BacktestOptions.checked(settings), as_frame(data).rename(columns=str)
    target, asked = options.target or _only_column(frame), _probabilities(options)
    given = {name: getattr(options, name) for name in ("method", "tail", "seed")}
    given |= {"task": "quantile", "target": target, "horizon": options.horizon or None}
    if twice := options.options.keys() & {*given, "data", "progress"}:
        raise InputError(f"give {min(twice)} beside options, not among them")
    check_installed()
    from tailrace.tasks.train import draft
    from tailrace.training.run import one_thread

    times = times_of(frame)
    order = np.arange(len(frame)) if times is None else times.argsort(kind="stable")
    edges = np.unique(np.linspace(options.start, 1, options.refits + 1) * len(frame) // 1).astype(
        int
    )
    if len(edges) < 2:
        raise InputError("there are no rows")
    parts = []
    for done, (first, end) in enumerate(pairwise(edges)):
        if progress:
            progress(done / (len(edges) - 1), f"fit {done + 1} of {len(edges) - 1}")
        # The first forecast is made `horizon` rows early, and the fit may know no more than it.
        known = np.sort(order[: max(first - max(options.horizon - 1, 0), 0)])
        model = draft(frame.iloc[known], **given, **options.options)
        matrix = model.encoder.table(frame)[order]
        history = model.manifest.law.history
        lead = min(first, history.memory + history.horizon) if history else 0
        with one_thread():
            parts.append(model.quantiles_table(matrix[first - lead : end], asked)[lead:])

    rows = order[edges[0] :]
    values = Encoder([model.manifest.target], any_gaps=True).table(frame)[rows, 0]
    index, seen = pd.Index(rows + 1) if times is None else times[rows], ~np.isnan(values)
    if not seen.any():
        raise InputError(f"column {target!r} has no values in the rows to be forecast")
    series = pd.Series(values[seen], index[seen], name=target)
    quantiles = np.concatenate(parts)[seen]
    tests = [_tests(series, *pair, options.tail) for pair in zip(asked, quantiles.T, strict=True)]
    summary = {
        "rows": len(series),
        "passed": all(test["passed"] for test in tests),
        "tests": tests,
        "settings": options.model_dump(mode="json")
        | {"target": target, "probabilities": list(asked), "horizon": model.horizon or 0},
        "warnings": [note._asdict() for note in model.warnings if note.code != "failed_check"],
    }
    return Backtest(summary, series, quantiles)


def _only_column(frame: pd.DataFrame) -> str:
    names = measurements(frame)
    if len(names) != 1:
        raise InputError(f"name the target: the table has {listed(names or list(frame))}")
    return str(names[0])


def _probabilities(options: BacktestOptions) -> tuple[float, ...]:
    upper = options.tail == "upper"
    asked = options.probabilities or ((0.99,) if upper else (0.01,))
    if wrong := [p for p in asked if p != 0.5 and (p > 0.5) != upper]:
        raise InputError(
            f"probabilities are P(target <= quantile), so {wrong[0]:g} is not in the "
            f"{options.tail} tail: ask for {1 - wrong[0]:g}, or for the other tail"
        )
    return asked


def _tests(
    values: pd.Series, probability: float, quantiles: np.ndarray, tail: str
) -> dict[str, Any]:
    breaches = values > quantiles if tail == "upper" else values < quantiles
    tests = breach_tests(breaches.to_numpy(), min(probability, 1 - probability))
    passed = tests["conditional_coverage"]["p_value"] >= _SIGNIFICANCE
    if isinstance(values.index, pd.DatetimeIndex):
        by_year = breaches.groupby(values.index.year).sum()
        tests["breaches_by_year"] = {str(year): int(count) for year, count in by_year.items()}
    return {"probability": probability, **tests, "passed": passed}
