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

from sklearn_xai._models.trees.nodes import Nodes
from sklearn_xai._models.trees.shapley import tables
from sklearn_xai._models.trees.shapley.paths import Paths
from sklearn_xai._utils.batches import BATCH_CELLS, MAX_BATCH_ROWS, batch_size, batches
from sklearn_xai._utils.simd import NARROW, WIDE
from sklearn_xai._utils.types import Array

_RESIDENT_ENTRIES = 24_000_000
_RESIDENT_ROWS = 1000
"""Tables are kept if they pay off within this many rows."""
_TASK_ENTRIES = 4_000_000
_TASK_CYCLES = (5e7, 1e9)


class TreeBatch(NamedTuple):
    """Some trees, by the kernel that explains them."""

    resident: Array
    """Their tables are kept."""
    tabled: Array
    """Their tables pay off within one block of rows, and are built for it."""
    direct: Array
    row_by_row: Array


@dataclass(frozen=True)
class Costs:
    """The sizes of the tables and the costs of the kernels, as arrays over the trees."""

    is_oblivious: Array
    n_bits: Array
    n_indices: Array
    n_entries: Array
    build: Array
    """To build the tables once; infinite where they would be too large."""
    look_up: Array
    """Per row."""
    direct: Array
    """Per row."""
    row_by_row: Array
    """Per row; infinite where that kernel does not apply."""
    steps: Array
    """How many nodes a lookup visits; each costs the same for one row as for a few."""
    is_resident: Array

    @classmethod
    def of(cls, nodes: Nodes, paths: Paths, pairs: bool, n_background: int) -> Self:
        """Estimate the costs, and keep the tables that pay off soonest, as far as memory allows."""
        n_nodes = np.diff(nodes.roots)
        is_oblivious = np.zeros(len(n_nodes), dtype=bool)
        sizes = np.zeros((6, len(n_nodes)), dtype=np.int64)
        tables.measure(nodes, paths, pairs, is_oblivious, sizes)
        n_bits, n_indices, n_entries, n_written, n_vectors, leaf_slots = sizes
        n_leaves = (n_nodes + 1) / 2
        n_slots = leaf_slots / n_leaves
        n_cells = n_slots * (n_slots + 1) / 2 if pairs else n_slots
        walk = np.where(is_oblivious, n_bits, n_leaves)
        if n_background:
            meeting = n_background * (0.1 + 8 * 0.72**n_slots * (n_slots if pairs else 1))
            direct = n_leaves * (10 + n_cells + meeting)
        else:
            direct = n_leaves * (1 + (n_cells + n_slots) * (n_slots + 4) / 16)
        fits = (n_bits <= tables.MAX_BITS) & (n_entries <= _TASK_ENTRIES) & (n_entries > 0)
        build = np.where(fits, 3.0 * n_written + 2 * walk * n_background, np.inf)
        look_up = 0.6 * walk + 2.5 * n_vectors

        payoff = build / np.maximum(direct - look_up, 1e-9)
        order = np.argsort(payoff, kind="stable")
        is_resident = (payoff <= _RESIDENT_ROWS) & (not pairs)
        is_resident[order] &= np.cumsum(n_entries[order]) <= _RESIDENT_ENTRIES
        row_by_row = n_leaves * (25 + 15 * nodes.value.shape[1]) * np.ceil((n_bits + 1) / 16)
        row_by_row[:] = np.inf if pairs or n_background else row_by_row
        per_row = look_up, direct, row_by_row
        return cls(is_oblivious, n_bits, n_indices, n_entries, build, *per_row, walk, is_resident)

    def empty_tables(self, trees: Array, with_mass: bool) -> tables.Tables:
        """Allocate the tables of some trees."""
        starts = np.zeros((2, len(self.n_bits)), dtype=np.int64)
        sizes = np.array([self.n_entries[trees], self.n_indices[trees] * with_mass])
        starts[:, trees] = sizes.cumsum(axis=1) - sizes
        entries, mass = np.zeros(sizes[0].sum() + NARROW), np.zeros(sizes[1].sum())
        return tables.Tables(self.is_oblivious, starts[0], entries, starts[1], mass)

    def schedule(self, n_rows: int, cells_per_row: int) -> tuple[list[slice], list[TreeBatch]]:
        """Choose each tree's kernel for these rows, and make tasks of about equal cost.

        Returns blocks of rows and batches of trees. Each block with each batch is a task.
        """
        block = min(batch_size(cells_per_row, BATCH_CELLS), n_rows, MAX_BATCH_ROWS)
        looking_up = block * self.look_up + 120 * self.steps
        options = [
            np.where(self.is_resident, looking_up, np.inf),
            looking_up + self.build,
            np.where(self.is_resident, np.inf, (block + WIDE) * self.direct),
            block * self.row_by_row,
        ]
        kind = np.argmin(options, axis=0)
        is_tabled = kind == 1
        per_row = np.choose(kind, [self.look_up, self.look_up, self.direct, self.row_by_row])
        building = np.where(is_tabled, self.build, 0)
        if building.sum() < 200 * per_row.sum():  # Else large blocks must spread the cost.
            block = min(block, 4096)
        task_cycles = np.clip(n_rows * per_row.sum() / 16, *_TASK_CYCLES)
        block = min(block, max(int(_TASK_CYCLES[1] / per_row.max()), WIDE))
        row_blocks = batches(n_rows, block)

        load = (row_blocks[0].stop * per_row + building) / task_cycles
        load = np.maximum(load, is_tabled * self.n_entries / _TASK_ENTRIES)
        batch = (np.cumsum(load) - load).astype(int)
        cuts = [0, *(np.flatnonzero(batch[1:] != batch[:-1]) + 1), len(batch)]
        tree_batches = [
            TreeBatch(*(start + np.flatnonzero(kind[start:stop] == k) for k in range(len(options))))
            for start, stop in pairwise(cuts)
        ]
        return row_blocks, tree_batches
