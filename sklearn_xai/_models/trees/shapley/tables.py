"""SHAP values of shallow trees, by looking each row up in tables that are computed beforehand.

A leaf's values depend only on which of its slots a row fails (see `paths`), and a short path has
few such patterns. A table belongs to a split with a leaf for a child, and holds both its leaves'
values. Its index is the slots that a row fails above the split, and then the side that it takes
there. A symmetric (oblivious) tree has one table, whose index is the side taken at each level.

The background enters only as its weight on each index, so the cost is rows plus background and not
their product.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes, is_categorical
from sklearn_xai._models.trees.shapley.paths import Paths, Walk, cell, enter
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import NARROW, add_to, load_columns, prefetch
from sklearn_xai._utils.types import Array

MAX_BITS = 18
_AHEAD = 1024


class Tables(NamedTuple):
    """The tables of some trees, in the order of their nodes."""

    is_oblivious: Array
    """bool (n_trees,)."""
    entry_start: Array
    """int64 (n_trees,): where a tree's tables begin in `entries`."""
    entries: Array
    """Each table is (indices, cells, outputs). A vector of padding follows the last."""
    mass_start: Array
    mass: Array
    """The background's weight on each table's indices; empty for "tree_path"."""


@helper
def has_leaf_child(nodes: Nodes, node: int) -> bool:
    is_split = nodes.feature[node] != LEAF
    return is_split and (
        nodes.feature[node + 1] == LEAF or nodes.feature[nodes.right[node]] == LEAF
    )


@helper
def row_length(nodes: Nodes, paths: Paths, leaf: int, pairs: bool) -> int:
    """How many numbers a leaf's table holds for each index."""
    count = paths.n_slots[leaf] - paths.gate
    return (count * (count + 1) >> 1 if pairs else count) * nodes.value.shape[1]


@helper
def _first_leaf(nodes: Nodes, node: int) -> int:
    while nodes.feature[node] != LEAF:
        node += 1
    return node


@helper
def is_symmetric(nodes: Nodes, paths: Paths, tree: int) -> bool:
    """Whether all nodes of each level have the same split, as in CatBoost."""
    root = nodes.roots[tree] + 0
    n_levels = _first_leaf(nodes, root) - root
    for node in range(root, nodes.roots[tree + 1]):
        twin = root + min(paths.depth[node], n_levels)
        if nodes.feature[node] != nodes.feature[twin]:
            return False
        if nodes.feature[node] != LEAF and not _same_split(nodes, node, twin):
            return False
    return n_levels > 0


@helper
def _same_split(nodes: Nodes, one: int, other: int) -> bool:
    a, b = nodes.category_start[one], nodes.category_start[other]
    n_words = nodes.category_start[one + 1] - a
    same = n_words == nodes.category_start[other + 1] - b
    for word in range(n_words if same else 0):
        same &= nodes.category_bits[a + word] == nodes.category_bits[b + word]
    same &= is_categorical(nodes, one) or nodes.threshold[one] == nodes.threshold[other]
    return same and nodes.missing_left[one] == nodes.missing_left[other]


@kernel
def measure(nodes: Nodes, paths: Paths, pairs: bool, is_oblivious: Array, sizes: Array) -> None:
    """Measure the tables that each tree would need.

    The rows of `sizes` get the most bits of an index, and the counts of indices, of entries, of
    entries written while building, of vectors read per row, and of all leaves' slots.
    """
    for tree in range(len(is_oblivious)):
        root = nodes.roots[tree] + 0
        is_oblivious[tree] = is_symmetric(nodes, paths, tree)
        for node in range(root, nodes.roots[tree + 1]):
            sizes[5, tree] += paths.n_slots[node] * (nodes.feature[node] == LEAF)
            if has_leaf_child(nodes, node):
                n_bits = (paths.depth[node] if is_oblivious[tree] else paths.n_slots[node]) + 1
                n_indices = 1 << min(n_bits, MAX_BITS)
                length = row_length(nodes, paths, node + 1, pairs)
                sizes[3, tree] += 2 * n_indices * (length + NARROW)
                if not is_oblivious[tree] or sizes[1, tree] == 0:
                    sizes[0, tree] = max(sizes[0, tree], n_bits)
                    sizes[1, tree] += n_indices
                    sizes[2, tree] += n_indices * length
                    sizes[4, tree] += (length + NARROW - 1) // NARROW


@helper
def _list_columns(
    nodes: Nodes, paths: Paths, walk: Walk, tree: int, leaf: int, pairs: bool, targets: Array
) -> int:
    """The row of `out` for each column of a leaf's table."""
    count = 0
    for slot in range(paths.gate, paths.n_slots[leaf]):
        for other in range(paths.gate if pairs else slot, slot + 1):
            first = cell(walk, slot, other, pairs) * paths.n_outputs + nodes.first_output[tree]
            for k in range(nodes.value.shape[1]):
                targets[count] = first + k
                count += 1
    return count


@kernel
def look_up(
    nodes: Nodes,
    paths: Paths,
    trees: Array,
    columns: Array,
    pairs: bool,
    tables: Tables,
    weights: Array,
    walk: Walk,
    index: Array,
    targets: Array,
    out: Array,
) -> None:
    """Add the rows' entries to `out`; or, given their `weights`, add those to `tables.mass`."""
    block = walk.right.shape[1]
    for tree in trees:
        root, is_oblivious = nodes.roots[tree] + 0, tables.is_oblivious[tree]
        stop = _first_leaf(nodes, root) if is_oblivious else nodes.roots[tree + 1]
        for start in range(0, columns.shape[1], block):
            n_rows = min(block, columns.shape[1] - start)
            entry_at, mass_at = tables.entry_start[tree], tables.mass_start[tree]
            for node in range(root, stop):
                if nodes.feature[node] == LEAF:
                    continue
                enter(nodes, paths, walk, node, columns, start, n_rows)
                if not has_leaf_child(nodes, node):
                    continue
                length = _list_columns(nodes, paths, walk, tree, node + 1, pairs, targets)
                step = 1 if len(weights) else length
                n_bits = _index_rows(paths, walk, node, is_oblivious, n_rows, step, index)
                # Kept tables are far larger than the cache; fetch ahead where most will be read.
                is_first_pass = start == 0 and n_rows << 1 > 1 << n_bits
                for ahead in range(0, length << n_bits if is_first_pass else 0, NARROW):
                    prefetch(tables.entries, entry_at + _AHEAD + ahead)
                for row in range(n_rows if len(weights) else 0):
                    tables.mass[mass_at + index[row]] += weights[start + row]
                for column in range(0, 0 if len(weights) else length, NARROW):
                    some = targets[column:length]
                    _add_entries(tables.entries, entry_at + column, index, n_rows, some, out, start)
                entry_at += length << n_bits
                mass_at += 1 << n_bits


@helper
def _index_rows(
    paths: Paths, walk: Walk, node: int, is_oblivious: bool, n_rows: int, step: int, index: Array
) -> int:
    """Each row's index times `step`. Returns the count of bits."""
    depth = paths.depth[node]
    top = depth if is_oblivious else paths.n_slots[node]
    above, right = walk.failed[depth, 0], walk.right[depth]
    low, high = np.uint32(0 if is_oblivious else step), np.uint32(step << top)
    for row in range(n_rows):
        index[row] = above[row] * low + right[row] * high
    for level in range(depth if is_oblivious else 0):
        right, high = walk.right[level], np.uint32(step << level)
        for row in range(n_rows):
            index[row] += right[row] * high
    for row in range(n_rows, (n_rows + NARROW - 1) & -NARROW):
        index[row] = 0
    return top + 1


@helper
def _add_entries(
    entries: Array, offset: int, index: Array, n_rows: int, targets: Array, out: Array, start: int
) -> None:
    """Add up to `NARROW` columns of each row's entry to the rows `targets` of `out`."""
    for row in range(0, n_rows, NARROW):
        found = load_columns(entries, offset, index, row)
        for column in range(NARROW):
            if column < len(targets):
                add_to(out, targets[column] * out.shape[1] + start + row, found[column])
