"""Many series of one length at once, such as the cells of a grid. A bad cell gets a status.

Plain GEV fits run in one compiled loop without the GIL. Every other cell takes the path
of a single series, so all settings work and a cell's answer is the one `fit` would give.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tailrace.data.codes import SCREENED, find_codes, without_codes
from tailrace.data.series import Series, as_series
from tailrace.errors import InputError
from tailrace.tails.distributions import optimise
from tailrace.tails.distributions.covariates import TIME, slopes_of
from tailrace.tails.distributions.likelihood import GEV, Likelihood
from tailrace.tails.distributions.robust import ROBUST, censor_smallest, fit_gev_samples
from tailrace.tails.fit.choice import OVER_THRESHOLD, choose_distribution
from tailrace.tails.fit.estimators import mode_of
from tailrace.tails.fit.fitting import fit_series
from tailrace.tails.fit.maxima import FEWEST_MAXIMA
from tailrace.tails.fit.queries import (
    in_own_sign,
    levels_for,
)
from tailrace.tails.fit.result import Fit
from tailrace.tails.formulas import gev_value
from tailrace.tails.intervals.limits import normal_score, with_estimates
from tailrace.tails.intervals.predictive import mixture_levels, posterior_nodes
from tailrace.tails.intervals.profile import estimator_limits
from tailrace.tails.records.blocks import cut_years, quietest_month, stated_year_start
from tailrace.tails.records.floor import has_floor
from tailrace.tails.records.record import Record, read_record
from tailrace.tails.settings import FitSettings, LevelQuery

STATUS_MEANINGS = ("ok", "penalised", "shape_at_bound", "failed", "missing", "constant", "too_few")
"""The meaning of each status code. The first three have a fit."""
_FAILED, _MISSING, _CONSTANT, _TOO_FEW = range(3, 7)
FIELDS = ("location", "threshold", "scale", "shape", "log_likelihood", "count", "status")
LEVEL_FIELDS = ("level", "ci_lower", "ci_upper", "predictive_level")
_PLAIN_SETTINGS = {
    "distribution",
    "tail",
    "estimator",
    "non_negative",
    "decluster",
    "year_start",
    "min_coverage",
}


class GridPlan(NamedTuple):
    """What the times and settings decide for every cell alike."""

    distribution: str
    period_unit: str
    plain: Record | None
    """The record of a complete cell, if the compiled loop can fit such cells."""


def plan_cells(length: int, times: np.ndarray | None, settings: FitSettings) -> GridPlan:
    """Raises for settings that no cell could be fitted with."""
    if settings.pool or settings.threshold_column or {n for _, n in slopes_of(settings)} - {TIME}:
        raise InputError("a grid has no other columns: its only covariate is 'time'")
    record = read_record(Series(np.cos(np.arange(length) / 3), times), settings)
    distribution = choose_distribution(record, settings)
    bare_unit = "observations" if distribution in OVER_THRESHOLD else "blocks"
    given = set(settings.model_dump(exclude_defaults=True))
    if record.kind == "sampled" and settings.block != "none":
        given.discard("block")
    is_plain = (
        distribution == "gev"
        and record.kind != "events"
        and (times is None or np.unique(times).size == length)
        and not (record.kind == "bare" and settings.year_start)
        and settings.estimator in ("auto", "robust", "mle", "penalised")
        and given <= _PLAIN_SETTINGS
    )
    unit = "years" if record.in_years else bare_unit
    return GridPlan(distribution, unit, record if is_plain else None)


def fit_cells(
    values: np.ndarray,
    times: np.ndarray | None,
    settings: FitSettings,
    query: LevelQuery | None = None,
) -> dict[str, np.ndarray]:
    """An array for each of `FIELDS`, with an entry for each row of `values`. NaN is missing.

    With a query, `levels` holds the `LEVEL_FIELDS` by cell and by period.
    """
    plan = plan_cells(values.shape[1], times, settings)
    results = {name: np.full(len(values), np.nan) for name in FIELDS[:5]}
    results["count"] = np.zeros(len(values), dtype=np.int64)
    results["status"] = np.zeros(len(values), dtype=np.int8)
    if query is not None:
        if not (size := len(query.periods or query.annual_probabilities)):
            raise InputError("a grid's levels need periods or annual_probabilities")
        if plan.distribution not in OVER_THRESHOLD and min(query.periods, default=2) <= 1:
            raise InputError(f"periods must be above 1, not {min(query.periods):g}")
        results["levels"] = np.full((len(values), size, len(LEVEL_FIELDS)), np.nan)
    plain = np.zeros(0, dtype=np.int64)
    if plan.plain and (query is None or query.interval in ("auto", "corrected", "profile")):
        plain, ordered, counts, fits = _fit_plain(_maxima(values, plan.plain, settings), settings)
        if query is not None:
            results["levels"][plain] = _plain_levels(ordered, counts, fits, settings, query)
        if mode_of(settings) == ROBUST:
            fits[:, 4] = 0
        fits[:, 0] *= settings.sign
        names = ("location", "scale", "shape", "log_likelihood", "status", "count")
        for name, column in zip(names, [*fits.T[:5], counts], strict=True):
            results[name][plain] = column
    for cell, fit in fit_singly(values, times, settings, plain):
        if isinstance(fit, int):
            results["status"][cell] = fit
            continue
        for name in FIELDS[:-1]:
            results[name][cell] = getattr(fit, name)
        at_bound = any(code == "shape_at_bound" for code, _ in fit.warnings)
        has_prior = fit.resolved["estimator"] in ("penalised", "robust")
        as_usual = has_prior and mode_of(settings, fit.exceedances is not None) == ROBUST
        results["status"][cell] = 0 if as_usual else 1 if has_prior else 2 * at_bound
        if query is not None:
            results["levels"][cell] = levels_of(fit, query)
    return results


def levels_of(fit: Fit, query: LevelQuery) -> np.ndarray | float:
    """NaN where this cell's threshold or fit cannot answer."""
    try:
        levels = levels_for(fit, query)
    except InputError:
        return math.nan
    return np.column_stack([getattr(levels, name) for name in LEVEL_FIELDS])


def _maxima(values: np.ndarray, record: Record, settings: FitSettings) -> np.ndarray:
    """Each cell's sign-adjusted maxima, padded with NaN; all NaN if it must be fitted singly."""
    ends = np.column_stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])
    suspect = (np.isin(ends, list(SCREENED)) | np.isinf(ends)).any(axis=1)
    signed = settings.sign * values[:, record.rows]
    if record.kind != "sampled":
        return np.where(suspect[:, None], np.nan, signed).astype(np.float64, copy=False)
    suspect |= np.isnan(signed).any(axis=1)
    year_starts = stated_year_start(settings) or quietest_month(record, signed)
    year_starts = np.where(suspect, 0, year_starts)
    maxima = np.full((len(values), int(np.ptp(np.asarray(record.days)) / 365) + 2), np.nan)
    for month in np.unique(year_starts[~suspect]).tolist():
        blocks = cut_years(record, settings.model_copy(update={"year_start": month}))
        group = signed[year_starts == month]
        for year, (start, end) in enumerate(zip(blocks.starts, blocks.ends, strict=True)):
            maxima[year_starts == month, year] = group[:, start:end].max(axis=1)
    return maxima


def _fit_plain(
    maxima: np.ndarray, settings: FitSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The cells that the compiled loop fitted, their sorted maxima, counts and fits."""
    maxima.sort(axis=1)
    counts = maxima.shape[1] - np.isnan(maxima).sum(axis=1)
    cells = np.flatnonzero(counts >= FEWEST_MAXIMA)
    cells = cells[(maxima[cells, 0] != 0) & (maxima[cells, counts[cells] - 1] != 0)]  # dry years
    cells = cells[maxima[cells, np.maximum(2, counts[cells] // 4)] > maxima[cells, 0]]
    top, second, third = (maxima[cells, counts[cells] - rank] for rank in (1, 2, 3))
    # A pile at a limit, or an impossible value.
    cells = cells[(top > third) & (top - second < 5 * (second - maxima[cells, counts[cells] // 4]))]
    ordered, counts = np.ascontiguousarray(maxima[cells]), counts[cells]
    fits = fit_gev_samples(ordered, counts, mode_of(settings), optimise.OWNERS, optimise.ALL_FREE)
    good = fits[:, 4] != optimise.FAILED
    return cells[good], ordered[good], counts[good], fits[good]


def _plain_levels(
    ordered: np.ndarray,
    counts: np.ndarray,
    fits: np.ndarray,
    settings: FitSettings,
    query: LevelQuery,
) -> np.ndarray:
    chances = np.array(query.annual_probabilities or 1 / np.array(query.periods))
    variates, corrected = -np.log(-np.log1p(-chances)), query.interval != "profile"
    scores = normal_score(query.confidence) * np.array([-1.0, 1.0])
    with_prior = "penalised" if settings.estimator == "penalised" else "robust"
    limits, predictive = (
        np.empty((len(fits), variates.size, 2)),
        np.empty((len(fits), variates.size)),
    )
    for cell, (location, scale, shape, _, status, censored, *prior) in enumerate(fits.tolist()):
        rows, theta, centre, spread = optimise.standardise(ordered[cell, : counts[cell]], GEV)
        rows = censor_smallest(rows, int(censored))
        likelihood = Likelihood(rows, optimise.OWNERS, optimise.ALL_FREE, GEV, 1.0, tuple(prior))
        theta[:] = (location - centre) / spread, math.log(scale / spread), shape
        estimator = with_prior if status == optimise.USED_PENALTY else "mle"
        found = estimator_limits(likelihood, theta, estimator, corrected, variates, False, scores)
        limits[cell] = centre + spread * found
        nodes = posterior_nodes(likelihood, theta)
        predictive[cell] = centre + spread * mixture_levels(nodes, GEV, False, variates)
    levels = gev_value(-variates, *fits.T[:3, :, None])
    table = np.dstack([with_estimates(levels, limits), np.fmax(predictive, levels)])
    least = np.fmin.reduce(settings.sign * ordered, axis=1)
    least = least[:, None, None] if has_floor(settings, None) else -math.inf
    return in_own_sign(table, settings.sign, least)


def fit_singly(
    values: np.ndarray, times: np.ndarray | None, settings: FitSettings, done: np.ndarray
) -> Iterator[tuple[int, Fit | int]]:
    """Each remaining cell with its fit, or with the status that says why it has none."""
    for cell in np.setdiff1d(np.arange(len(values)), done):
        row = values[cell].astype(np.float64)
        known = row[~np.isnan(row)]
        if not known.size or (known.size > 1 and known.min() == known.max()):
            yield cell, _CONSTANT if known.size else _MISSING
            continue
        try:
            row = without_codes(row, [*find_codes(row, in_memory=True).missing])  # such as -999
            row = as_series(row).values
            series = Series(row[~np.isnan(row)] if times is None else row, times)
            yield cell, fit_series(series, settings)
        except InputError as error:
            yield cell, _TOO_FEW if str(error).startswith("too few") else _FAILED
