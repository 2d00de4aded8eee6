"""A model's validation on held-out rows, as the manifest and `evaluate` give it."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import Field

from tailrace.schema import Frozen

ColumnLists = dict[str, list[float | str | None]]
"""Columns of equal length, by name."""


def rows_of(table: Mapping[str, list[Any]]) -> list[tuple[Any, ...]]:
    return list(zip(*table.values(), strict=True))


class Check(Frozen):
    """How often something happened on held-out rows, beside how often the model expected it."""

    name: str
    observed: float
    expected: float
    passed: bool


class Validation(Frozen):
    """How the model did on rows that it was not fitted to."""

    passed: bool
    """Whether every check passed. `promote="if_valid"` follows this."""
    rows: int
    """How many rows were used."""
    checks: list[Check] = Field(default_factory=list)
    figures: dict[str, float] = Field(default_factory=dict)
    tables: dict[str, ColumnLists] = Field(default_factory=dict)
    """What the model card draws and lists."""

    @classmethod
    def of(
        cls,
        rows: int,
        checks: list[Check],
        figures: Mapping[str, Any],
        tables: Mapping[str, Mapping[str, Iterable[Any]]],
    ) -> Self:
        passed = all(check.passed for check in checks)
        return cls(passed=passed, rows=rows, checks=checks).extended(figures, tables)

    def extended(
        self, figures: Mapping[str, Any], tables: Mapping[str, Mapping[str, Iterable[Any]]]
    ) -> Self:
        """With more figures and tables. What is not finite is left out, or null in a table."""
        finite = {name: float(value) for name, value in figures.items() if _is_finite(value)}
        plain = {
            name: {heading: [*map(_cell, cells)] for heading, cells in table.items()}
            for name, table in tables.items()
        }
        return self.model_copy(
            update={"figures": self.figures | finite, "tables": self.tables | plain}
        )


def _is_finite(value: Any) -> bool:
    return value is not None and abs(value) < float("inf")


def _cell(value: Any) -> float | str | None:
    if isinstance(value, str):
        return str(value)
    return float(f"{value:.10g}") if _is_finite(value) else None
