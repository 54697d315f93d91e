"""The kernels of Gini importance for single rows.

A split's gain is shared among the rows that pass through it. So the kernels first find the share of
the background that reaches each node, and then add up the credits of the splits on each row's path.
"""

import numpy as np

from sklearn_xai._compile import kernel
from sklearn_xai._trees.nodes import LEAF, Nodes, find_leaves
from sklearn_xai._typing import Array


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
    player: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Add the `credit` of each split on a row's paths to `out[first output, row, player]`."""
    for tree in range(len(nodes.first_output)):
        find_leaves(nodes, tree, columns, scratch)
        sums, root = out[nodes.first_output[tree]], nodes.roots[tree]
        for row in range(columns.shape[1]):
            node = scratch[0, row]
            while node != root:
                node = parents[node]
                sums[row, player[np.uint32(nodes.feature[node])]] += credit[node]
