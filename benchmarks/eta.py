"""Eta-learning against a known truth, always on held-out inputs.

    python -m benchmarks.eta toys [--seeds 20]
    python -m benchmarks.eta downscaling --data FOLDER [--seeds 1]

`downscaling` reads the E-OBS and NCEP winters of Iberia from `fields/` in the data folder.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import tailrace
from tailrace.evaluate import fields as scores
from tailrace.evaluate.field_simulators import TOY_PEAK, toy_inputs, toy_labelled, toy_state
from tailrace.tasks.train import draft
from testbed.field_scores import sharpness, tail_error

PROBABILITIES = (0.99, 0.999)
WEIGHTS = (1e-4, 1e-2, 1, 10)
TOYS = {
    "scalar": {"target": "u1", "columns": ["x1", "x2"]},
    "state": {"target": ["u1", "u2"], "severity": [2, 0.5], "absolute": True},
}
LABELLED_DAYS = 180
FOLDS = 3
ONE_MAP = {"task": "predict", "members": 1, "sweep": False}


def toy_severity(toy: str, state: np.ndarray) -> np.ndarray:
    return np.abs(state) @ [2, 0.5] if toy == "state" else state.reshape(len(state), -1)[:, 0]


def toy_model(toy: str, seed: int, **options):
    random = np.random.default_rng(seed)
    inputs, pool = toy_labelled(100, random), toy_inputs(100_000, random)
    frame = pd.DataFrame(np.hstack([inputs, toy_state(inputs)]), columns=["x1", "x2", "u1", "u2"])
    given = {"reference": toy_severity(toy, toy_state(pool)), "unlabelled": pool, "seed": seed}
    return draft(frame, **given, **TOYS[toy], **ONE_MAP | options)


def toys(seeds: int) -> None:
    fresh = toy_inputs(300_000, np.random.default_rng(10**6))

    def worst(toy: str, predictions) -> str:
        """The largest error of each of the two quantiles."""
        true, *found = (
            np.quantile(toy_severity(toy, state), PROBABILITIES)
            for state in (toy_state(fresh), *predictions)
        )
        return "  ".join(f"{max(e, key=abs):+6.1%}" for e in (np.array(found) / true - 1).T)

    for toy in TOYS:
        print(f"{toy}: the worst error of the 0.99 and of the 0.999 quantile")
        for weight in WEIGHTS:
            model = toy_model(toy, 1, weight=weight)
            print(f"  weight {weight:<8g}", worst(toy, [model.predict(fresh)]), flush=True)
        print("  plain map      ", worst(toy, [model.predict(fresh, "plain")]))
        members = toy_model(toy, 0, members=seeds, steps=500).members(fresh).swapaxes(0, 1)
        peaks = fresh[[toy_severity(toy, state).argmax() for state in members]]
        spread, off = np.sqrt(peaks.var(axis=0).sum()), np.hypot(*(peaks - TOY_PEAK).T).mean()
        print(f"  {seeds} members     ", worst(toy, members))
        print(f"  their peaks: standard deviation {spread:.1f}, {off:.1f} from the true one")


def out_of_fold(fine: xr.DataArray, coarse: xr.DataArray, seed: int, heavier: float, **options):
    """Predict each unlabelled winter with models that saw neither its inputs nor its maxima."""
    winter = ((fine.time.dt.year + (fine.time.dt.month == 12)) % FOLDS).to_numpy()
    winter = np.where(np.arange(len(winter)) < LABELLED_DAYS, -1, winter)
    maxima = fine.max(("lat", "lon")).to_numpy()
    start = np.quantile(maxima, 0.9)
    assumed = maxima + heavier * np.maximum(maxima - start, 0)
    found = {name: np.full(fine.shape, np.nan) for name in (0, "plain")}
    for fold in range(FOLDS):
        given = {"reference": assumed[winter != fold], "unlabelled": coarse[winter != fold]}
        model = draft(fine[:LABELLED_DAYS], seed=seed, **given, **ONE_MAP, **options)
        for name, maps in found.items():
            maps[winter == fold] = model.predict(coarse[winter == fold], name)
    real = np.where(np.isnan(found[0]), np.nan, fine)[LABELLED_DAYS:]
    eta, plain = (np.where(np.isnan(real), np.nan, maps[LABELLED_DAYS:]) for maps in found.values())
    return eta, plain, real, assumed[LABELLED_DAYS:]


def compared(eta: np.ndarray, plain: np.ndarray, real: np.ndarray, maxima: np.ndarray) -> dict:
    found = {}
    for name, maps in (("eta", eta), ("plain", plain), ("real", real)):
        peaks = np.nanmax(maps, axis=(1, 2))
        spikes = sharpness(maps[np.argsort(peaks)[-len(peaks) // 20 :]])
        found[f"sharpest {name}"] = np.nanmax(spikes)
        if name != "real":
            found[f"tail {name}"] = tail_error(peaks, maxima)
            found[f"rmse {name}"] = scores.rmse(maps, real)
            found[f"ssim {name}"] = scores.ssim(maps, real)
    found["tail ratio"] = found["tail eta"] / found["tail plain"]
    for score in ("rmse", "ssim"):
        found[f"{score} change, %"] = 100 * (found[f"{score} eta"] / found[f"{score} plain"] - 1)
    return found


def downscaling(folder: Path, seeds: int) -> None:
    fine, ncep = (
        tailrace.read(folder / f"fields/{name}_iberia_daily_djf_1983_2002.nc")["pr"].load()
        for name in ("eobs", "ncep")
    )
    own = fine.coarsen(lat=4, lon=4, boundary="pad").mean()
    cases = {"coarsened": (own, 0.0), "NCEP": (ncep, 0.0), "heavier": (own, 0.5)}
    results = {}
    for name, (coarse, heavier) in cases.items():
        runs = [compared(*out_of_fold(fine, coarse, seed, heavier)) for seed in range(seeds)]
        results[name] = pd.DataFrame(runs).mean()
        print(
            name, "tail ratio by seed:", *(f"{run['tail ratio']:.2f}" for run in runs), flush=True
        )
    print(pd.DataFrame(results).sort_index().round(4))
    started = time.process_time()
    model = tailrace.train(fine[:LABELLED_DAYS], task="predict", reference=fine, unlabelled=own)
    print(f"default training with the export: {time.process_time() - started:.0f} CPU s; {model}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["toys", "downscaling"])
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    if arguments.study == "toys":
        toys(arguments.seeds or 20)
    elif arguments.data is None:
        parser.error("downscaling needs --data")
    else:
        downscaling(arguments.data, arguments.seeds or 1)


if __name__ == "__main__":
    main()
