"""From a CSV file of annual peaks to a table of levels with intervals, by `tailrace levels --by`.

python -m benchmarks.groups [--stations 900 2500 10000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def peaks(stations: int) -> pd.DataFrame:
    """Records of 20 to 100 years, each peak dated within its water year."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(20, 101, stations)
    years = np.concatenate([np.arange(2020 - length, 2020) for length in lengths])
    starts = (years - 1970).astype("datetime64[Y]").astype("datetime64[D]")
    sizes = np.repeat(rng.lognormal(5, 1, stations), lengths)
    return pd.DataFrame(
        {
            "station": np.repeat(np.arange(1000, 1000 + stations), lengths),
            "date": starts + rng.integers(-92, 273, years.size),
            "flow": (sizes * (1 + 3 * (rng.exponential(size=years.size) ** -0.1 - 1))).round(2),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stations", type=int, nargs="+", default=[900, 2500, 10_000])
    with tempfile.TemporaryDirectory() as folder:
        source, table = Path(folder, "peaks.csv"), Path(folder, "levels.csv")
        for stations in parser.parse_args().stations:
            peaks(stations).to_csv(source, index=False)
            for periods in ["--periods", "10,100"], []:
                command = [sys.executable, "-c", "from tailrace_service.cli import main; main()"]
                command += ["levels", str(source), "--by", "station", "-o", str(table), *periods]
                start, quiet = time.perf_counter(), subprocess.DEVNULL
                _, status, used = os.wait4(
                    subprocess.Popen(command, stdout=quiet, stderr=quiet).pid, 0
                )
                assert status == 0
                print(
                    f"{stations:>7,} stations {len(pd.read_csv(table)):>7,} rows "
                    f"{time.perf_counter() - start:6.1f} s, {used.ru_utime + used.ru_stime:6.1f} s "
                    f"of CPU {used.ru_maxrss / 1024:6.0f} MB"
                )


if __name__ == "__main__":
    main()
