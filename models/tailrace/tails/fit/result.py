"""A finished fit, and the questions that it answers in the user's own units and sign."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tailrace.data.series import as_floats
from tailrace.errors import InputError, Notice
from tailrace.tails.answer_schema import Coefficient, GoodnessOfFit, PeriodUnit
from tailrace.tails.distributions.body import Body
from tailrace.tails.distributions.covariates import Covariates
from tailrace.tails.distributions.fitted import FittedDistribution, LikelihoodModel
from tailrace.tails.distributions.likelihood import COUNT
from tailrace.tails.intervals import standard_errors as inference
from tailrace.tails.intervals.curve import CountedCurve, LevelCurve
from tailrace.tails.intervals.goodness import anderson_darling
from tailrace.tails.intervals.limits import ConfidenceLimits, normal_score, resolve_interval
from tailrace.tails.settings import FitSettings, LevelQuery

Point = Mapping[str, float] | None


class Levels(NamedTuple):
    """Return levels. Each field has the shape of the periods that were asked for."""

    period: np.ndarray
    level: np.ndarray
    ci_lower: np.ndarray
    ci_upper: np.ndarray
    annual_probability: np.ndarray
    predictive_level: np.ndarray | None = None
    """With a posterior interval: the level exceeded that often, averaged over the posterior."""


@dataclass(frozen=True)
class Exceedances:
    """What only a fit over a threshold has. Values are turned so that large is extreme."""

    threshold: float | None
    observations: int
    every: LikelihoodModel | None
    """The model of all exceedances, clustered or not, which measures of risk use."""
    lowest_peaks: np.ndarray
    """The peaks over the lowest threshold that was considered."""
    rivals: tuple[tuple[float, LikelihoodModel], ...] = ()
    extremal_index: float | None = None
    inflations: tuple[float, float] = (1.0, 1.0)
    """How much dependence widens the intervals about clusters, and about every exceedance."""
    body: Body | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted tail. With covariates, parameters and answers are at `covariate_values`."""

    given: FitSettings
    resolved: Mapping[str, Any]
    model: FittedDistribution
    log_likelihood: float
    extremes: np.ndarray
    """The maxima or peaks in time order, negated for a lower tail."""
    days: np.ndarray | None
    """Their times, in days since 1970."""
    record_length: float
    period_unit: PeriodUnit
    name: str | None
    warnings: tuple[Notice, ...]
    covariates: Covariates | None = None
    exceedances: Exceedances | None = None
    interval: str = "auto"
    """The interval used when a question names none."""

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as resolved. Passing them back repeats the estimates."""
        chosen = {"tail": self.given.tail, "interval": resolve_interval(self.model, self.interval)}
        settings = self.given.model_dump(mode="json", exclude_defaults=True) | chosen
        return {k: v for k, v in (settings | dict(self.resolved)).items() if v is not None}

    @property
    def distribution(self) -> str:
        return self.resolved["distribution"]

    @property
    def location(self) -> float | None:
        """None for the GPD, which has a threshold instead."""
        return None if self.distribution == "gpd" else self.parameters()[0]

    @property
    def threshold(self) -> float | None:
        return self.resolved.get("threshold")

    @property
    def scale(self) -> float:
        return self.parameters()[1]

    @property
    def shape(self) -> float:
        return self.parameters()[2]

    @property
    def count(self) -> int:
        """How many maxima or peaks were fitted."""
        if self.distribution == "r_largest" and isinstance(self.model, LikelihoodModel):
            return int(self.model.likelihood.rows[:, COUNT].sum())
        return self.extremes.size + len(self.given.historical_peaks)

    @property
    def rate(self) -> float | None:
        """Peaks per `period_unit`, over the whole record."""
        return self.count / self.record_length if self.exceedances else None

    @property
    def extremal_index(self) -> float | None:
        return self.exceedances.extremal_index if self.exceedances else None

    @property
    def runs_dry(self) -> bool:
        """Whether lows pile up at 0, more than rounding explains, and never pass it."""
        if self.given.tail == "upper" or self.extremes.max() != 0:
            return False
        *others, zeros = np.unique(self.extremes, return_counts=True)[1]
        return zeros >= max(3, 2 * max(others, default=0))

    @property
    def covariate_values(self) -> dict[str, float]:
        return self.covariates.point(None) if self.covariates else {}

    def __repr__(self) -> str:
        first = "threshold" if self.distribution == "gpd" else "location"
        location, scale, shape = self.parameters()
        return (
            f"Fit({self.distribution}, {first}={location:.6g}, scale={scale:.4g}, "
            f"shape={shape:.3f}, count={self.count}, warnings={[w.code for w in self.warnings]})"
        )

    def parameters(self, covariate_values: Point = None) -> tuple[float, float, float]:
        """Location (or threshold), scale and shape. For `lp3`, the moments of log10."""
        model = self.model_at(self.model, covariate_values)
        location, scale, shape = model.parameters(model.theta).tolist()
        return self.given.sign * location, scale, shape

    def standard_errors(self, covariate_values: Point = None) -> dict[str, float]:
        """From the observed information; empty for a fit that is not at a likelihood's maximum."""
        return inference.standard_errors(self.model_at(self.model, covariate_values))

    def coefficients(self) -> list[Coefficient]:
        """Each covariate's slope in the data's units, with a test of leaving it out."""
        if not (self.covariates and isinstance(self.model, LikelihoodModel)):
            return []
        return inference.coefficients(self.model, self.covariates, self.given.sign)

    def likelihood_ratio_test(self, simpler: "Fit") -> inference.RatioTest:
        """Test a special case of this model, fitted to the same data, against it."""
        if not np.array_equal(self.extremes, simpler.extremes):
            raise InputError("a likelihood-ratio test needs two fits of the same extremes")
        return inference.ratio_test(self.model, simpler.model)

    def goodness_of_fit(self, seed: int = 0) -> GoodnessOfFit:
        """The Anderson-Darling statistic, with a p-value from refitting simulated records."""
        rng = np.random.default_rng(LevelQuery.checked({"seed": seed}).seed)
        return anderson_darling(self.model, self.extremes, rng)

    def return_level(
        self,
        periods: ArrayLike | None = None,
        confidence: float = 0.95,
        *,
        annual_probabilities: ArrayLike | None = None,
        interval: str = "auto",
        seed: int = 0,
        covariate_values: Point = None,
    ) -> Levels:
        """Levels with intervals, for `periods` or `annual_probabilities`, or else usual periods."""
        asked: dict[str, Any] = {"confidence": confidence, "interval": interval, "seed": seed}
        query = LevelQuery.checked(asked | {"covariate_values": covariate_values or {}})
        if periods is not None and annual_probabilities is not None:
            raise InputError("give periods or annual_probabilities, not both")
        name = "periods" if annual_probabilities is None else "annual_probabilities"
        if (given := periods if annual_probabilities is None else annual_probabilities) is not None:
            if not (numbers := _numbers(given, name)).size:
                raise InputError(f"{name} is empty")
            query = query.model_copy(update={name: tuple(numbers.tolist())})
        return Levels._make(f if f is None else _like(given, f) for f in self.levels_for(query))

    def levels_for(self, query: LevelQuery) -> Levels:
        curve = self.curve(query)
        if query.annual_probabilities:
            chances = _numbers(query.annual_probabilities, "annual_probabilities", 1e-16, 1)
            log_rates = np.log(-np.log1p(-chances))
            periods = self.periods_of(log_rates)
        else:
            asked = query.periods or self.usual_periods(curve)
            periods = _numbers(asked, "periods", 0 if self.exceedances else 1, 1e16)
            log_rates = -np.log(periods) if self.exceedances else np.log(-np.log1p(-1 / periods))
            chances = -np.expm1(-1 / periods) if self.exceedances else 1 / periods
        if curve.body is None and (log_rates >= curve.edge - 1e-9).any():
            raise InputError(
                f"a period of {periods.min():g} has a level short of the threshold: periods must "
                f"be longer than {math.exp(-curve.edge):.4g} {self.period_unit}"
            )
        rows = curve.rows(log_rates, normal_score(query.confidence))
        if not self.exceedances and np.partition(self.extremes, 1)[1] == self.extremes.min() == 0:
            rows = np.maximum(rows, 0.0)  # what the fit puts below 0 stands for the dry years
        level, lower, upper = self.signed(rows).T
        posterior = curve.limiter.method == "posterior"
        predictive = self.given.sign * curve.predictive(log_rates) if posterior else None
        return Levels(periods, level, lower, upper, chances, predictive)

    def return_period(self, values: ArrayLike, covariate_values: Point = None) -> np.ndarray:
        """The period of each value; infinite beyond the fitted distribution's end point."""
        curve = self.curve(LevelQuery.checked({"covariate_values": covariate_values or {}}))
        return _like(values, self.periods_of(self.log_rates_of(values, curve)))

    def design_life_probability(
        self, values: ArrayLike, years: int, covariate_values: Point = None
    ) -> np.ndarray:
        """The chance that each value is exceeded within `years`. A trend in time carries on."""
        query = LevelQuery.checked(
            {"design_life": years, "covariate_values": covariate_values or {}}
        )
        log_rates = self.log_rates_of(values, self.curve(query))[None]
        covariates, model, life = self.covariates, self.model, query.design_life or 1
        if covariates and covariates.is_time.any() and isinstance(model, LikelihoodModel):
            ahead = np.arange(life)[:, None] * covariates.is_time / covariates.spreads
            thetas = model.effective_theta(covariates.standardised(covariate_values) + ahead)
            log_rates = model.log_rates(self.given.sign * _numbers(values, "values"), thetas)
        with np.errstate(over="ignore"):
            return _like(values, -np.expm1(-life * np.exp(log_rates).mean(axis=0)))

    def value_at_risk(self, probabilities: ArrayLike, covariate_values: Point = None) -> np.ndarray:
        """The quantile of one observation. For a lower tail, 0.99 and 0.01 mean the same."""
        query = LevelQuery.checked({"covariate_values": covariate_values or {}})
        return _like(probabilities, self.risk(probabilities, query, False, None)[:, 0])

    def expected_shortfall(
        self, probabilities: ArrayLike, covariate_values: Point = None
    ) -> np.ndarray:
        """The mean of an observation beyond its value at risk; infinite from shape 1 up."""
        query = LevelQuery.checked({"covariate_values": covariate_values or {}})
        return _like(probabilities, self.risk(probabilities, query, True, None)[:, 0])

    def risk(
        self, probabilities: ArrayLike, query: LevelQuery, shortfall: bool, score: float | None
    ) -> np.ndarray:
        """Rows of value at risk or shortfall, with limits `score` normal deviations out."""
        probabilities = _numbers(probabilities, "probabilities", 0, 1)
        chances = 1 - probabilities
        if self.given.tail == "lower":
            chances = np.minimum(probabilities, chances)
        over = self.exceedances
        if over is None and self.resolved["block"] == "none":
            curve = self.curve(query, shortfall)
            log_rates = np.log(-np.log1p(-chances)) + self.model.log_units
        elif over is not None and over.every is not None:
            curve = self.curve(query, shortfall, every=True)
            log_rates = np.log(chances) + curve.log_observations
        else:
            raise InputError("value at risk and shortfall need every exceedance: fit a gpd")
        if curve.body is None and (log_rates >= curve.edge - 1e-9).any():
            least = 1 - math.exp(curve.edge - curve.log_observations)
            raise InputError(f"probabilities must be above {least:.6g}, where the threshold lies")
        return self.signed(curve.rows(log_rates, score))

    def curve(self, query: LevelQuery, shortfall: bool = False, every: bool = False) -> LevelCurve:
        """What answers a query: about clusters, or about `every` exceedance."""
        curve = self._fitted_curve(query, shortfall, every)
        if not self.runs_dry:
            return curve
        if self.covariates or (every and self.resolved.get("decluster")):
            return replace(curve, ceiling=0.0)
        log_count = math.log(self.rate) if self.rate else self.model.log_units
        extremes = np.sort(self.extremes)[::-1]
        return CountedCurve(**vars(curve), extremes=extremes, log_count=log_count)

    def _fitted_curve(self, query: LevelQuery, shortfall: bool, every: bool) -> LevelCurve:
        over, point = self.exceedances, query.covariate_values
        declustered = bool(self.resolved.get("decluster"))
        model = self.model_at(over.every if over and over.every and every else self.model, point)
        interval = self.interval if query.interval == "auto" else query.interval
        method = resolve_interval(model, interval, shortfall)
        if over is None:
            return LevelCurve(ConfidenceLimits(model, method, query.seed, shortfall))
        mixed = not (every and declustered)
        rivals = [(chance, self.model_at(rival, point)) for chance, rival in over.rivals if mixed]
        curve = LevelCurve(
            ConfidenceLimits(model, method, query.seed, shortfall, rivals), over.threshold
        )
        return replace(
            curve,
            body=over.body if (every or not declustered) and not self.covariates else None,
            log_observations=math.log(over.observations / self.record_length),
            inflation=over.inflations[every],
        )

    def model_at(self, model: Any, covariate_values: Point) -> Any:
        if self.covariates:
            return model.at(self.covariates.standardised(covariate_values))
        if covariate_values:
            raise InputError("covariate_values were given, but the fit has no covariates")
        return model

    def usual_periods(self, curve: LevelCurve) -> list[float]:
        usual = [2.0, 5, 10, 20, 50, 100, 200, 500, 1000]
        if self.period_unit == "observations":
            return [10.0**k for k in range(16) if 10.0**k > 1.5 * math.exp(-curve.edge)][:4]
        if self.record_length < 1 and self.exceedances:
            usual = [0.01, 0.1, 1, 10]
        return [period for period in usual if period > 1.2 * math.exp(-curve.edge)] or [1e4]

    def periods_of(self, log_rates: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", divide="ignore"):
            return (
                np.exp(-log_rates) if self.exceedances else 1 / (0 - np.expm1(-np.exp(log_rates)))
            )

    def log_rates_of(self, values: ArrayLike, curve: LevelCurve) -> np.ndarray:
        levels = self.given.sign * _numbers(values, "values")
        if curve.body is None and curve.threshold is not None and (levels < curve.threshold).any():
            raise InputError(f"values short of the threshold {self.threshold:g} were not fitted")
        return curve.log_rates(levels)

    def signed(self, rows: np.ndarray) -> np.ndarray:
        """Rows of estimate, lower and upper limit, turned back to the data's own sign."""
        return rows if self.given.tail == "upper" else 0 - rows[:, [0, 2, 1]]


def _numbers(
    given: ArrayLike, label: str, above: float = -math.inf, below: float = math.inf
) -> np.ndarray:
    numbers = as_floats([given] if np.isscalar(given) else given, label)
    if not (inside := (numbers > above) & (numbers < below)).all():
        bounds = "numbers" if above == -math.inf else f"above {above:g} and below {below:g}"
        raise InputError(f"{label} must be {bounds}, not {numbers[~inside][0]:g}")
    return numbers


def _like(given: Any, answers: np.ndarray) -> Any:
    """One number for one number, as NumPy's functions do."""
    return answers[0] if np.isscalar(given) else answers
