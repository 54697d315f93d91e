"""Quadratic discriminant analysis: a Gaussian for each class.

A class's score is a quadratic form. Moving a few columns therefore changes it by one term in the
gradient and one in the curvature, and neither needs the other columns again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from sklearn_xai._models.component import MAX_CANCELLED, Component
from sklearn_xai._models.links import Softmax
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import Reader, columns_by_group, dense
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import (
    CACHE_CELLS,
    batch_size,
    batches,
    in_batches,
    stop_if_abandoned,
)
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError


@dataclass(frozen=True)
class Quadratic(Component):
    """Output k is `intercept[k] - |row @ whiteners[k] + shifts[k]|² / 2`."""

    whiteners: Array
    """(n_outputs, n_columns, rank)."""
    shifts: Array
    """(n_outputs, 1, rank)."""
    intercept: Array
    centre: Array
    """An ordinary row, (n_columns,)."""

    name = "quadratic"
    shared_work = 4

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return len(self.intercept)

    def predict(self, rows: Array) -> Array:
        def halves(block: slice) -> Array:
            return _half_squares(self._whiten(rows[block])).T

        return self.intercept - in_batches(halves, len(rows), self._cached_rows)

    def grid_predictor(self, grid: Array, group_of: Array) -> Callable[[Array], Array]:
        columns = np.flatnonzero(group_of == 0)
        return partial(self._curves, columns, grid[:, columns] - self.centre[columns])

    def predict_permuted(
        self, rows: Array, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        changes = np.empty((*replacements.shape, self.n_outputs))
        groups = columns_by_group(rows, group_of, len(replacements))
        for block in batches(len(rows), self._cached_rows):
            stop_if_abandoned()
            whitened = self._whiten(rows[block])
            for group, (columns, values) in enumerate(groups):
                whiteners = self.whiteners[:, columns].swapaxes(1, 2)
                curvature = whiteners.swapaxes(1, 2) @ whiteners
                moves = values.take(replacements[group, :, block], axis=0) - values[block]
                slopes = np.tensordot(curvature / -2, moves, ([2], [2]))  # (K, m, r, n), midway.
                slopes -= (whitened @ whiteners).swapaxes(1, 2)[:, :, None]
                changes[group, :, block] = np.einsum("kirn,rni->krn", slopes, moves).transpose(
                    1, 2, 0
                )
        return self._add_changes(changes, rows, predictions, group_of, replacements)

    @property
    def _cached_rows(self) -> int:
        return batch_size(self.shifts.size / 2, CACHE_CELLS, least=64)

    def _whiten(self, rows: Array) -> Array:
        whitened = rows @ self.whiteners
        return np.add(whitened, self.shifts, out=whitened)

    def _curves(self, columns: Array, moves: Array, rows: Array) -> Array:
        whiteners, rows = self.whiteners[:, columns], rows.copy()
        rows[:, columns] = self.centre[columns]  # A row's own value might be extreme.
        curvature = _half_squares(moves @ whiteners).T
        out = np.empty((len(rows), *curvature.shape))
        for block in batches(len(rows), self._cached_rows):
            whitened = self._whiten(rows[block])
            slopes = (whitened @ whiteners.swapaxes(1, 2)).transpose(1, 2, 0)
            at_centre = self.intercept - _half_squares(whitened).T
            terms = np.concatenate([-slopes, at_centre[:, None]], axis=1)
            np.matmul(np.column_stack([moves, np.ones(len(moves))]), terms, out=out[block])
        return np.subtract(out, curvature, out=out)


def _half_squares(vectors: Array) -> Array:
    return np.einsum("...i,...i->...", vectors, vectors) / 2


class _DiscriminantReader(Reader):
    scale, link = None, Softmax()

    def read(self) -> Quadratic:
        model = self.model
        if len({len(scaling) for scaling in model.scalings_}) > 1:
            raise UnsupportedModelError("a class has fewer rows than there are columns")
        variances, means = dense(model.scalings_)[:, None], dense(model.means_)
        whiteners = dense(model.rotations_) / np.sqrt(variances)
        spreads = (np.square(model.rotations_) * variances).sum(axis=2).max(axis=0)
        if not (
            (spreads + means.var(axis=0)) * np.square(whiteners).sum(axis=2) < MAX_CANCELLED
        ).all():
            raise UnsupportedModelError("a class has almost no spread in some direction")
        constants = np.log(model.priors_) - np.log(variances).sum(axis=(1, 2)) / 2
        if not np.isfinite(constants).all():
            raise UnsupportedModelError("it rules a class out, with a prior of zero")
        return Quadratic(whiteners, -means[:, None] @ whiteners, constants, means.mean(axis=0))

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        if method != "decision_function":
            return super().parse(method, n_columns)
        scores = ParsedModel(Chain([], self.encode), np.arange(n_columns), self.read())
        return scores.times(np.array([[-1.0], [1.0]])) if scores.n_outputs == 2 else scores


register_model("sklearn.QuadraticDiscriminantAnalysis", _DiscriminantReader)
