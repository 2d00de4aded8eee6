"""The anomaly family's part of a manifest, and its question."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from tailrace.bundle.checks import DEFAULT_FALSE_ALARM_RATE, FalseAlarmRate
from tailrace.bundle.manifest import Details
from tailrace.bundle.question import RowQuestion
from tailrace.schema import Frozen, Options

UNKNOWN = "unknown"


class GapModel(Frozen):
    """Standardised rows as a mixture: one of a few centres, plus shared factors, plus noise."""

    centres: list[list[float]]
    shares: list[float]
    loadings: list[list[float]]
    """Columns by factors."""
    noise: list[float]
    """The variance that is left in each column."""
    categorical: list[bool]
    levels: list[list[float]]
    """The values of each discrete column. A gap there gets the nearest of them."""


class AnomalyDetails(Details):
    """What an anomaly model needs beside its graph."""

    KEY = "detector"

    classes: list[str]
    """The labels that the model gives to rows, in the order of the graph's `affinity`."""
    label_column: str | None = None
    """The column of labels that training was given. It is never a feature."""
    ordinary_labels: list[str]
    """Any other label there, whatever its case, marks a known anomaly."""
    gaps: GapModel
    gap_discounts: list[float]
    """An imputed value can make an ordinary row look unusual. So the score of a row with a gap in
    a column is divided by that column's factor, which was measured on held-out rows."""


class ScoreQuery(Options):
    false_alarm_rate: FalseAlarmRate = DEFAULT_FALSE_ALARM_RATE
    """A row is an anomaly when its p-value is below this."""
    explain: bool = False
    """Name the columns that make each row unusual."""


class Reason(TypedDict):
    """A column that makes a row unusual, and its share of the cause."""

    column: str
    direction: Literal["high", "low", "unusual"]
    share: float


class ScoreAnswer(TypedDict):
    """One entry for each row. `label` comes from a model that was trained with classes."""

    p_value: list[float]
    score: list[float]
    anomaly: list[bool]
    label: NotRequired[list[str]]
    explanation: NotRequired[list[list[Reason]]]
    version: int


SCORE = RowQuestion(
    name="score",
    task="anomaly",
    summary="How unusual each row is",
    query=ScoreQuery,
    answer=ScoreAnswer,
    example={
        "rows": [
            {"O3": 22, "NO2": 45, "NO": 110, "SO2": 12, "PM10": 40},
            {"O3": 40, "NO2": 20, "NO": 900, "SO2": 5, "PM10": 15},
        ],
        "false_alarm_rate": 0.001,
    },
    ask=lambda model, rows, query: model.score_table(rows, query.false_alarm_rate, query.explain),
    width=lambda _, query: 100 if query.explain else 3,
)
