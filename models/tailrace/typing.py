"""The types of public signatures, and a way to show their settings by name."""

import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from typing_extensions import TypeAliasType


class _LazyModule:
    """Lets `get_type_hints` resolve "pd.DataFrame", while importing Tailrace stays quick."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
else:
    pd, xr = _LazyModule("pandas"), _LazyModule("xarray")


class ArrowTable(Protocol):
    """A table of Polars, PyArrow or another library that speaks Arrow."""

    def __arrow_c_stream__(self) -> object: ...


class ArrayConvertible(Protocol):
    def __array__(self) -> NDArray[np.generic]: ...


# NumPy's own NDArray leaves the shape as Any.
Floats = np.ndarray[tuple[int, ...], np.dtype[np.float64]]
Flags = np.ndarray[tuple[int, ...], np.dtype[np.bool_]]
Objects = np.ndarray[tuple[int, ...], np.dtype[np.object_]]

Json = TypeAliasType(
    "Json", "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"
)
Numbers = TypeAliasType("Numbers", "float | Sequence[float] | ArrayConvertible")
"""One number or several."""
SeriesLike = TypeAliasType("SeriesLike", "Sequence[float | None] | ArrayConvertible")
"""A list, an array, or a column of pandas, Polars or xarray."""
TableLike = TypeAliasType(
    "TableLike",
    "pd.DataFrame | xr.Dataset | ArrowTable | ArrayConvertible | Mapping[str, object]"
    " | Sequence[object]",
)
"""A table of any library, an array, a dict of columns, a list of rows, or xarray fields."""

Function = TypeVar("Function", bound=Callable[..., object])

_LATER_SECTIONS = re.compile(r"^(Raises|See Also|Notes|References|Examples)\n-+$|\Z", re.MULTILINE)


def with_settings(
    *schemas: type[BaseModel], leave_out: Collection[str] = (), by_method: bool = False
) -> Callable[[Function], Function]:
    """List the fields of `schemas` in a function's signature and docstring, for its `**settings`.

    A type checker reads their `Unpack[TypedDict]`, which must name the same fields. This is for
    `help` and a notebook's completion, and keeps defaults and descriptions in the schema alone.
    With `by_method` the schemas are alternatives, so no default is shown.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        (rest,) = (p for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD)
        hints = get_args(rest.annotation)[0].__annotations__
        fields = {
            name: field
            for schema in (schemas[::-1] if by_method else schemas)
            for name, field in schema.model_fields.items()
            if name not in signature.parameters
            and name not in leave_out
            and (name in hints or not by_method)
        }
        if (named := hints.keys() - signature.parameters.keys()) != fields.keys():
            raise TypeError(
                f"{function.__name__} and its schemas differ in {named ^ fields.keys()}"
            )
        added, section = [], "Other Parameters\n----------------\n"
        for name, field in fields.items():
            default = (
                None
                if by_method or field.is_required()
                else field.get_default(call_default_factory=True)
            )
            kind, hint = inspect.Parameter.KEYWORD_ONLY, hints[name]
            added.append(inspect.Parameter(name, kind, default=default, annotation=hint))
            section += f"{name} : default {default!r}\n"
            section += textwrap.indent(field.description or "", "    ") + "\n"
        function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        written = inspect.cleandoc(function.__doc__ or "") + "\n\n"
        function.__doc__ = _LATER_SECTIONS.sub(lambda at: f"{section}\n{at[0]}", written, 1).strip()
        return function

    return decorate


__all__ = [
    "Flags",
    "Floats",
    "Json",
    "Numbers",
    "Objects",
    "SeriesLike",
    "TableLike",
    "pd",
    "with_settings",
    "xr",
]
