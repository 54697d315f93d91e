"""The walk through a tree that all tree SHAP kernels share.

A tree is a sum of leaves, and a leaf depends only on the groups that its path splits on. So each
leaf gets Shapley values of its own, among those few groups, which are numbered from the root down
as *slots*. All that a leaf needs to know of a row is the slots in which the row *fails*, by going
the other way at some split. The walk visits the nodes in order with a block of rows, and keeps sets
of rows as bits, 64 to a word. Skipped features share slot 0, the *gate*: a row that fails it never
reaches the leaf, whichever groups are present.

A node's *cover* is the training weight that reached it. A vector's *lanes* are the numbers that one
SIMD instruction works on (see `_utils/simd.py`).

Kernels add to `out[cell * n_outputs + output, row]`. For Shapley values a cell is a group. For
interactions, cells fill a lower triangle with the values on its diagonal.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import LEAF, Nodes, goes_right, is_categorical
from sklearn_xai._models.trees.paths import index_paths
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import NARROW, WORD, aligned_zeros, bits_above, item, load, padded
from sklearn_xai._utils.types import Array


class Paths(NamedTuple):
    """The part of the `PathIndex` that SHAP needs. The arrays of nodes are int32."""

    depth: Array
    end: Array
    """The first node after a node's subtree."""
    slot: Array
    """The slot of a split's group."""
    n_slots: Array
    """How many slots the splits above a node take, with the gate."""
    previous: Array
    """For a split, the depth just below the nearest earlier split on its group, or 0 if none."""
    tree_slots: Array
    """(n_trees,): the most slots of any leaf."""
    group: Array
    """int32 (n_features,): each feature's group; negative if skipped."""
    gate: int
    """1 if slot 0 is the gate, else 0."""
    n_outputs: int


class Block(NamedTuple):
    """Some rows, stored column by column. Padding lets a kernel load 64 values from any row on."""

    values: Array
    n_rows: int

    @classmethod
    def of(cls, columns: Array) -> "Block":
        n_columns, n_rows = columns.shape
        values = aligned_zeros((n_columns + WORD // NARROW, row_stride(n_rows, NARROW)))
        values[:n_columns, :n_rows] = columns
        return cls(values, n_rows)


def row_stride(n_rows: int, lanes: int) -> int:
    """The number of rows, padded to whole vectors.

    It avoids large powers of two, which would put all cells of a row in one cache set.
    """
    room = padded(n_rows, lanes)
    return room + NARROW * (room % 128 == 0)


@helper
def split_rows(
    nodes: Nodes, node: int, block: Block, start: int, n_rows: int, words: Array, at: int
) -> None:
    """Set the words from offset `at` on to the rows from `start` on that go right at a split.

    The bits past `n_rows` mean nothing.
    """
    first = item(nodes.feature, node) * block.values.shape[1] + start
    split = np.uint32(node)  # As in predictions, so that the split rule is compiled only once.
    threshold, has_levels = item(nodes.threshold, node), is_categorical(nodes, split)
    missing_left = nodes.missing_left[node]
    for row in range(0, n_rows, WORD):
        right = 0
        if has_levels:
            for lane in range(min(WORD, n_rows - row)):
                right |= goes_right(nodes, split, item(block.values, first + row + lane)) << lane
        elif missing_left:  # With a constant, only one comparison is compiled.
            right = bits_above(load(block.values, first + row, WORD), threshold, True)
        else:
            right = bits_above(load(block.values, first + row, WORD), threshold, False)
        words[np.uint64(at + (row >> 6))] = right


@helper
def left_share(right: Array, cover: Array, node: int) -> float:
    """The share of a split's cover that goes left."""
    left = item(cover, node + 1)
    both = left + item(cover, item(right, node))
    return left / both if both > 0 else 0.5


@helper
def cell(group: int, other: int, pairs: bool) -> int:
    """The cell of two groups, or of one if they are the same."""
    high, low = (group, other) if group > other else (other, group)
    return (high * (high + 1) >> 1) + low if pairs else high + 0


def find_paths(ensemble: Ensemble, group_of_column: Array) -> tuple[Array, Paths]:
    """The groups that some split uses, and the paths in terms of positions among those."""
    group = group_of_column[ensemble.used_columns]
    used = np.unique(group[group >= 0])
    position = np.where(group >= 0, np.searchsorted(used, group), -1).astype(np.int32)
    key, cache = position.tobytes(), ensemble.path_cache
    if (paths := cache.get(key)) is None:
        gate = int((group < 0).any())
        depth, end, slot, n_slots, edge, _ = index_paths(ensemble.nodes, position, gate)
        previous = (depth.take(edge >> 1) + 1) * (edge >= 0)
        most = np.maximum.reduceat(n_slots, ensemble.nodes.roots[:-1])
        paths = Paths(depth, end, slot, n_slots, previous, most, position, gate, ensemble.n_outputs)
        cache.clear()
        cache[key] = paths
    return used, paths


@kernel
def add_cover_mean(nodes: Nodes, cover: Array, reach: Array, mean: Array) -> None:
    """Add the mean of the leaves, weighted by cover. `reach` has a one for each node."""
    for tree in range(len(nodes.first_output)):
        for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
            if nodes.feature[node] != LEAF:
                reach[node + 1] = reach[node] * left_share(nodes.right, cover, node)
                reach[nodes.right[node]] = reach[node] - reach[node + 1]
            for k in range(nodes.value.shape[1]):
                mean[nodes.first_output[tree] + k] += reach[node] * nodes.value[node, k]
