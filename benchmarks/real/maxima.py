"""Annual maxima: fit a random 25 or 40 years of each long record, and score on the others."""

from collections.abc import Iterator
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


def trials(records: Records, size: int, splits: int, rng: np.random.Generator) -> Iterator[Trial]:
    for name, maxima in records.items():
        for _ in range(splits):
            fitted, held_out = np.split(rng.permutation(maxima), [size])
            default = tailrace.fit(fitted, observations_per_year=1).return_level(PERIODS)
            levels = {
                "level": default.level,
                "predictive_level": default.predictive_level,
                "ci_lower": default.ci_lower,
            }
            yield Trial(name, fitted, held_out, levels | textbook_levels(fitted), maxima.mean())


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
