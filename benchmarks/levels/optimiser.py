"""Whether maximum-likelihood fits reach the maximum, in any units.

    python -m benchmarks.levels.optimiser [--runs 2000]

The reference shares no code with Tailrace: Nelder-Mead on a NumPy likelihood of the sample in its
natural units, from seven starting shapes, restarted once, with the shape held to [-1, 3].
"""

import argparse
import math

import numpy as np
from scipy import optimize, stats

import tailrace

_STARTING_SHAPES = (-0.95, -0.5, -0.1, 0.3, 0.8, 1.5, 2.8)


def deviance(theta: np.ndarray, sample: np.ndarray, is_gev: bool) -> float:
    """The negative log-likelihood at (location, log scale, shape); the GPD has no location."""
    location, (log_scale, shape) = theta[0] if is_gev else 0.0, theta[-2:]
    stretch = (shape or 1e-12) * (sample - location) * math.exp(-log_scale)
    if not -1 <= shape <= 3 or stretch.min() <= -1:
        return 1e100
    reduced = np.log1p(stretch) / (shape or 1e-12)
    lost = np.exp(-reduced).sum() if is_gev else 0.0
    return min(sample.size * log_scale + (1 + shape) * reduced.sum() + lost, 1e100)


def reference(sample: np.ndarray, is_gev: bool) -> float:
    def descend(start: np.ndarray) -> optimize.OptimizeResult:
        simplex = np.vstack([start, start + 0.04 * np.eye(start.size)])
        options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-4}
        return optimize.minimize(deviance, start, (sample, is_gev), "Nelder-Mead", options=options)

    ends = []
    for shape in _STARTING_SHAPES:
        scale = max(1.0, 1.2 * (-shape * sample).max())
        ends.append(descend(np.array([0.0, math.log(scale), shape][1 - is_gev :])))
    return -descend(min(ends, key=lambda end: end.fun).x).fun


def study(runs: int, is_gev: bool, rng: np.random.Generator) -> None:
    shortfalls, drifts = [], []
    for _ in range(runs):
        size, shape = round(20 * 50 ** rng.random()), rng.uniform(-0.4, 0.8)
        unit, origin = 10 ** rng.uniform(-6, 9), rng.uniform(0, 100) * is_gev
        law = stats.genextreme(-shape) if is_gev else stats.genpareto(shape)
        sample = law.rvs(size, random_state=rng)
        settings = {"distribution": "gev"} if is_gev else {"threshold": 0}
        natural = tailrace.fit(sample, estimator="mle", **settings)
        fit = tailrace.fit((sample + origin) * unit, estimator="mle", **settings)
        # Evaluated with the reference's likelihood, just inside the support at shape -1.
        location = fit.location / unit - origin if is_gev else 0.0
        theta = np.array([location, math.log(fit.scale / unit) + 1e-9, fit.shape])
        shortfalls.append(reference(sample, is_gev) + deviance(theta, sample, is_gev))
        levels = np.array(fit.return_level(100)[1:4]) / unit - origin
        expected = np.array(natural.return_level(100)[1:4])
        same = levels == expected  # unbounded in both
        drifts.append(np.abs(levels[~same] / expected[~same] - 1).max(initial=0))
    print(
        f"{'GEV' if is_gev else 'GPD'}: {np.sum(np.array(shortfalls) > 0.01)} of {runs} fits more "
        f"than 0.01 below the reference (worst {max(shortfalls):.2g}); units change the 100-year "
        f"level or its limits by at most {max(drifts):.2g} of their size"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with np.errstate(over="ignore"):
        for is_gev in (True, False):
            study(options.runs, is_gev, np.random.default_rng(options.seed))
