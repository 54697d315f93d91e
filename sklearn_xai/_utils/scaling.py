"""Bringing a model's outputs to a size at which they can be squared, or held as float32."""

import math

import numpy as np

from sklearn_xai._utils.types import Array


def safe_unit(*arrays: Array) -> float:
    """What to divide the arrays by: 1, unless their largest entry is huge or tiny.

    It is a power of two, so the division rounds nothing.
    """
    largest = max(float(np.abs(array).max(initial=0)) for array in arrays)
    if 0 < largest < 1e-20 or 1e20 < largest < math.inf:
        return 2.0 ** (math.frexp(largest)[1] - 1)
    return 1.0


def as_float32(values: Array) -> Array:
    """The values in multiples of their `safe_unit`, rounded to single precision."""
    return (values / safe_unit(values)).astype(np.float32)
