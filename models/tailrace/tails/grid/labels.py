"""CF-convention attributes for the results of a grid of fits."""

from __future__ import annotations

from typing import Any

import numpy as np

from tailrace.data.notes import LEFT_OUT
from tailrace.tails.grid.cells import STATUS_MEANINGS
from tailrace.typing import xr

_LONG_NAMES = {
    "location": "location parameter",
    "threshold": "threshold",
    "scale": "scale parameter",
    "shape": "shape parameter (positive is a heavy tail)",
    "log_likelihood": "log-likelihood",
    "count": "number of fitted extremes",
    "status": "status of the fit",
    "level": "return level",
    "ci_lower": "lower confidence limit of the return level",
    "ci_upper": "upper confidence limit of the return level",
    "predictive_level": "predictive return level, which allows for the uncertainty of the fit",
    "return_period": "return period",
    "value_at_risk": "value at risk",
    "expected_shortfall": "expected shortfall",
    "period": "return period",
    "annual_probability": "chance of an exceedance in one year",
}
_UNITLESS = ("shape", "log_likelihood", "count")
_OTHER_QUANTITIES = (*_UNITLESS, "scale", "status", "return_period")
# A reader would mask or rescale levels by these, and levels lie beyond the data by design.
_ABOUT_STORED_VALUES = (
    *("valid_min", "valid_max", "valid_range", "actual_range", "ancillary_variables"),
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "cell_methods", LEFT_OUT),
)


def labelled(
    values: xr.DataArray, name: str, field: xr.DataArray, units: str | None = None, **more: Any
) -> xr.DataArray:
    """`values` under `name`, with those of `field`'s attributes that still hold."""
    if name in _OTHER_QUANTITIES or units is not None:
        kept = ("grid_mapping",) if name == "status" else ("grid_mapping", "units")
        attributes = {key: field.attrs[key] for key in kept if key in field.attrs}
    else:
        attributes = {k: v for k, v in field.attrs.items() if k not in _ABOUT_STORED_VALUES}
    subject = field.attrs.get("long_name") or field.name
    attributes["long_name"] = f"{subject}: {_LONG_NAMES[name]}" if subject else _LONG_NAMES[name]
    if units is not None or name in _UNITLESS:
        attributes["units"] = units or "1"
    if name == "status":
        attributes["flag_values"] = np.arange(len(STATUS_MEANINGS), dtype=np.int8)
        attributes["flag_meanings"] = " ".join(STATUS_MEANINGS)
    result = values.rename(name)
    result.attrs = attributes | more
    result.encoding = {key: field.encoding[key] for key in field.encoding.keys() & {"grid_mapping"}}
    return result


def labelled_axis(dim: str, values: np.ndarray, units: str, name: str = "") -> xr.Variable:
    return xr.Variable(dim, values, {"long_name": _LONG_NAMES[name or dim], "units": units})
