"""Polynomials, as sums of products of columns. A power of a column is an encoded column itself."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from sklearn_xai._models.reader import dense
from sklearn_xai._models.terms import UNUSED, SumOfTerms
from sklearn_xai._utils.batches import BATCH_CELLS, TASK_CELLS, batch_size, batches, in_batches
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows

MAX_DENSE_COLUMNS = 256
"""Up to this width, mixing and multiplying rows is quicker if they are dense and not sparse."""


@dataclass(frozen=True)
class Polynomial(SumOfTerms):
    """Term t is `coefficients[t]` times the product of its `columns`."""

    columns: Array
    coefficients: Array
    """(n_terms, n_outputs)."""
    intercept: Array

    def predict(self, rows: Rows) -> Array:
        split = self._split

        def sums(block: slice) -> Array:
            others, last = split.factors(rows[block])
            by_output = [np.einsum("np,pn->n", last @ part, others) for part in self._matrices]
            return np.column_stack(by_output)

        size = batch_size(len(split.others) + len(split.last), TASK_CELLS // 4, least=16)
        return in_batches(sums, rows.shape[0], size) + self.intercept

    def take(self, terms: Array) -> Self:
        return replace(self, columns=self.columns[terms], coefficients=self.coefficients[terms])

    def take_outputs(self, outputs: Array) -> Self:
        coefficients = self.coefficients[:, outputs]
        return replace(self, coefficients=coefficients, intercept=self.intercept[outputs])

    def term_values(self, rows: Rows) -> Array:
        return _products(rows, self.columns)[..., None] * self.coefficients[:, None]

    def averaged(self, is_kept: Array, background: Rows, weights: Array) -> Self:
        if is_kept.all():
            return self
        split = _Split(self.columns[:, ~is_kept])
        moments = np.zeros((len(split.last), len(split.others)))
        width = len(split.others) + background.shape[1]
        for block in batches(len(weights), batch_size(width, BATCH_CELLS, least=64)):
            others, last = split.factors(background[block])
            moments += last.T @ (others * weights[block]).T
        coefficients = self.coefficients * moments[split.cells][:, None]
        return replace(self, columns=self.columns[:, is_kept], coefficients=coefficients)

    @derived
    def _split(self) -> "_Split":
        return _Split(self.columns)

    @derived
    def _matrices(self) -> Array:
        """The coefficients by output, by last factor and by the product of the other factors."""
        split = self._split
        matrices = np.zeros((self.n_outputs, len(split.last), len(split.others)))
        for matrix, coefficients in zip(matrices, self.coefficients.T, strict=True):
            np.add.at(matrix, split.cells, coefficients)
        return matrices


class _Split:
    """Terms as their last factor times the product of the others.

    There are few of either, so that a sum over all terms, or over all rows, is a matrix product.
    """

    def __init__(self, columns: Array) -> None:
        ordered = np.sort(columns, axis=1)
        self.last, of_last = np.unique(ordered[:, -1], return_inverse=True)
        of_others = np.zeros(len(columns), dtype=np.intp)
        for factor in ordered.T[:-1]:
            keys = of_others * (factor.max(initial=0) + 2) + factor
            of_others = np.unique(keys, return_inverse=True)[1]
        self.others = ordered[np.unique(of_others, return_index=True)[1], :-1]
        self.cells = of_last, of_others

    def factors(self, rows: Rows) -> tuple[Array, Rows]:
        """The products (n_others, n_rows), and the last factors (n_rows, n_last)."""
        return _products(rows, self.others), _take_columns(rows, self.last)


def _products(rows: Rows, columns: Array) -> Array:
    """For each row of `columns`, the product of those columns: (n_products, n_rows)."""
    if not columns.size:
        return np.ones((len(columns), rows.shape[0]))
    used, places = np.unique(columns, return_inverse=True)
    values = np.ascontiguousarray(dense(_take_columns(rows, used)).T)
    first, *others = places.reshape(columns.shape).T
    products = values[first]
    for factor in others:
        products *= values[factor]
    return products


def _take_columns(rows: Rows, columns: Array) -> Rows:
    """Ascending columns of a matrix. An unused factor, which can only come first, is all ones."""
    taken = rows[:, columns[columns != UNUSED]]
    if UNUSED not in columns:
        return taken
    return join_columns([np.ones((rows.shape[0], 1)), taken])


def join_columns(matrices: list[Rows]) -> Rows:
    """Join matrices of the same rows. The result is sparse if any of them is."""
    if any(map(sparse.issparse, matrices)):
        return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.hstack(matrices)


def padded(columns: Array, width: int) -> Array:
    """The columns of some terms, filled up to `width` factors."""
    return np.pad(columns, [(0, 0), (0, width - columns.shape[1])], constant_values=UNUSED)
