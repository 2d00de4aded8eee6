"""Log-Pearson III by the expected moments algorithm (Cohn, Lane and Baier, 1997).

Theta is the mean, the log of the standard deviation and the skew of the base-10 logarithms. Years
known only to lie below a bound, or in a range, enter the moments by their expected values under the
current fit.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from tailrace.errors import InputError
from tailrace.tails.distributions.fitted import FittedDistribution, bound_work

_LEAST_SKEW, _GREATEST_SKEW = 1e-4, 5.0


def _gamma_form(skew: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A standard Pearson III variable is (gamma(order) - order) * half_skew."""
    half_skew = np.copysign(np.maximum(np.abs(skew), _LEAST_SKEW), skew) / 2
    return half_skew**-2, half_skew


def _chance_above(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    order, half_skew = _gamma_form(skew)
    x = np.maximum(order + z / half_skew, 0)
    return np.where(half_skew > 0, special.gammaincc(order, x), special.gammainc(order, x))


def _exceeded_by(chance: np.ndarray, skew: np.ndarray) -> np.ndarray:
    order, half_skew, chance = np.broadcast_arrays(*_gamma_form(skew), chance)
    x, right = np.empty(chance.shape), half_skew > 0
    x[right] = special.gammainccinv(order[right], chance[right])
    x[~right] = special.gammaincinv(order[~right], chance[~right])
    return (x - order) * half_skew


def _density(z: np.ndarray, skew: np.ndarray) -> np.ndarray:
    order, half_skew = _gamma_form(skew)
    x = order + z / half_skew
    log_density = special.xlogy(order - 1, np.abs(x)) - np.abs(x) - special.gammaln(order)
    return np.where(x > 0, np.exp(log_density) / np.abs(half_skew), 0.0)


def _moments_within(low: np.ndarray, high: np.ndarray, skew: np.ndarray) -> list[np.ndarray]:
    """E[Z], E[Z^2] and E[Z^3] given low < Z < high, by parts from ((1 + skew z / 2) f)' = -z f."""
    # The two chances are taken from the nearer tail, where their difference does not cancel.
    flip = np.where(low > 0, 1, -1)
    chance = flip * (
        _chance_above(flip * low, flip * skew) - _chance_above(flip * high, flip * skew)
    )
    ends = np.nan_to_num(np.stack(np.broadcast_arrays(low, high)), posinf=1e6, neginf=-1e6)
    edges = (1 + skew * ends / 2) * _density(ends, skew) / np.maximum(chance, 1e-200)
    across = [-np.diff(ends**power * edges, axis=0)[0] for power in range(3)]
    first = across[0]
    second = 1 + skew / 2 * first + across[1]
    third = 2 * first + skew * second + across[2]
    # A range that the distribution does not reach counts as its nearer end.
    nearest = np.clip(0, low, high)
    moments = enumerate((first, second, third), 1)
    return [np.where(chance > 1e-200, moment, nearest**power) for power, moment in moments]


def skew_error(years: float, skew: np.ndarray) -> np.ndarray:
    """The mean squared error of a sample skew, as Bulletin 17B approximates it."""
    size = np.abs(skew)
    a = np.where(size <= 0.9, -0.33 + 0.08 * size, -0.52 + 0.30 * size)
    return 10 ** (a - np.maximum(0.94 - 0.26 * size, 0.55) * np.log10(years / 10))


@dataclass(frozen=True)
class PearsonModel(FittedDistribution):
    """For a lower tail the logarithms are negated, like the values."""

    sign: float
    logs: np.ndarray
    """The peaks whose size is known."""
    bounds: np.ndarray
    """For each part of the record, the log below which a peak's size is unknown, or -inf."""
    years: np.ndarray
    """The length of each part."""
    unseen: np.ndarray
    """How many years of each part lie below its bound."""
    station_weight: float = 1.0
    regional_error: float = 0.0
    ranges: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    """For each further year, the two logs between which its peak is known to lie."""

    @property
    def classes(self) -> np.ndarray:
        """The ends of each class of years: below a bound, or below, in or above a range."""
        cuts = np.pad(self.ranges, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        lows = np.append(np.full(self.bounds.size, -np.inf), cuts[:, :3])
        return np.stack([lows, np.append(self.bounds, cuts[:, 1:])])

    @property
    def counts(self) -> np.ndarray:
        """The record's own years in each of `classes`."""
        return np.append(self.unseen, np.tile([0, 1, 0], len(self.ranges)))

    def transformed(self, levels: np.ndarray, back: bool = False) -> np.ndarray:
        if back:
            return self.sign * 10 ** (self.sign * levels)
        with np.errstate(divide="ignore"):
            return self.sign * np.log10(np.maximum(self.sign * levels, 0))

    def levels(self, theta: np.ndarray, log_rates: np.ndarray) -> np.ndarray:
        z = _exceeded_by(-np.expm1(-np.exp(log_rates - self.log_units)), theta[..., 2:3])
        return self.transformed(theta[..., 0:1] + np.exp(theta[..., 1:2]) * z, back=True)

    def chances(self, logs: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return _chance_above((logs - theta[..., 0:1]) / np.exp(theta[..., 1:2]), theta[..., 2:3])

    def log_rates(self, levels: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            chances = self.chances(self.transformed(levels), self.theta)
            return np.log(-np.log1p(-chances)) + self.log_units

    def parameters(self, theta: np.ndarray) -> np.ndarray:
        return np.stack([theta[..., 0], np.exp(theta[..., 1]), self.sign * theta[..., 2]], axis=-1)

    def log_likelihood(self) -> float:
        mean, deviation, skew = self.theta[0], np.exp(self.theta[1]), self.theta[2]
        per_value = deviation * np.log(10) * 10 ** (self.sign * self.logs)
        within = -np.diff(self.chances(self.classes, self.theta), axis=0)[0]
        with np.errstate(divide="ignore"):
            known = np.log(_density((self.logs - mean) / deviation, skew) / per_value).sum()
            return float(known + special.xlogy(self.counts, within).sum())

    def expected_moments(
        self, logs: np.ndarray, unseen: np.ndarray, regional: np.ndarray | float
    ) -> np.ndarray:
        """Theta for each row of `logs` (NaN is padding) and of `unseen`, its years by class."""
        total, known = self.years.sum() + len(self.ranges), np.sum(~np.isnan(logs), axis=-1)
        origin = np.nansum(logs, axis=-1) / known
        square, cube = (np.nansum((logs - origin[..., None]) ** k, axis=-1) for k in (2, 3))
        mean, deviation, skew = origin, np.sqrt(square / known), np.zeros_like(origin)
        censored, largest = np.atleast_2d(unseen).any(axis=0), np.fmax.reduce(logs, axis=-1)
        unseen, classes = unseen[..., censored], self.classes[:, censored]
        largest = np.maximum(
            largest, np.where(unseen, classes[0], -np.inf).max(axis=-1, initial=-np.inf)
        )
        for _ in range(5000 if logs.ndim == 1 else 300):
            low, high = ((ends - mean[..., None]) / deviation[..., None] for ends in classes)
            first, second, third = (
                np.sum(unseen * moment, axis=-1) * deviation ** (power + 1)
                for power, moment in enumerate(_moments_within(low, high, skew[..., None]))
            )
            shift = (known * (origin - mean) + first) / total
            apart, hidden = origin - mean - shift, total - known
            # Central moments about the new mean; only the known peaks' are corrected for bias.
            variance = (square + known * apart**2) * known / (known - 1)
            variance += second - 2 * shift * first + hidden * shift**2
            lean = (cube + 3 * apart * square + known * apart**3) * known**2
            lean /= (known - 1) * (known - 2)
            lean += third - 3 * shift * second + 3 * shift**2 * first - hidden * shift**3
            before, mean, deviation = skew, mean + shift, np.sqrt(variance / total)
            skew = np.clip(lean / total / deviation**3, -_GREATEST_SKEW, _GREATEST_SKEW)
            skew = self.station_weight * skew + (1 - self.station_weight) * regional
            if censored.any():  # censored years must not pull the end point below a known peak
                skew = np.maximum(skew, -1.99 * deviation / (largest - mean))
            if not np.any(np.abs(skew - before) + np.abs(shift / deviation) > 1e-8):
                break
        return np.stack([mean, np.log(deviation), skew], axis=-1)

    def simulate(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The known logs, and the years in each class, of `count` records like this one."""
        bound_work(self.logs.size, 10 * count, "a simulation")
        chances = self.chances(self.bounds, self.theta)
        seen = rng.binomial(self.years, chances, (count, self.years.size))
        bound_work(seen.max(), 10 * count, "a simulation")
        parts = []
        for chance, sizes in zip(chances, seen.T, strict=True):
            z = _exceeded_by(chance * (1 - rng.random((count, sizes.max()))), self.theta[2])
            parts.append(np.where(np.arange(sizes.max()) < sizes[:, None], z, np.nan))
        # A simulated peak of a year with a range is known only to be below, in or above it.
        beyond = rng.random((count, len(self.ranges), 1)) < self.chances(self.ranges, self.theta)
        classed = (beyond.sum(axis=-1, keepdims=True) == np.arange(3)).reshape(count, -1)
        logs = self.theta[0] + np.exp(self.theta[1]) * np.hstack(parts)
        return logs, np.hstack([self.years - seen, classed])

    def refits(self, logs: np.ndarray, unseen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Theta for simulated records, each with a regional skew as uncertain as the real one."""
        regional = rng.normal(self.theta[2], self.regional_error**0.5, len(logs))
        with np.errstate(all="ignore"):
            return self.expected_moments(logs, unseen, regional)

    def replicates(self, rng: np.random.Generator, count: int) -> np.ndarray:
        thetas = self.refits(*self.simulate(rng, count), rng)
        return thetas[np.isfinite(thetas).all(axis=1)]


def fit_pearson(
    peaks: np.ndarray,
    parts: list[tuple[float, int, int]],
    ranges: np.ndarray,
    sign: float,
    log_units: float,
    regional: tuple[float, float] | None,
) -> PearsonModel:
    """Fit peaks times `sign`. A part is a bound (or -inf), its years, and those below it."""
    bounds, years, unseen = map(np.array, zip(*parts, strict=True))
    ends = ranges[np.isfinite(ranges) & (ranges != 0)]
    if not (sign * np.concatenate([peaks, bounds[np.isfinite(bounds)], ends]) > 0).all():
        raise InputError(
            "log-Pearson III takes logarithms, so its extremes must be positive: use gev"
        )
    model = PearsonModel(np.zeros(3), log_units, sign, peaks, bounds, years, unseen)
    bounds = np.where(np.isfinite(bounds), model.transformed(bounds), -np.inf)
    model = replace(
        model, logs=model.transformed(peaks), bounds=bounds, ranges=model.transformed(ranges)
    )
    model = replace(model, theta=model.expected_moments(model.logs, model.counts, 0.0))
    if regional is None:
        return model
    skew, regional_error = regional
    station_error = skew_error(total := years.sum() + len(ranges), model.theta[2])
    if model.counts.any():
        # A censored year says less about the skew than a measured one; simulation tells how much.
        rng = np.random.default_rng(0)
        size = int(min(total, 1000))
        whole = replace(
            model, bounds=np.array([-np.inf]), years=np.array([size]), ranges=np.empty((0, 2))
        )
        variance, whole_variance = (m.replicates(rng, 2000)[:, 2].var() for m in (model, whole))
        station_error = skew_error(size, model.theta[2]) * variance / whole_variance
    weight = float(regional_error / (regional_error + station_error))
    model = replace(model, station_weight=weight, regional_error=regional_error)
    return replace(model, theta=model.expected_moments(model.logs, model.counts, sign * skew))
