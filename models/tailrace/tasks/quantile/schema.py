"""What can be asked of a quantile model."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tailrace.bundle.checks import Periods, Probabilities, check_number
from tailrace.bundle.manifest import Details
from tailrace.schema import Frozen, Number, Options


def check_level(level: Any) -> float:
    return check_number("level", level)


class QuantileQuery(Options):
    probabilities: Probabilities | None = None
    """Each is P(target <= quantile)."""
    periods: Periods | None = None
    """Instead of probabilities: the level passed once in so long, were all rows like this one.
    In years if the training data had times, and otherwise in rows."""
    parameters: bool = True
    """Give the `threshold`, `scale` and `shape` of each row's tail."""
    shortfall: bool = False
    """Give the mean of the target beyond each quantile, on the side of the model's tail."""
    confidence: Annotated[Number, Field(ge=0.5, le=0.9999)] | None = None
    """Give `ci_lower` and `ci_upper`, an interval of this confidence for each quantile."""
    conformal: bool = False
    """Give `bound`: passed, over all rows, at most as often as the quantile claims to be."""

    @model_validator(mode="after")
    def _asks_one_way(self) -> Self:
        if (self.probabilities is None) == (self.periods is None):
            raise ValueError("give either probabilities or periods")
        return self

    def labels(self) -> list[str]:
        """The headings of an answer's arrays, side by side as one table."""
        asked = [f"q{p}" for p in self.probabilities or ()]
        asked += [f"period_{period:g}" for period in self.periods or ()]
        extras = ["shortfall"] * self.shortfall + ["bound"] * self.conformal
        extras += ["ci_lower", "ci_upper"] * (self.confidence is not None)
        return [
            *asked,
            *(f"{name}_{extra}" for extra in extras for name in asked),
            *["threshold", "scale", "shape"] * self.parameters,
            "out_of_range",
        ]


class ForecastWindow(Frozen):
    """What a forecast reads of a series, in rows."""

    horizon: int
    window: int
    """How many of the latest rows, in every column."""
    memory: int
    """How many of the target's latest values."""


class QuantileDetails(Details):
    """What a quantile model needs to read its graph's outputs. Values are standardised."""

    KEY = "law"

    knot_probabilities: list[float]
    """P(target <= knot) at each knot of the body."""
    baseline: dict[str, list[float]]
    """The `knots`, `scale` and `shape` of the law that ignores the predictors."""
    covariance: list[list[float]]
    """For the lower and the upper tail: var(log scale), cov(log scale, shape) and var(shape)."""
    effective_rows: float
    """The training rows, less what clustered exceedances take away."""
    conformal_rates: list[float]
    conformal_scores: list[list[float | None]]
    """For each tail and rate, how many scales the bound lies beyond the threshold."""
    usual_range: list[list[float]]
    """The least and the greatest value of each column that is not flagged as out of range."""
    stand_ins: list[list[float]]
    """Rows of usual values, over which an unknown predictor is averaged."""
    observations_per_year: float | None = None
    history: ForecastWindow | None = None

    @property
    def takes_series(self) -> bool:
        return self.history is not None
