"""The weighted rows that stand for "the data" in an explanation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._utils.scaling import as_float32
from sklearn_xai._utils.types import Array, Rows

SAMPLED_BACKGROUND_ROWS = 100
MAX_PREDICTED = 10_000
"""The most rows that are predicted in order to choose a background."""
_N_DRAWS = 32


@dataclass(frozen=True)
class Background:
    table: Table
    weights: Array
    """Positive, and summing to one."""

    def __len__(self) -> int:
        return len(self.table)

    @classmethod
    def of(cls, table: Table, weights: Array | None) -> Self:
        """All rows that have weight, as a copy that the user's later edits do not reach."""
        weights = np.ones(len(table)) if weights is None else weights
        rows = np.flatnonzero(weights)
        return cls(table.take(rows), weights[rows] / weights.sum())

    @classmethod
    def sample(
        cls,
        table: Table,
        weights: Array | None,
        size: int | None,
        rng: np.random.Generator,
        predict: Callable[[Rows], Array] | None = None,
    ) -> Self:
        """At most `size` distinct rows, drawn in proportion to their weights.

        With `predict`, the sample is stratified by prediction, and of several such samples the
        one whose mean prediction is closest to that of all rows is kept.
        """
        mass = np.ones(len(table)) if weights is None else weights
        if size is None or size >= np.count_nonzero(mass):
            return cls.of(table, weights)
        predict = predict if 2 * size <= MAX_PREDICTED else None  # A large sample is close anyway.
        n_candidates = size if predict is None else MAX_PREDICTED
        rows, mass = draw_rows(rng.permutation(len(table)), mass, n_candidates, rng)
        if predict is not None:
            chosen, mass = _stratify(predict(table.take(rows).native), mass, size, rng)
            rows = rows[chosen]
        order = np.argsort(rows)
        return cls(table.take(rows[order]), mass[order])


def large_background_size(table: Table, n_encoded: float = 0) -> int:
    """How many rows to keep for a method whose cost hardly grows with the background.

    Such a method draws from the rows, searches them or fits a distribution to them, so memory is
    the limit. `n_encoded` is the number of cells in a row after the model's preprocessing.
    """
    n_cells = max(table.n_columns, n_encoded / 2)
    return int(np.clip(2**23 // n_cells, SAMPLED_BACKGROUND_ROWS, 20_000))


def draw_rows(
    order: Array, mass: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A systematic sample along `order`, and its weights.

    Rows too heavy to be drawn just once are taken for certain and keep their own weight.
    """
    order = order[mass[order] > 0]
    mass = mass[order] / mass.sum()
    if size >= len(order):
        return order, mass
    certain = np.zeros(len(order), dtype=bool)
    while True:
        n_drawn = size - np.count_nonzero(certain)
        step = mass[~certain].sum() / n_drawn
        heavy = ~certain & (mass > step * (1 + 1e-9))
        if not heavy.any():
            break
        certain |= heavy
    marks = (np.arange(n_drawn) + rng.random()) * step
    drawn = np.searchsorted(np.cumsum(mass[~certain])[:-1], marks, side="right")
    rows = np.concatenate([order[certain], order[~certain][drawn]])
    return rows, np.concatenate([mass[certain], np.full(n_drawn, step)])


def order_by_prediction(predictions: Array) -> Array:
    """Sort the rows by which of their outputs is the largest, and then by its value."""
    # Rounding keeps the order of tied predictions from depending on a parallel sum's last bits.
    predictions = as_float32(predictions)
    return np.lexsort((predictions.max(axis=1), predictions.argmax(axis=1)))


def _stratify(
    predictions: Array, mass: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Of several samples that are stratified by prediction, the one with the closest mean."""
    predictions = as_float32(predictions)
    centred = predictions - mass @ predictions
    order = order_by_prediction(predictions)
    draws = [draw_rows(order, mass, size, rng) for _ in range(_N_DRAWS)]
    return min(draws, key=lambda draw: np.square(draw[1] @ centred[draw[0]]).sum())
