"""Fit the model with which `GapFiller` imputes missing values, and measure its effect on scores."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.cluster.vq import kmeans2

from tailrace.bundle.manifest import Column
from tailrace.tasks.anomaly.gaps import GapFiller
from tailrace.tasks.anomaly.schema import GapModel

_MOST_ROWS = 10_000
_MOST_CENTRES = 16
_MOST_FACTORS = 64
_MOST_LEVELS = 32
# Centres and levels are in the manifest, which anyone may read, so each stands for many rows.
_FEWEST_ROWS = 20
_WILD = 5.0
_LEAST_NOISE = 1e-4
_DIGITS = 5
_QUANTILES_COMPARED = (0.9, 0.98)
_HARMLESS = 1.2


def fit_gaps(rows: np.ndarray, columns: Sequence[Column], random: np.random.Generator) -> GapModel:
    rows = rows[random.permutation(len(rows))[:_MOST_ROWS]].astype(np.float64)
    complete = ~np.isnan(rows).any(axis=1)
    if complete.sum() >= max(10 * len(columns), len(rows) / 10, 2 * _FEWEST_ROWS):
        rows = rows[complete]
    categorical = np.array([column.kind == "category" for column in columns])
    # Outlying rows are rescaled whole. Clipping each value would distort the correlations.
    largest = np.nan_to_num(np.abs(rows[:, ~categorical])).max(axis=1, initial=_WILD)
    tame = np.where(categorical, rows, rows * (_WILD / largest[:, None]))
    overall = _centre(tame, categorical, np.zeros(len(columns)))

    def offsets_from(centres: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.where(categorical, np.abs(np.sign(tame - centres)), tame - centres))

    groups = _groups(offsets_from(overall), random)
    centres = np.array([_centre(tame[group], categorical, overall) for group in groups])
    own = np.tile(overall, (len(rows), 1))
    for group, centre in zip(groups, centres, strict=True):
        own[group] = centre
    offsets, seen = offsets_from(own), 1.0 - np.isnan(rows)
    covariance = offsets.T @ offsets / np.maximum(seen.T @ seen, 1)

    variances, directions = np.linalg.eigh(covariance * np.outer(~categorical, ~categorical))
    count = max(1, min(_MOST_FACTORS, (~categorical).sum()))
    # Without complete rows, a negative variance shows how far the covariances are from exact.
    floor = max(np.abs(variances[:-count]).max(initial=0), -3 * variances[0])
    loadings = directions[:, -count:] * np.sqrt(np.maximum(variances[-count:] - floor, 0))
    noise = np.maximum(covariance.diagonal() - np.square(loadings).sum(axis=1), floor)
    return GapModel(
        centres=centres.round(_DIGITS).tolist(),
        shares=[len(group) / len(rows) for group in groups],
        loadings=loadings.round(_DIGITS).tolist(),
        noise=np.maximum(noise, _LEAST_NOISE).round(_DIGITS).tolist(),
        categorical=categorical.tolist(),
        levels=[[] if coded else _levels(v) for coded, v in zip(categorical, rows.T, strict=True)],
    )


def with_each_gap(rows: np.ndarray, model: GapModel) -> np.ndarray:
    """Each row once for each column, with that column's value replaced as a gap would be."""
    blanked = np.where(np.eye(rows.shape[1], dtype=bool), np.nan, rows[:, None])
    blanked = blanked.reshape(-1, rows.shape[1])
    GapFiller(model).fill(blanked)
    return blanked


def discounts(scores: np.ndarray, with_gap: np.ndarray) -> list[float]:
    """For each column, the factor by which a gap in it inflates the scores of ordinary rows."""
    usual = np.maximum(np.quantile(scores, _QUANTILES_COMPARED), 1)
    factors = (np.quantile(with_gap, _QUANTILES_COMPARED, axis=0).T / usual).max(axis=1)
    return np.where(factors > _HARMLESS, factors, 1).astype(np.float64).round(2).tolist()


def _levels(values: np.ndarray) -> list[float]:
    """The values of a discrete column."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    common = counts >= _FEWEST_ROWS
    discrete = common.sum() <= _MOST_LEVELS and counts[common].sum() >= 0.9 * counts.sum()
    return distinct[common].tolist() if discrete else []


def _centre(rows: np.ndarray, categorical: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The commonest category of each categorical column, and the mean of the others."""
    centre = otherwise.copy()
    for at, values in enumerate(rows.T):
        if len(seen := values[~np.isnan(values)]):
            centre[at] = np.bincount(seen.astype(int)).argmax() if categorical[at] else seen.mean()
    return centre


def _groups(points: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    count = min(_MOST_CENTRES, max(1, len(points) // (2 * _FEWEST_ROWS)))
    with warnings.catch_warnings(action="ignore"):  # Tied rows leave some clusters empty.
        nearest = kmeans2(points, count, minit="points", rng=random)[1]
    groups = [np.flatnonzero(nearest == at) for at in range(count)]
    return [group for group in groups if len(group) >= _FEWEST_ROWS]
