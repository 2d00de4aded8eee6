"""`manifest.json`: all that is known about a model apart from its graph."""

import hashlib
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from tailrace.bundle import GRAPH_FILE, MANIFEST_FILE
from tailrace.bundle.detector import Detector
from tailrace.bundle.field_details import Eta, Grid, Storms
from tailrace.bundle.predict_details import PredictDetails
from tailrace.bundle.scenario_details import ScenarioDetails
from tailrace.errors import InputError
from tailrace.evaluate.validation import Record, Validation
from tailrace.schema import describe_problems

FORMAT_VERSION = 1

Task = Literal["quantile", "anomaly", "scenario", "predict"]
Tail = Literal["upper", "lower"]


def sign_of(tail: str | None) -> int:
    """What turns a tail into an upper one."""
    return 1 if tail == "upper" else -1


class Axis(Record):
    """One axis of a graph's input or output."""

    name: str
    """What it runs over: `row`, `column` or `noise`, for example."""
    size: int | None = None
    """Null for `row`, which the caller chooses."""


class Tensor(Record):
    """A float32 input or output of the graph."""

    name: str
    axes: list[Axis]


class Column(Record):
    """How one column of the user's table becomes one column of the graph's."""

    name: str
    kind: Literal["number", "boolean", "category"] = "number"
    center: float = 0.0
    scale: float = 1.0
    """The graph sees (value - center) / scale."""
    categories: list[str] = Field(default_factory=list)
    """The graph sees a category as its position here, and an unseen one as the next position."""
    nullable: bool = False
    """Whether the graph takes a gap in this column."""
    constant: bool = False
    """Whether training saw one value only."""
    integer: bool = False
    """Whether scenarios or quantiles of this column are whole numbers."""
    minimum: float | None = None
    maximum: float | None = None
    """Bounds that the training data plainly showed. Quantiles and scenarios keep within them."""


class Note(Record):
    """A warning about the training data."""

    code: str
    message: str


class History(Record):
    """What a forecast reads of a series, in rows."""

    horizon: int
    window: int
    """How many of the latest rows, in every column."""
    memory: int
    """How many of the target's latest values."""


class Law(Record):
    """What a quantile model needs to read its graph's outputs. Values are standardised."""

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
    history: History | None = None


class Manifest(Record):
    """Describes one trained model."""

    format_version: int = FORMAT_VERSION
    task: Task
    method: str
    graph_sha256: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    rows_per_run: int
    """Larger batches are run in pieces of this many rows, which bounds the graph's memory."""
    columns: list[Column]
    """The columns of a row, in order: inputs, or for scenarios the generated columns."""
    grid: Grid | None = None
    """Where the columns lie, if they are the cells of a field."""
    target: Column | None = None
    targets: list[Column] = Field(default_factory=list)
    """In place of `target`, where a model predicts several columns or the cells of a field."""
    target_grid: Grid | None = None
    law: Law | None = None
    """What a quantile model needs beside its graph."""
    detector: Detector | None = None
    """What an anomaly model needs beside its graph."""
    scenario: ScenarioDetails | None = None
    """What a scenario model needs beside its graph."""
    predict: PredictDetails | None = None
    """What a predict model needs beside its graph."""
    eta: Eta | None = None
    """The reference law, if the model was trained by eta-learning."""
    storms: Storms | None = None
    """What a generator of fields needs beside its graph."""
    settings: dict[str, Any]
    """The training options, with defaults filled in."""
    data_sha256: str
    """Of the encoded training table."""
    training_rows: int
    holds_training_rows: bool
    """Whether training rows can be read out of the graph, as with neighbour methods."""
    tail_parameters: dict[str, dict[str, float]] = Field(default_factory=dict)
    """The fitted GPD tails by name: `threshold`, `scale`, `shape` and exceedance `rate`."""
    validation: Validation
    warnings: list[Note] = Field(default_factory=list)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def answer_grid(self) -> Grid | None:
        """The grid of the fields that the model gives, if it gives fields."""
        return self.grid if self.task == "scenario" else self.target_grid

    @property
    def family(self) -> str:
        """The module of `tailrace.bundle` that serves the model, and that of its card."""
        return "storm" if self.storms else "eta" if self.eta else self.task

    @classmethod
    def from_json(cls, text: bytes | str) -> Self:
        """Parse a stored manifest, raising `InputError` if it is damaged or from a later format."""
        try:
            version = _Versioned.model_validate_json(text).format_version
            if version > FORMAT_VERSION:
                raise InputError(
                    f"the model has format version {version} and this Tailrace reads up to "
                    f"{FORMAT_VERSION}: upgrade Tailrace"
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            problems = describe_problems(error.errors())
            raise InputError(f"the model's manifest is damaged: {problems}") from None

    def check_digest(self, graph: bytes) -> None:
        if hashlib.sha256(graph).hexdigest() != self.graph_sha256:
            raise InputError(f"{GRAPH_FILE} is damaged, or belongs to another {MANIFEST_FILE}")

    def to_json(self) -> bytes:
        return self.model_dump_json(indent=2).encode()


class _Versioned(Record):
    format_version: int
