"""Both value functions on shallow trees, by looking each row's failed slots up in a table.

A table belongs to a split with a leaf for a child, and holds both its leaves' credits. Its index
is the slots that a row fails above the split, and then the side that it takes there. An oblivious
tree has one table, at its root, whose index is the side taken at each level.

The background enters only as its weight on each index, so the cost is rows plus background and
not their product. Sums over all subsets of the slots then give every entry at once.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._simd import (
    NARROW,
    add_to,
    aligned_zeros,
    count_bits,
    load,
    load_columns,
    prefetch,
    store,
)
from sklearn_xai._trees.nodes import LEAF, Nodes, is_categorical
from sklearn_xai._trees.shapley.paths import Paths, Walk, cell, cover_shares, enter, visit
from sklearn_xai._typing import Array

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


class Scratch(NamedTuple):
    shares: Array
    slots_of_index: Array
    reach: Array
    """For each coalition of slots, the chance that the absent ones let a row through."""
    sums: Array
    """(coalitions, NARROW): five weightings of `reach`, each summed over the subsets."""
    weightings: Array
    """(slots + 1, NARROW), by the coalition's size."""


def new_scratch(n_bits: int) -> Scratch:
    return Scratch(
        np.zeros(n_bits + 1),
        np.zeros(1 << n_bits, dtype=np.int64),
        np.zeros(1 << n_bits),
        aligned_zeros((1 << n_bits, NARROW)),
        aligned_zeros((n_bits + 1, NARROW)),
    )


@helper
def _has_table(nodes: Nodes, node: int) -> bool:
    is_split = nodes.feature[node] != LEAF
    return is_split and (
        nodes.feature[node + 1] == LEAF or nodes.feature[nodes.right[node]] == LEAF
    )


@helper
def _row_length(nodes: Nodes, paths: Paths, leaf: int, pairs: bool) -> int:
    count = paths.n_slots[leaf] - paths.gate
    return (count * (count + 1) >> 1 if pairs else count) * nodes.value.shape[1]


@helper
def _first_leaf(nodes: Nodes, node: int) -> int:
    while nodes.feature[node] != LEAF:
        node += 1
    return node


@helper
def _is_oblivious(nodes: Nodes, paths: Paths, tree: int) -> bool:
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
    """Per tree, `sizes` gets the most bits of an index, and the counts of indices, of entries,
    of entries written while building, of vectors read per row, and of all leaves' slots."""
    for tree in range(len(is_oblivious)):
        root = nodes.roots[tree] + 0
        is_oblivious[tree] = _is_oblivious(nodes, paths, tree)
        for node in range(root, nodes.roots[tree + 1]):
            sizes[5, tree] += paths.n_slots[node] * (nodes.feature[node] == LEAF)
            if _has_table(nodes, node):
                n_bits = (paths.depth[node] if is_oblivious[tree] else paths.n_slots[node]) + 1
                n_indices = 1 << min(n_bits, MAX_BITS)
                length = _row_length(nodes, paths, node + 1, pairs)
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
                if not _has_table(nodes, node):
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
    for row in range(0, n_rows, NARROW):
        found = load_columns(entries, offset, index, row)
        for column in range(NARROW):
            if column < len(targets):
                add_to(out, targets[column] * out.shape[1] + start + row, found[column])


@kernel
def fill(
    nodes: Nodes,
    paths: Paths,
    trees: Array,
    pairs: bool,
    chances: Array,
    tables: Tables,
    walk: Walk,
    scratch: Scratch,
) -> None:
    """Compute the entries, which start at zero, from `tables.mass` or else from the covers."""
    for tree in trees:
        is_oblivious = tables.is_oblivious[tree]
        entry_at, mass_at = tables.entry_start[tree], tables.mass_start[tree]
        for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
            visit(nodes, paths, walk, node)
            if not _has_table(nodes, node):
                continue
            top, left_code = _map_indices(paths, walk, node, is_oblivious, scratch.slots_of_index)
            n_indices, length = 2 << top, _row_length(nodes, paths, node + 1, pairs)
            for side in range(2):
                leaf = nodes.right[node] + 0 if side else node + 1
                if nodes.feature[leaf] != LEAF:
                    continue
                visit(nodes, paths, walk, leaf)
                code = left_code | side << top
                mass = tables.mass[mass_at : mass_at + n_indices]
                _find_reach(paths, walk, leaf, mass, code, scratch)
                _sum_subsets(paths.n_slots[leaf] - paths.gate, chances, scratch)
                for index in range(n_indices):
                    failed = scratch.slots_of_index[index ^ code]
                    if not failed & paths.gate:
                        entry = tables.entries[entry_at + index * length :]
                        _add_credits(nodes, paths, leaf, failed, pairs, scratch.sums, entry)
            if not is_oblivious:
                entry_at += n_indices * length
                mass_at += n_indices


@helper
def _map_indices(
    paths: Paths, walk: Walk, node: int, is_oblivious: bool, slots_of_index: Array
) -> tuple[int, int]:
    """A row fails `slots_of_index[index ^ code]`, where `code` is a leaf's own index.

    Returns the index's top bit, and the left leaf's code.
    """
    top = paths.depth[node] if is_oblivious else paths.n_slots[node]
    code = 0
    for bit in range(top + 1):
        slot = paths.slot[node] if bit == top else bit
        if is_oblivious and bit < top:
            slot = paths.slot[walk.ancestors[bit]]
            code |= (walk.ancestors[bit + 1] != walk.ancestors[bit] + 1) << bit
        for index in range(1 << bit):
            slots_of_index[index + (1 << bit)] = slots_of_index[index] | 1 << slot
    return top, code


@helper
def _find_reach(
    paths: Paths, walk: Walk, leaf: int, mass: Array, code: int, scratch: Scratch
) -> None:
    reach, n_slots = scratch.reach, paths.n_slots[leaf] - paths.gate
    if not len(mass):
        cover_shares(paths, walk, leaf, scratch.shares)
        reach[0] = 1.0
        for slot in range(n_slots):
            for coalition in range(1 << slot):
                reach[coalition + (1 << slot)] = reach[coalition]
                reach[coalition] *= scratch.shares[slot + paths.gate]
        return
    for coalition in range(1 << n_slots):
        reach[coalition] = 0.0
    for index in range(len(mass)):
        reach[scratch.slots_of_index[index ^ code] >> paths.gate] += mass[index]
    for slot in range(n_slots):
        for rest in range(1 << n_slots >> 1):
            without = rest + (rest >> slot << slot)
            reach[np.uint64(without + (1 << slot))] += reach[np.uint64(without)]


@helper
def _sum_subsets(n_slots: int, chances: Array, scratch: Scratch) -> None:
    """The weightings are for a slot inside and outside the coalition, and for a pair with both,
    one or neither inside."""
    for size in range(n_slots + 1):
        a, b, weights = size + 2, n_slots - size + 2, scratch.weightings[size]
        weights[0], weights[1] = chances[a - 1, b], chances[a, b - 1]
        weights[2], weights[3] = chances[a - 2, b], chances[a - 1, b - 1]
        weights[4] = chances[a, b - 2]
    for coalition in range(1 << n_slots):
        weighting = load(scratch.weightings, count_bits(coalition) * NARROW, NARROW)
        store(scratch.sums, coalition * NARROW, weighting * scratch.reach[coalition])
    for slot in range(n_slots):
        for rest in range(1 << n_slots >> 1):
            without = (rest + (rest >> slot << slot)) * NARROW
            add_to(scratch.sums, without + (NARROW << slot), load(scratch.sums, without, NARROW))


@helper
def _add_credits(
    nodes: Nodes, paths: Paths, leaf: int, failed: int, pairs: bool, sums: Array, entry: Array
) -> None:
    """Only coalitions of passed slots reach the leaf; differences pick those that hold a slot."""
    n_slots = paths.n_slots[leaf] - paths.gate
    passed = ~(failed >> paths.gate) & ((1 << n_slots) - 1)
    all_, column = sums[np.uint64(passed)], 0
    for slot in range(n_slots):
        first = sums[np.uint64(passed & ~(1 << slot))]
        for other in range(0 if pairs else slot, slot + 1):
            credit = all_[0] - first[0] - first[1]
            if other != slot:
                second = sums[np.uint64(passed & ~(1 << other))]
                neither = sums[np.uint64(passed & ~(1 << slot | 1 << other))]
                credit = all_[2] - first[2] - second[2] + neither[2]
                credit += neither[4] - (first[3] + second[3] - 2 * neither[3])
            for k in range(nodes.value.shape[1]):
                entry[np.uint64(column)] += credit * nodes.value[leaf, k]
                column += 1
