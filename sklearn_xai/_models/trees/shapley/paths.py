"""The walk through a tree that all tree SHAP kernels share.

A tree is a sum of leaves, and a leaf depends only on the groups that its path splits on. So each
leaf gets Shapley values of its own, among those few groups, which are numbered from the root down
as *slots*. All that a leaf needs to know of a row is the slots in which the row *fails*, by going
the other way at some split. The walk visits the nodes in order and keeps that bit set for a block
of rows. Skipped features share slot 0, the *gate*: a row that fails it never reaches the leaf,
whichever groups are present.

Kernels add to `out[cell * n_outputs + output, row]`. For Shapley values a cell is a group. For
interactions, cells fill a lower triangle with the values on its diagonal.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import LEAF, Nodes, apply_split
from sklearn_xai._models.trees.paths import NONE, index_paths
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import add_to, aligned_zeros
from sklearn_xai._utils.types import Array


class Paths(NamedTuple):
    """The part of the `PathIndex` that SHAP needs, and the covers along the paths."""

    depth: Array
    """int32 (n_nodes,)."""
    slot: Array
    """int32 (n_nodes,): the slot of a split's group."""
    n_slots: Array
    """int32 (n_nodes,): how many slots the splits above a node take, with the gate."""
    previous: Array
    """int32 (n_nodes,): for a split, the node below the last one on its group; else the root."""
    share: Array
    """float64 (n_nodes,): the share of the cover that passes all of the parent's group's splits
    on the way to a node."""
    group: Array
    """int32 (n_features,): each feature's group; negative if skipped."""
    gate: int
    """1 if slot 0 is the gate, else 0."""
    n_outputs: int


class Walk(NamedTuple):
    """Where a walk stands. Entries for smaller depths describe the current node's ancestors."""

    ancestors: Array
    """int32 (depths,)."""
    groups: Array
    """int32 (slots,)."""
    right: Array
    """uint32 (depths, rows): whether each row goes right."""
    failed: Array
    """uint32 (depths, words, rows): each row's failed slots."""


def new_walk(n_depths: int, n_slots: int, n_rows: int) -> Walk:
    return Walk(
        np.zeros(n_depths, dtype=np.int32),
        np.zeros(n_slots + 1, dtype=np.int32),
        aligned_zeros((n_depths, n_rows), np.uint32),
        aligned_zeros((n_depths, max(-(-n_slots // 32), 1), n_rows), np.uint32),
    )


@helper
def visit(nodes: Nodes, paths: Paths, walk: Walk, node: int) -> None:
    """Step to the next node, without any rows."""
    walk.ancestors[paths.depth[node]] = node
    if nodes.feature[node] != LEAF:
        walk.groups[paths.slot[node]] = paths.group[nodes.feature[node]]


@helper
def arrive(nodes: Nodes, paths: Paths, walk: Walk, node: int, n_rows: int) -> None:
    """Step to the next node, and find the slots that the rows fail on the way to it."""
    visit(nodes, paths, walk, node)
    depth = paths.depth[node]
    if depth > 0:
        parent = walk.ancestors[depth - 1]
        slot, right = paths.slot[parent], walk.right[depth - 1]
        side = np.uint32(node != parent + 1)
        for word in range(walk.failed.shape[1]):
            bit = np.uint32((word == slot >> 5) << (slot & 31))
            above, here = walk.failed[depth - 1, word], walk.failed[depth, word]
            for row in range(n_rows):
                here[row] = above[row] | (bit if right[row] != side else np.uint32(0))


@helper
def split(
    nodes: Nodes, paths: Paths, walk: Walk, node: int, columns: Array, start: int, n_rows: int
) -> None:
    """Find the side that each row takes at a split."""
    values = columns[nodes.feature[node]][start : start + n_rows]
    apply_split(nodes, node, values, walk.right[paths.depth[node]])


@helper
def enter(
    nodes: Nodes, paths: Paths, walk: Walk, node: int, columns: Array, start: int, n_rows: int
) -> None:
    """Step to the next node with the rows `start` to `start + n_rows`."""
    arrive(nodes, paths, walk, node, n_rows)
    if nodes.feature[node] != LEAF:
        split(nodes, paths, walk, node, columns, start, n_rows)


@helper
def fails(walk: Walk, depth: int, slot: int, row: int) -> int:
    """1 if a row fails a slot on the way to the node at this depth, and else 0."""
    return (walk.failed[depth, slot >> 5, row] >> (slot & 31)) & 1


@helper
def cover_shares(paths: Paths, walk: Walk, leaf: int, shares: Array) -> None:
    """For each slot, the share of the cover that passes its splits on the way to the leaf."""
    for depth in range(paths.depth[leaf]):
        shares[paths.slot[walk.ancestors[depth]]] = paths.share[walk.ancestors[depth + 1]]


@helper
def cell(walk: Walk, first: int, second: int, pairs: bool) -> int:
    """The cell of two slots, or of one if they are the same."""
    a, b = walk.groups[first] + 0, walk.groups[second] + 0
    high, low = max(a, b), min(a, b)
    return (high * (high + 1) >> 1) + low if pairs else a


@helper
def credit_rows(
    nodes: Nodes, leaf: int, outputs: Array, out: Array, first: int, row: int, credit: Array
) -> None:
    """Add a vector of rows' credits, times the leaf's values, to a cell's outputs."""
    for k in outputs:
        add_to(out, (first + k) * out.shape[1] + row, credit * nodes.value[leaf, k])


@helper
def nonzero_outputs(nodes: Nodes, leaf: int, found: Array) -> int:
    """List the outputs that a leaf adds to. A classifier's leaves are mostly pure."""
    count = 0
    for k in range(nodes.value.shape[1]):
        found[count] = k
        count += nodes.value[leaf, k] != 0
    return count


def find_paths(ensemble: Ensemble, group_of_column: Array) -> tuple[Array, Paths]:
    """The groups that some split uses, and the paths in terms of positions among those."""
    group = group_of_column[ensemble.used_columns]
    used = np.unique(group[group >= 0])
    position = np.where(group >= 0, np.searchsorted(used, group), -1).astype(np.int32)
    key, cache = position.tobytes(), ensemble.path_cache
    if (paths := cache.get(key)) is None:
        gate, share = int((group < 0).any()), np.ones(len(ensemble.cover))
        depth, _, slot, n_slots, previous, _ = index_paths(ensemble.nodes, position, gate)
        paths = Paths(depth, slot, n_slots, previous, share, position, gate, ensemble.n_outputs)
        _fill_shares(ensemble.nodes, ensemble.cover, paths)
        cache.clear()
        cache[key] = paths
    return used, paths


@helper
def _left_share(nodes: Nodes, cover: Array, node: int) -> float:
    """The share of a split's cover that goes left."""
    both = cover[node + 1] + cover[nodes.right[node]]
    return cover[node + 1] / both if both > 0 else 0.5


@kernel
def _fill_shares(nodes: Nodes, cover: Array, paths: Paths) -> None:
    """Fill in `share`, and turn `previous` from edges into the nodes that they lead to."""
    for tree in range(len(nodes.first_output)):
        for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
            if nodes.feature[node] == LEAF:
                continue
            edge, left = paths.previous[node], _left_share(nodes, cover, node)
            below = nodes.right[edge >> 1] if edge & 1 else (edge >> 1) + 1
            paths.previous[node] = previous = nodes.roots[tree] if edge == NONE else below
            paths.share[node + 1] = paths.share[previous] * left
            paths.share[nodes.right[node]] = paths.share[previous] * (1 - left)


@kernel
def add_cover_mean(nodes: Nodes, cover: Array, reach: Array, mean: Array) -> None:
    """Add the mean of the leaves, weighted by cover. `reach` has a one for each node."""
    for tree in range(len(nodes.first_output)):
        for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
            if nodes.feature[node] != LEAF:
                reach[node + 1] = reach[node] * _left_share(nodes, cover, node)
                reach[nodes.right[node]] = reach[node] - reach[node + 1]
            for k in range(nodes.value.shape[1]):
                mean[nodes.first_output[tree] + k] += reach[node] * nodes.value[node, k]
