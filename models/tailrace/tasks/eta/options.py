"""The options of eta-learning and its line of the method table. It imports no torch."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Protocol, Self, TypedDict

from pydantic import AfterValidator, Field, model_validator

from tailrace.bundle.fields.severity import SeverityChoice
from tailrace.schema import ColumnName, Count, Number, Options, Tail
from tailrace.tasks.predict.options import PredictArguments
from tailrace.training.options import Data, Method, SeverityLike, TaskOptions
from tailrace.typing import SeriesLike, TableLike


class StatedLaw(Options):
    """A law of the severity, in its own units and sign. A positive shape is a heavy tail."""

    distribution: Literal["gev", "gpd"]
    location: Number | None = None
    """Of a GEV."""
    threshold: Number | None = None
    """Of a GPD."""
    rate: Number | None = Field(None, gt=0)
    """Of a GPD: how often the threshold is passed, `per` row or year."""
    scale: Number = Field(gt=0)
    shape: Number = Field(ge=-1, lt=1)
    per: Literal["row", "year"] = "row"
    """Whether a GEV is the law of one row's severity, or of the largest in a year."""

    @model_validator(mode="after")
    def _has_its_parameters(self) -> Self:
        given = {
            name for name in ("location", "threshold", "rate") if getattr(self, name) is not None
        }
        if self.distribution == "gev" and given != {"location"}:
            raise ValueError("a GEV takes location, scale and shape")
        if self.distribution == "gpd" and given != {"threshold", "rate"}:
            raise ValueError("a GPD takes threshold, scale, shape, and the rate of passing it")
        if self.per == "row" and (self.rate or 0) > 1:
            raise ValueError("a rate per row is at most 1")
        return self


def _stated(reference: Any) -> Any:
    parameters = isinstance(reference, Mapping) and {"distribution", "shape"} & reference.keys()
    return StatedLaw.checked(reference) if parameters else reference


class PlacedOptions(TaskOptions):
    """What the methods that take fields share."""

    severity: SeverityChoice = "max"
    """The one number that ranks rows: `max` (`min` for a lower tail), `sum`, `mean`, a column,
    weights, or a region of a field."""
    tail: Tail = "upper"
    """The side of the severity that is bad."""
    observations_per_year: Number | None = Field(None, ge=1e-3, le=1e12)
    """How many rows make a year. It replaces what the times would say."""
    coordinates: Data = None
    """For a table with one column a station: their `lon` and `lat`, or `x` and `y`."""

    @model_validator(mode="before")
    @classmethod
    def _worst_cell_by_default(cls, given: Any) -> Any:
        lower = isinstance(given, dict) and given.get("tail") == "lower"
        return {"severity": "min", **given} if lower else given


class ReferenceOptions(PlacedOptions):
    reference: Annotated[Data, AfterValidator(_stated)] = None
    """The law of the severity: a sample of it, a fit, or stated GEV or GPD parameters. By default
    that of the labelled rows."""
    reference_column: ColumnName | None = None
    """The column or variable to use, where `reference` has several."""
    reference_name: str | None = Field(None, min_length=1, max_length=200)
    """What answers call the reference."""
    unlabelled: Data = None
    """The pool: inputs without targets, as varied and as many as can be had."""
    weight: Number = Field(1.0, gt=0, le=1e4)
    """Of the distance to the reference, against the squared error."""
    tail_fraction: Number | None = Field(None, ge=1e-4, le=0.5)
    """The share of rows whose severity is held to the reference. By default 0.1."""
    width: Count | None = Field(None, ge=2, le=256)
    """Units in each hidden layer of the map. By default 64 for a table, and 24 for fields."""
    steps: Count = Field(1000, ge=1, le=100_000)
    """The most gradient steps in each stage."""


class EtaOptions(ReferenceOptions):
    target: ColumnName | Annotated[list[ColumnName], Field(min_length=1, max_length=500)] | None = (
        None
    )
    """The column, the columns or the field to predict. A lone field need not be named."""
    absolute: bool = False
    """Take the severity of the targets' magnitudes, as for the components of a velocity."""
    members: Count = Field(3, ge=1, le=32)
    """How many maps to train from different seeds. The first one gives the prediction."""
    sweep: bool = True
    """Also train under a lighter and a heavier tail than the reference's, for the card."""


class FitLike(Protocol):
    """The result of `tailrace.fit`. Naming its class here would load the numerical libraries."""

    @property
    def log_likelihood(self) -> object: ...


class ReferenceArguments(TypedDict, total=False):
    """The keyword arguments of every method that is trained towards a reference distribution."""

    coordinates: TableLike | None
    reference: SeriesLike | TableLike | FitLike | None
    reference_column: str | int | None
    reference_name: str | None
    unlabelled: TableLike | None
    weight: float


class EtaArguments(PredictArguments, ReferenceArguments, total=False):
    """The options of all predict methods, `eta` included, as keyword arguments of `train`."""

    severity: SeverityLike
    observations_per_year: float | None
    absolute: bool
    members: int
    sweep: bool


METHODS = (Method("predict", "eta", "tailrace.tasks.eta.train.learning:fit_tail_law", EtaOptions),)
