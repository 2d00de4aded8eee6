"""What the default scenario model costs, in CPU time on one thread.

python -m benchmarks.scenarios.speed [--columns 20 200] [--truths logistic blocks]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import tailrace
from testbed.simulators.copulas import TRUTHS, with_margins

ROWS, VALUES_DRAWN, REPEATS = 10_000, 10_000_000, 3


def seconds(work: Callable[[int], object]) -> float:
    """The median CPU time over repeats. Each repeat is given its index."""
    times = []
    for repeat in range(REPEATS):
        start = time.process_time()
        work(repeat)
        times.append(time.process_time() - start)
    return float(np.median(times))


def costs(truth: str, columns: int, method: str) -> dict[str, Any]:
    rows = with_margins(TRUTHS[truth](ROWS, columns, np.random.default_rng(0)))
    start = time.process_time()
    model: Any = tailrace.train(rows, task="scenario", method=method, device="cpu")
    training, count = time.process_time() - start, VALUES_DRAWN // columns
    # Each cold query is a slightly different event, so that nothing is cached.
    cold = seconds(lambda repeat: model.sample(1000, 0, period=10_000 + repeat))
    stressed = model.sample(1000, 9, period=10_000)
    return {
        "truth": truth,
        "columns": columns,
        "method": method,
        "train s": training,
        "rows/s": count / seconds(lambda repeat: model.sample(count, repeat)),
        "1e-4 cold ms": 1000 * cold,
        "repeat ms": 1000 * seconds(lambda repeat: model.sample(1000, repeat + 1, period=10_000)),
        "error of p": stressed.attrs["probability_error"] / stressed.attrs["probability"],
        "distinct": len(stressed.drop_duplicates()) / len(stressed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["auto"])
    parser.add_argument("--truths", nargs="+", default=["logistic"], choices=list(TRUTHS))
    parser.add_argument("--columns", nargs="+", type=int, default=[20, 200])
    asked = parser.parse_args()
    runs = [
        costs(truth, columns, method)
        for truth in asked.truths
        for columns in asked.columns
        for method in asked.methods
    ]
    print(pd.DataFrame(runs).to_string(index=False, float_format="{:,.2f}".format))


if __name__ == "__main__":
    main()
