"""Sums over the nodes that rows pass on their way to a leaf."""

import numpy as np

from sklearn_xai._compile import kernel
from sklearn_xai._trees.nodes import LEAF, Nodes, goes_right
from sklearn_xai._typing import Array


@kernel
def add_leaf_weights(nodes: Nodes, columns: Array, weights: Array, reach: Array) -> None:
    """Add each row's weight to `reach` (n_nodes,) at its leaves."""
    for root in nodes.roots[:-1]:
        for row in range(len(weights)):
            node = root
            while nodes.feature[node] != LEAF:
                right = goes_right(nodes, node, columns[nodes.feature[node], row])
                node = nodes.right[node] if right else node + 1
            reach[node] += weights[row]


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
def add_path_credit(nodes: Nodes, columns: Array, credit: Array, player: Array, out: Array) -> None:
    """Add the `credit` of each split on a row's paths to `out[row, player, first output]`."""
    for tree in range(len(nodes.first_output)):
        output = nodes.first_output[tree]
        for row in range(columns.shape[1]):
            node = nodes.roots[tree]
            while nodes.feature[node] != LEAF:
                feature = nodes.feature[node]
                out[row, player[feature], output] += credit[node]
                right = goes_right(nodes, node, columns[feature, row])
                node = nodes.right[node] if right else node + 1
