"""Extreme value theory: return levels, anomaly p-values, extreme quantiles and tail scenarios."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tailrace.errors import InputError

# onnxruntime reports usage to its maker unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from tailrace.data.reader import read
    from tailrace.dependence.analysis import extremal_dependence
    from tailrace.dependence.drivers import TIREX, ExtremePLS
    from tailrace.tails.analysis import fit, fit_gev, fit_gpd
    from tailrace.tails.stream.stream import Stream
    from tailrace.tasks.bundles import load
    from tailrace.tasks.quantile.backtest.refits import backtest
    from tailrace.tasks.table import methods
    from tailrace.tasks.train import train

# Imported on first use, so that `tailrace --help` and the server start without numba or torch.
_HOMES = {
    "ExtremePLS": "tailrace.dependence.drivers",
    "Stream": "tailrace.tails.stream.stream",
    "TIREX": "tailrace.dependence.drivers",
    "backtest": "tailrace.tasks.quantile.backtest.refits",
    "extremal_dependence": "tailrace.dependence.analysis",
    "fit": "tailrace.tails.analysis",
    "fit_gev": "tailrace.tails.analysis",
    "fit_gpd": "tailrace.tails.analysis",
    "load": "tailrace.tasks.bundles",
    "methods": "tailrace.tasks.table",
    "read": "tailrace.data.reader",
    "train": "tailrace.tasks.train",
}

__all__ = [
    "TIREX",
    "ExtremePLS",
    "InputError",
    "Stream",
    "backtest",
    "extremal_dependence",
    "fit",
    "fit_gev",
    "fit_gpd",
    "load",
    "methods",
    "read",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
