"""Severity: the one number that says how bad a row, or a map, is."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, with_config
from typing_extensions import TypedDict

from tailrace.bundle.fields.schema import Grid
from tailrace.data.names import find_name
from tailrace.data.notes import listed, shown
from tailrace.errors import InputError
from tailrace.schema import Number

MOST_WEIGHTS = 100_000

Value = TypeVar("Value")


def by_name(given: Any) -> Any:
    """A mapping with text for keys, since the columns of an array are named by their positions."""
    if isinstance(given, Mapping):
        return {str(key) if type(key) is int else key: value for key, value in given.items()}
    return given


def by_column(given: Mapping[str, Value], names: Sequence[str]) -> dict[str, Value]:
    """`given`, with each key spelled as the column that it means."""
    known = set(names)
    found = {key if key in known else find_name(key, names): value for key, value in given.items()}
    if len(found) < len(given):
        raise InputError(f"two of {listed(given)} mean the same column")
    return found


def _plain(given: Any) -> Any:
    if hasattr(given, "to_dict"):
        given = given.to_dict()
    elif hasattr(given, "tolist"):
        given = given.tolist()
    if type(given) is int:
        return str(given)
    if not isinstance(given, str | Mapping | list | tuple):
        raise ValueError("should be sum, mean, max, min, a column's name, or weights")
    return by_name(given)


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
class Area(TypedDict):
    """For fields: the max (by default), sum or mean of the cells within two bounds a coordinate."""

    region: Annotated[
        dict[str, Annotated[list[Number], Field(min_length=2, max_length=2)]],
        Field(min_length=1, max_length=8),
    ]
    of: NotRequired[Literal["max", "min", "sum", "mean"]]


def _form(given: Any) -> str:
    if isinstance(given, Mapping):
        return "an area" if isinstance(given.get("region"), Mapping) else "by column"
    return "a name" if isinstance(given, str) else "in order"


SeverityChoice = Annotated[
    Annotated[str, Field(max_length=1000), Tag("a name")]
    | Annotated[dict[str, Number], Field(max_length=MOST_WEIGHTS), Tag("by column")]
    | Annotated[list[Number], Field(max_length=MOST_WEIGHTS), Tag("in order")]
    | Annotated[Area, Tag("an area")],
    Discriminator(_form),
    BeforeValidator(_plain),
]
"""`sum`, `mean`, `max`, `min`, a column, weights by column or in order, or an `Area`."""


class Severity(NamedTuple):
    """The largest, the least or a weighted sum of a row's values, in the user's units."""

    kind: str
    """`max`, `min` or `weights`."""
    weights: np.ndarray
    """For `max` and `min`, 1 where a column counts and 0 elsewhere."""

    @classmethod
    def of(cls, choice: Any, names: Sequence[str], grid: Grid | None = None) -> Self:
        """What a `SeverityChoice` means for rows with these columns."""
        counted = np.ones(len(names))
        if _form(choice) == "an area":
            if grid is None:
                raise InputError("severity: a region needs a field, and this is a table")
            from tailrace.bundle.fields.grid import cells_within

            counted, choice = (
                counted * cells_within(grid, choice["region"]),
                choice.get("of", "max"),
            )
        if choice in ("max", "min"):
            return cls(choice, counted)
        if choice in ("sum", "mean"):
            return cls("weights", counted if choice == "sum" else counted / counted.sum())
        return cls("weights", _weights(choice, names))

    def __call__(self, rows: Any) -> Any:
        """One value for each row of a NumPy array or, with gradients, of a torch tensor."""
        plain = isinstance(rows, np.ndarray)
        if self.kind == "weights":
            if plain:  # Unlike a matrix product, this starts no BLAS threads in a server.
                return np.einsum("...j,j->...", rows, self.weights)
            return rows @ rows.new_tensor(self.weights)
        if not self.weights.all():
            rows = rows[..., np.flatnonzero(self.weights)]
        return getattr(rows, self.kind if plain else f"a{self.kind}")(-1)


def _weights(choice: str | dict[str, float] | list[float], names: Sequence[str]) -> np.ndarray:
    if isinstance(choice, str | dict):
        is_name = isinstance(choice, str)
        try:
            weights = by_column({choice: 1.0} if isinstance(choice, str) else choice, names)
        except InputError as error:
            other = f" {shown(choice)} is not sum, mean, max or min, and" if is_name else ":"
            raise InputError(f"severity{other} {error}") from None
        choice = [weights.get(name, 0.0) for name in names]
    if len(choice) != len(names):
        raise InputError(f"severity has {len(choice):,} weights for {len(names):,} columns")
    if not any(choice):
        raise InputError("severity: every weight is 0")
    return np.array(choice, dtype=np.float64)
