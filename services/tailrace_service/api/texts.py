"""Options that arrive as text, on a command line or in a query string."""

import re
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import orjson
from pydantic import BaseModel

from tailrace.data.notes import shown
from tailrace.errors import InputError

_BOUNDS = {">": "above", "<": "below"}


def parse_texts(schema: type[BaseModel], texts: Mapping[str, Any]) -> dict[str, Any]:
    """Shape texts for `schema`. Lists are 10,100, mappings a=1,b=2 and bounds a>3,b<2."""
    fields = schema.model_fields
    return {
        name: _parsed(text, field_kinds(fields[name].annotation)) if name in fields else text
        for name, text in texts.items()
    }


def field_kinds(annotation: Any) -> set[Any]:
    """The types and literal words that a field takes."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return field_kinds(inner[0])
    if origin in (Union, UnionType):
        return set().union(*map(field_kinds, inner)) - {NoneType}
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {dict}
    return set(inner) if origin is Literal else {origin or annotation}


def _parsed(text: Any, kinds: set[Any]) -> Any:
    if not isinstance(text, str) or text in kinds or not kinds & {list, tuple, dict}:
        return text
    if text.startswith(("[", "{")):
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise InputError(f"{shown(text)} is not JSON: {error}") from None
    # Where a name may stand too, only numbers make a list and only `=` a mapping.
    if str in kinds and "=" not in text and not re.fullmatch(r"[\d\s.eE+-]+(,[\d\s.eE+-]+)+", text):
        return text
    if dict in kinds and (str not in kinds or "=" in text):
        return _mapping(text)
    return [part.strip() for part in text.split(",")]


def _mapping(text: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in text.split(","):
        name, *rest = (part.strip() for part in re.split("([<>]=?|=)", entry, maxsplit=1))
        if not rest or rest[0] not in ("=", *_BOUNDS):
            raise InputError(f"write {shown(entry)} as name=value, or a bound as name>3 or name<3")
        sign, value = rest
        if sign in _BOUNDS and isinstance(bounds := found.get(name, {}), dict):
            found[name] = bounds | {_BOUNDS[sign]: value}
        else:
            found[name] = value
    return found
