"""Generators of spatial fields: accuracy of their dependence and storm sizes, and speed.

    python -m benchmarks.fields recovery
    python -m benchmarks.fields maxima --data FOLDER [--seeds 1]
    python -m benchmarks.fields swiss --data FOLDER
    python -m benchmarks.fields storms --data FOLDER

The studies read `fields/` in the data folder. Times are CPU seconds.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tailrace
from tailrace.bundle.fields.grid import positions
from tailrace.dependence.max_stable import (
    BrownResnick,
    chi_of_maxima,
    fit_brown_resnick,
    rank_shares,
    simulate_max_stable,
)
from tailrace.evaluate.field_simulators import winter_rain
from tailrace.tasks.train import draft

YEARS = 50
DRAWS = 10_000


def recovery(seeds: int) -> None:
    truth, found = BrownResnick(range=3.0, smoothness=1.2, ratio=0.5, angle=30.0), []
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        places = random.uniform(0, 10, (60, 2))
        maxima = simulate_max_stable(truth.variogram(places[:, None] - places), YEARS, random)
        found.append(fit_brown_resnick(maxima, places))
    table = pd.DataFrame(found).agg(["mean", "std"])
    table.loc["truth"] = truth
    print(f"{seeds} records of {YEARS} years at 60 stations\n{table.round(3)}")


def chis(maxima: np.ndarray, pairs: np.ndarray) -> dict[str, np.ndarray]:
    """Pairwise chi by the madogram, which assumes max-stability, and from joint exceedances."""
    found, shares = {"madogram": chi_of_maxima(maxima, pairs)}, rank_shares(maxima)
    for level in (0.9, 0.95):
        beyond = (shares > level).astype(np.float32)
        both = beyond.T @ beyond
        counts = both.diagonal()
        found[f"chi({level})"] = (2 * both / (counts + counts[:, None]))[tuple(pairs.T)]
    return found


def maxima(folder: Path, seeds: int) -> None:
    record = tailrace.read(folder / "fields/evtgan_europe_annual_max.nc")["pr"].load()
    rows, errors = record.to_numpy().reshape(len(record), -1), []
    every = np.column_stack(np.triu_indices(rows.shape[1], 1))
    pairs = every[np.random.default_rng(0).choice(len(every), 10_000, replace=False)]
    for seed in range(seeds):
        used = np.arange(len(rows)) // YEARS == seed
        truth, drawn = chis(rows[~used], pairs), {"resampling": rows[used]}
        for name, options in (("evtgan", {}), ("evtgan, untrained", {"steps": 1})):
            model = draft(record[used], task="scenario", method="evtgan", seed=seed, **options)
            drawn[name] = model.sample(DRAWS, seed=1).to_numpy()[:, : rows.shape[1]]
        process = draft(record[used], task="scenario", method="brown-resnick")
        drawn["brown-resnick"] = process.simulate(DRAWS, seed=1).to_numpy().reshape(DRAWS, -1)
        for name, values in drawn.items():
            for measure, found in chis(values, pairs).items():
                error, close = np.abs(found - truth[measure]), truth["madogram"] > 0.2
                errors.append((name, measure, error.mean(), error[close].mean()))
    columns = ["method", "measure", "all pairs", "chi above 0.2"]
    table = pd.DataFrame(errors, columns=columns).pivot_table(index="method", columns="measure")
    print(f"Mean absolute error of chi against the other years\n{table.round(3).to_string()}")


def swiss(folder: Path) -> None:
    frame, stations = (
        tailrace.read(folder / f"fields/swiss_{name}.csv")
        for name in ("summer_max_rain", "stations")
    )
    pairs = np.column_stack(np.triu_indices(frame.shape[1], 1))
    observed = chi_of_maxima(frame.to_numpy(), pairs)
    for anisotropic in (False, True):
        options = {"method": "brown-resnick", "coordinates": stations, "anisotropic": anisotropic}
        model = draft(frame, task="scenario", **options)
        places, process = positions(model.grid), BrownResnick(**dict(model.storms.variogram))
        offsets = places[pairs[:, 0]] - places[pairs[:, 1]]
        table = pd.DataFrame({"observed": observed, "fitted": process.chi(offsets)})
        print(process, model, sep="\n")
        print(f"mean absolute error by pair {table.diff(axis=1).abs().mean().fitted:.3f}")
        print(
            table.groupby(pd.cut(np.hypot(*offsets.T), [0, 10, 20, 40, 60, 150])).mean().round(3).T
        )


def seconds(work, *arguments, **options):
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def storms(folder: Path) -> None:
    def read(name: str):
        return tailrace.read(folder / f"fields/{name}_iberia_daily_djf_1983_2002.nc")["pr"].load()

    racmo = read("racmo")
    for method in ("eta-flow", "evtgan", "brown-resnick"):
        model, training = seconds(
            tailrace.train, racmo, task="scenario", method=method, device="cpu"
        )
        (first, cold), (_, warm) = (seconds(model.sample, 100, seed, period=100) for seed in (1, 2))
        print(
            f"{method} on 28 x 30 cells: training {training:.0f} s, 100 storms {cold:.2f} s, again "
            f"{warm:.2f} s; 100-year peak {first.attrs['level']:.0f}; {model}",
            flush=True,
        )
    fit = tailrace.fit_gpd(racmo.max(("rlat", "rlon")).to_series()).return_level(100)
    print(f"fit_gpd of its daily peaks: {fit.level:.0f} ({fit.ci_lower:.0f} to {fit.ci_upper:.0f})")

    print("Simulated rain, against 1,000 other winters: medians of storms past the 10-year level")
    record, other = winter_rain(20, 16, seed=0), winter_rain(1000, 16, seed=1)
    peaks = other.max(("lat", "lon"))
    coarse = record.coarsen(lat=2, lon=2).mean()
    cases = {
        "20 winters": draft(record, task="scenario"),
        "180 days, with the true law": draft(
            record[:180], task="scenario", unlabelled=coarse, reference=peaks.to_numpy()
        ),
    }
    worst = other[np.argsort(peaks.to_numpy())[-100:]]
    for name, model in cases.items():
        found = model.to_xarray(model.sample(1000, seed=1, period=10))
        true = model.to_xarray(model.encoder.table(worst))
        medians = (
            f"{k} {found[k].median():,.0f} ({true[k].median():,.0f})"
            for k in ("peak", "area", "total")
        )
        print(f"  {name}:", *medians, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["recovery", "maxima", "swiss", "storms"])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    if arguments.study == "recovery":
        recovery(arguments.seeds or 40)
    elif arguments.data is None:
        parser.error(f"{arguments.study} needs --data")
    elif arguments.study == "maxima":
        maxima(arguments.data, arguments.seeds or 1)
    else:
        {"swiss": swiss, "storms": storms}[arguments.study](arguments.data)


if __name__ == "__main__":
    main()
