"""Time and memory of training and querying the default quantile model.

python -m benchmarks.quantiles.speed [--sizes 10000x10,100000x50,1000000x50]

Each size runs in a process of its own, to isolate its peak memory, which includes the data.
"""

import argparse
import resource
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import tailrace
from testbed.simulators.regression import REGRESSIONS

NEW_ROWS = 100_000


def measure(size: str) -> dict[str, float]:
    rows, columns = map(int, size.split("x"))
    random, truth = np.random.default_rng(0), REGRESSIONS["bump"]
    x, y = truth.sample(rows, columns, random)
    frame, started = pd.DataFrame(x, copy=False).assign(y=y), time.process_time()
    model = tailrace.train(frame, task="quantile", target="y", device="cpu")
    trained = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    new = truth.sample(NEW_ROWS, columns, random)[0]

    def seconds(count: int, number: int) -> float:
        timer = timeit.Timer(lambda: model.quantiles(new[:count], [0.999]), timer=time.process_time)
        return min(timer.repeat(5, number)) / number

    errors = model.quantiles(new, [0.999]) - truth.quantiles(new, [0.999])
    return {
        "train, CPU s": trained,
        "peak GB": peak / 1e9,
        "rows/s": NEW_ROWS / seconds(NEW_ROWS, 1),
        "1 row, us": 1e6 * seconds(1, 300),
        "graph kB": len(model.graph) / 1e3,
        "RMSE at 0.999": np.sqrt(np.mean(errors**2)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="10000x10,100000x50,1000000x50")
    sizes = parser.parse_args().sizes.split(",")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        found = pd.DataFrame(pool.map(measure, sizes), index=sizes)
    print(found.to_string(float_format="{:,.2f}".format))


if __name__ == "__main__":
    main()
