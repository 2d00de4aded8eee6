"""Labelled windows found, and points flagged outside them, on NAB streams beside libspot.

python -m benchmarks.streams.nab --data FOLDER

FOLDER/anomaly/streams holds the streams (timestamp, value) and windows.csv (file, start, end).
Both detectors keep their defaults at a rate of 0.001, and neither is scored on the first points,
on which libspot calibrates.
"""

import argparse
from pathlib import Path

import libspot
import numpy as np
import pandas as pd

import tailrace


def libspot_flags(values: np.ndarray, calibration: int, tail: str) -> np.ndarray:
    flags = np.zeros(values.size, bool)
    sides = {"upper": [0], "both": [0, 1]}[tail]
    for low in sides:
        spot = libspot.Spot(1e-3 / len(sides), low=low)
        spot.fit(values[:calibration].tolist())
        flags[calibration:] |= [spot.step(x) == libspot.ANOMALY for x in values[calibration:]]
    return flags


def score(flags: np.ndarray, windows: list[np.ndarray]) -> list[int]:
    false = flags & ~np.any(windows, axis=0)
    runs = np.count_nonzero(np.diff(false.astype(int), prepend=0) == 1)
    return [sum(flags[window].any() for window in windows), false.sum(), runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--calibration", type=int, default=1000)
    arguments = parser.parse_args()
    folder = arguments.data / "anomaly" / "streams"
    labels = pd.read_csv(folder / "windows.csv", parse_dates=["start", "end"])
    for tail in ("upper", "both"):
        rows = {}
        for name, spans in labels.groupby("file"):
            series = tailrace.read(folder / name)["value"]
            times, values = series.index, series.to_numpy()
            windows = [(times >= span.start) & (times <= span.end) for span in spans.itertuples()]
            flags = [
                tailrace.Stream(tail=tail).observe(values, times).anomaly,
                tailrace.Stream(tail=tail).observe(values).anomaly,
                libspot_flags(values, arguments.calibration, tail),
            ]
            scored = np.arange(values.size) >= arguments.calibration
            rows[name[:22]] = [len(windows), *np.ravel([score(f & scored, windows) for f in flags])]
        detectors, counts = ["tailrace", "without times", "libspot"], ["found", "false", "runs"]
        columns = [("", "windows"), *((who, what) for who in detectors for what in counts)]
        table = pd.DataFrame.from_dict(rows, "index", columns=pd.MultiIndex.from_tuples(columns))
        table.loc["all"] = table.sum()
        print(f"\ntail={tail}\n{table.to_string()}")


if __name__ == "__main__":
    main()
