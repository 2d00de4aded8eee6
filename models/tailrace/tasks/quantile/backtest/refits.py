"""Refit forward in time, so that every forecast comes from a model that saw only its past."""

from html import escape
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast

import numpy as np
import pandas as pd

from tailrace.bundle.encoder import Encoder
from tailrace.data.frames import as_frame, measurements
from tailrace.data.names import find_name
from tailrace.data.notes import listed
from tailrace.data.time.ordering import times_of
from tailrace.errors import InputError
from tailrace.tasks.quantile.backtest.breaches import breach_tests
from tailrace.tasks.quantile.backtest.options import BacktestArguments, BacktestOptions
from tailrace.training import Progress, check_installed
from tailrace.typing import Floats, Json, TableLike, with_settings

if TYPE_CHECKING:
    _FloatSeries = pd.Series[float]
else:
    _FloatSeries = pd.Series  # It is generic only in its stubs.

_SIGNIFICANCE = 0.05


class Backtest(NamedTuple):
    """The result of `tailrace.backtest`.

    Attributes
    ----------
    summary : dict
        `passed`, `rows`, `settings`, `warnings`, and under `tests` each probability's breaches with
        the tests of Kupiec and Christoffersen. It holds plain JSON types.
    values : pandas.Series
        The target on the rows that were forecast.
    quantiles : numpy.ndarray
        The forecasts, with a row for each value and a column for each probability.
    """

    summary: dict[str, Json]
    values: _FloatSeries
    quantiles: Floats

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the forecasts.

        Returns
        -------
        pandas.DataFrame
            For each time, the `observed` value and a column of quantiles for each probability.
        """
        frame = pd.DataFrame(self.quantiles, self.values.index, self._tests().index.tolist())
        frame.insert(0, "observed", self.values.to_numpy())
        return frame

    def __repr__(self) -> str:
        return f"{self._title()}\n{self._tests().to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        return (
            f"<p>{escape(self._title())}</p>{self._tests().to_html(float_format='{:.3g}'.format)}"
        )

    def _title(self) -> str:
        verdict = "passed" if self.summary["passed"] else "failed"
        return f"Backtest of {self.values.name!r} on {len(self.values):,} rows: {verdict}"

    def _tests(self) -> pd.DataFrame:
        tests = pd.json_normalize(cast(list[Any], self.summary["tests"])).set_index("probability")
        return tests.filter(regex=r"^(breaches|expected|passed)$|p_value$")


@with_settings(BacktestOptions)
def backtest(
    data: TableLike, *, progress: Progress | None = None, **settings: Unpack[BacktestArguments]
) -> Backtest:
    """Test quantile forecasts out of sample, retraining on an expanding window.

    A breach is a value beyond its forecast quantile. The forecasts fail if Christoffersen's test of
    conditional coverage, which covers both the rate of breaches and their clustering, has p < 0.05.

    Parameters
    ----------
    data : table
        Rows with times, or else in time order.
    progress : callable, optional
        Called as `progress(fraction, stage)` before each training run.

    Returns
    -------
    Backtest
        The forecasts and their tests.

    Examples
    --------
    >>> import numpy as np, tailrace
    >>> returns = {"r": np.random.default_rng(0).standard_t(4, 1000)}
    >>> result = tailrace.backtest(returns, method="garch-gpd", tail="lower", refits=1)
    >>> result.summary["rows"], list(result.to_frame().columns)
    (500, ['observed', 0.01])
    """
    options, frame = BacktestOptions.checked(settings), as_frame(data).rename(columns=str)
    target = find_name(options.target, frame.columns) if options.target else _only_column(frame)
    asked = _probabilities(options)
    given = {name: getattr(options, name) for name in ("method", "tail", "seed")}
    given |= {"task": "quantile", "target": target, "horizon": options.horizon or None}
    if twice := options.options.keys() & {*given, "data", "progress"}:
        raise InputError(f"give {min(twice)} beside options, not among them")
    check_installed()
    from tailrace.tasks.train import draft
    from tailrace.training.run import one_thread

    times = times_of(frame)
    order = np.arange(len(frame)) if times is None else times.argsort(kind="stable")
    edges = np.unique((np.linspace(options.start, 1, options.refits + 1) * len(frame)).astype(int))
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
    tests = [
        _test_breaches(series, *pair, options.tail) for pair in zip(asked, quantiles.T, strict=True)
    ]
    summary: dict[str, Any] = {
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


def _test_breaches(
    values: pd.Series, probability: float, quantiles: np.ndarray, tail: str
) -> dict[str, Any]:
    breaches = values > quantiles if tail == "upper" else values < quantiles
    tests = breach_tests(breaches.to_numpy(), min(probability, 1 - probability))
    passed = tests["conditional_coverage"]["p_value"] >= _SIGNIFICANCE
    if isinstance(values.index, pd.DatetimeIndex):
        by_year = breaches.groupby(values.index.year).sum()
        tests["breaches_by_year"] = {str(year): int(count) for year, count in by_year.items()}
    return {"probability": probability, **tests, "passed": passed}
