"""A fit as bytes, for a cache: JSON, with arrays in base64. It holds extremes, not the series."""

import base64
import json
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from tailrace.errors import InputError
from tailrace.tails.fit.result import Fit
from tailrace.tails.settings import FitSettings

FORMAT_VERSION = 1

# The only classes that stored bytes can name, with their homes; SciPy loads only with its user.
_HOMES = {
    "Body": "tailrace.tails.distributions.body",
    "Covariates": "tailrace.tails.distributions.covariates",
    "Exceedances": "tailrace.tails.fit.result",
    "Fit": "tailrace.tails.fit.result",
    "Likelihood": "tailrace.tails.distributions.likelihood",
    "LikelihoodModel": "tailrace.tails.distributions.fitted",
    "Notice": "tailrace.errors",
    "PearsonModel": "tailrace.tails.distributions.pearson",
    "PooledModel": "tailrace.tails.distributions.pooling",
}
_TYPES = {"f": "<f8", "i": "<i8", "b": "?"}


def dump_fit(fit: Fit) -> bytes:
    return json.dumps({"version": FORMAT_VERSION, "fit": _plain(fit)}).encode()


def load_fit(data: bytes) -> Fit:
    """The fit that `dump_fit` wrote, or an `InputError`."""
    try:
        stored = json.loads(data)
        if stored["version"] > FORMAT_VERSION:
            raise ValueError(f"its format is version {stored['version']}, from a later release")
        fit = _restored(stored["fit"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the stored fit cannot be read: {error}") from None
    if not isinstance(fit, Fit):
        raise InputError("the stored bytes hold no fit")
    return fit


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        data = base64.b64encode(value.astype(_TYPES[value.dtype.kind]).tobytes()).decode()
        return {"is": "array", "of": [value.dtype.kind, value.shape, data]}
    if isinstance(value, FitSettings):
        return {"is": "settings", "of": value.model_dump(mode="json", exclude_defaults=True)}
    if is_dataclass(value) or hasattr(value, "_fields"):
        names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        return {"is": type(value).__name__, "of": {n: _plain(getattr(value, n)) for n in names}}
    if isinstance(value, dict):
        return {"is": "dict", "of": {name: _plain(item) for name, item in value.items()}}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_restored(item) for item in value)
    if not isinstance(value, dict):
        return value
    kind, content = value["is"], value["of"]
    if kind == "array":
        letter, shape, data = content
        return np.frombuffer(base64.b64decode(data), _TYPES[letter]).reshape(shape).copy()
    if kind == "settings":
        return FitSettings.checked(content)
    items = {name: _restored(item) for name, item in dict(content).items()}
    return items if kind == "dict" else getattr(import_module(_HOMES[kind]), kind)(**items)
