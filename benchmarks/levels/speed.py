"""CPU time of public calls, side by side with SciPy and R's evd on the same samples.

python -m benchmarks.levels.speed            # evd is left out if Rscript cannot load it
python -m benchmarks.levels.speed --large    # 10 million rows, from a CSV file to levels
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import stats

import tailrace

_ROUNDS = 5
_EVD = """
suppressMessages(library(evd))
arguments <- commandArgs(TRUE)
samples <- as.matrix(read.table(arguments[1]))
interval <- function(x) confint(profile(fgev(x, prob = 0.01), which = "quantile", conf = 0.96))
call <- switch(arguments[2], gev = fgev, gpd = function(x) fpot(x, 0), interval = interval)
each <- function() for (row in seq_len(nrow(samples))) try(call(samples[row, ]), silent = TRUE)
invisible(capture.output({each(); spent <- system.time(each())}))
cat((spent[[1]] + spent[[2]]) / nrow(samples))
"""
_LARGE = """
import json, sys, tailrace
fit = tailrace.fit(tailrace.read(sys.argv[1]))
print(json.dumps([repr(fit), *fit.return_level([10, 100]).level]))
"""


def seconds_each(call: Callable[[np.ndarray], object], samples: np.ndarray) -> float:
    call(samples[0])
    start = time.process_time()
    for sample in samples:
        call(sample)
    return (time.process_time() - start) / len(samples)


def evd_seconds_each(task: str, samples: np.ndarray) -> float:
    if not shutil.which("Rscript"):
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "time.R"), Path(folder, "samples.txt")
        script.write_text(_EVD)
        np.savetxt(table, samples)
        done = subprocess.run(["Rscript", script, table, task], capture_output=True, text=True)
    return float(done.stdout) if done.returncode == 0 else np.nan


def compare() -> None:
    rng = np.random.default_rng(0)
    maxima = stats.genextreme(-0.1, 10, 2).rvs((2000, 60), random_state=rng)
    excesses = stats.genpareto(0.1, scale=2).rvs((2000, 200), random_state=rng)
    tasks = {
        "gev": (maxima, lambda x: tailrace.fit_gev(x, estimator="mle"), stats.genextreme.fit),
        "gpd": (
            excesses,
            lambda x: tailrace.fit_gpd(x, 0, estimator="mle"),
            lambda x: stats.genpareto.fit(x, floc=0),
        ),
        "interval": (
            maxima,
            lambda x: tailrace.fit(x, observations_per_year=1).return_level(100),
            None,
        ),
    }
    for task, (samples, ours, scipy) in tasks.items():
        rounds = [
            (
                seconds_each(ours, samples),
                seconds_each(scipy, samples[:20]) if scipy else np.nan,
                evd_seconds_each(task, samples[: 200 if scipy else 10]),
            )
            for _ in range(_ROUNDS)
        ]
        own, *peers = np.median(rounds, axis=0)
        others = [
            f"{name} {seconds * 1e3:.2f} ms ({seconds / own:.0f}x)"
            for name, seconds in zip(("SciPy", "evd"), peers, strict=True)
            if seconds > 0
        ]
        print(f"{task}, n = {samples.shape[1]}: Tailrace {own * 1e6:.0f} us;", "; ".join(others))


def write_large(path: str) -> None:
    import pyarrow as pa
    from pyarrow import csv
    from scipy import signal

    size = 10_000_000
    memory = signal.lfilter([0.14], [1, -0.99], np.random.default_rng(0).standard_normal(size))
    times = np.datetime64("2000-01-01T00:00:00") + 60 * np.arange(size)
    csv.write_csv(pa.table({"time": times, "flow": np.exp(memory / 2).round(4)}), path)


def large() -> None:
    tailrace.fit_gev(np.arange(40.0) ** 2).return_level(100)  # keeps compilation out of the timings
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "flow.csv"))
        # Written by another process: a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, "-m", __spec__.name, "--write", path], check=True)
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", _LARGE, path], stdout=subprocess.PIPE
        ) as child:
            answer, usage = child.stdout.read(), os.wait4(child.pid, 0)[2]
        print(
            f"10 million rows: {time.perf_counter() - start:.1f} s, "
            f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB:",
            *json.loads(answer),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--write", help="only write the large file, to this path")
    options = parser.parse_args()
    if options.write:
        write_large(options.write)
    else:
        large() if options.large else compare()
