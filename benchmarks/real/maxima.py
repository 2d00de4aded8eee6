"""Annual maxima: fit a random 25 or 40 years of each long record, and score on the others."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import tailrace
from benchmarks.real.scores import PERIODS, Trial, print_scores, print_worst
from tailrace.tails.distributions.likelihood import GEV, LOGISTIC
from tailrace.tails.distributions.lmoments import from_lmoments, sample_lmoments

SIZES = (25, 40)
FEWEST_YEARS = 50
TEXTBOOK = ["GEV, L-moments", "GLO, L-moments", "log-Pearson III"]
Records = dict[str, np.ndarray]


def stations(path: Path, by: str = "station") -> Records:
    table = pd.read_csv(path, dtype={by: str}).dropna(subset="flow")
    flows = {name: rows["flow"].to_numpy(float) for name, rows in table.groupby(by)}
    return {name: flow for name, flow in flows.items() if flow.size >= FEWEST_YEARS}


def flood_records(folder: Path) -> dict[str, Records]:
    records = folder / "records"
    potomac = pd.read_csv(folder / "univariate" / "potomac_peak_flow.csv")["peak_cfs"]
    return {
        "UK": stations(records / "uk_annual_peaks.csv.gz"),
        "Atlantic": stations(records / "atlantic_annual_peaks.csv"),
        "US": stations(records / "us_annual_peaks.csv")
        | stations(records / "bulletin17c_examples.csv", "river")
        | {"potomac": potomac.to_numpy(float)},
    }


def other_records(folder: Path) -> dict[str, Records]:
    """Lows are negated."""

    def column(name: str) -> np.ndarray:
        return (
            pd.read_csv(folder / "univariate" / f"{name}.csv").iloc[:, 1].dropna().to_numpy(float)
        )

    seas = ("portpirie", "fremantle", "venice_rlargest", "battery_annual_max")
    rain = pd.read_csv(folder / "fields" / "swiss_summer_max_rain.csv", index_col=0)
    return {
        "Sea levels": {name: column(name) for name in seas}
        | {"battery_annual_min": -column("battery_annual_min")},
        "Temperatures": {"oxford_tmax": column("oxford_tmax")},
        "Swiss rain": {name: rain[name].dropna().to_numpy(float) for name in rain},
    }


def textbook_levels(sample: np.ndarray) -> dict[str, np.ndarray]:
    """Log-Pearson III is by the moments of the positive values, allowing for the share of zeros."""
    levels = []
    for family, variates in (
        (GEV, -np.log(-np.log1p(-1 / PERIODS))),
        (LOGISTIC, np.log(PERIODS - 1)),
    ):
        location, log_scale, shape = from_lmoments(family, *sample_lmoments(sample[None]))[0]
        levels.append(location + np.exp(log_scale) * stats.boxcox(np.exp(variates), shape))
    logs = np.log(sample[sample > 0])
    skew = stats.skew(logs, bias=False)
    factors = stats.pearson3.isf(sample.size / logs.size / PERIODS, skew)
    levels.append(np.exp(logs.mean() + logs.std(ddof=1) * factors))
    return dict(zip(TEXTBOOK, levels, strict=True))


def trials(
    records: Records,
    size: int,
    splits: int,
    rng: np.random.Generator,
    unit: Callable[[np.ndarray], float] = np.mean,
) -> Iterator[Trial]:
    for name, maxima in records.items():
        for _ in range(splits):
            fitted, held_out = np.split(rng.permutation(maxima), [size])
            default = tailrace.fit(fitted, observations_per_year=1).return_level(PERIODS)
            named = tailrace.fit_gev(fitted).return_level(PERIODS)
            levels = {
                "level": default.level,
                "predictive_level": default.predictive_level,
                "ci_lower": default.ci_lower,
                "fit_gev, level": named.level,
                "fit_gev, predictive_level": named.predictive_level,
            }
            yield Trial(name, fitted, held_out, levels | textbook_levels(fitted), unit(maxima))


def floods(folder: Path, splits: int, rng: np.random.Generator) -> None:
    """The default's priors were chosen on every other station, from the first; not on the rest."""
    everything = []
    for region, records in flood_records(folder).items():
        for size in SIZES:
            repeats = splits if len(records) > 100 else 5 * splits
            found = list(trials(records, size, repeats, rng))
            print_scores(f"{region}, {size} years", found, TEXTBOOK)
            if region != "US":
                untouched = set(list(records)[1::2])
                half = [trial for trial in found if trial.record in untouched]
                print_scores(f"{region}, {size} years, untouched half", half, TEXTBOOK)
            everything += [trial._replace(record=f"{region} {trial.record}") for trial in found]
    print_worst(everything, "predictive_level")


def other_maxima(folder: Path, splits: int, rng: np.random.Generator) -> None:
    """Maxima that are no floods. Their zero means little, so losses are in standard deviations."""
    everything = []
    for kind, records in other_records(folder).items():
        for size in SIZES:
            repeats = splits if len(records) > 10 else 10 * splits
            found = list(trials(records, size, repeats, rng, np.std))
            print_scores(f"{kind}, {size} years", found, TEXTBOOK)
            everything += found
    print_worst(everything, "predictive_level")
