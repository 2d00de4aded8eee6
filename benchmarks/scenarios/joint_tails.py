"""Scenario methods against known joint tails: 10,000 rows with Student margins.

python -m benchmarks.scenarios.joint_tails                       # auto, beside the Gaussian copula
python -m benchmarks.scenarios.joint_tails --methods all --columns 5 --seeds 2
"""

import argparse
import time
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tailrace.evaluate.calibration import chi
from tailrace.tasks import scenario
from tailrace.tasks.train import draft
from testbed.scenario_baselines import Plain, real_nvp, vae
from testbed.simulators.copulas import TRUTHS, with_margins

ROWS, DRAWS, PIECE = 10_000, 1_000_000, 20_000
LEVEL, RARITY = 0.999, 1e-4
PLAIN = {"plain flow": real_nvp, "plain VAE": vae(0.0)}


class Tails(NamedTuple):
    upper: np.ndarray
    lower: np.ndarray
    """Upper-tail and lower-tail chi of every pair of columns."""
    level: float
    """The level that the sum of a row exceeds with probability `RARITY`."""


def tails_of(rows: np.ndarray) -> Tails:
    pairs, level = np.triu_indices(rows.shape[1], 1), np.quantile(rows.sum(axis=1), 1 - RARITY)
    rows = np.asfortranarray(rows, dtype=np.float32)
    return Tails(chi(rows, LEVEL)[pairs], chi(-rows, LEVEL)[pairs], float(level))


@cache
def truth(name: str, columns: int) -> Tails:
    random = np.random.default_rng(2**32)
    pieces = [with_margins(TRUTHS[name](PIECE, columns, random)) for _ in range(DRAWS // PIECE)]
    return tails_of(np.vstack(pieces))


def generated(rows: np.ndarray, method: str, seed: int) -> tuple[np.ndarray, float]:
    options: dict[str, Any] = {"radius": "gauge"} if method == "spar gauge" else {}
    start = time.process_time()
    if method in PLAIN:
        plain = Plain(PLAIN[method], rows, seed)
        seconds = time.process_time() - start
        return plain.sample(DRAWS), seconds
    model = draft(rows, task="scenario", method=method.split()[0], seed=seed, **options)
    seconds = time.process_time() - start
    return model.sample(DRAWS, seed).to_numpy(), seconds


def errors(name: str, columns: int, method: str, seed: int) -> dict[str, object]:
    rows = with_margins(TRUTHS[name](ROWS, columns, np.random.default_rng([seed, columns])))
    drawn, seconds = generated(rows, method, seed)
    found, true = tails_of(drawn), truth(name, columns)
    return {
        "truth": name,
        "columns": columns,
        "method": method,
        "chi": np.abs(found.upper - true.upper).mean(),
        "lower chi": np.abs(found.lower - true.lower).mean(),
        "level": abs(found.level / true.level - 1),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["auto", "gaussian-copula"])
    parser.add_argument("--truths", nargs="+", default=list(TRUTHS), choices=list(TRUTHS))
    parser.add_argument("--columns", nargs="+", type=int, default=[2, 5, 10, 30])
    parser.add_argument("--seeds", type=int, default=5)
    asked = parser.parse_args()
    methods = asked.methods
    if methods == ["all"]:
        tabular = [method.name for method in scenario.FAMILY.methods]
        methods = [*tabular, "spar gauge", *PLAIN]
    runs = pd.DataFrame(
        errors(name, columns, method, seed)
        for name in asked.truths
        for columns in asked.columns
        for method in methods
        for seed in range(asked.seeds)
    )
    for figure in ("chi", "lower chi", "level", "seconds"):
        table = runs.pivot_table(figure, ["method", "columns"], "truth", sort=False)
        print(f"\nMean {figure if figure == 'seconds' else f'error of {figure}'}")
        print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
