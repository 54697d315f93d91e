"""Type aliases."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rows = Any
"""Rows in the user's container: an array, a sparse matrix, or a pandas or polars frame."""
