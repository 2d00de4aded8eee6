"""Coverage of the default 95% confidence interval for the 100-year level.

python -m benchmarks.levels.coverage maxima [--runs 4000] [--interval auto] [--distribution gev]
python -m benchmarks.levels.coverage wrong-model [--runs 2000]
python -m benchmarks.levels.coverage daily [--runs 1000] [--years 30]
python -m benchmarks.levels.coverage others [--runs 500]
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, signal, special, stats

import tailrace
from tailrace.tails.fit.result import Levels

PERIOD = 100
YEAR = 365.2425


def report(label: str, results: list[Levels], truth: float) -> None:
    level, lower, upper = np.array([result[1:4] for result in results]).T
    low, high = np.mean(upper < truth), np.mean(lower > truth)
    cover = 1 - low - high
    print(
        f"{label:42} covers {cover:6.1%} (se {np.sqrt(cover * (1 - cover) / len(level)):.1%})  "
        f"too low {low:5.1%}  too high {high:5.1%}  unbounded {np.mean(np.isinf(upper)):5.1%}  "
        f"truth {truth:7.2f}  medians {np.median(level):7.2f} "
        f"[{np.median(lower):.2f}, {np.median(upper):.2f}]",
        flush=True,
    )


def annual(sample: np.ndarray, distribution: str = "auto") -> tailrace.Fit:
    return tailrace.fit(sample, observations_per_year=1, distribution=distribution)


def maxima(runs: int, interval: str, distribution: str, rng: np.random.Generator) -> None:
    for size in (20, 30, 50, 100):
        for shape in (-0.2, 0.0, 0.2, 0.4):
            law = stats.genextreme(-shape)
            results = [
                annual(sample, distribution).return_level(PERIOD, interval=interval)
                for sample in law.rvs((runs, size), random_state=rng)
            ]
            report(f"n = {size}, shape {shape}", results, law.isf(1 / PERIOD))


def wrong_model(runs: int, rng: np.random.Generator) -> None:
    """The default on maxima that are not GEV."""
    melt = stats.lognorm(0.25, scale=100)
    for size in (25, 50, 100):
        shape = runs, size
        for deviation, skew in ((0.25, -0.5), (0.25, 0.0), (0.25, 0.5), (0.6, -0.7)):
            logs = stats.pearson3(skew, 2, deviation)
            results = [annual(10**sample).return_level(PERIOD) for sample in logs.rvs(shape, rng)]
            label = f"n = {size}, log-Pearson III {deviation}, skew {skew}"
            report(label, results, 10 ** logs.isf(1 / PERIOD))
        # Each year has a snowmelt flood, and a share of them a storm too.
        for share, deviation, median in ((0.2, 0.4, 200), (0.5, 0.7, 90)):
            storm, levels = stats.lognorm(deviation, scale=median), np.arange(100, 1000, 0.01)
            chances = 1 - melt.cdf(levels) * (1 - share * storm.sf(levels))
            storms = storm.rvs(shape, rng) * (rng.random(shape) < share)
            samples = np.maximum(melt.rvs(shape, rng), storms)
            results = [annual(sample).return_level(PERIOD) for sample in samples]
            label = f"n = {size}, two populations, {share:.0%} storms"
            report(label, results, levels[np.argmax(chances < 1 / PERIOD)])


def others(runs: int, rng: np.random.Generator) -> None:
    """Coverage of the other models and intervals, each on 40 years of its own distribution."""
    gev, logs = stats.genextreme(-0.1, 10, 2), stats.pearson3(0.2, 1, 0.25)
    logistic, pareto = stats.fisk(5, 0, 10), stats.pareto(3)

    def stations() -> dict[str, np.ndarray]:
        storms = 0.7 * rng.standard_normal(40) + np.sqrt(0.51) * rng.standard_normal((8, 40))
        return dict(zip("abcdefgh", gev.ppf(special.ndtr(storms)), strict=True))

    hill = {"estimator": "hill", "threshold": pareto.isf(0.1), "record_years": 40}
    cases = [
        (lambda: gev.rvs(40, rng), {"distribution": "gev", "interval": interval}, gev.isf(0.01))
        for interval in ("profile", "delta", "bootstrap", "posterior")
    ] + [
        *(
            (lambda: gev.rvs(40, rng), {"distribution": "gev", "estimator": name}, gev.isf(0.01))
            for name in ("lmoments", "penalised")
        ),
        (lambda: logistic.rvs(40, rng), {"distribution": "glo"}, logistic.isf(0.01)),
        (lambda: 10 ** logs.rvs(40, rng), {"distribution": "lp3"}, 10 ** logs.isf(0.01)),
        (lambda: pareto.rvs(400, rng), hill, pareto.isf(0.001)),
        (stations, {"pool": list("bcdefgh"), "column": "a"}, gev.isf(0.01)),
    ]
    for simulate, settings, truth in cases:
        results = [tailrace.fit(simulate(), **settings).return_level(PERIOD) for _ in range(runs)]
        label = " ".join(f"{v}" if isinstance(v, str) else k for k, v in settings.items())
        report(label, results, truth)


class Process(NamedTuple):
    """A daily series, and the mean number of its storms a year that exceed a level."""

    simulate: Callable[[int, np.random.Generator], np.ndarray]
    yearly_rate: Callable[[float], float]


def _season(days: np.ndarray) -> np.ndarray:
    return np.cos(2 * np.pi * days / YEAR)


def gaussian_memory(memory: float, margin: object, shift: float = 0, swell: float = 0) -> Process:
    """An AR(1) copula under any margin, with a yearly cycle in its location and scale."""

    def simulate(size: int, rng: np.random.Generator) -> np.ndarray:
        noise = np.sqrt(1 - memory**2) * rng.standard_normal(size + 200)
        normal = signal.lfilter([1], [1, -memory], noise)[200:]
        cycle = _season(np.arange(size))
        return margin.isf(special.ndtr(-normal)) * (1 + swell * cycle) + shift * cycle

    def yearly_rate(level: float) -> float:
        cycle = _season(np.arange(365))
        z = stats.norm.isf(margin.sf((level - shift * cycle) / (1 + swell * cycle))).clip(-9, 9)
        # The chance of an upcrossing: today above the level, yesterday not.
        return YEAR * 2 * special.owens_t(z, np.sqrt((1 - memory) / (1 + memory))).mean()

    return Process(simulate, yearly_rate)


def recessions(memory: float, margin: object) -> Process:
    """A max-autoregression, whose extremal index is 1 - memory at every level."""

    def simulate(size: int, rng: np.random.Generator) -> np.ndarray:
        decay = np.arange(size + 200) * np.log(memory)
        shocks = np.log(1 - memory) + rng.gumbel(size=size + 200)
        gumbel = (np.maximum.accumulate(shocks - decay) + decay)[200:]
        return margin.isf(-np.expm1(-np.exp(-gumbel)))

    return Process(simulate, lambda level: YEAR * (1 - memory) * margin.sf(level))


class Rain:
    """Dry on six days in ten, otherwise gamma, in whole tenths of a millimetre."""

    wet = stats.gamma(0.7, scale=9)

    def isf(self, chance: np.ndarray) -> np.ndarray:
        return self.wet.isf(np.minimum(chance / 0.4, 1)).round(1)

    def sf(self, level: np.ndarray) -> np.ndarray:
        return 0.4 * self.wet.sf(level)


PROCESSES = {
    "recessions, GPD 0.2": recessions(0.7, stats.genpareto(0.2)),
    "recessions, Frechet": recessions(0.5, stats.invweibull(3)),
    "recessions, Gumbel": recessions(0.8, stats.gumbel_r()),
    "AR 0.7, GPD 0.1": gaussian_memory(0.7, stats.genpareto(0.1)),
    "AR 0.6, normal": gaussian_memory(0.6, stats.norm()),
    "AR 0.5, Student 4": gaussian_memory(0.5, stats.t(4)),
    "AR 0.9, lognormal, seasons": gaussian_memory(0.9, stats.lognorm(0.7), swell=0.5),
    "AR 0.7, temperature, seasons": gaussian_memory(0.7, stats.norm(10, 4), shift=10),
    "AR 0.4, rain, seasons": gaussian_memory(0.4, Rain(), swell=0.3),
}


def daily(runs: int, years: int, rng: np.random.Generator) -> None:
    times = np.datetime64("1970-01-01") + np.arange(int(years * YEAR))
    for label, process in PROCESSES.items():
        truth = optimize.brentq(lambda z, p=process: p.yearly_rate(z) - 1 / PERIOD, 3, 3000)
        fits = (tailrace.fit(process.simulate(times.size, rng), times=times) for _ in range(runs))
        report(label, [fit.return_level(PERIOD) for fit in fits], truth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["maxima", "wrong-model", "daily", "others"])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--years", type=int, default=30)
    parser.add_argument("--interval", default="auto")
    parser.add_argument("--distribution", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator = np.random.default_rng(options.seed)
    if options.study == "maxima":
        maxima(options.runs or 4000, options.interval, options.distribution, generator)
    elif options.study == "wrong-model":
        wrong_model(options.runs or 2000, generator)
    elif options.study == "others":
        others(options.runs or 500, generator)
    else:
        daily(options.runs or 1000, options.years, generator)
