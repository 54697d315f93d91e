"""A model written out as column-wise steps, then a component, then a link.

This is the interface through which every explainer computes. A model that cannot be read has the
same interface (see `black_box`), with a component that calls its `predict`.

Because each encoded column comes from one input column, replacing values commutes with the steps.
So rows are encoded once, and only the component sees the many perturbed rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._models.component import Component
from sklearn_xai._models.links import Link
from sklearn_xai._models.outputs import check_finite
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import BATCH_CELLS, TASK_CELLS, batch_size, in_batches
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows

Groups = Sequence[Sequence[int]]
"""The input columns of each feature or group."""

_NEED_NO_LINK = (
    "shapley_solver",
    "tree_path_solver",
    "background_means",
    "lime_solver",
    "split_gains",
)


@dataclass(frozen=True)
class ParsedModel:
    """The function `link(component.predict(encoder(X))) @ matrix + offsets`."""

    encoder: Chain
    sources: Array
    """For each encoded column, the one input column that it depends on."""
    component: Component
    link: Link | None = None
    matrix: Array | None = None
    """Chooses or combines the link's outputs. None keeps them all."""
    offsets: Array | float = 0.0
    is_single_precision: bool = False
    """Whether the model itself adds up in float32, so that this copy matches it less closely."""
    rounding_gain: float = 1.0
    """How many times a steep link may magnify what the two differ by in rounding."""
    most_cells: float = np.inf
    """A bound on the memory that an encoded row takes, which matters for sparse rows."""

    def __call__(self, X: Rows) -> Array:
        """The outputs (n, K) for rows in the model's own input columns."""
        table = as_table(X)
        size = batch_size(max(table.cells_per_row, self.cells_per_row), BATCH_CELLS, least=16)
        if len(table) <= size:
            return self.finish(self.component.predict(self.encoder(X)))
        return in_batches(lambda batch: self(table.take(batch).native), len(table), size)

    @derived
    def n_outputs(self) -> int:
        if self.matrix is not None:
            return self.matrix.shape[1]
        zeros = np.zeros((1, self.component.n_outputs))
        with np.errstate(all="ignore"):  # Only the shape matters.
            return (zeros if self.link is None else self.link(zeros)).shape[1]

    @property
    def cells_per_row(self) -> float:
        return min(len(self.sources), self.most_cells)

    def offers(self, operation: str) -> bool:
        """Whether the component's own form of an operation holds for the whole model.

        Shapley values and means pass through sums, but not through a link.
        """
        is_blocked = self.link is not None and operation in _NEED_NO_LINK
        return not is_blocked and self.component.offers(operation)

    def behind(self, steps: Sequence[Any], sources: Array) -> Self:
        """The same model with more steps before it, whose columns come from `sources`."""
        encoder = Chain([*steps, *self.encoder.steps], self.encoder.then)
        return replace(self, encoder=encoder, sources=sources[self.sources])

    def times(self, matrix: Array, offsets: Array | float = 0.0) -> Self:
        """The model whose outputs are this one's `@ matrix + offsets`."""
        offsets = np.broadcast_to(self.offsets, len(matrix)) @ matrix + offsets
        matrix = matrix if self.matrix is None else self.matrix @ matrix
        is_identity = matrix.shape[0] == matrix.shape[1] and (matrix == np.eye(len(matrix))).all()
        return replace(self, matrix=None if is_identity else matrix, offsets=offsets)

    def last_output(self) -> Self:
        """The model of only the last output, which for two classes is the positive one's."""
        return self.times(np.eye(self.n_outputs)[:, -1:]).pruned()

    def then(self, link: Link) -> Self:
        """The model whose outputs are `link` of this one's. It keeps the same component."""
        if self.link is not None or self.matrix is not None or np.any(self.offsets):
            link = _ChainedLinks(self.link, self.matrix, self.offsets, link)
        return replace(self, link=link, matrix=None, offsets=0.0)

    def pruned(self) -> Self:
        """The same model without the component's unused outputs, such as other classes' trees."""
        if self.matrix is None or self.link or not self.component.offers("take_outputs"):
            return self
        used = np.flatnonzero(self.matrix.any(axis=1))
        if len(used) == len(self.matrix):
            return self
        pruned = replace(self, component=self.component.take_outputs(used), matrix=None, offsets=0)
        return pruned.times(self.matrix[used], self.offsets)

    def encode(self, table: Table) -> Table:
        """The rows as the component takes them."""
        is_unchanged = not self.encoder.steps and self.encoder.then is None
        return table if is_unchanged else as_table(self.encoder(table.native))

    def after_encoding(self) -> Self:
        """The same model as a function of encoded rows. Its `sources` stay the input columns."""
        return replace(self, encoder=Chain([]))

    @derived
    def members(self) -> list["ParsedModel"]:
        """The components that add up to this model, which has no link, with their own encoders."""
        if not self.component.members:
            return [self]
        matrix = np.eye(self.n_outputs) if self.matrix is None else self.matrix
        members = [m.behind([], self.sources).times(matrix) for m in self.component.members]
        used = [m.pruned() for m in members if m.matrix is None or m.matrix.any()]
        return used or members[:1]

    @property
    def total_offsets(self) -> Array:
        """What is added to the components of `members`, (K,)."""
        inner = sum((m.offsets for m in self.component.members), np.zeros(self.component.n_outputs))
        return self.combine(inner) + self.offsets

    def encode_members(self, table: Table) -> list[Rows]:
        """The rows as each of `members` takes them. The steps that all share are run once.

        Where the matrices would be too large to hold, stand-ins encode a slice when it is needed.
        """
        shared = self.encode(table) if self.component.members else table
        n_cells = sum(member.cells_per_row for member in self.members)
        fits = len(table) <= batch_size(n_cells, BATCH_CELLS)
        lazy = (_EncodedOnDemand(member, shared) for member in self.members)
        return [rows[:] if fits else rows for rows in lazy]

    def group_of(self, groups: Groups) -> Array:
        """For each encoded column, the position of the group that holds its source, or -1."""
        of_input = np.full(max(self.sources.max(initial=0), *map(max, groups)) + 1, -1)
        for position, columns in enumerate(groups):
            of_input[list(columns)] = position
        return of_input[self.sources]

    def combine(self, values: Array) -> Array:
        """Apply `matrix` to the last axis of predictions, or of their attributions."""
        if self.matrix is None:
            return values
        flat = values.reshape(-1, len(self.matrix)) @ self.matrix
        return flat.reshape(*values.shape[:-1], self.n_outputs)

    def finish(self, margin: Array) -> Array:
        """From the component's predictions, with any leading axes, to the model's outputs."""
        if self.link is not None:
            linked = self.link(margin.reshape(-1, margin.shape[-1]))
            margin = check_finite(linked).reshape(*margin.shape[:-1], linked.shape[1])
        outputs = self.combine(margin)
        return outputs + self.offsets if np.any(self.offsets) else outputs

    def margin(self, rows: Table) -> Array:
        """The component's predictions for encoded rows, before the link."""
        return self.component.predict_built(len(rows), rows.take, rows)

    def predict_built(self, n_rows: int, build: Callable[[slice], Table], like: Table) -> Array:
        """The outputs of encoded rows that `build` makes one batch at a time, like `like`'s."""
        return self.finish(self.component.predict_built(n_rows, build, like))

    def grid_predictor(self, grid: Table, columns: Sequence[int]) -> Callable[[Table], Array]:
        """A function from encoded rows to their ICE curves (n, n_points, K) along `columns`."""
        predict = self.component.grid_predictor(grid.native, self.group_of([columns]))
        return partial(self._finish_grid, predict)

    def predict_permuted(
        self, rows: Table, margin: Array, groups: Groups, replacements: Array
    ) -> Array:
        """The outputs (p, r, n, K) of row i with `groups[j]` from row `replacements[j, k, i]`."""
        arguments = rows.native, margin, self.group_of(groups), replacements
        return self.finish(self.component.predict_permuted(*arguments))

    def groups_per_task(self, n_rows: int) -> int:
        """How many groups to give `predict_permuted` at once, if each makes `n_rows` new rows."""
        cells = self.rows_per_task * self.component.shared_work
        return int(np.clip(cells // n_rows, 1, 64))

    @property
    def rows_per_task(self) -> int:
        """About how many perturbed rows one task should predict."""
        cells_per_row = 32 if self.component.calls_model else 4 * self.component.n_outputs
        return batch_size(cells_per_row, TASK_CELLS, least=2**14)

    def distinct(self, rows: Table, columns: Sequence[int]) -> tuple[Array, Array]:
        """One row of each kind that the model can tell apart by `columns`, and each row's kind."""
        encoded = np.flatnonzero(self.group_of([columns]) == 0)
        kinds = np.zeros(len(rows), dtype=np.intp)
        for key in self.component.value_keys(rows.native, encoded):
            kinds = np.unique(kinds * (key.max() + 1) + key, return_inverse=True)[1]
        return np.unique(kinds, return_index=True)[1], kinds

    def _finish_grid(self, predict: Callable[[Rows], Array], rows: Table) -> Array:
        return self.finish(predict(rows.native))


@dataclass(frozen=True, eq=False)
class _ChainedLinks:
    """The link `last(first(margin) @ matrix + offsets)`."""

    first: Link | None
    matrix: Array | None
    offsets: Array | float
    last: Link

    def __call__(self, margin: Array) -> Array:
        values = margin if self.first is None else self.first(margin)
        if self.matrix is not None:
            values = values @ self.matrix
        return self.last(values + self.offsets)


class _EncodedOnDemand:
    """Stands for a matrix of encoded rows that is too large to hold. A slice of it is a matrix."""

    def __init__(self, model: ParsedModel, table: Table) -> None:
        self._encoder, self._table = model.encoder, table
        self.shape = len(table), len(model.sources)

    def __getitem__(self, rows: slice) -> Rows:
        is_all = rows.indices(len(self._table)) == (0, len(self._table), 1)
        return self._encoder((self._table if is_all else self._table.take(rows)).native)
