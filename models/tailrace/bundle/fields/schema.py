"""What a manifest says about a grid or a network of stations."""

from pydantic import Field

from tailrace.schema import Frozen

Attributes = dict[str, str | float]


class Coordinate(Frozen):
    name: str
    dims: list[str]
    """The grid's dimensions that it runs along; none for a map projection."""
    values: list[int | float | str | None]
    """Flattened in row-major order."""
    attributes: Attributes = Field(default_factory=dict)


class Grid(Frozen):
    """Where the columns lie: on a grid with two dimensions, or at stations along one."""

    variable: str
    attributes: Attributes = Field(default_factory=dict)
    """The variable's `units` and names."""
    dims: list[str]
    shape: list[int]
    coordinates: list[Coordinate]
    cells: list[int]
    """Each column's position in the flattened grid. The other positions are masked."""
    means: list[float]
    """Each column's mean in training, about which a gap is filled from its neighbours."""
