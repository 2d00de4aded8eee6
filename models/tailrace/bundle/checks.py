"""Checks of the numbers in a question, light enough for a client that loads no model."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from tailrace.errors import InputError
from tailrace.schema import Number

DEFAULT_FALSE_ALARM_RATE = 1e-3


def check_number(name: str, value: Any) -> float:
    """`value` as a finite float, or an `InputError`."""
    if type(value) is float or (isinstance(value, Real) and not isinstance(value, bool)):
        try:
            if math.isfinite(value):
                return float(value)
        except OverflowError:
            pass
    raise InputError(f"{name} must be a finite number")


def check_probability(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1, or an `InputError`."""
    number = check_number(name, value)
    if not 0 < number < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {number:g}")
    return number


def check_false_alarm_rate(rate: Any) -> float:
    return check_probability("false_alarm_rate", rate)


MOST_PROBABILITIES = 1000


def _several(name: str, values: Any) -> Sequence[Any]:
    given = values.tolist() if hasattr(values, "tolist") else values
    given = given if isinstance(given, list | tuple) else [given]
    if not 0 < len(given) <= MOST_PROBABILITIES:
        raise InputError(f"give 1 to {MOST_PROBABILITIES:,} {name}, not {len(given):,}")
    return given


def check_probabilities(probabilities: Any) -> tuple[float, ...]:
    """One probability or several as a tuple, or an `InputError`."""
    given = _several("probabilities", probabilities)
    return tuple(check_probability("probabilities", value) for value in given)


Probabilities = Annotated[
    tuple[Number, ...],
    BeforeValidator(lambda given: _several("probabilities", given)),
    AfterValidator(check_probabilities),
]


Periods = Annotated[
    tuple[Annotated[Number, Field(gt=0)], ...],
    BeforeValidator(lambda given: _several("periods", given)),
]


FalseAlarmRate = Annotated[Number, AfterValidator(check_false_alarm_rate)]
