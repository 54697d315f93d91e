"""Choosing the cheapest kernel for each tree, and cutting the work into tasks.

Tables take time to build and then explain a row quickly, while the other kernels need no
preparation. Each cost is estimated from the shape of the tree, in rough processor cycles. All
kernels give the same values. A schedule depends only on the model, the number of rows and
`working_memory`, and never on timings, `n_jobs` or earlier calls, so the rounding is repeatable.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._models.trees.shapley.layout import Layout
from sklearn_xai._models.trees.shapley.paths import Paths
from sklearn_xai._models.trees.shapley.tables import MAX_BITS
from sklearn_xai._utils.batches import BATCH_CELLS, MAX_BATCH_ROWS, batch_size, batches
from sklearn_xai._utils.simd import NARROW, WIDE
from sklearn_xai._utils.types import Array

_RESIDENT_ENTRIES = 24_000_000
"""The most table entries that stay in memory between calls."""
_RESIDENT_ROWS = 1000
"""Tables are kept if they pay off within this many rows."""
_TASK_ENTRIES = 4_000_000
"""About the most table entries that one task builds."""
_BLOCK_ROWS = 4096
_TASK_CYCLES = (5e7, 1e9)
"""The least and the most work that a task should have."""
_SECOND_KERNEL = 1.25
"""A second kernel must be compiled too, so it is used only if it gives at least this speed-up."""


class TreeBatch(NamedTuple):
    """Some trees, by the kernel that explains them."""

    resident: Array
    """The trees whose tables stay in memory between calls."""
    tabled: Array
    """The trees whose tables pay off within one block of rows, and are built for that block."""
    direct: Array
    """The trees that `marginal` or `path_dependent` explains, without tables."""
    row_by_row: Array
    """The trees that `one_row` explains."""


@dataclass(frozen=True)
class Costs:
    """The sizes of the tables and the costs of the kernels, as arrays over the trees."""

    layout: Layout
    build: Array
    """The cost of building a tree's tables. It is infinite if they would be too large."""
    look_up: Array
    """The cost of explaining one row with those tables."""
    direct: Array
    """The cost of one row in `marginal` or `path_dependent`."""
    row_by_row: Array
    """The cost of one row in `one_row`. It is infinite where that kernel does not apply."""
    steps: Array
    """How many nodes a lookup visits; each costs the same for one row as for a few."""
    is_resident: Array

    @classmethod
    def of(cls, nodes: Nodes, paths: Paths, pairs: bool, n_background: int) -> Self:
        """Estimate the costs, and keep the tables that pay off soonest, as far as memory allows."""
        n_leaves = (np.diff(nodes.roots) + 1) / 2
        n_slots = np.add.reduceat(paths.n_slots * (nodes.feature == LEAF), nodes.roots[:-1])
        n_slots = n_slots / n_leaves
        n_values = np.count_nonzero(nodes.value) / max(n_leaves.sum(), 1)  # Nonzero, in one leaf.
        # With interactions, each slot is credited once for every slot that it pairs with.
        width, n_lines = nodes.value.shape[1], n_slots / 2 if pairs else 1
        n_credits = (width > 1) * n_values * n_slots * n_lines / 4
        row_by_row = np.full(len(n_leaves), np.inf)
        if n_background:
            # The more slots a leaf has, the fewer pairs of a row and a background row reach it.
            pairing = n_background * (0.03 + 5 * 0.68**n_slots * n_lines)
            direct = n_leaves * (3 + 2 * n_lines + pairing + n_credits)
        else:
            n_points = paths.tree_slots / 2
            n_integrals = pairs * n_slots if width == 1 else n_slots * n_lines
            direct = n_leaves * (1.5 + n_points * (0.7 + n_integrals / 10) + n_credits)
            if not pairs:
                row_by_row = n_leaves * (35 + 15 * width) * np.ceil((n_points + 0.1) / NARROW)

        # Merged tables are quicker, but more trees can keep theirs without them.
        for merge in (False,) if pairs else (True, False):
            layout = Layout.of(nodes, paths, pairs, merge)
            fits = ((layout.n_tables > 0) | (n_leaves == 1)) & (layout.n_entries <= _TASK_ENTRIES)
            steps = np.minimum(n_leaves, MAX_BITS * layout.n_tables)
            look_up = 0.25 * steps + 0.3 * layout.n_tables + 2.8 * layout.n_vectors
            build = layout.n_written + (0.3 * steps + 3 * layout.n_tables) * n_background
            build = np.where(fits, build, np.inf)
            payoff = build / np.maximum(direct - look_up, 1e-9)
            all_pay_off = build.sum() <= _RESIDENT_ROWS * (direct - look_up).sum()
            is_resident = ((payoff <= _RESIDENT_ROWS) | all_pay_off) & (not pairs)
            if layout.n_entries[is_resident].sum() <= _RESIDENT_ENTRIES:
                break
        order = np.argsort(payoff, kind="stable")
        is_resident[order] &= np.cumsum(layout.n_entries[order]) <= _RESIDENT_ENTRIES
        return cls(layout, build, look_up, direct, row_by_row, steps, is_resident)

    def schedule(self, n_rows: int, cells_per_row: int) -> tuple[list[slice], list[TreeBatch]]:
        """Choose each tree's kernel for these rows, and make tasks of about equal cost.

        Returns blocks of rows and batches of trees. Each block with each batch is a task.
        """
        block = min(batch_size(cells_per_row, BATCH_CELLS), n_rows, MAX_BATCH_ROWS)
        looking_up = block * self.look_up + 120 * self.steps
        kept, built = np.where(self.is_resident, looking_up, np.inf), looking_up + self.build
        walking = np.array([(block + WIDE) * self.direct, block * self.row_by_row])
        # The options, and so the numbers in `kind`, are in the order of the fields of `TreeBatch`.
        options = np.array([kept, built, *np.where(self.is_resident, np.inf, walking)])
        kind, bearable = options.argmin(axis=0), _SECOND_KERNEL * options.min(axis=0).sum()
        if walking.sum(axis=1).min() <= bearable:  # Prefer one kernel for all trees.
            kind[:] = 2 + walking.sum(axis=1).argmin()
        elif options[:2].min(axis=0).sum() <= bearable:
            kind = options[:2].argmin(axis=0)
        is_tabled = kind == 1
        per_row = np.choose(kind, [self.look_up, self.look_up, self.direct, self.row_by_row])
        building = np.where(is_tabled, self.build, 0)
        # Tables are built again for each block, so blocks stay large if that is costly.
        if building.sum() < 200 * per_row.sum():
            block = min(block, _BLOCK_ROWS)
        task_cycles = np.clip(n_rows * per_row.sum() / 16, *_TASK_CYCLES)
        block = min(block, max(int(_TASK_CYCLES[1] / per_row.max()), WIDE))
        row_blocks = batches(n_rows, block)

        load = (row_blocks[0].stop * per_row + building) / task_cycles
        load = np.maximum(load, is_tabled * self.layout.n_entries / _TASK_ENTRIES)
        batch = (np.cumsum(load) - load).astype(int)
        cuts = [0, *(np.flatnonzero(batch[1:] != batch[:-1]) + 1), len(batch)]
        tree_batches = [
            TreeBatch(*(start + np.flatnonzero(kind[start:stop] == k) for k in range(len(options))))
            for start, stop in pairwise(cuts)
        ]
        return row_blocks, tree_batches
