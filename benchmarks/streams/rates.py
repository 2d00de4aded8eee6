"""The realised false-alarm rate of default streams, divided by the stated rate.

python -m benchmarks.streams.rates [--alarms 2000] [--young]

Each figure pools ten streams, long enough for `--alarms` expected false alarms in all, so its
counting error is 1 / sqrt(alarms). `--young` uses many streams of 10,000 points instead.
"""

import argparse
import zlib

import numpy as np
from scipy.signal import lfilter

import tailrace

STEP = 300  # seconds, for the streams with times
DAY = 86_400 // STEP


def autoregressive(noise: np.ndarray, memory: float) -> np.ndarray:
    return lfilter([1], [1, -memory], noise)


def office_hours(steps: np.ndarray) -> np.ndarray:
    return (steps // DAY % 7 < 5) & (steps % DAY > DAY / 3) & (steps % DAY < 3 * DAY / 4)


STEADY = {
    "normal": lambda rng, t: rng.normal(size=t.size),
    "normal, 1e9 + 1e-2 x": lambda rng, t: 1e9 + 1e-2 * rng.normal(size=t.size),
    "Student-3": lambda rng, t: rng.standard_t(3, t.size),
    "lognormal, 1e-9 x": lambda rng, t: 1e-9 * rng.lognormal(size=t.size),
    "uniform": lambda rng, t: rng.random(t.size),
    "exponential": lambda rng, t: rng.exponential(size=t.size),
    "90% zeros": lambda rng, t: rng.gamma(0.7, 5, t.size) * (rng.random(t.size) < 0.1),
    "Poisson 0.3": lambda rng, t: rng.poisson(0.3, t.size),
    "Poisson 20": lambda rng, t: rng.poisson(20, t.size),
    "geometric": lambda rng, t: rng.geometric(0.2, t.size),
}
MOVING = {
    "AR(1), 0.9": lambda rng, t: autoregressive(rng.normal(size=t.size), 0.9),
    "AR(1), 0.9, Student-3": lambda rng, t: autoregressive(rng.standard_t(3, t.size), 0.9),
    "random walk": lambda rng, t: rng.normal(size=t.size).cumsum(),
    "random walk, Student-3": lambda rng, t: rng.standard_t(3, t.size).cumsum(),
    "trend": lambda rng, t: 1e-3 * t + rng.normal(size=t.size),
    "growing scale": lambda rng, t: (1 + 9 * t / t.size) * rng.normal(size=t.size),
    "daily": lambda rng, t: 8 * np.sin(2 * np.pi * t / DAY) + rng.normal(size=t.size),
    "daily counts": lambda rng, t: rng.poisson(3 + 2.9 * np.sin(2 * np.pi * t / DAY)),
    "weekly": lambda rng, t: (5 + 15 * office_hours(t)) * rng.lognormal(0, 0.1, t.size),
}


def ratio(name: str, rate: float, streams: int, size: int) -> float:
    rng = np.random.default_rng([zlib.crc32(name.encode()), size])
    steps, flagged, judged = np.arange(size), 0, 0
    times = 1.7e9 + STEP * steps if name.startswith(("daily", "weekly")) else None
    for _ in range(streams):
        values = (STEADY | MOVING)[name](rng, steps)
        answer = tailrace.Stream(false_alarm_rate=rate).observe(values, times)
        flagged += answer.anomaly.sum()
        judged += np.isfinite(answer.p_value).sum()
    return flagged / judged / rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alarms", type=int, default=2000)
    parser.add_argument("--young", action="store_true")
    arguments = parser.parse_args()
    print(f"{'':24}  1e-3  1e-4")
    for name in STEADY | MOVING:
        ratios = []
        for rate in (1e-3, 1e-4):
            points = round(arguments.alarms / rate)
            streams = points // 10_000 if arguments.young else 10
            ratios.append(ratio(name, rate, streams, points // streams))
        print(f"{name:24}" + "".join(f"{value:6.2f}" for value in ratios), flush=True)


if __name__ == "__main__":
    main()
