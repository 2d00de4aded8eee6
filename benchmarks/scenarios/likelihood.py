"""The claims of two papers: `comet` against a RealNVP, and the two forms of the tail loss.

python -m benchmarks.scenarios.likelihood [--data FOLDER] [--seeds 3]

FOLDER holds multivariate/sp500_20_log_returns.csv.gz, flight_delays.csv and danube_events.csv.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailrace.tasks.train import draft
from testbed.scenario_baselines import LikelihoodLoss, Plain, comet_log_density, real_nvp, vae
from testbed.simulators.copulas import logistic, with_margins

TABLES = {
    "stocks": "sp500_20_log_returns.csv.gz",
    "flights": "flight_delays.csv",
    "danube": "danube_events.csv",
}
TESTED_SHARE, DRAWS = 0.2, 400_000


def untied(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Jitter tied values up to halfway to their neighbours, since a point mass has no density."""
    spread = rows.copy()
    for at, values in enumerate(rows.T):
        distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
        middles = np.concatenate([distinct[:1], (distinct[1:] + distinct[:-1]) / 2, distinct[-1:]])
        drawn = random.uniform(middles[which], middles[which + 1])
        spread[:, at] = np.where(counts[which] > 1, drawn, values)
    return spread


def likelihoods(name: str, rows: np.ndarray, seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    rows = random.permutation(untied(rows, random))
    tested, training = np.split(rows, [round(TESTED_SHARE * len(rows))])
    comet = comet_log_density(draft(training, task="scenario", method="comet", seed=seed), tested)
    plain = Plain(real_nvp, training, seed).log_density(tested)
    gains = (comet - plain) / rows.shape[1]
    return {
        "table": name,
        "comet": comet.mean() / rows.shape[1],
        "RealNVP": plain.mean() / rows.shape[1],
        "gain": gains.mean(),
        "its error": gains.std() / len(gains) ** 0.5,
        "median gain": np.median(gains),
    }


def tail_losses(seed: int) -> dict[str, float]:
    """The 0.999 quantile of a VAE without margins, divided by the true one."""
    rows = with_margins(logistic(10_000, 2, np.random.default_rng(seed)))
    fits = {"none": vae(0.0), "likelihood": vae(1.0, LikelihoodLoss), "quantiles": vae(1.0)}
    true = float(with_margins(np.array(0.999)))
    return {
        name: np.quantile(Plain(fit, rows, seed).sample(DRAWS), 0.999, axis=0).mean() / true
        for name, fit in fits.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    asked = parser.parse_args()
    noise = np.random.default_rng(0).standard_normal((10_000, 11))
    tables = {"gaussian": noise[:, 1:] + noise[:, :1]}
    for name, file in TABLES.items() if asked.data else ():
        tables[name] = pd.read_csv(asked.data / "multivariate" / file).iloc[:, 1:].to_numpy(float)
    runs = pd.DataFrame(
        likelihoods(name, rows, seed)
        for name, rows in tables.items()
        for seed in range(asked.seeds)
    )
    print("Log-likelihood of test rows, by column")
    print(runs.groupby("table", sort=False).mean().to_string(float_format="{:.3f}".format))
    print("\nGenerated 0.999 quantile over the true one, by tail loss")
    print(pd.DataFrame(map(tail_losses, range(asked.seeds))).mean().round(2).to_string())


if __name__ == "__main__":
    main()
