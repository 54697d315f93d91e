"""The flat node arrays of an ensemble, and the one split rule that all kernels follow.

Every library's trees are read into these arrays. Nodes are stored in depth-first order, so a loop
over them meets each parent before its children, and no kernel needs recursion.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.types import Array

LEAF = -1
MOST_SWEPT_NODES = 128
_LEAST_SWEPT_ROWS = 64


class Nodes(NamedTuple):
    """All trees, one after another, each in depth-first order: the left child is `node + 1`."""

    feature: Array
    """int32 (n_nodes,): a position in `Ensemble.used_columns`, or `LEAF`."""
    threshold: Array
    """float64 (n_nodes,): a number goes left if it is at most this."""
    right: Array
    """int32 (n_nodes,): the right child."""
    missing_left: Array
    """bool (n_nodes,): where NaN goes."""
    category_start: Array
    """int32 (n_nodes + 1,): each node's words in `category_bits`. Numeric splits have none."""
    category_bits: Array
    """uint32: the codes whose bit is set go left. All others, unknown ones too, go right."""
    value: Array
    """float64 (n_nodes, width): what a leaf adds to the outputs; zero at splits."""
    roots: Array
    """int32 (n_trees + 1,): each tree's first node, and the count of nodes."""
    first_output: Array
    """int32 (n_trees,): a tree adds to outputs `first_output` to `first_output + width`."""


@helper
def is_categorical(nodes: Nodes, node: int) -> bool:
    return nodes.category_start[node + 1] > nodes.category_start[node]


@helper
def number_goes_right(value: float, threshold: float, missing_left: bool) -> bool:
    """Apply a threshold to a number or NaN, without a branch."""
    return (value > threshold) | ((value != value) & (not missing_left))


@helper
def goes_right(nodes: Nodes, node: int, value: float) -> bool:
    """Apply a node's split to one value."""
    if not is_categorical(nodes, node) or value != value:
        return number_goes_right(value, nodes.threshold[node], nodes.missing_left[node])
    start = nodes.category_start[node]
    if value < 0 or value >= 32 * (nodes.category_start[node + 1] - start):
        return True
    code = np.int64(value)
    return (nodes.category_bits[start + (code >> 5)] >> (code & 31)) & 1 == 0


@helper
def find_leaves(nodes: Nodes, tree: int, columns: Array, scratch: Array) -> None:
    """Put each row's leaf in one tree into the first row of `scratch`, uint32 (2, n_rows)."""
    root, end, place = nodes.roots[tree], nodes.roots[tree + 1], scratch[0]
    is_numeric = nodes.category_start[root] == nodes.category_start[end]
    if is_numeric and end - root <= MOST_SWEPT_NODES and len(place) >= _LEAST_SWEPT_ROWS:
        _sweep(nodes, root, end, columns, place)
    elif is_numeric:  # A constant argument compiles to a tighter loop.
        _descend(nodes, root, True, columns, scratch)
    else:
        _descend(nodes, root, False, columns, scratch)


@helper
def _sweep(nodes: Nodes, root: int, end: int, columns: Array, place: Array) -> None:
    """Offer every split to every row. In a small tree, SIMD more than makes up for the waste."""
    for row in range(len(place)):
        place[row] = root
    for node in range(root, end):
        if nodes.feature[node] != LEAF:
            values = columns[nodes.feature[node]]
            threshold, missing_left = nodes.threshold[node], nodes.missing_left[node]
            here, left, right = np.uint32(node), np.uint32(node + 1), np.uint32(nodes.right[node])
            for row in range(len(place)):
                child = right if number_goes_right(values[row], threshold, missing_left) else left
                place[row] = child if place[row] == here else place[row]


@helper
def _descend(nodes: Nodes, root: int, is_numeric: bool, columns: Array, scratch: Array) -> None:
    """Move all rows down a level at a time. The steps have no branches, so they overlap."""
    place, walking = scratch[0], scratch[1]
    for row in range(len(place)):
        place[row], walking[row] = root, row
    count = len(place) if nodes.feature[root] != LEAF else 0
    while count:
        kept = 0
        for turn in range(count):
            row = walking[turn]
            node = place[row]
            value = columns[np.uint32(nodes.feature[node]), row]
            if is_numeric:
                right = number_goes_right(value, nodes.threshold[node], nodes.missing_left[node])
            else:
                right = goes_right(nodes, node, value)
            child = np.uint32(node + 1 + right * (nodes.right[node] - node - 1))
            place[row], walking[np.uint64(kept)] = child, row
            kept += nodes.feature[child] != LEAF
        count = kept


@kernel
def add_leaf_values(
    nodes: Nodes, columns: Array, is_large: bool | None, scratch: Array, out: Array
) -> None:
    """Add each row's leaves to `out` (n_rows, n_outputs); `columns` is (n_features, n_rows).

    For a small job `is_large` is None, and numba compiles only the loop that suits any tree.
    """
    leaves = scratch[0]
    for tree in range(len(nodes.first_output)):
        if is_large is None:
            _descend(nodes, nodes.roots[tree], False, columns, scratch)
        else:
            find_leaves(nodes, tree, columns, scratch)
        for k in range(nodes.value.shape[1]):
            values, sums = nodes.value[:, k], out[:, nodes.first_output[tree] + k]
            for row in range(len(leaves)):
                sums[row] += values[leaves[row]]


@kernel
def order_depth_first(
    left: Array, right: Array, roots: Array, order: Array, position: Array, pending: Array
) -> int:
    """List the nodes that the roots reach, and count them; -1 if they do not form trees.

    `position` starts at -1 and becomes the inverse of `order`.
    """
    count = 0
    for root in roots:
        pending[0] = root
        n_pending = 1
        while n_pending:
            n_pending -= 1
            node = pending[n_pending]
            if node < 0 or node >= len(left) or position[node] >= 0:
                return -1
            order[count] = node
            position[node] = np.int32(count)
            count += 1
            if left[node] >= 0:
                pending[n_pending] = right[node]
                pending[n_pending + 1] = left[node]
                n_pending += 2
    return count
