"""What the training of every family shares. Only it and `tasks/*/train` import torch."""

from collections.abc import Callable
from importlib.util import find_spec

from tailrace.errors import InputError

Progress = Callable[[float, str], object]

_NEEDED = ("torch", "onnx", "onnxscript", "lightgbm", "sklearn", "threadpoolctl")


def check_installed() -> None:
    """Raise `InputError` unless the `[train]` extra is installed. It imports none of it."""
    if absent := [name for name in _NEEDED if find_spec(name) is None]:
        raise InputError(f"training needs {', '.join(absent)}: pip install 'tailrace[train]'")
