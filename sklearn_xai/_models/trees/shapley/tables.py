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
    """The state of the walk at the current table."""

    splits: Array
    """The splits on the path to the table, and then the table's own."""
    groups: Array
    """The groups of the slots above a table, and then the others that it splits on."""
    right: Array
    """(splits * _WORDS,): the rows that go right."""
    terms: Array
    """(splits, 2): all ones if the rows that go left get a bit in their index, and that bit."""
    indices: Array
    """uint32 (_ROWS,): each row's index in the table."""
    targets: Array
    """For each column of a table, the offset of its row of `out`."""


def new_walk(n_depths: int, width: int) -> Walk:
    n_splits = n_depths + MAX_BITS
    return Walk(
        np.zeros(n_splits, dtype=np.int64),
        np.zeros(n_splits, dtype=np.int64),
        np.zeros(n_splits * _WORDS, dtype=np.int64),
        np.zeros((n_splits, 2), dtype=np.int64),
        aligned_zeros((_ROWS,), np.uint32),
        np.zeros(MAX_BITS**2 * width, dtype=np.int64),
    )


@helper
def list_splits(
    feature: Array, paths: Paths, node: int, n_splits: int, splits: Array, groups: Array
) -> int:
    """Append the splits of the table at `node` to `splits`, and any new groups to `groups`.

    If no table starts there, append only that node's split. Returns the number of groups.
    """
    depth, n_groups = item(paths.depth, node), item(paths.n_slots, node) + 0
    for place in range(depth, depth + n_splits + (n_splits == 0)):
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
    """Find each row's entry in every table, and add it to `out`.

    For background rows, pass their `weights`, which are then added to `tables.mass` instead.
    """
    for tree in trees:
        for start in range(0, block.n_rows, _ROWS):
            n_rows, node = min(_ROWS, block.n_rows - start), nodes.roots[tree] + 0
            entry_at, mass_at = tables.entry_start[tree], tables.mass_start[tree]
            while node < nodes.roots[tree + 1]:
                if item(nodes.feature, node) == LEAF:
                    node += 1
                    continue
                depth, n_above = item(paths.depth, node), item(paths.n_slots, node)
                n_splits, length = np.int64(item(tables.n_splits, node)), item(tables.length, node)
                n_groups = list_splits(
                    nodes.feature, paths, node, n_splits, walk.splits, walk.groups
                )
                for place in range(depth, depth + n_splits + (n_splits == 0)):
                    split = item(walk.splits, place)
                    split_rows(nodes, split, block, start, n_rows, walk.right, place * _WORDS)
                node = item(paths.end, node) if n_splits > 1 else node + 1
                if not n_splits:
                    continue

                step, n_indices = 1 if len(weights) else length, 1 << (n_above + n_splits)
                _index_rows(paths.slot, depth, n_above, n_splits, n_rows, step, walk)
                if len(weights):
                    for row in range(n_rows):
                        tables.mass[mass_at + item(walk.indices, row)] += item(weights, start + row)
                else:
                    count = np.int64(0)  # A literal would compile `_add_entries` twice.
                    for column in range(paths.gate, n_groups):
                        for other in range(paths.gate if pairs else column, column + 1):
                            first = cell(item(walk.groups, column), item(walk.groups, other), pairs)
                            first = first * paths.n_outputs + nodes.first_output[tree]
                            for k in range(nodes.value.shape[1]):
                                walk.targets[count] = (first + k) * out.shape[1] + start
                                count += 1
                    _add_entries(
                        tables.entries, entry_at, length * n_indices, count, n_rows, walk, out
                    )
                entry_at += length * n_indices
                mass_at += n_indices


@helper
def _index_rows(
    slot: Array, depth: int, n_above: int, n_splits: int, n_rows: int, step: int, walk: Walk
) -> None:
    """Fill in each row's index in the table at `depth`, times `step`."""
    splits, terms = walk.splits, walk.terms
    for place in range(depth + n_splits):
        flip, bit = 0, n_above + place - depth
        if place < depth:  # Above the table, the bit is for the rows that go the wrong way.
            flip = (item(splits, place + 1) == item(splits, place) + 1) - 1
            bit = item(slot, item(splits, place))
        terms[place, 0], terms[place, 1] = flip, 1 << bit
    for word in range((n_rows + WORD - 1) >> 6):
        index = splat(np.uint32(0), WORD)
        for place in range(depth + n_splits):
            rows = item(walk.right, place * _WORDS + word) ^ item(terms, 2 * place)
            index = where(rows, index | item(terms, 2 * place + 1), index)
        store(walk.indices, word * WORD, index * step)


@helper
def _add_entries(
    entries: Array, offset: int, size: int, n_columns: int, n_rows: int, walk: Walk, out: Array
) -> None:
    """Add each row's entry, in the table of `size` numbers at `offset`, to `walk.targets`."""
    ahead = offset + size
    for first in range(0, n_columns, NARROW):
        for row in range(0, n_rows, NARROW):
            # Together the tables are far larger than the cache, so fetch the next one meanwhile.
            prefetch(entries, ahead)
            prefetch(entries, ahead + NARROW)
            ahead += 2 * NARROW
            columns = load_columns(entries, offset + first, walk.indices, row)
            for i in range(NARROW):
                if first + i < n_columns:
                    add_to(out, item(walk.targets, first + i) + row, columns[i])
