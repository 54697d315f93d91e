"""What a model family computes with: a function of encoded rows, and faster forms of it.

A component must offer `predict`. Every other operation has a generic form here, which builds the
rows and predicts them, or else has one in the explainer, which then samples. A family overrides
those that it can do faster.

In all operations, `group_of` gives each encoded column's feature group, or -1 for a column that
never changes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from sklearn_xai._data.groups import expand_masks
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._utils.batches import (
    BATCH_CELLS,
    MAX_BATCH_ROWS,
    batch_size,
    batches,
    in_batches,
    stop_if_abandoned,
)
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array, Rows

MAX_COMPARED_COLUMNS = 64
"""Finding equal rows is not worth its time in a group of more encoded columns."""
MAX_CANCELLED = 1e6
"""Taking a larger term out of a sum would leave too few digits of the rest."""


class ShapleySolver(Protocol):
    """Exact Shapley values of one component, against one background."""

    def add_to(self, out: Array, rows: Rows, workers: Workers) -> None:
        """Add the values of encoded rows to `out`, (n, p, K), or interactions if (n, p, p, K).

        `out` starts as zeros. `rows` has a `shape`, and `rows[start:stop]` is a matrix.
        """


class BackgroundMeans(Protocol):
    """A component's predictions averaged over a background, at a cost of rows plus background."""

    def dependence(self, rows: Rows, group: int, workers: Workers) -> Array:
        """The background's mean prediction (n, K) with one group's values from each of `rows`."""

    def redrawn_change(self, rows: Rows) -> Array:
        """Each row's mean change (n, p, K) when a group takes the background's values."""


class Component(ABC):
    """A fitted model's own arithmetic, as a function of its encoded rows.

    A subclass must implement `predict`, and set `n_outputs` if there are several.

    Attributes
    ----------
    n_outputs : int
        How many columns `predict` returns.
    name : str
        What the explainers report as `algorithm_` when they use this component.
    """

    n_outputs: int = 1
    name: str = "parsed"
    calls_model = False
    """Whether `predict` runs the user's model, which may have threads of its own."""
    is_quick = False
    """Whether its perturbations are so quick that a larger background is the default."""
    has_exact_sums = False
    """Whether equal rows get equal predictions to the last bit, by whichever operation."""
    shared_work = 1
    """How much larger a task of `predict_permuted` should be, because its groups share work."""
    members: Sequence[Any] = ()
    """For a sum of other models, each as a `ParsedModel` of this component's rows."""

    @abstractmethod
    def predict(self, rows: Rows) -> Array:
        """The outputs, of shape (n_rows, n_outputs), for a matrix of encoded rows."""

    def offers(self, operation: str) -> bool:
        """Whether this component has its own form of the method of that name."""
        return getattr(type(self), operation) is not getattr(Component, operation)

    def take_outputs(self, outputs: Array) -> "Component":
        """Optional: the same component with only some outputs, if that saves work."""
        raise NotImplementedError

    def shapley_solver(self, group_of: Array, background: Rows, weights: Array) -> ShapleySolver:
        """Optional: exact marginal Shapley values. `background[start:stop]` is a matrix."""
        raise NotImplementedError

    def background_size(self, sources: Array) -> float:
        """How many background rows cost `shapley_solver` hardly more than a hundred do."""
        return 0

    def background_means(
        self, group_of: Array, n_groups: int, background: Rows, weights: Array
    ) -> BackgroundMeans:
        """Optional: averages over a background that cost less than all pairs of rows do."""
        raise NotImplementedError

    def tree_path_solver(self, group_of: Array) -> tuple[ShapleySolver, Array]:
        """For trees: Shapley values by the nodes' covers, and the mean that they start from."""
        raise NotImplementedError

    def lime_solver(self, group_of: Array, distribution: Any, background: Rows) -> Any:
        """For trees: LIME's weights in the limit of infinitely many samples."""
        raise NotImplementedError

    def split_gains(self, group_of: Array, n_groups: int, outputs: Array, by_gain: bool) -> Any:
        """For trees: each group's share of the gain, or of the splits."""
        raise NotImplementedError

    def rows_per_call(self, table: Table) -> int:
        """How many rows like these make a good call to `predict`, if they are narrow."""
        return MAX_BATCH_ROWS

    def predict_built(self, n_rows: int, build: Callable[[slice], Table], like: Table) -> Array:
        """Predict rows that `build` makes one batch at a time, each about as large as `like`'s."""
        if not n_rows:
            return np.empty((0, self.n_outputs))
        size = self._batch_size(like)
        return in_batches(lambda batch: self.predict(build(batch).native), n_rows, size)

    def mixed_rows(self, pool: Table, group_of: Array) -> "MixedRows":
        """Prepare to predict many rows that each mix two rows of a pool."""
        return MixedRows(self, pool, group_of)

    def grid_predictor(self, grid: Rows, group_of: Array) -> Callable[[Rows], Array]:
        """A function from rows to their ICE curves, (n, n_points, K).

        At each point, the columns of group 0 take their values from that row of `grid`.
        """
        return partial(self._predict_grid, as_table(grid), np.flatnonzero(group_of == 0).tolist())

    def predict_permuted(
        self, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        """The outputs (p, r, n, K) of row i with group j's values from row `replacements[j, k, i]`.

        `predictions` are those of the rows as they are. They stand wherever no value changes.
        """
        table, changes = as_table(rows), np.zeros(replacements.shape, dtype=bool)
        out = np.empty((*replacements.shape, self.n_outputs))
        for group, chosen in enumerate(replacements):
            columns = np.flatnonzero(group_of == group)
            for key in _value_keys(table, columns):
                changes[group] |= key.take(chosen) != key
            if len(table) >= 2048 and changes[group].mean() > 0.8:
                changes[group] = False  # Replacing whole columns is quicker than picking rows.
                out[group] = self._predict_replaced(table, columns.tolist(), table, chosen)
            else:
                out[group] = predictions
        out[changes] = self._predict_chosen(table, group_of, replacements, changes)
        return out

    def value_keys(self, rows: Rows, columns: Array) -> list[Array]:
        """Non-negative integers per row, which are all equal only where these columns act alike."""
        return _value_keys(as_table(rows), columns)

    def _add_changes(
        self, changes: Array, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        """Finish a `predict_permuted` that has computed how each prediction changes.

        Where an extreme value was replaced, the change cancels the prediction. Those rows are
        predicted outright.
        """
        changes += predictions
        if (sizes := np.abs(predictions)).max() > MAX_CANCELLED:
            lost = np.any(sizes / MAX_CANCELLED > np.maximum(np.abs(changes), 1), axis=-1)
            changes[lost] = self._predict_chosen(as_table(rows), group_of, replacements, lost)
        return changes

    def _predict_chosen(
        self, table: Table, group_of: Array, replacements: Array, chosen: Array
    ) -> Array:
        """Build and predict the permuted rows that a mask of the shape of `replacements` picks."""
        (groups, _, first), second = np.nonzero(chosen), replacements[chosen]
        kept = group_of != np.arange(len(replacements))[:, None]
        return self.predict_built(
            len(first),
            lambda some: table.mix_by_mask(first[some], second[some], kept, groups[some]),
            table,
        )

    def _predict_grid(self, grid: Table, columns: list[int], rows: Rows) -> Array:
        table = as_table(rows)
        points = np.broadcast_to(np.arange(len(grid))[:, None], (len(grid), len(table)))
        return self._predict_replaced(table, columns, grid, points).swapaxes(0, 1)

    def _predict_replaced(
        self, table: Table, columns: list[int], source: Table, replacements: Array
    ) -> Array:
        """The outputs (r, n, K) of row i with `columns` from `source[replacements[k, i]]`."""
        out, size = np.empty((*replacements.shape, self.n_outputs)), self._batch_size(table)
        for block in batches(len(table), size):
            part = table.take(block)
            copies = cache(part.repeated)  # The other columns are laid out once, for all batches.
            for draws in batches(len(replacements), size // len(part)):
                stop_if_abandoned()
                chosen = replacements[draws, block]
                batch = copies(len(chosen)).replace_columns(columns, source, chosen.ravel())
                out[draws, block] = self.predict(batch.native).reshape(*chosen.shape, -1)
        return out

    def _batch_size(self, like: Table) -> int:
        return min(batch_size(like.cells_per_row, BATCH_CELLS, least=64), self.rows_per_call(like))


@dataclass
class MixedRows:
    """Predicts rows that take some groups from one row of a pool, and the others from another."""

    component: Component
    pool: Table
    group_of: Array

    def codes(self) -> tuple[Array, Array]:
        """Integers (n_rows, m) that are equal where two rows act alike, and each column's group."""
        return self.pool.all_codes(), self.group_of

    def predict(self, first: Array, second: Array, from_first: Array) -> Array:
        """Row i has the groups in `from_first[i]`, and columns of no group, from `first[i]`."""

        def build(batch: slice) -> Table:
            columns = expand_masks(from_first[batch], self.group_of)
            return self.pool.mix(first[batch], second[batch], columns)

        return self.component.predict_built(len(first), build, self.pool)


def _value_keys(table: Table, columns: Iterable[int]) -> list[Array]:
    columns = list(map(int, columns))
    if len(columns) > MAX_COMPARED_COLUMNS:
        return [np.arange(len(table))]
    return [table.codes(column) for column in columns]
