"""Quantile models on real data, and on the EVA 2023 challenge.

python -m benchmarks.quantiles.real_data --data FOLDER [--only eva,danube,wages,stocks]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import tailrace
from tailrace.evaluate.calibration import count_band
from tailrace.tasks.quantile.backtest.refits import backtest
from tailrace.tasks.train import draft

FIRST_DAYS = 1000


def verdict(count: int, rows: int, rate: float) -> str:
    low, high = count_band(rows, rate)
    inside = "inside" if low <= count <= high else "OUTSIDE"
    return f"{count} of {rows:,}, {rows * rate:.1f} expected, {inside} {low:.0f} to {high:.0f}"


def eva(data: Path) -> None:
    folder = data / "regression"
    frame = pd.read_csv(folder / "eva2023_amaurot_train.csv.gz")
    rows = pd.read_csv(folder / "eva2023_amaurot_test.csv")
    truth = pd.read_csv(folder / "eva2023_amaurot_test_truth.csv")["q9999"].to_numpy()[:, None]
    for method, seed in [*(("auto", seed) for seed in range(3)), ("unconditional", 0)]:
        model = draft(frame, task="quantile", target="Y", method=method, seed=seed)
        answer = model.answer(rows, 0.9999, confidence=0.95)
        error = np.sqrt(np.mean((answer["quantiles"] - truth) ** 2))
        covered = np.mean((answer["ci_lower"] <= truth) & (truth <= answer["ci_upper"]))
        print(f"EVA 2023, {method}, seed {seed}: RMSE {error:.1f}, intervals cover {covered:.0%}")


def danube(data: Path) -> None:
    flows = tailrace.read(data / "regression" / "danube_daily_8_gauges.csv.gz")
    later = flows.index.year > 1970
    for gauge in flows:
        model = draft(flows[~later], task="quantile", target=gauge, horizon=1)
        passed = (flows[gauge].to_numpy() > model.quantiles(flows, 0.999)[:, 0])[later]
        # A flood is one event, so a block of a week counts once.
        blocks = passed[: len(passed) // 7 * 7].reshape(-1, 7).any(axis=1)
        print(f"Danube {gauge}, days: {verdict(passed.sum(), len(passed), 0.001)}")
        print(f"Danube {gauge}, weeks: {verdict(blocks.sum(), len(blocks), 1 - 0.999**7)}")


def wages(data: Path) -> None:
    frame = pd.read_csv(data / "regression" / "census1980_wages.csv.gz").drop(columns="logwk")
    random = np.random.default_rng(0)
    frame = frame.assign(**{f"noise{at}": random.uniform(-1, 1, len(frame)) for at in range(10)})
    half = random.permutation(len(frame)) % 2 == 0
    for old, new in ((frame[half], frame[~half]), (frame[~half], frame[half])):
        levels = draft(old, task="quantile", target="wage").quantiles(new, [0.99, 0.999])
        for rate, level in zip((0.01, 0.001), levels.T, strict=True):
            print(f"Wages above {1 - rate:g}: {verdict((new.wage > level).sum(), len(new), rate)}")


def stocks(data: Path) -> None:
    returns = tailrace.read(data / "multivariate" / "sp500_20_log_returns.csv.gz").mean(axis=1)
    frame, start = returns.to_frame("return"), FIRST_DAYS / len(returns)
    for method, refits in (("garch-gpd", 29), ("auto", 10)):
        found = backtest(frame, method=method, tail="lower", start=start, refits=refits)
        (test,) = found.summary["tests"]
        years = pd.Series(test["breaches_by_year"])
        print(
            f"Value at risk, {method}: {verdict(test['breaches'], found.summary['rows'], 0.01)}; "
            f"at most {years.max()} a year ({years.idxmax()}), {years['2008']} in 2008; p = "
            f"{test['kupiec']['p_value']:.2f} (Kupiec), "
            f"{test['christoffersen']['p_value']:.2f} (Christoffersen)"
        )
    losses, breaches = -returns.to_numpy(), 0
    for day in np.flatnonzero(returns.index.year == 2008):
        past = losses[day - FIRST_DAYS : day]
        threshold = np.quantile(past, 0.9)
        shape, _, scale = stats.genpareto.fit(past[past > threshold] - threshold, floc=0)
        breaches += losses[day] > stats.genpareto.isf(0.1, shape, threshold, scale)
    print(f"Value at risk, a plain GPD of the last {FIRST_DAYS:,} days: {breaches} in 2008")


def main() -> None:
    studies = {study.__name__: study for study in (eva, danube, wages, stocks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", default=",".join(studies))
    arguments = parser.parse_args()
    for name in arguments.only.split(","):
        studies[name](arguments.data)


if __name__ == "__main__":
    main()
