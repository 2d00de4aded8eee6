"""The storm family's part of a manifest. It answers the question of the scenario family."""

from tailrace.bundle.manifest import Details
from tailrace.schema import Frozen


class Variogram(Frozen):
    """A Brown-Resnick process has the semivariogram (distance / range) ** smoothness."""

    range: float
    """Along the major axis: in km for latitudes and longitudes, else in the coordinates' unit."""
    smoothness: float
    ratio: float
    """The range along the minor axis over that along the major one."""
    angle: float
    """Of the major axis, in degrees anticlockwise from x or east."""


class StormDetails(Details):
    """What a generator of fields needs beside its graph."""

    KEY = "storms"

    area_threshold: float
    """A storm's area is that of its cells beyond this value."""
    margins: dict[str, list[float]] | None = None
    """For block maxima, each cell's GEV `location`, `scale` and `shape`. A lower tail's are those
    of the negated values."""
    variogram: Variogram | None = None
