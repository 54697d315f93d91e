"""SHAP values of shallow trees, by looking each row up in tables that are computed beforehand.

A leaf's values depend only on which of its slots a row fails (see `paths`), and a short path has
few such patterns. A table covers some splits and the leaves just below them: a whole subtree if
that is small, and else one split. Its index is the slots that a row fails above the first split,
and then the side that it takes at each. A symmetric (oblivious) tree has one table, whose index is
the side taken at each level.

The background enters only as its weight on each index, so the cost is rows plus background and not
their product.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._models.trees.shapley.paths import Block, Paths, cell, split_rows
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import (
    NARROW,
    WORD,
    add_to,
    aligned_zeros,
    item,
    load_columns,
    prefetch,
    splat,
    store,
    where,
)
from sklearn_xai._utils.types import Array

MAX_BITS = 18
_ROWS = 1024
_WORDS = _ROWS // WORD


class Tables(NamedTuple):
    """The tables of some trees, in the order of their nodes."""

    n_splits: Array
    """uint8 (n_nodes,): how many splits from a node on its table covers; 0 if none starts there."""
    length: Array
    """int32 (n_nodes,): the numbers in that table's entry for each index."""
    entry_start: Array
    """int64 (n_trees,): where a tree's tables begin in `entries`."""
    entries: Array
    """Each table is (indices, cells, outputs). A vector of padding follows the last."""
    mass_start: Array
    mass: Array
    """The background's weight on each table's indices; empty for "tree_path"."""


class Walk(NamedTuple):
    """Where a walk stands. A table's splits follow the ancestors of its first one."""

    splits: Array
    groups: Array
    """The groups of the slots above a table, and then the others that it splits on."""
    right: Array
    """(splits * _WORDS,): the rows that go right."""
    terms: Array
    """(splits, 2): all ones if the rows that go left get a bit in their index, and that bit."""
    index: Array
    targets: Array
    """For each column of a table, the offset of its row of `out`."""


def new_walk(n_depths: int, width: int) -> Walk:
    n_splits = n_depths + MAX_BITS
    return Walk(
        *np.zeros((2, n_splits), dtype=np.int64),
        np.zeros(n_splits * _WORDS, dtype=np.int64),
        np.zeros((n_splits, 2), dtype=np.int64),
        aligned_zeros((_ROWS,), np.uint32),
        np.zeros(MAX_BITS**2 * width, dtype=np.int64),
    )


@helper
def list_splits(
    feature: Array, paths: Paths, node: int, n_splits: int, splits: Array, groups: Array
) -> int:
    """Put `n_splits` splits from `node` on into a walk's lists, and return the count of groups."""
    depth, n_groups = item(paths.depth, node), item(paths.n_slots, node) + 0
    for place in range(depth, depth + n_splits):
        while item(feature, node) == LEAF:
            node += 1
        splits[place], group = node, item(paths.group, item(feature, node))
        groups[n_groups], column = group, paths.gate
        while group >= 0 and item(groups, column) != group:
            column += 1
        n_groups += group >= 0 and column == n_groups
        node += 1
    return n_groups


@kernel
def look_up(
    nodes: Nodes,
    paths: Paths,
    trees: Array,
    block: Block,
    pairs: bool,
    tables: Tables,
    weights: Array,
    walk: Walk,
    out: Array,
) -> None:
    """Add the rows' entries to `out`; or, given their `weights`, add those to `tables.mass`."""
    splits, groups, right, terms, index, targets = walk
    for tree in trees:
        for start in range(0, block.count, _ROWS):
            n_rows, node = min(_ROWS, block.count - start), nodes.roots[tree] + 0
            entry_at, mass_at = tables.entry_start[tree], tables.mass_start[tree]
            while node < nodes.roots[tree + 1]:
                if item(nodes.feature, node) == LEAF:
                    node += 1
                    continue
                depth, n_above = item(paths.depth, node), item(paths.n_slots, node)
                n_splits, length = np.int64(item(tables.n_splits, node)), item(tables.length, node)
                n_listed = n_splits + (n_splits == 0)
                n_groups = list_splits(nodes.feature, paths, node, n_listed, splits, groups)
                for place in range(depth, depth + n_listed):
                    split_rows(
                        nodes, item(splits, place), block, start, n_rows, right, place * _WORDS
                    )
                    terms[place, 0], terms[place, 1] = 0, 1 << n_above + place - depth
                node = item(paths.end, node) if n_splits > 1 else node + 1
                if not n_splits:
                    continue

                for place in range(depth):
                    terms[place, 0] = -np.int64(item(splits, place + 1) != item(splits, place) + 1)
                    terms[place, 1] = 1 << item(paths.slot, item(splits, place))
                for word in range((n_rows + WORD - 1) >> 6):
                    found = splat(np.uint32(0), WORD)
                    for place in range(depth + n_splits):
                        rows = item(right, place * _WORDS + word) ^ item(terms, 2 * place)
                        found = where(rows, found | item(terms, 2 * place + 1), found)
                    store(index, word * WORD, found * (1 if len(weights) else length))

                n_indices, count = 1 << n_above + n_splits, 0
                for row in range(n_rows if len(weights) else 0):
                    tables.mass[mass_at + index[row]] += weights[start + row]
                for column in range(paths.gate, 0 if len(weights) else n_groups):
                    for other in range(paths.gate if pairs else column, column + 1):
                        first = cell(item(groups, column), item(groups, other), pairs)
                        first = first * paths.n_outputs + nodes.first_output[tree]
                        for k in range(nodes.value.shape[1]):
                            targets[count] = (first + k) * out.shape[1] + start
                            count += 1
                ahead = entry_at + length * n_indices
                for first in range(0, count, NARROW):
                    for row in range(0, n_rows, NARROW):
                        # The tables are far larger than the cache, so fetch the next meanwhile.
                        prefetch(tables.entries, ahead)
                        prefetch(tables.entries, ahead + NARROW)
                        ahead += 2 * NARROW
                        columns = load_columns(tables.entries, entry_at + first, index, row)
                        for i in range(NARROW):
                            if first + i < count:
                                add_to(out, item(targets, first + i) + row, columns[i])
                entry_at += length * n_indices
                mass_at += n_indices
