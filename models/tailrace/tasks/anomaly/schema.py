"""The part of a manifest that only anomaly models have."""

from tailrace.bundle.manifest import Details
from tailrace.schema import Frozen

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
    """A filled value can make an ordinary row look odd. So the score of a row with a gap in a
    column is divided by that column's factor, which was measured on held-out rows."""
