"""The anomaly task's options and its lines of the method table. It imports no torch."""

from functools import partial
from typing import Literal

from pydantic import Field

from tailrace.schema import ColumnName, Count, Number
from tailrace.training.options import Method, TaskArguments, TaskOptions


class AnomalyOptions(TaskOptions):
    target: ColumnName | None = None
    """A column of labels. Known anomalies are kept out of training, and used to validate."""
    normal: str | bool | int | None = None
    """The label of ordinary rows. By default 0, false, "normal" or the like, or the commonest."""
    trim: bool = True
    """Whether to leave out a small group of unlabelled rows that lies well apart from the rest."""
    folds: Count = Field(20, ge=2, le=50)
    """Each training row is scored by a fit that leaves out its fold, to calibrate p-values."""


class NeighbourOptions(AnomalyOptions):
    reference_rows: Count = Field(4096, ge=100, le=65_536)
    """The most training rows kept in the model. Scoring time and size grow with it."""


class KnnOptions(NeighbourOptions):
    neighbours: Count = Field(5, ge=1, le=50)
    """A row's raw score is its mean distance to this many training rows."""


class GpdClassifierOptions(NeighbourOptions):
    neighbours: Count = Field(20, ge=5, le=100)
    """How many of a row's smallest distances the tail is fitted to."""


class GmmOptions(AnomalyOptions):
    components: Count | None = Field(None, ge=1, le=32)
    """By default up to 16, chosen by the Bayesian information criterion."""


class ExtremeOptions(AnomalyOptions):
    tail: Literal["upper", "lower", "both"] = "upper"
    """The side on which directions are learned. A far value on the other side is unusual too."""


class DamexOptions(ExtremeOptions):
    epsilon: Number = Field(0.25, ge=0.001, le=1)
    """On the Pareto scale, a column is large from this share of the radius of extreme rows on."""


class EvmOptions(AnomalyOptions):
    target: ColumnName
    """The column of classes."""
    normal: None = None
    """Not for this method: every class but "unknown" is ordinary."""
    tail_size: Count = Field(50, ge=2, le=500)
    """How many rows of other classes each row's margin is fitted to."""
    reference_rows: Count = Field(1024, ge=200, le=4096)
    """The most training rows kept in the model. Scoring time and size grow with it."""


class AnomalyArguments(TaskArguments, total=False):
    """The options of all anomaly methods, as keyword arguments of `train`."""

    normal: str | bool | int | None
    trim: bool
    folds: int
    reference_rows: int
    neighbours: int
    components: int | None
    tail: Literal["upper", "lower", "both"]
    epsilon: float
    tail_size: int


_HOME = "tailrace.tasks.anomaly.train.methods"
_method = partial(Method, "anomaly")
METHODS = (
    _method("auto", f"{_HOME}.auto:fit", NeighbourOptions),
    _method("knn", f"{_HOME}.knn:fit", KnnOptions),
    _method("gpd-classifier", f"{_HOME}.gpd_classifier:fit", GpdClassifierOptions),
    _method("gmm", f"{_HOME}.gmm:fit", GmmOptions),
    _method("damex", f"{_HOME}.damex:fit", DamexOptions),
    _method("angular", f"{_HOME}.angular:fit", ExtremeOptions),
    _method("evm", f"{_HOME}.evm:fit", EvmOptions),
)
