"""How kernels are compiled: once per install, serial, and without the GIL."""

from collections.abc import Callable
from typing import Any

import numba

# `error_model="numpy"` makes a division by zero give infinity, which the optimiser steps back from.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_FLAGS: dict[str, Any] = _FLAGS | {"no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, and keep the machine code on disk if possible."""
    try:
        return numba.njit(cache=True, **_FLAGS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**_FLAGS)(function)


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is cached as part of them."""
    return numba.njit(**_INNER_FLAGS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """An `inner` function that is inlined, because it is too small to be worth a call."""
    return numba.njit(**_INNER_FLAGS, forceinline=True)(function)
