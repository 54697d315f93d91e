"""The compile policy of every numba kernel.

Kernels are serial and release the GIL, so that joblib's threads run them side by side. They
cannot allocate: callers pass outputs and scratch space. That lets numba leave out its reference
counts, whose atomic updates would dominate small helpers and make threads wait for each other.
There is no fastmath, which would break the routing of NaN.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use, and keep it on disk."""
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return njit(**_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, and inline it into them."""
    return njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)(function)
