"""`fit`, `fit_gev` and `fit_gpd`: from data and settings to a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.data.notes import notes_of
from tailrace.data.series import Series, as_series, pick_column
from tailrace.errors import InputError, Notice
from tailrace.tails.distributions.covariates import TIME, CovariateColumns, slopes_of
from tailrace.tails.fit.choice import OVER_THRESHOLD, choose_distribution
from tailrace.tails.fit.maxima import fit_maxima
from tailrace.tails.fit.peaks import fit_over_threshold
from tailrace.tails.fit.result import Fit
from tailrace.tails.intervals.limits import resolve_interval
from tailrace.tails.records.record import read_record
from tailrace.tails.settings import FitSettings, LevelQuery

# Checking settings would take a tenth of the commonest call's time.
_JUST_GEV = {"distribution": "gev"}
_PLAIN_GEV = FitSettings.checked(_JUST_GEV)


def fit(
    data: Any,
    *,
    times: Any = None,
    column: str | None = None,
    dim: str | None = None,
    interval: str = "auto",
    **settings: Any,
) -> Any:
    """Fit the tail of a series, choosing whatever `settings` (see `FitSettings`) leave open.

    `data` is a list, an array or a column of pandas, Polars or xarray, whose index or `times`
    gives the times. A table gives the `Fit` of its `column`, or without one a dict with a fit for
    each column of measurements. With `dim`, every cell of an xarray grid is fitted along it.
    `interval` sets the default of the fit's questions.
    """
    checked = _PLAIN_GEV if settings == _JUST_GEV else FitSettings.checked(settings)
    if interval != "auto":
        LevelQuery.checked({"interval": interval})
    if dim is not None:
        from tailrace.data.frames import pick_variable
        from tailrace.tails.grid.result import fit_grid

        if not hasattr(data, "dims") or times is not None:
            raise InputError("dim is for an xarray grid, which carries its own times")
        field = pick_variable(data, column) if hasattr(data, "data_vars") else data
        return fit_grid(field, dim, checked, interval)
    if type(data) is np.ndarray and data.ndim == 1 and column is None:
        return _with_interval(fit_series(as_series(data, times), checked), interval)
    is_table = hasattr(data, "columns") or hasattr(data, "data_vars") or isinstance(data, dict)
    if not is_table and getattr(data, "ndim", 1) != 2:
        index = getattr(getattr(data, "index", None), "name", None)
        series, mixed = as_series(data, times), notes_of(data).interleaved
        if mixed and times is None and data.index.duplicated().mean() > 0.01:
            raise InputError(mixed)
        columns = {index: None} if index and series.times is not None else {}
        return _with_interval(fit_series(series, checked, columns), interval)

    from tailrace.data.time.times import as_times

    frame = _timed_table(data, column)
    if times is not None:
        if len(stamps := as_times(times)) != len(frame):
            raise InputError(f"there are {len(frame)} rows but {len(stamps)} times")
        frame = frame.set_axis(stamps)
    names = [] if column is not None else _measurements(frame, checked)
    if len(names) < 2 or checked.distribution == "r_largest":
        return _with_interval(fit_table(frame, column, checked), interval)
    return {name: _with_interval(fit_table(frame, name, checked), interval) for name in names}


def fit_gev(data: Any, **settings: Any) -> Any:
    """`fit` with the generalised extreme value distribution, whose positive shape is heavy."""
    return fit(data, **_with_distribution(settings, "gev"))


def fit_gpd(data: Any, threshold: Any = "auto", **settings: Any) -> Any:
    """`fit` with the generalised Pareto distribution for the values beyond `threshold`."""
    return fit(data, threshold=threshold, **_with_distribution(settings, "gpd"))


def fit_table(frame: Any, column: str | None, settings: FitSettings) -> Fit:
    """Fit one column of a table. Covariates and pooled stations are other columns of it."""
    from tailrace.data.names import find_name

    frame = _timed_table(frame, column)
    wanted, others = _other_columns(settings), list(settings.pool)
    if column is None and (wanted or settings.distribution == "r_largest"):
        names = _measurements(frame, settings)
        if len(names) == 1 or (names and settings.distribution == "r_largest"):
            column, others = names[0], others or names[1:]
    if (wanted or others) and frame.index.hasnans:
        frame = frame[frame.index.notna()]
    series = pick_column(frame, column)
    columns: dict[str, np.ndarray | None] = {}
    for name in wanted:
        if name not in frame.columns and name in (TIME, frame.index.name):
            columns[name] = None
        else:
            columns[name] = as_series(frame[find_name(name, frame.columns)]).values
    found = dict.fromkeys(find_name(name, frame.columns) for name in others)
    peers = [as_series(frame[name]) for name in found if str(name) != series.name]
    return fit_series(series, settings, columns, peers)


def fit_series(
    series: Series,
    settings: FitSettings,
    columns: CovariateColumns | None = None,
    peers: list[Series] | None = None,
) -> Fit:
    """Fit a checked series, given the other columns that its settings name."""
    if settings.pool and not peers:
        raise InputError("pool needs a table that holds other stations' columns")
    if settings.threshold_column and (columns or {}).get(settings.threshold_column) is None:
        raise InputError("threshold_column needs a table that holds that column")
    record = read_record(_where_complete(series, columns) if columns else series, settings)
    distribution = choose_distribution(record, settings)
    if distribution in OVER_THRESHOLD:
        fitted = fit_over_threshold(record, settings, distribution, columns or {})
    else:
        fitted = fit_maxima(record, settings, distribution, columns or {}, peers or [])
    return _with_dry_spells_noted(fitted) if fitted.runs_dry else fitted


def _with_dry_spells_noted(fitted: Fit) -> Fit:
    message = (
        f"{np.count_nonzero(fitted.extremes == 0)} of the {fitted.extremes.size} lows are 0 and "
        "none is less, as in a river that runs dry: levels are counted from the record, and 0 is "
        "taken as the least"
    )
    kept = [w for w in fitted.warnings if w.code not in ("ties_at_extreme", "shape_at_bound")]
    return replace(fitted, warnings=(*kept, Notice("runs_dry", message)))


def _timed_table(data: Any, column: str | None) -> Any:
    from tailrace.data.frames import with_times
    from tailrace.data.time.calendars import unfold_months

    return with_times(data) if column is not None else unfold_months(with_times(data))


def _with_distribution(settings: dict[str, Any], distribution: str) -> dict[str, Any]:
    if settings.setdefault("distribution", distribution) != distribution:
        raise InputError(f"fit_{distribution} fits only {distribution}: use fit for another")
    return settings


def _with_interval(fitted: Fit, interval: str) -> Fit:
    if interval == "auto":
        return fitted
    return replace(fitted, interval=resolve_interval(fitted.model, interval))


def _other_columns(settings: FitSettings) -> list[str]:
    names = [name for _, name in slopes_of(settings)]
    return [*names, settings.threshold_column] if settings.threshold_column else names


def _measurements(frame: Any, settings: FitSettings) -> list[Any]:
    from tailrace.data.frames import measurements

    return [name for name in measurements(frame) if name not in _other_columns(settings)]


def _where_complete(series: Series, columns: CovariateColumns) -> Series:
    """The series with a gap wherever a covariate is missing."""
    for name, column in columns.items():
        if column is None or not (lost := np.isnan(column) & ~np.isnan(series.values)).any():
            continue
        if series.times is None:
            raise InputError(f"column {name!r}, position {lost.argmax()}: missing (NaN)")
        message = f"{lost.sum()} rows are left out because column {name!r} is missing there"
        notices = (*series.notices, Notice("missing_covariate", message))
        series = series._replace(values=np.where(lost, np.nan, series.values), notices=notices)
    return series
