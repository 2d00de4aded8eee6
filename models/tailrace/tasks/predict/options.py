"""The predict task's options and its lines of the method table. It imports no torch."""

from functools import partial

from pydantic import Field

from tailrace.schema import ColumnName, Number, Tail
from tailrace.training.options import Method, NetworkOptions, TailModelArguments, TaskOptions


class PredictOptions(TaskOptions, NetworkOptions):
    target: ColumnName
    """The column to predict."""
    classify: bool = False
    """Treat a numeric target as classes. Text, categories and a two-valued target always are."""
    tail_fraction: Number | None = Field(None, ge=0.001, le=0.4)
    """The share of training rows in the extrapolation region. `angular` chooses it by default."""


class AngularOptions(PredictOptions):
    lasso: Number | None = Field(None, gt=0, le=1)
    """The lasso penalty, as a share of the smallest that sets every slope to 0. By default
    cross-validated."""


class RareEventOptions(PredictOptions):
    level: Number | None = None
    """The event is a target beyond this level. By default the level exceeded by 1 row in 100."""
    tail: Tail = "upper"
    """The side of the level on which the event lies."""


class AutoPredictOptions(AngularOptions, RareEventOptions):
    level: Number | None = None
    """If given, the method is `rare-event`, and the event is a target beyond this."""


class PredictArguments(TailModelArguments, total=False):
    """The options of all predict methods but `eta`, as keyword arguments of `train`."""

    classify: bool
    lasso: float | None
    level: float | None


_HOME = "tailrace.tasks.predict.train.methods"
_method = partial(Method, "predict")
METHODS = (
    _method("auto", f"{_HOME}.auto:fit", AutoPredictOptions),
    _method("angular", f"{_HOME}.angular:fit", AngularOptions, rank=2, classifies=True),
    _method("progression", f"{_HOME}.progression:fit", PredictOptions, rank=1),
    _method("engression", f"{_HOME}.engression:fit", PredictOptions, rank=3),
    _method("rare-event", f"{_HOME}.rare_event:fit", RareEventOptions),
    _method("ordinary", f"{_HOME}.ordinary:fit", PredictOptions, rank=4, classifies=True),
)
