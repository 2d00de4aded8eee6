"""GEV fits of a grid, per cell, beside SciPy and R's evd on the same cells.

    python -m benchmarks.levels.grids [--cells 10000] [--data FOLDER]

With `--data`, also the winters-only daily grid `fields/racmo_iberia_daily_djf_1983_2002.nc`.
"""

import argparse
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import stats

import tailrace
from tailrace.tails.settings import LevelQuery

YEARS = 60
PEER_CELLS = 200
EVD = """
library(evd); cells <- as.matrix(read.table(file("stdin")))
fit <- function() apply(cells, 1, function(x) fgev(x, std.err = FALSE)$estimate)
cat(min(replicate(3, sum(system.time(fit())[1:2]))))
"""


def timed(work: Callable[[], object], repeats: int = 3) -> tuple[float, float]:
    """The least CPU time of several runs, and the most cores that one kept busy."""
    runs = []
    for _ in range(repeats):
        cpu, wall = time.process_time(), time.perf_counter()
        work()
        runs.append((time.process_time() - cpu, time.perf_counter() - wall))
    return min(cpu for cpu, _ in runs), max(cpu / wall for cpu, wall in runs)


def report(label: str, work: Callable[[], object], cells: int, repeats: int = 3) -> float:
    seconds, cores = timed(work, repeats)
    print(f"{label:<44}{1e6 * seconds / cells:>10,.1f} us a cell on {cores:.1f} cores", flush=True)
    return seconds / cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=10_000)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    values = stats.genextreme(-0.1, 30, 8).rvs((YEARS, arguments.cells), random_state=0)
    field = xr.DataArray(values, {"year": np.arange(1960, 1960 + YEARS)}, ("year", "cell"))
    some, small = values.T[:PEER_CELLS], field[:, :1000]

    def fit(grid: xr.DataArray):
        return tailrace.fit_gev(grid, dim="year", estimator="mle")

    ours = report(f"Tailrace, {arguments.cells:,} cells", lambda: fit(field).shape, arguments.cells)
    report("Tailrace, 1,000 cells", lambda: fit(small).shape, 1000)
    report("  with a 100-year level and interval", lambda: fit(small).return_level(100), 1000)
    peers = {
        "SciPy": report("SciPy", lambda: [*map(stats.genextreme.fit, some)], len(some), repeats=1)
    }
    if shutil.which("Rscript"):
        text = "\n".join(" ".join(map(str, cell)) for cell in some)
        run = subprocess.run(["Rscript", "-e", EVD], input=text, capture_output=True, text=True)
        if run.returncode == 0:
            peers["evd"] = float(run.stdout) / len(some)
            print(f"{'R evd':<44}{1e6 * peers['evd']:>10,.1f} us a cell")
    print(", ".join(f"{seconds / ours:,.0f}x {name}" for name, seconds in peers.items()))

    if arguments.data:
        daily = tailrace.read(arguments.data / "fields/racmo_iberia_daily_djf_1983_2002.nc")["pr"]
        daily, query = daily[:, :10].load(), LevelQuery(periods=(100,))
        for label, settings in (("GEV of maxima", {"distribution": "gev"}), ("automatic GPD", {})):
            report(
                f"20 daily winters, {label}, with level",
                lambda chosen=settings: (
                    tailrace.fit(daily.chunk(rlat=1), dim="time", **chosen)
                    .to_dataset(query)
                    .compute()
                ),
                daily[0].size,
                repeats=1,
            )


if __name__ == "__main__":
    main()
