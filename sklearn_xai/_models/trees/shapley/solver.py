"""Exact SHAP values of a tree ensemble, from the kernel that is cheapest for each tree.

Shapley values add up over trees, so each tree can have its own kernel. `tables` serves shallow
trees. Deep ones go to `marginal` or `path_dependent`, by the value function, or to `one_row` when
there are few rows. `costs` makes the choice, and cuts rows and trees into tasks for the workers.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.shapley import entries, marginal, one_row, path_dependent, tables
from sklearn_xai._models.trees.shapley.costs import Costs, TreeBatch
from sklearn_xai._models.trees.shapley.paths import Block, add_cover_mean, find_paths, row_stride
from sklearn_xai._shapley.game import interaction_matrices
from sklearn_xai._utils.batches import (
    BATCH_CELLS,
    batch_size,
    batches,
    stop_if_abandoned,
)
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import Lazy
from sklearn_xai._utils.quadrature import order_chances, rules_up_to
from sklearn_xai._utils.simd import NARROW, WORD, aligned_zeros
from sklearn_xai._utils.types import Array, Rows

_TABLED_BACKGROUND_ROWS = 2048
"""How many background rows are encoded and looked up at once while tables are built."""


class TreeShapley:
    """Exact Shapley values of an ensemble, for the groups `group_of_column` of its columns.

    With a `background` (encoded rows and their weights) the value function is "marginal", and
    otherwise "tree_path".
    """

    def __init__(
        self, ensemble: Ensemble, group_of_column: Array, background: tuple[Rows, Array] | None
    ) -> None:
        self.ensemble = ensemble
        self.groups, self.paths = find_paths(ensemble, group_of_column)
        self.n_depths = int(self.paths.depth.max(initial=0)) + 1
        self.n_slots = int(self.paths.tree_slots.max(initial=0))
        self.most_nodes = int(np.diff(ensemble.nodes.roots).max(initial=0))
        self.chances = order_chances(self.n_slots)
        if background is None:
            self.weights, self.rules = np.zeros(0), rules_up_to(self.n_slots, path_dependent.POINTS)
        else:
            self.background, self.weights = background
        self._costs: list[Lazy[Costs]] = [Lazy(), Lazy()]
        self._resident: Lazy[tables.Tables] = Lazy(pickled=False)

    @property
    def kept_cells(self) -> int:
        """The size of the tables that stay in memory between calls."""
        costs = self.costs(pairs=False)
        return int(costs.layout.n_entries[costs.is_resident].sum())

    def cover_mean(self) -> Array:
        """The base value of "tree_path"."""
        mean, cover = self.ensemble.intercept.copy(), self.ensemble.cover
        add_cover_mean(self.ensemble.nodes, cover, np.ones(len(cover)), mean)
        return mean

    def add_to(self, out: Array, rows: Rows, workers: Workers) -> None:
        """Add values to `out` (n, p, K), or interactions to `out` (n, p, p, K).

        A slice of `rows` is a matrix of encoded rows.
        """
        pairs = out.ndim == 4
        if not len(self.groups):
            return
        row_size = self._n_cells(pairs) * self.paths.n_outputs * (5 if pairs else 2)
        row_size += len(self.paths.group)
        row_blocks, tree_batches = self.costs(pairs).schedule(len(out), row_size)
        blocks = [block for block in row_blocks for _ in tree_batches]
        laid_out = self._lay_out(rows, row_blocks)
        tasks = ((columns, trees) for columns in laid_out for trees in tree_batches)
        results = workers.map(partial(self._run, pairs), tasks, len(blocks), label="SHAP")
        uses_all = len(self.groups) == out.shape[1]
        places = (slice(None),) if uses_all else np.ix_(*[self.groups] * (out.ndim - 2))
        for block, result in zip(blocks, results, strict=True):
            out[block, *places] += result

    def costs(self, pairs: bool) -> Costs:
        nodes = self.ensemble.nodes
        return self._costs[pairs].get(lambda: Costs.of(nodes, self.paths, pairs, len(self.weights)))

    def _lay_out(self, matrix: Rows, blocks: list[slice]) -> Iterator[Array]:
        """Encode the rows, and yield each block transposed, with only the columns that trees use.

        A call to a pipeline is slow, so each one encodes many blocks.
        """
        size = batch_size(matrix.shape[1] * blocks[0].stop, 2 * BATCH_CELLS)
        for some in (blocks[batch] for batch in batches(len(blocks), size)):
            first = some[0].start
            encoded = matrix[first : some[-1].stop]
            for rows in some:
                part = encoded[rows.start - first : rows.stop - first] if some[1:] else encoded
                yield self.ensemble.columns(part)

    def _run(self, pairs: bool, task: tuple[Array, TreeBatch]) -> Array:
        """One task's share of the values or interactions, for the groups that the trees use."""
        block, trees = Block.of(task[0]), task[1]
        n_rows = block.n_rows
        room = row_stride(n_rows, NARROW if n_rows <= WORD else WORD)
        out = aligned_zeros((self._n_cells(pairs) * self.paths.n_outputs, room))
        if len(trees.resident):
            resident = np.flatnonzero(self.costs(pairs).is_resident)
            kept = self._resident.get(lambda: self._build(resident, pairs))
            self._look_up(trees.resident, block, pairs, kept, np.zeros(0), out)
        if len(trees.tabled):
            built = self._build(trees.tabled, pairs)
            self._look_up(trees.tabled, block, pairs, built, np.zeros(0), out)
        if len(trees.direct):
            add = self._add_marginal if len(self.weights) else self._add_tree_path
            add(trees.direct, block, pairs, out)
        if len(trees.row_by_row):
            scratch = one_row.new_scratch(self.most_nodes, self.n_depths, len(out))
            arguments = self.ensemble.cover, trees.row_by_row, block, self.rules, scratch
            one_row.add_rows(self.ensemble.nodes, self.paths, *arguments, out)
        cells = out[:, :n_rows].T.reshape(n_rows, -1, self.paths.n_outputs)
        return interaction_matrices(cells, len(self.groups)) if pairs else cells

    def _n_cells(self, pairs: bool) -> int:
        count = len(self.groups)
        return count * (count + 1) // 2 if pairs else count

    def _add_tree_path(self, trees: Array, block: Block, pairs: bool, out: Array) -> None:
        nodes, paths, cover = self.ensemble.nodes, self.paths, self.ensemble.cover
        walk, width = path_dependent.new_walk(self.n_depths), nodes.value.shape[1]
        slots = path_dependent.new_slots(self.n_slots, width) if pairs or width > 1 else None
        arguments = trees, block, pairs, self.rules, walk, slots
        path_dependent.add_rows(nodes, paths, cover, *arguments, out)

    def _add_marginal(self, trees: Array, block: Block, pairs: bool, out: Array) -> None:
        """Add the "marginal" values of deep trees, for one block of the background at a time."""
        walk = marginal.new_walk(self.n_depths, self.n_slots)
        sums = marginal.new_sums(block.n_rows, self.n_slots, pairs)
        for others, weights in self._background_blocks(marginal.BACKGROUND_ROWS):
            weights = np.append(weights, np.zeros(NARROW))
            arguments = trees, block, others, weights, pairs or None, self.chances, walk, sums
            marginal.add_rows(self.ensemble.nodes, self.paths, *arguments, out)

    def _background_blocks(self, size: int) -> Iterator[tuple[Block, Array]]:
        for rows in batches(len(self.weights), size):
            stop_if_abandoned()
            yield Block.of(self.ensemble.columns(self.background[rows])), self.weights[rows]

    def _build(self, trees: Array, pairs: bool) -> tables.Tables:
        """Build some trees' tables: sum the background's weights, then compute the entries."""
        nodes, layout = self.ensemble.nodes, self.costs(pairs).layout
        built = layout.empty_tables(trees, with_mass=len(self.weights) > 0)
        for others, weights in self._background_blocks(_TABLED_BACKGROUND_ROWS):
            self._look_up(trees, others, pairs, built, weights, np.zeros((0, 0)))
        sizes = int(self.paths.tree_slots[trees].max()), int(layout.longest[trees].max())
        scratch = entries.new_scratch(self.n_depths, *sizes)
        arguments = trees, pairs or None, entries.weightings(self.chances), built, scratch
        entries.fill(nodes, self.paths, self.ensemble.cover, *arguments)
        return built

    def _look_up(
        self,
        trees: Array,
        block: Block,
        pairs: bool,
        built: tables.Tables,
        weights: Array,
        out: Array,
    ) -> None:
        """Call `tables.look_up` with fresh scratch space."""
        nodes = self.ensemble.nodes
        walk = tables.new_walk(self.n_depths, nodes.value.shape[1])
        tables.look_up(nodes, self.paths, trees, block, pairs, built, weights, walk, out)
