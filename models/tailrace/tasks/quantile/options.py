"""The quantile task's options and its lines of the method table. It imports no torch."""

from functools import partial
from typing import ClassVar, Literal

from pydantic import Field

from tailrace.schema import ColumnName, Count, Number, Tail
from tailrace.training.options import Method, TailModelArguments, TaskOptions


class QuantileOptions(TaskOptions):
    BODIES: ClassVar[tuple[str, ...]] = ("constant", "additive", "trees", "network")
    """The learners that compete for the body of the law."""
    TREND: ClassVar[bool] = True
    """Whether the body stands on a straight line in the predictors."""

    target: ColumnName
    """The column whose quantiles are wanted."""
    tail: Tail = "upper"
    """The side whose scale and shape are modelled from the other columns."""
    tail_fraction: Number | None = Field(None, ge=0.005, le=0.4)
    """The share of rows beyond the threshold. By default chosen on held-out rows."""
    horizon: Count | None = Field(None, ge=1, le=10_000)
    """Forecast this many rows ahead, from earlier rows only."""
    window: Count | None = Field(None, ge=1, le=100)
    """How many recent rows a forecast reads. By default 10, or fewer for a wide table."""
    observations_per_year: Number | None = Field(None, ge=1e-3, le=1e12)
    """Lets periods be asked in years. By default read from the times, if there are any."""
    reduce: Literal["tirex", "tirex2", "epls"] | None = None
    """Let the learners see only the directions that drive the tail: by TIREX of the first or second
    order, or by extreme partial least squares."""
    components: Count | None = Field(None, ge=1, le=20)
    """How many directions `reduce` keeps. By default 1."""
    effort: Number = Field(1.0, ge=0.1, le=10)
    """Multiplies the steps, rounds and rows that the learners may spend."""
    width: Count = Field(24, ge=2, le=128)
    """Units in each hidden layer of the body's network. The tail's has half as many."""
    steps: Count = Field(1500, ge=1, le=20_000)
    """The most gradient steps at effort 1. Training stops once held-out rows stop improving."""

    @property
    def most_steps(self) -> int:
        return max(1, round(self.steps * self.effort))

    @property
    def most_rows(self) -> int:
        """Of a larger table, learners other than networks see a sample of this size."""
        return round(30_000 * self.effort)


class LinearOptions(QuantileOptions):
    lasso: Number | None = Field(None, ge=0, le=1000)
    """The penalty on slopes, in standard errors. By default chosen on held-out rows."""


class GbexOptions(QuantileOptions):
    trees: Count = Field(100, ge=1, le=2000)
    """The most boosting rounds. 1 fits a single tree, which the model card spells out."""
    depth: Count = Field(2, ge=1, le=5)
    """The most conditions on the way to a leaf."""


class ErfOptions(QuantileOptions):
    trees: Count = Field(30, ge=2, le=500)
    """Trees in each fold's forest."""


class ForecastOptions(QuantileOptions):
    horizon: Count = Field(1, ge=1, le=10_000)
    """Forecast this many rows ahead, from earlier rows only."""


class RecurrentOptions(ForecastOptions):
    BODIES = ("constant", "recurrent")


class GarchOptions(ForecastOptions):
    BODIES = ("constant",)


class UnconditionalOptions(QuantileOptions):
    BODIES = ("constant",)
    TREND = False


class QuantileArguments(TailModelArguments, total=False):
    """The options of all quantile methods, as keyword arguments of `train`."""

    horizon: int | None
    window: int | None
    observations_per_year: float | None
    reduce: Literal["tirex", "tirex2", "epls"] | None
    components: int | None
    effort: float
    lasso: float | None
    trees: int
    depth: int


_HOME = "tailrace.tasks.quantile.train.methods"
_method = partial(Method, "quantile")
METHODS = (
    _method("auto", f"{_HOME}.auto:fit", QuantileOptions),
    _method("linear", f"{_HOME}.additive:fit_linear", LinearOptions, rank=2),
    _method("gam", f"{_HOME}.additive:fit_gam", QuantileOptions, rank=3),
    _method("gbex", f"{_HOME}.gbex:fit", GbexOptions, rank=5, least_effort=0.5),
    _method("erf", f"{_HOME}.erf:fit", ErfOptions, rank=7, least_effort=1),
    _method("eqrn", f"{_HOME}.eqrn:fit", QuantileOptions, rank=6, least_effort=0.5),
    _method("weissman", f"{_HOME}.weissman:fit", QuantileOptions, rank=4, least_effort=0.5),
    _method("student", f"{_HOME}.student:fit", QuantileOptions, rank=1),
    _method(
        "eqrn-recurrent", f"{_HOME}.eqrn:fit_recurrent", RecurrentOptions, rank=8, least_effort=2
    ),
    _method("garch-gpd", f"{_HOME}.constant:fit", GarchOptions),
    _method("unconditional", f"{_HOME}.constant:fit", UnconditionalOptions),
)
