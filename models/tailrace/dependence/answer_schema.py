"""The JSON answer about dependence. A number that the data cannot give is null."""

from typing import Any, Literal

from typing_extensions import TypedDict

from tailrace.schema import NoticeJson, Tail

Verdict = Literal["dependent", "independent", "too little data"]


class Pair(TypedDict):
    """Two columns in one tail. `joint` counts the rows in which both are extreme."""

    a: str
    b: str
    tail: Tail
    verdict: Verdict
    joint: int
    chi: float | None
    chi_lower: float | None
    chi_upper: float | None
    chi_bar: float | None
    chi_bar_lower: float | None
    chi_bar_upper: float | None
    eta: float | None
    eta_lower: float | None
    eta_upper: float | None


class ChiCurve(TypedDict):
    """A pair's chi and chi-bar at rising levels, with their bands."""

    a: str
    b: str
    tail: Tail
    probability: list[float]
    chi: list[float | None]
    chi_lower: list[float | None]
    chi_upper: list[float | None]
    chi_bar: list[float | None]
    chi_bar_lower: list[float | None]
    chi_bar_upper: list[float | None]


class Edge(TypedDict):
    """A direct link, with its empirical chi and the fitted variogram."""

    a: str
    b: str
    chi: float | None
    variogram: float


class GraphAnswer(TypedDict):
    """The Hüsler-Reiss graph. `chi_error` is the mean distance of its chi from the empirical."""

    method: Literal["tree", "eglearn", "emtp2"]
    penalty: float | None
    edges: list[Edge]
    chi_error: float | None
    positions: list[list[float]]


class ComponentsAnswer(TypedDict):
    """`loadings` is components by columns, and `explained` each one's share on held-out rows."""

    rank: int
    explained: list[float]
    loadings: list[list[float]]


class Cluster(TypedDict):
    """A kind of extreme event: its share of the extremes, and the columns that are large in it."""

    share: float
    columns: list[str]
    centre: list[float]


class DependenceAnswer(TypedDict):
    """`chi` is columns by columns. `pairs` holds the tail asked for first, the strongest first."""

    columns: list[str]
    rows: int
    chi: list[list[float | None]]
    pairs: list[Pair]
    curves: list[ChiCurve]
    graph: GraphAnswer | None
    components: ComponentsAnswer | None
    clusters: list[Cluster]
    settings: dict[str, Any]
    warnings: list[NoticeJson]
