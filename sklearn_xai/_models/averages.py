"""A model's predictions with one feature perturbed, averaged over a background.

There are two such averages. In partial dependence, the background supplies the rest of each row. In
the local form of permutation importance, it supplies the feature. Both cost rows times background
rows in general, and rows plus background rows where the model's components have `background_means`.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from sklearn_xai._data.background import Background
from sklearn_xai._data.table import Table
from sklearn_xai._models.component import BackgroundMeans
from sklearn_xai._models.parsed import Groups, ParsedModel
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import Lazy
from sklearn_xai._utils.types import Array, Rows

_MAX_TASK_ROWS = 4096

Parts = Iterator[tuple[slice, slice, Array]]
"""An array in pieces, each with its place along the first two axes."""


def ice_blocks(
    model: ParsedModel, rows: Table, grid: Table, columns: Sequence[int], workers: Workers
) -> Parts:
    """The ICE curves (n_rows, n_points, K) of encoded rows along `columns`, block by block."""
    for points in batches(len(grid), _MAX_TASK_ROWS // 2):
        predict = model.grid_predictor(grid.take(points), columns)
        most = model.rows_per_task * (4 if model.component.calls_model else 1)
        most //= points.stop - points.start
        blocks = workers.blocks(len(rows), min(most, _MAX_TASK_ROWS), least=max(most // 8, 1))
        results = workers.map(
            predict,
            map(rows.take, blocks),
            len(blocks),
            label="Perturbing",
            calls_model=model.component.calls_model,
        )
        yield from ((block, points, result) for block, result in zip(blocks, results, strict=True))


class Averages:
    """Averages over a background. All methods take encoded rows."""

    def __init__(self, model: ParsedModel, background: Background, groups: Groups) -> None:
        self.model, self.background, self.groups = model, background, groups
        self._rows: Lazy[Table] = Lazy(pickled=False)
        self._means: Lazy[list[BackgroundMeans]] = Lazy(pickled=False)
        self._has_means = model.offers("background_means")
        self._inner = model.after_encoding()

    @property
    def rows(self) -> Table:
        """The encoded background."""
        return self._rows.get(lambda: self.model.encode(self.background.table))

    def dependence(self, rows: Table, group: int, workers: Workers) -> Array:
        """The background's mean output (n, K) with one group's values from each of `rows`."""
        if self._has_means:
            return self._summed_dependence(self._by_member(rows), group, workers)
        columns, weights = self.groups[group], self.background.weights
        distinct, places = self.model.distinct(rows, columns)
        out = np.zeros((len(distinct), self.model.n_outputs))
        blocks = ice_blocks(self.model, self.rows, rows.take(distinct), columns, workers)
        for block, points, curves in blocks:
            out[points] += np.tensordot(weights[block], curves, 1)
        return out[places]

    def dependences(self, rows: Table, workers: Workers) -> Iterator[Array]:
        """`dependence` for each group in turn."""
        groups, label = range(len(self.groups)), "Partial dependence"
        if self._has_means:  # The first group summarises the background, and the rest reuse that.
            by_member = self._by_member(rows)
            return workers.map_outer(
                self._summed_dependence, by_member, groups, label=label, n_large=1
            )
        n_large = self._n_large(rows)
        return workers.map_outer(self.dependence, rows, groups, label=label, n_large=n_large)

    def redrawn_changes(self, rows: Table, workers: Workers) -> Parts:
        """Each row's mean change (n, p, K) when a group takes the background's values."""
        if self._has_means:
            cells = len(self.groups) * self.model.n_outputs
            most = min(batch_size(cells, TASK_CELLS, least=16), _MAX_TASK_ROWS)
            blocks = workers.blocks(len(rows), most, least=256)
            tables = map(rows.take, blocks)
            parts = workers.map(self._summed_change, tables, len(blocks), label="Redrawing")
            return ((block, slice(None), part) for block, part in zip(blocks, parts, strict=True))
        redraw = partial(self._redraw, self.model.finish(self.model.margin(rows)))
        n_large = self._n_large(rows)
        changes = workers.map_outer(redraw, rows, self.groups, label="Redrawing", n_large=n_large)
        return ((slice(None), slice(j, j + 1), part[:, None]) for j, part in enumerate(changes))

    def redrawn_size(self, rows: Table, weights: Array, power: int, workers: Workers) -> Array:
        """Each group's mean of `|redrawn_changes| ** power`, over the rows and outputs."""
        out = np.zeros(len(self.groups))
        for block, groups, change in self.redrawn_changes(rows, workers):
            out[groups] += weights[block] @ (np.abs(change) ** power).mean(axis=2)
        return out

    def _n_large(self, rows: Table) -> int:
        """How many groups have enough perturbed rows for threads to share: all or none."""
        is_large = len(rows) * len(self.background) > 4 * self.model.rows_per_task
        return len(self.groups) if is_large else 0

    def _redraw(
        self, predictions: Array, rows: Table, columns: Sequence[int], workers: Workers
    ) -> Array:
        distinct, places = self.model.distinct(self.rows, columns)
        grid, weights = self.rows.take(distinct), np.bincount(places, self.background.weights)
        out = np.zeros(predictions.shape)
        for block, points, curves in ice_blocks(self.model, rows, grid, columns, workers):
            out[block] += weights[points] @ (curves - predictions[block, None])
        return out

    def _by_member(self, rows: Table) -> list[Rows]:
        if not self.model.component.members:  # Finding one column of a CSR matrix reads them all.
            return [rows.native.tocsc() if sparse.issparse(rows.native) else rows.native]
        return self._inner.encode_members(rows)

    def _summed_dependence(self, by_member: list[Rows], group: int, workers: Workers) -> Array:
        shape = by_member[0].shape[0], self.model.n_outputs
        total = np.broadcast_to(self.model.total_offsets, shape)
        parts = zip(self._inner.members, self._get_means(), by_member, strict=True)
        for member, means, rows in parts:
            whole = rows if sparse.issparse(rows) else rows[:]
            total = total + member.combine(means.dependence(whole, group, workers))
        return total

    def _summed_change(self, rows: Table) -> Array:
        pairs = zip(self._inner.members, self._get_means(), strict=True)
        first, *others = (
            m.combine(means.redrawn_change(m.encoder(rows.native))) for m, means in pairs
        )
        return sum(others, first)

    def _get_means(self) -> list[BackgroundMeans]:
        def summarise() -> list[BackgroundMeans]:
            groups, weights = self.groups, self.background.weights
            encoded = self.model.encode_members(self.background.table)
            return [
                m.component.background_means(m.group_of(groups), len(groups), rows, weights)
                for m, rows in zip(self.model.members, encoded, strict=True)
            ]

        return self._means.get(summarise)
