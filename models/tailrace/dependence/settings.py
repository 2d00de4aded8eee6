"""The options of a dependence analysis. Importing them loads nothing heavy."""

from collections.abc import Iterable
from typing import Literal, TypedDict

from pydantic import Field

from tailrace.schema import ColumnName, Count, Number, Options, Tail

MOST_COLUMNS = 1000

GraphKind = Literal["auto", "tree", "eglearn", "emtp2"]
Clustering = Literal["k-means", "k-pc", "spectral"]


class GraphOptions(Options):
    graph: GraphKind = "auto"
    """`auto` is the spanning tree, unless held-out extremes favour a graph from `eglearn`."""
    penalty: Number | None = Field(None, ge=0.02, le=1)
    """The lasso penalty of `eglearn`. By default chosen on held-out extremes."""


class DependenceOptions(GraphOptions):
    columns: list[ColumnName] | None = Field(None, min_length=2, max_length=MOST_COLUMNS)
    """The columns to compare. By default all measurements, but no times or identifiers."""
    tail: Tail = "upper"
    """The side for the matrix, graph, components and clusters. Pairs are tested in both."""
    probability: Number | None = Field(None, ge=0.7, le=0.9999)
    """The share of a column's values that are not extreme. By default it rises with the rows."""
    confidence: Number = Field(0.95, ge=0.5, le=0.99)
    """The confidence level of the bootstrap bands."""
    most_pairs: Count = Field(2000, ge=1, le=20_000)
    """At most this many pairs, those with the highest chi, get bands and a verdict."""
    rank: Count | None = Field(None, ge=1, le=MOST_COLUMNS)
    """How many principal components. By default the fewest that explain 90% of held-out
    extremes."""
    clustering: Clustering = "k-means"
    """Spherical k-means, k principal components, or spectral clustering."""
    clusters: Count | None = Field(None, ge=1, le=30)
    """How many kinds of extreme event. By default 2 to 8, by their silhouette."""
    coordinates: dict[ColumnName, tuple[Number, Number]] | None = Field(None, max_length=100_000)
    """Where to draw each column in the graph, as x and y, or longitude and latitude."""
    seed: Count = Field(0, ge=0, le=2**63 - 1)
    """Seeds the bootstrap and the clustering."""


class DependenceArguments(TypedDict, total=False):
    """`DependenceOptions` as keyword arguments."""

    graph: GraphKind
    penalty: float | None
    columns: Iterable[str | int] | None
    tail: Tail
    probability: float | None
    confidence: float
    most_pairs: int
    rank: int | None
    clustering: Clustering
    clusters: int | None
    coordinates: Iterable[object] | None  # a dict of (x, y), or a table of any library
    seed: int
