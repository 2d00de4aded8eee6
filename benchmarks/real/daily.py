"""Daily records: fit a random 25 or 40 years, and score on the other years' most extreme days."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import tailrace
from benchmarks.real.maxima import SIZES, TEXTBOOK, textbook_levels
from benchmarks.real.scores import PERIODS, Trial, print_scores, print_worst
from tailrace.tails.levels import Levels
from tailrace.tails.records.record import YEAR

QUANTILES = (0.95, 0.98, 0.99, 0.995)
FIXED = [f"threshold at {quantile:.1%}, mle" for quantile in QUANTILES]
FEWEST_HELD_OUT = 4
LOW_SIZES = (10, 25, 40)
LOWS = ["peaks", "annual minima, GEV"]
Records = dict[str, pd.Series]
Methods = Callable[[pd.Series, np.ndarray], dict[str, np.ndarray]]


def columns(path: Path) -> Records:
    table = pd.read_csv(path, index_col=0, parse_dates=True)
    return {f"{path.name.split('_')[0]} {name}": column for name, column in table.items()}


def rivers(folder: Path) -> Records:
    return columns(folder / "regression" / "danube_daily_8_gauges.csv.gz")


def daily_records(folder: Path) -> dict[str, Records]:
    rain = columns(folder / "records" / "miami_rain_and_water_level.csv.gz")
    for name in ("fort_collins_precip", "sw_england_rain", "maiquetia_rain"):
        rain |= columns(folder / "univariate" / f"{name}.csv")
    returns = columns(folder / "multivariate" / "sp500_20_log_returns.csv.gz")
    return {
        "Danube flows": rivers(folder),
        "Rain and surge": rain,
        "Colorado summer rain": columns(folder / "regression" / "colorado_daily_precip.csv.gz"),
        "Stock losses": {name: -column for name, column in returns.items()},
    }


def trials(
    records: Records, size: int, splits: int, rng: np.random.Generator, methods: Methods
) -> Iterator[Trial]:
    """The fitted years are laid end to end. Years less than 80% observed are left out."""
    for name, days in records.items():
        years = days.groupby(days.index.year)
        maxima = years.max()[years.count() >= 0.8 * years.count().max()]
        for _ in range(splits if maxima.size >= size + FEWEST_HELD_OUT else 0):
            fitted, held_out = np.split(rng.permutation(maxima.index), [size])
            own = maxima[fitted].to_numpy()
            moves = np.round((fitted.min() + np.arange(size) - np.sort(fitted)) * YEAR)
            parts = map(years.get_group, np.sort(fitted))
            joined = [part.shift(int(move), "D") for part, move in zip(parts, moves, strict=True)]
            levels = methods(pd.concat(joined), own)
            yield Trial(name, own, maxima[held_out].to_numpy(), levels, abs(maxima.mean()))


def levels_of(days: pd.Series, **settings: object) -> Levels:
    return tailrace.fit(days, **settings).return_level(annual_probabilities=1 / PERIODS)


def high_levels(days: pd.Series, maxima: np.ndarray) -> dict[str, np.ndarray]:
    default = levels_of(days)
    levels = {"level": default.level, "predictive_level": default.predictive_level}
    for name, quantile in zip(FIXED, QUANTILES, strict=True):
        levels[name] = levels_of(days, threshold=days.quantile(quantile), estimator="mle").level
    annual = tailrace.fit(maxima, observations_per_year=1).return_level(PERIODS)
    return levels | {"annual maxima, default": annual.level} | textbook_levels(maxima)


def thresholds(folder: Path, splits: int, rng: np.random.Generator) -> None:
    """The automatic threshold, beside fixed quantiles and annual maxima."""
    everything = []
    for group, records in daily_records(folder).items():
        for size in SIZES:
            repeats = splits if len(records) <= 10 else max(1, splits // 4)
            if found := list(trials(records, size, repeats, rng, high_levels)):
                print_scores(f"{group}, {size} years", found, FIXED + TEXTBOOK)
                everything += found
    print_worst(everything, "predictive_level")


def low_levels(negated: pd.Series, maxima: np.ndarray) -> dict[str, np.ndarray]:
    """Lows are negated, so that they are scored as highs are."""
    default = levels_of(-negated, tail="lower")
    annual = {"tail": "lower", "observations_per_year": 1}
    return {
        "level": -default.level,
        "predictive_level": -default.predictive_level,
        "annual minima, robust": -levels_of(-maxima, **annual).level,
        "peaks": -levels_of(-negated, tail="lower", distribution="gpd").level,
        "annual minima, GEV": -levels_of(
            -maxima, distribution="gev", estimator="mle", **annual
        ).level,
    }


def low_flows(folder: Path, splits: int, rng: np.random.Generator) -> None:
    """Means of seven days. A year runs from May, so that it holds a whole dry season."""
    weekly = {
        name: -flow.rolling(7).mean().shift(-120, freq="D") for name, flow in rivers(folder).items()
    }
    for size in LOW_SIZES:
        found = list(trials(weekly, size, splits, rng, low_levels))
        print_scores(f"Danube 7-day lows, {size} years", found, LOWS)
