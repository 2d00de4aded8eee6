"""The settings of a backtest. It imports no torch."""

from typing import Any

from pydantic import Field

from tailrace.bundle.checks import Probabilities
from tailrace.schema import ColumnName, Count, Number, Options, Tail


class BacktestOptions(Options):
    target: ColumnName | None = None
    """The column to forecast. It may be left out if the table has only one of numbers."""
    method: str = "auto"
    tail: Tail = "upper"
    """The side on which a value breaches its quantile: lower for returns."""
    probabilities: Probabilities | None = None
    """Each is P(target <= quantile). By default 0.99, or 0.01 for the lower tail."""
    horizon: Count = Field(1, ge=0, le=10_000)
    """How many rows ahead to forecast. With 0, a row's other columns are its predictors."""
    start: Number = Field(0.5, gt=0, lt=1)
    """The share of rows that the first fit is given."""
    refits: Count = Field(5, ge=1, le=1000)
    """How many fits share the remaining rows. Each is given all rows before its own."""
    seed: Count = 0
    options: dict[str, Any] = Field(default_factory=dict)
    """The other arguments of `tailrace.train`."""
