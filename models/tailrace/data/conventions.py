"""The parts of the CF conventions that xarray leaves to its caller."""

import re
from typing import Any

import numpy as np

from tailrace.data.codes import find_codes
from tailrace.data.notes import LEFT_OUT, shown
from tailrace.data.time.times import as_times
from tailrace.typing import xr

_LIMITS = ("valid_min", "valid_max", "valid_range")
_MOST_COUNTED = 2**28


def decoded(raw: "xr.Dataset") -> "xr.Dataset":
    """A Dataset that was opened without its times, with them and without its invalid values."""
    for name, variable in list(raw.variables.items()):
        units = str(variable.attrs.get("units"))
        if found := re.match(r"(month|year)s? since (\d{1,4})(-\d\d?)?", units):
            first = as_times([f"{found[2]:0>4}{found[3] or '-1'}-1"]).astype("datetime64[M]")
            whole, share = np.divmod(variable.values * (12 if found[1] == "year" else 1), 1)
            days = (share * 28).astype("timedelta64[D]")
            raw[name] = variable.dims, first + whole.astype("timedelta64[M]") + days
    dataset = xr.decode_cf(raw)
    dataset.update({name: within_valid_range(dataset[name], True) for name in dataset})
    if "expver" in dataset.dims:  # ERA5 holds its last, preliminary months as a second version.
        dataset = dataset.chunk().max("expver", keep_attrs=True)
    for name, field in dataset.data_vars.items():
        if field.dtype.kind in "iuf" and field.squeeze().ndim == 1:  # One station's, like a column.
            codes = find_codes(field.to_numpy().astype(np.float64).ravel())
            if codes.missing:
                said = [message for _, message in codes.notices(f"variable {shown(name)}")]
                said = [field.attrs.get(LEFT_OUT, ""), *said]
                kept = field.where(~field.isin(list(codes.missing)))
                dataset[name] = kept.assign_attrs({LEFT_OUT: " ".join(said).strip()})
    dataset.set_close(raw.close)
    return dataset


def within_valid_range(field: Any, may_compute: bool = False) -> Any:
    """A variable with NaN outside the range that it declares. A large or lazy one stays lazy."""
    if field.attrs.keys().isdisjoint(_LIMITS) or field.dtype.kind not in "iuf":
        return field
    attrs, packing = dict(field.attrs), field.encoding
    ends = attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)
    low, high = np.array(attrs.get("valid_range", ends), np.float64).tolist()
    is_whole = any(np.asarray(attrs.get(key)).dtype.kind in "iu" for key in _LIMITS)
    if is_whole and {"scale_factor", "add_offset"} & packing.keys():  # The range is packed too.
        scale, offset = packing.get("scale_factor", 1), packing.get("add_offset", 0)
        low, high = sorted(float(end * scale + offset) for end in (low - 0.5, high + 0.5))
    is_lazy = field.size > _MOST_COUNTED or (field.chunks is not None and not may_compute)
    field = field.chunk("auto") if field.size > _MOST_COUNTED / 64 and not field.chunks else field
    outside = (field < low) | (field > high)
    count = "any" if is_lazy else f"{int(outside.sum()):,}"
    attrs = {key: value for key, value in attrs.items() if key not in _LIMITS}
    if count != "0":
        range_ = f"its valid range, {low:g} to {high:g}"
        attrs[LEFT_OUT] = f"Left out {count} values of {shown(field.name)} outside {range_}."
    return field.where(~outside).drop_attrs(deep=False).assign_attrs(attrs)
