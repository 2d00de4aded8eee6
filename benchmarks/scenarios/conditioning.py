"""Conditioned scenarios against brute-force rejection from the same model.

python -m benchmarks.scenarios.conditioning [--methods auto comet] [--draws 10000000]
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from tailrace.tasks.train import draft
from testbed.simulators.copulas import TRUTHS, with_margins

ROWS, COLUMNS, ASKED = 10_000, 6, 5000
Meets = Callable[[np.ndarray, float], np.ndarray]

# In `blocks`, columns 0 and 1 are independent of 2 and 3, so either pair can make a large sum.
EVENTS: dict[str, tuple[dict[str, Any], Meets]] = {
    "sum": ({"period": 2000}, lambda rows, level: rows.sum(axis=1) > level),
    "lower sum": ({"period": 2000, "tail": "lower"}, lambda rows, level: rows.sum(axis=1) < level),
    "two ways": (
        {"period": 2000, "severity": {"0": 1, "2": 1}},
        lambda rows, level: rows[:, 0] + rows[:, 2] > level,
    ),
    "max": ({"period": 2000, "severity": "max"}, lambda rows, level: rows.max(axis=1) > level),
    "both": (
        {"given": {"0": {"above": 3}, "3": {"above": 3}}},
        lambda rows, _: (rows[:, 0] > 3) & (rows[:, 3] > 3),
    ),
    "period, given": (
        {"period": 200, "given": {"5": {"below": -0.5}}},
        lambda rows, level: (rows.sum(axis=1) > level) & (rows[:, 5] < -0.5),
    ),
}


def compare(truth: str, method: str, draws: int) -> list[dict[str, Any]]:
    table = with_margins(TRUTHS[truth](ROWS, COLUMNS, np.random.default_rng(0)))
    model = draft(table, task="scenario", method=method)
    answers = {name: model.sample(ASKED, 1, **asked) for name, (asked, _) in EVENTS.items()}
    kept: dict[str, list[np.ndarray]] = {name: [] for name in EVENTS}
    for block in model.sample_blocks(draws, 2):
        for name, (_, meets) in EVENTS.items():
            kept[name].append(block[meets(block, answers[name].attrs["level"])])
    results = []
    for name, answer in answers.items():
        rows, rejected = answer.to_numpy(), np.vstack(kept[name])
        chance, error = answer.attrs["probability"], answer.attrs["probability_error"]
        counted = len(rejected) / draws
        results.append(
            {
                "truth": truth,
                "method": method,
                "event": name,
                "p": chance,
                "by rejection": counted,
                "errors apart": (chance - counted) / np.hypot(error, (counted / draws) ** 0.5),
                "largest KS": ks_2samp(rows, rejected).statistic.max(),
                "0 above 2": np.mean(rows[:, 0] > rows[:, 2]),
                "rejection's": np.mean(rejected[:, 0] > rejected[:, 2]),
                "distinct": len(np.unique(rows, axis=0)) / ASKED,
            }
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["auto"])
    parser.add_argument("--truths", nargs="+", default=["blocks", "mixed"], choices=list(TRUTHS))
    parser.add_argument("--draws", type=int, default=10_000_000)
    asked = parser.parse_args()
    runs = [
        result
        for truth in asked.truths
        for method in asked.methods
        for result in compare(truth, method, asked.draws)
    ]
    print(pd.DataFrame(runs).to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
