"""A quadratic form for each output, as in quadratic discriminant analysis."""

from dataclasses import dataclass

import numpy as np

from sklearn_xai._typing import Array

_CACHED_CELLS = 2**17


@dataclass(frozen=True)
class Quadratic:
    """Output k is `intercept[k] - |x @ whiteners[k] + shifts[k]|² / 2`."""

    whiteners: Array
    """(n_outputs, n_columns, rank)."""
    shifts: Array
    """(n_outputs, 1, rank)."""
    intercept: Array
    centre: Array
    """An ordinary row, (n_columns,)."""

    @property
    def block_size(self) -> int:
        return _CACHED_CELLS // self.shifts.size + 64

    def predict(self, encoded: Array) -> Array:
        out = np.empty((len(encoded), len(self.intercept)))
        for start in range(0, len(out), self.block_size):
            block = slice(start, start + self.block_size)
            out[block] = self.intercept - half_squares(self.whiten(encoded[block])).T
        return out

    def whiten(self, rows: Array) -> Array:
        """(n_outputs, n_rows, rank)."""
        whitened = rows @ self.whiteners
        return np.add(whitened, self.shifts, out=whitened)

    def take_outputs(self, outputs: Array) -> "Quadratic":
        parts = self.whiteners[outputs], self.shifts[outputs], self.intercept[outputs]
        return Quadratic(*parts, self.centre)


def half_squares(vectors: Array) -> Array:
    return np.einsum("...i,...i->...", vectors, vectors) / 2
