"""What can be asked of a model, defined once for REST, gRPC, the inference protocol and the CLI."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NotRequired

import numpy as np
import orjson
from pydantic import AfterValidator
from typing_extensions import TypedDict

from tailrace.bundle.checks import DEFAULT_FALSE_ALARM_RATE, check_false_alarm_rate
from tailrace.errors import InputError
from tailrace.schema import Number, Options
from tailrace.tasks.predict.schema import PredictQuery
from tailrace.tasks.quantile.schema import QuantileQuery, check_level
from tailrace_service.api import limits
from tailrace_service.api.fields import grid_of
from tailrace_service.api.texts import parse_texts

if TYPE_CHECKING:
    from tailrace.bundle.encoder import Encoder
    from tailrace.bundle.model import Model

Columns = dict[str, np.ndarray]
"""An answer's arrays by field name. The first axis of each runs over the request's rows."""


class ScoreOptions(Options):
    false_alarm_rate: Annotated[Number, AfterValidator(check_false_alarm_rate)] = (
        DEFAULT_FALSE_ALARM_RATE
    )
    """A row is an anomaly when its p-value is below this."""
    explain: bool = False
    """Name the columns that make each row unusual."""


class Reason(TypedDict):
    """A column that makes a row unusual, and its share of the cause."""

    column: str
    direction: Literal["high", "low", "unusual"]
    share: float


class ScoreAnswer(TypedDict):
    """`label` comes from a model that knows classes."""

    p_value: list[float]
    score: list[float]
    anomaly: list[bool]
    label: NotRequired[list[str]]
    explanation: NotRequired[list[list[Reason]]]
    version: int


class QuantilesAnswer(TypedDict):
    """Each table is rows by probabilities. A number without bound is null."""

    quantiles: list[list[float]]
    shortfall: NotRequired[list[list[float | None]]]
    bound: NotRequired[list[list[float | None]]]
    ci_lower: NotRequired[list[list[float]]]
    ci_upper: NotRequired[list[list[float]]]
    threshold: NotRequired[list[float]]
    scale: NotRequired[list[float]]
    shape: NotRequired[list[float]]
    out_of_range: list[bool]
    period_unit: NotRequired[str]
    version: int


class ExceedanceOptions(Options):
    level: Annotated[Number, AfterValidator(check_level)]
    """The answer is P(target > level) for each row."""


class ExceedanceAnswer(TypedDict):
    probability: list[float]
    version: int


class PredictAnswer(TypedDict):
    """A prediction is a number, a class, an alarm, or a list for several targets or a field."""

    prediction: list[float | str | bool | list[float]]
    probability: NotRequired[list[float | list[float]]]
    quantiles: NotRequired[list[list[float]]]
    samples: NotRequired[list[list[float]]]
    severity: NotRequired[list[float]]
    spread: NotRequired[list[float]]
    extrapolating: list[bool]
    classes: NotRequired[list[float | str | bool]]
    level: NotRequired[float]
    reference: NotRequired[str]
    columns: NotRequired[list[str]]
    grid: NotRequired[dict[str, Any]]
    version: int


class RowOperation(NamedTuple):
    """A question that is answered row by row, so that requests can share one run."""

    name: str
    task: str
    summary: str
    options: type[Options]
    answer: type
    run: Callable[[Any, np.ndarray, Any], Columns]
    width: Callable[[Any, Any], int]
    """Given the model and the options, about how many values the answer has for each row."""

    def about(self, model: Any, version: int, options: Any) -> dict[str, Any]:
        """The fields of an answer that are not by row."""
        if getattr(options, "periods", None):
            return {"version": version, "period_unit": model.period_unit}
        if self.task == "predict":
            return {"version": version} | model.stated | grid_of(model)
        return {"version": version}


def _quantiles_width(_: Any, query: QuantileQuery) -> int:
    tables = 1 + query.shortfall + query.conformal + 2 * (query.confidence is not None)
    return tables * len(query.probabilities or query.periods or ()) + 4


def _predict(model: Any, rows: np.ndarray, query: PredictQuery) -> Columns:
    answer = model.answer_table(rows, query)
    if answer["prediction"].dtype.kind == "U":
        answer["prediction"] = answer["prediction"].astype(object)
    return answer


SCORE = RowOperation(
    "score",
    "anomaly",
    "How unusual each row is",
    ScoreOptions,
    ScoreAnswer,
    lambda model, rows, o: model.score_table(rows, o.false_alarm_rate, o.explain).columns(),
    lambda _, options: 100 if options.explain else 3,
)
QUANTILES = RowOperation(
    "quantiles",
    "quantile",
    "Quantiles of the target, given each row",
    QuantileQuery,
    QuantilesAnswer,
    lambda model, rows, query: model.answer_table(rows, query),
    _quantiles_width,
)
FORECAST = RowOperation(
    "forecast",
    "quantile",
    "Quantiles of the target after the end of a history",
    QuantileQuery,
    QuantilesAnswer,
    lambda model, rows, query: model.forecast_table(rows, query),
    _quantiles_width,
)
EXCEEDANCE = RowOperation(
    "exceedance",
    "quantile",
    "The chance that the target exceeds a level, given each row",
    ExceedanceOptions,
    ExceedanceAnswer,
    lambda model, rows, options: {"probability": model.exceedance_table(rows, options.level)},
    lambda *_: 1,
)
PREDICT = RowOperation(
    "predict",
    "predict",
    "The target of each row, also beyond the range of the data",
    PredictQuery,
    PredictAnswer,
    _predict,
    lambda model, query: len(model.labels(query)),
)
ROW_OPERATIONS = (SCORE, QUANTILES, FORECAST, EXCEEDANCE, PREDICT)


def headings(model: Any, options: Options, columns: Columns) -> list[str]:
    """The headings of an answer as one flat table."""
    if isinstance(options, PredictQuery):
        return model.labels(options)
    return options.labels() if isinstance(options, QuantileQuery) else list(columns)


def takes_series(model: "Model") -> bool:
    """Whether a request's rows are one series, oldest first."""
    return getattr(model, "horizon", None) is not None


def runs_whole(model: "Model", options: Options) -> bool:
    """Whether a row's answer depends on its place, as in a series or with seeded samples."""
    return takes_series(model) or bool(getattr(options, "samples", None))


def checked_frame(model: "Model", frame: Any) -> np.ndarray:
    """`encoder.table` for a table that may have times."""
    if takes_series(model):
        from tailrace.data.time.ordering import time_order

        order = time_order(frame)
        if order is not None and (np.diff(order) < 0).any():
            raise InputError("this model takes its rows as a series: send them oldest first")
    return checked_rows(model.encoder, frame)


def checked_rows(encoder: "Encoder", rows: Any) -> np.ndarray:
    """`encoder.table`, within the limit: rows that leave columns out take more room than a body."""
    count = len(next(iter(rows.values()), ())) if type(rows) is dict else len(rows)
    limits.require_at_most(count * len(encoder.names), limits.BODY_VALUES, "the number of values")
    return encoder.table(rows)


def checked_options(schema: type[Options], given: dict[str, Any], texts: bool = False) -> Options:
    """Callers repeat their options, and the very same object is the quickest key to coalesce by.

    With `texts`, a list may be written as on a command line.
    """
    try:
        text = orjson.dumps(given)
    except orjson.JSONEncodeError:
        return _checked(schema, given, texts)
    # NaN, which a gRPC caller can send, would come back from the text as null.
    if len(text) > 512 or b"null" in text:
        return _checked(schema, given, texts)
    return _repeated(schema, text, texts)


@lru_cache(maxsize=256)
def _repeated(schema: type[Options], text: bytes, texts: bool) -> Options:
    return _checked(schema, orjson.loads(text), texts)


def _checked(schema: type[Options], given: dict[str, Any], texts: bool) -> Options:
    return schema.checked(parse_texts(schema, given) if texts else given)


def require_task(name: str, model: "Model", task: str, question: str) -> None:
    if model.manifest.task != task:
        raise InputError(
            f"model {name!r} has task {model.manifest.task}, and {question} needs task {task}"
        )
