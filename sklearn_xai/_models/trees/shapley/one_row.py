"""The "tree_path" value function for very few rows.

`path_dependent` derives the formulas, and fills the vector lanes with rows. Here they hold the
quadrature points, and no branch depends on the shape of the tree.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes, goes_right
from sklearn_xai._models.trees.shapley.paths import Block, Paths, left_share
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import (
    NARROW,
    add_to,
    aligned_zeros,
    item,
    load,
    splat,
    store,
    total,
    where,
)
from sklearn_xai._utils.types import Array

_REACH_OR_MEAN, _CHANCE, _WEIGHT, _NODE = 0, NARROW, 2 * NARROW, 3 * NARROW
_index = np.uint64  # Spares numba's test for negative indices.


class Scratch(NamedTuple):
    """The working memory for one row and one tree. Nodes are counted from the tree's root."""

    splits: Array
    """The nodes that are not leaves, in order."""
    of_nodes: Array
    """(nodes, 2): whether the row passes all of the parent's group's splits on the way to a node,
    and the share of the cover that does."""
    of_path: Array
    """The same for the current node's ancestors, by depth."""
    vectors: Array
    """For each node: P and later H, then f, and what H(left) − H(right) is multiplied by."""
    credits: Array
    """(cells, NARROW): the row's values, before they are summed over the quadrature points."""


def new_scratch(n_nodes: int, n_depths: int, n_cells: int) -> Scratch:
    return Scratch(
        np.empty(n_nodes, dtype=np.int32),
        np.ones((n_nodes, 2)),
        np.empty((n_depths, 2)),
        aligned_zeros((n_nodes, _NODE)),
        aligned_zeros((n_cells, NARROW)),
    )


@kernel
def add_rows(
    nodes: Nodes,
    paths: Paths,
    cover: Array,
    trees: Array,
    block: Block,
    rules: Array,
    scratch: Scratch,
    out: Array,
) -> None:
    """Add the values of a block of rows to `out`."""
    for row in range(block.n_rows):
        for tree in trees:
            root, n_splits = nodes.roots[tree] + 0, 0
            for node in range(root, nodes.roots[tree + 1]):
                scratch.splits[_index(n_splits)] = node - root
                n_splits += item(nodes.feature, node) != LEAF
            n_points = (paths.tree_slots[tree] - paths.gate + 1) >> 1
            for point in range(0, n_points, NARROW):
                at = 2 * n_points * rules.shape[2] + point
                store(scratch.vectors, _REACH_OR_MEAN, load(rules, at + rules.shape[2], NARROW))
                t = load(rules, at, NARROW)
                _descend(nodes, paths, cover, root, n_splits, block.values, row, t, scratch)
                for k in range(nodes.value.shape[1]):
                    _ascend(nodes, paths, root, n_splits, k, nodes.first_output[tree] + k, scratch)
        for cell in range(len(out)):
            out[cell, row] += total(load(scratch.credits, cell * NARROW, NARROW))
            store(scratch.credits, cell * NARROW, splat(0.0, NARROW))


@helper
def _descend(
    nodes: Nodes,
    paths: Paths,
    cover: Array,
    root: int,
    n_splits: int,
    columns: Array,
    row: int,
    t: Array,
    scratch: Scratch,
) -> None:
    """Carry P from the root to every node, at the points `t`."""
    splits, of_nodes, of_path, vectors, _ = scratch
    for i in range(n_splits):
        split = item(splits, i)
        node = root + split
        feature, earlier = item(nodes.feature, node), 2 * item(paths.previous, node)
        store(of_path, 2 * item(paths.depth, node), load(of_nodes, 2 * split, 2))
        passed, s = item(of_path, earlier), item(of_path, earlier + 1)
        value, r = (
            item(columns, feature * columns.shape[1] + row),
            left_share(nodes.right, cover, node),
        )
        passed_left = passed * (1 - goes_right(nodes, node, value))
        left, right = _index(split + 1), _index(item(nodes.right, node) - root)
        of_nodes[left, 0], of_nodes[right, 0] = passed_left, passed - passed_left
        of_nodes[left, 1], of_nodes[right, 1] = s * r, s * (1 - r)

        gap, s = passed_left - passed * r, s * (item(paths.group, feature) >= 0)
        inverse = 1.0 / (t + (1.0 - t) * s)
        reach, chance = load(vectors, split * _NODE + _REACH_OR_MEAN, NARROW), t * inverse * gap + r
        store(vectors, split * _NODE + _CHANCE, chance)
        store(vectors, split * _NODE + _WEIGHT, reach * (inverse * inverse * (gap * s)))
        store(vectors, np.int64(left) * _NODE + _REACH_OR_MEAN, reach * chance)
        store(vectors, np.int64(right) * _NODE + _REACH_OR_MEAN, reach * (1.0 - chance))


@helper
def _ascend(
    nodes: Nodes, paths: Paths, root: int, n_splits: int, k: int, output: int, scratch: Scratch
) -> None:
    """Average the leaves' k-th values upwards, and credit each split's group."""
    vectors = scratch.vectors
    for i in range(n_splits - 1, -1, -1):
        split = item(scratch.splits, i)
        on_right = _mean(nodes, vectors, root, item(nodes.right, root + split) + 0, k)
        change = _mean(nodes, vectors, root, root + split + 1, k) - on_right
        chance = load(vectors, split * _NODE + _CHANCE, NARROW)
        store(vectors, split * _NODE + _REACH_OR_MEAN, on_right + chance * change)
        group = item(paths.group, item(nodes.feature, root + split))
        if group >= 0:
            credit = load(vectors, split * _NODE + _WEIGHT, NARROW) * change
            add_to(scratch.credits, (group * paths.n_outputs + output) * NARROW, credit)


@helper
def _mean(nodes: Nodes, vectors: Array, root: int, node: int, k: int) -> Array:
    """A node's mean output H, which for a leaf is its value."""
    stored = load(vectors, (node - root) * _NODE + _REACH_OR_MEAN, NARROW)
    is_split = np.int64(item(nodes.feature, node) != LEAF)
    return where(-is_split, stored, item(nodes.value, node * nodes.value.shape[1] + k))
