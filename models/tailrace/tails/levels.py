"""Return levels as a result. Importing this loads nothing heavy."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from tailrace.errors import Notice
from tailrace.tails.display import html_table
from tailrace.typing import Floats, pd


class _LevelFields(NamedTuple):
    period: Floats
    level: Floats
    ci_lower: Floats
    ci_upper: Floats
    annual_probability: Floats
    predictive_level: Floats


class Levels(_LevelFields):
    """Return levels with their confidence intervals.

    Each field is an array with an entry for each period, or one number if one was asked for.

    Attributes
    ----------
    period : array
        The return period, in the fit's `period_unit`.
    level : array
        The return level, in the data's own units and sign.
    ci_lower, ci_upper : array
        The confidence limits; infinite where the data set no bound.
    annual_probability : array
        The probability that the level is exceeded in one year (or block, or observation).
    predictive_level : array
        The level to design to: it is exceeded as often as stated once the uncertainty of the fit
        is allowed for. It is never less extreme than `level`, which is the best estimate.
    warnings : tuple
        The fit's warnings and those about these levels, as in a JSON answer. It is not one of the
        tuple's fields.
    """

    warnings: tuple[Notice, ...] = ()

    def with_warnings(self, warnings: Iterable[Notice]) -> Self:
        """The same levels with these warnings, each once."""
        levels = type(self)(*self)
        levels.warnings = tuple(dict.fromkeys(warnings))
        return levels

    def to_frame(self) -> "pd.DataFrame":
        """A table with a row for each period and a column for each field."""
        return pd.DataFrame({name: np.atleast_1d(part) for name, part in self._asdict().items()})

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.6g}".format)
        return "\n".join(["Levels", table, *(f"Warning: {text}" for _, text in self.warnings)])

    def _repr_html_(self) -> str:
        return html_table("Return levels", self.to_frame(), self.warnings)
