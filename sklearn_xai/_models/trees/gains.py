"""The kernels of Gini importance for single rows.

A split's gain is shared among the rows that pass through it. So the kernels first find the share of
the background that reaches each node, and then add up the credits of the splits on each row's path.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import LEAF, Nodes, find_leaves
from sklearn_xai._models.trees.paths import index_paths
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array, Rows


@kernel
def add_leaf_weights(
    nodes: Nodes, columns: Array, weights: Array, scratch: Array, reach: Array
) -> None:
    """Add each row's weight to `reach` (n_nodes,) at its leaves."""
    for tree in range(len(nodes.first_output)):
        find_leaves(nodes, tree, columns, scratch)
        for row in range(len(weights)):
            reach[scratch[0, row]] += weights[row]


@kernel
def complete_reach(nodes: Nodes, cover: Array, reach: Array) -> None:
    """Sum the leaves' `reach` upwards. A node that no row reached gets its cover's share."""
    for node in range(len(reach) - 1, -1, -1):
        if nodes.feature[node] != LEAF:
            reach[node] = reach[node + 1] + reach[nodes.right[node]]
    for node in range(len(reach)):
        if nodes.feature[node] != LEAF:
            left, right = node + 1, np.int64(nodes.right[node])
            for child in (left, right):
                if reach[child] == 0 and cover[child] > 0:
                    reach[child] = reach[node] * cover[child] / (cover[left] + cover[right])


@kernel
def add_path_credit(
    nodes: Nodes,
    columns: Array,
    parents: Array,
    credit: Array,
    group: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Add the `credit` of each split on a row's paths to `out[first output, row, group]`."""
    for tree in range(len(nodes.first_output)):
        find_leaves(nodes, tree, columns, scratch)
        sums, root = out[nodes.first_output[tree]], nodes.roots[tree]
        for row in range(columns.shape[1]):
            node = scratch[0, row]
            while node != root:
                node = parents[node]
                sums[row, group[np.uint32(nodes.feature[node])]] += credit[node]


@dataclass(frozen=True)
class SplitGains:
    """One ensemble's splits, each with its share of their total gain."""

    trees: Ensemble
    gains: Array
    """(n_nodes,)."""
    group_of: Array
    """The group of each column that the trees use."""
    n_groups: int
    outputs: Array
    """From a tree's first output to the explained ones. A row's mean is the ensemble's weight."""
    parents: Array | None = None

    @classmethod
    def of(
        cls, trees: Ensemble, group_of: Array, n_groups: int, outputs: Array, by_gain: bool
    ) -> Self:
        gains = trees.gain if by_gain else (trees.nodes.feature != LEAF).astype(np.float64)
        outputs, total = np.abs(outputs), gains.sum()
        # A leaf with a value for every output comes from splits that serve them all.
        serves_all = trees.nodes.value.shape[1] > 1
        outputs = outputs.sum(axis=0, keepdims=True) if serves_all else outputs * len(outputs)
        group_of = group_of[trees.used_columns]
        return cls(trees, gains / (total or 1.0), group_of, n_groups, outputs * (total > 0))

    @property
    def weight(self) -> float:
        """The ensemble's weight among the members of a model."""
        return float(self.outputs.mean())

    @property
    def block_size(self) -> int:
        """Both the walks and the dense values of a block of rows are limited."""
        cells = max(self.n_groups * max(self.outputs.shape), len(self.group_of), self.trees.n_trees)
        return min(batch_size(cells, TASK_CELLS, least=16), 2048)

    def totals(self) -> Array:
        """Each group's share, times `weight`."""
        by_column = np.bincount(self.trees.nodes.feature + 1, self.gains, len(self.group_of) + 1)
        return self.weight * np.bincount(self.group_of, by_column[1:], self.n_groups)

    def per_row(self, background: Rows, weights: Array) -> Self:
        """Divide each split's gain by the share of the background that reaches it.

        The trees' own covers would not do, as they count bootstrap draws or Hessians.
        """
        trees, reach = self.trees, np.zeros(len(self.gains))
        for block in batches(len(weights), self.block_size):
            columns = trees.columns(background[block])
            scratch = np.empty((2, columns.shape[1]), dtype=np.uint32)
            add_leaf_weights(trees.nodes, columns, weights[block], scratch, reach)
        complete_reach(trees.nodes, trees.cover, reach)
        parents = (index_paths(trees.nodes).above >> 1).view(np.uint32)
        return replace(self, gains=self.gains / np.where(reach > 0, reach, 1.0), parents=parents)

    def along_paths(self, rows: Rows) -> Array:
        """After `per_row`: the gains on each encoded row's paths, (n_rows, n_groups, K)."""
        out = np.zeros((len(self.outputs), rows.shape[0], self.n_groups))
        credits = self.parents, self.gains, self.group_of
        scratch = np.empty((2, rows.shape[0]), dtype=np.uint32)
        add_path_credit(self.trees.nodes, self.trees.columns(rows), *credits, scratch, out)
        return out.transpose(1, 2, 0) @ self.outputs
