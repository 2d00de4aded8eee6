"""Checks of the numbers in a question, light enough for a client that loads no model."""

import math
from numbers import Real
from typing import Any

from tailrace.errors import InputError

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
