"""The "tree_path" value function for very few rows, in time linear in the size of a tree.

`path_dependent` derives the integral, and fills the vector lanes with rows. Here they hold its
quadrature points. The product P(t) is carried down the tree: an edge multiplies its group's factor
in and divides the earlier one out. The leaves' P are then summed on the way up, and each edge
credits its group with the change in u.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes, goes_right
from sklearn_xai._models.trees.shapley.paths import Paths
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import NARROW, add_to, aligned_zeros, load, splat, store, total
from sklearn_xai._utils.types import Array

_PRODUCT, _INVERSE, _SUM, _NODE = 0, NARROW, 2 * NARROW, 3 * NARROW
_TINY = 1e-150  # A factor is zero only where the product is; this keeps 0 / 0 away.


class Scratch(NamedTuple):
    """All but `credits` are indexed from a tree's root."""

    splits: Array
    passes: Array
    """Whether the row passes all of the parent's group's splits on the way to a node."""
    vectors: Array
    """For each node: P, one over its group's factor, and the sum over its leaves."""
    credits: Array


def new_scratch(n_nodes: int, n_cells: int) -> Scratch:
    vectors = aligned_zeros((n_nodes + n_cells, _NODE)).ravel()
    of_nodes, credits = vectors[: n_nodes * _NODE], vectors[n_nodes * _NODE :]
    return Scratch(np.empty(n_nodes, dtype=np.uint32), np.empty(n_nodes), of_nodes, credits)


@helper
def _descend(
    nodes: Nodes, paths: Paths, root: int, n_splits: int, values: Array, t: Array, scratch: Scratch
) -> None:
    """Carry P from the root to every node, at the points `t`."""
    vectors = scratch.vectors
    for split in scratch.splits[:n_splits]:
        node = np.uint64(root + split)
        feature, before = np.uint64(nodes.feature[node]), np.uint64(paths.previous[node] - root)
        right = np.float64(goes_right(nodes, root + split, values[feature]))
        product = load(vectors, split * _NODE + _PRODUCT, NARROW)
        is_skipped = paths.group[feature] < 0
        if not is_skipped:
            product = product * load(vectors, np.int64(before) * _NODE + _INVERSE, NARROW)
        for child, goes in ((split + 1, 1 - right), (np.int64(nodes.right[node]) - root, right)):
            passes = scratch.passes[np.uint64(child)] = goes * scratch.passes[before]
            share = passes if is_skipped else paths.share[np.uint64(root + child)]
            factor = t * (passes - share) + share
            store(vectors, child * _NODE + _PRODUCT, product * factor)
            store(vectors, child * _NODE + _INVERSE, 1.0 / (factor + _TINY))


@helper
def _slope(paths: Paths, root: int, node: int, scratch: Scratch) -> Array:
    """u of the group whose split leads to a node."""
    gap = scratch.passes[np.uint64(node)] - paths.share[np.uint64(root + node)]
    return load(scratch.vectors, node * _NODE + _INVERSE, NARROW) * gap


@helper
def _ascend(
    nodes: Nodes, paths: Paths, root: int, n_splits: int, k: int, output: int, scratch: Scratch
) -> None:
    """Sum P times the leaves' k-th values upwards, and credit each split's group."""
    vectors = scratch.vectors
    for split in scratch.splits[:n_splits][::-1]:
        node = np.uint64(root + split)
        both, credit = splat(0.0, NARROW), splat(0.0, NARROW)
        for child in (split + 1, np.int64(nodes.right[node]) - root):
            at = np.uint64(root + child)
            is_leaf = nodes.feature[at] == LEAF
            below = load(vectors, child * _NODE + (_PRODUCT if is_leaf else _SUM), NARROW)
            below = below * (nodes.value[at, np.uint64(k)] + (not is_leaf))
            both, credit = both + below, credit + below * _slope(paths, root, child, scratch)
        store(vectors, split * _NODE + _SUM, both)
        group = paths.group[np.uint64(nodes.feature[node])]
        if group >= 0:
            credit = credit - both * _slope(paths, root, paths.previous[node] - root, scratch)
            add_to(scratch.credits, (group * paths.n_outputs + output) * NARROW, credit)


@kernel
def add_rows(
    nodes: Nodes,
    paths: Paths,
    trees: Array,
    rows: Array,
    rules: Array,
    scratch: Scratch,
    out: Array,
) -> None:
    """Add the values of `rows` (n_rows, n_features) to `out`."""
    for row in range(len(rows)):
        for tree in trees:
            root, n_splits, n_slots = nodes.roots[tree] + 0, 0, 0
            for node in range(np.uint64(root), np.uint64(nodes.roots[tree + 1])):
                scratch.splits[np.uint64(n_splits)] = np.int64(node) - root
                n_splits += nodes.feature[node] != LEAF
                n_slots = max(n_slots, paths.n_slots[node] - paths.gate)
            rule, scratch.passes[0] = rules[(n_slots + 1) >> 1], 1.0
            store(scratch.vectors, _INVERSE, splat(1.0, NARROW))
            for point in range(0, (n_slots + 1) >> 1, NARROW):
                store(scratch.vectors, _PRODUCT, load(rule[1], point, NARROW))
                t = load(rule, point, NARROW)
                _descend(nodes, paths, root, n_splits, rows[row], t, scratch)
                for k in range(nodes.value.shape[1]):
                    _ascend(nodes, paths, root, n_splits, k, nodes.first_output[tree] + k, scratch)
        for cell in range(len(out)):
            out[cell, row] += total(load(scratch.credits, cell * NARROW, NARROW))
            store(scratch.credits, cell * NARROW, splat(0.0, NARROW))
