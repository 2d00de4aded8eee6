"""What can be asked of a quantile model."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tailrace.bundle.checks import check_number, check_probability
from tailrace.errors import InputError
from tailrace.schema import Number, Options

MOST_PROBABILITIES = 1000


def _several(name: str, values: Any) -> Sequence[Any]:
    given = values.tolist() if hasattr(values, "tolist") else values
    given = given if isinstance(given, list | tuple) else [given]
    if not 0 < len(given) <= MOST_PROBABILITIES:
        raise InputError(f"give 1 to {MOST_PROBABILITIES:,} {name}, not {len(given):,}")
    return given


def check_probabilities(probabilities: Any) -> tuple[float, ...]:
    """One probability or several as a tuple, or an `InputError`."""
    given = _several("probabilities", probabilities)
    return tuple(check_probability("probabilities", value) for value in given)


def check_level(level: Any) -> float:
    return check_number("level", level)


Probabilities = Annotated[
    tuple[Number, ...],
    BeforeValidator(lambda given: _several("probabilities", given)),
    AfterValidator(check_probabilities),
]
Periods = Annotated[
    tuple[Annotated[Number, Field(gt=0)], ...],
    BeforeValidator(lambda given: _several("periods", given)),
]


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
