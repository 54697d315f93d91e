"""Shapley values of a linear model: a coefficient times the distance from the background's mean."""

from collections.abc import Callable

import numpy as np

from sklearn_xai._compile import kernel
from sklearn_xai._models.linear import Linear, dense
from sklearn_xai._parallel import Workers
from sklearn_xai._typing import Array, Rows

_BLOCK_CELLS = 2**20


@kernel
def _add_effects(rows: Array, mean: Array, coefficients: Array, cells: Array, out: Array) -> None:
    """`out` is (rows, cells, outputs); a skipped column has a negative cell."""
    for row in range(len(rows)):
        for column in range(len(mean)):
            if cells[column] >= 0:
                gap, effects = rows[row, column] - mean[column], out[row, cells[column]]
                for k in range(len(effects)):
                    effects[k] += gap * coefficients[column, k]


@kernel
def _set_effects(rows: Array, mean: Array, coefficients: Array, out: Array) -> None:
    """For one output and a player for each column, in a loop that compiles to SIMD."""
    for row in range(len(rows)):
        for column in range(len(mean)):
            out[row, column] = (rows[row, column] - mean[column]) * coefficients[column]


class LinearShapley:
    def __init__(self, linear: Linear, players: Array, background: tuple[Rows, Array]) -> None:
        self._coefficients, self._mean = linear.coefficients, background[1] @ background[0]
        self._players = players

    def add_to(
        self, out: Array, encode: Callable[[slice], Rows], n_columns: int, workers: Workers
    ) -> None:
        """`out` starts as zeros."""
        # Nothing interacts, so of a matrix only the diagonal is filled.
        cells = self._players * (out.shape[1] + 1 if out.ndim == 4 else 1)
        out = out.reshape(len(out), -1, out.shape[-1])
        is_plain = out.shape[1:] == (n_columns, 1) and (cells == np.arange(n_columns)).all()
        for rows in Workers(1).blocks(len(out), _BLOCK_CELLS // n_columns):
            numbers = dense(encode(rows))
            if is_plain:
                _set_effects(numbers, self._mean, self._coefficients[:, 0], out[rows].squeeze(2))
            else:
                _add_effects(numbers, self._mean, self._coefficients, cells, out[rows])
