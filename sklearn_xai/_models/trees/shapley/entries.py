"""Filling the tables of `tables` with a leaf's Shapley values, for every way a row can fail it.

A set of present slots gets a row to the leaf if the row passes them all, and the background (or the
cover) passes the absent ones. The second chance does not depend on the row, and is computed once
for each set. A row's Shapley values are weighted sums of those chances over the subsets of the
slots that it passes. Sums over subsets can be had for all sets at once, a slot at a time, so d
slots cost d 2^d steps and not 4^d.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._models.trees.shapley.paths import Paths, Walk, cover_shares, visit
from sklearn_xai._models.trees.shapley.tables import Tables, has_leaf_child, row_length
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import NARROW, add_to, aligned_zeros, count_bits, load, store
from sklearn_xai._utils.types import Array


class Scratch(NamedTuple):
    shares: Array
    slots_of_index: Array
    reach: Array
    """For each set of present slots, the chance that the absent ones let a row through."""
    sums: Array
    """(subsets, NARROW): five weightings of `reach`, each summed over the subsets."""
    weightings: Array
    """(slots + 1, NARROW), by the number of present slots."""


def new_scratch(n_bits: int) -> Scratch:
    return Scratch(
        np.zeros(n_bits + 1),
        np.zeros(1 << n_bits, dtype=np.int64),
        np.zeros(1 << n_bits),
        aligned_zeros((1 << n_bits, NARROW)),
        aligned_zeros((n_bits + 1, NARROW)),
    )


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
            if not has_leaf_child(nodes, node):
                continue
            top, left_code = _map_indices(paths, walk, node, is_oblivious, scratch.slots_of_index)
            n_indices, length = 2 << top, row_length(nodes, paths, node + 1, pairs)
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
    """Fill in `scratch.reach`, from the background's `mass` or, if that is empty, the covers."""
    reach, n_slots = scratch.reach, paths.n_slots[leaf] - paths.gate
    if not len(mass):
        cover_shares(paths, walk, leaf, scratch.shares)
        reach[0] = 1.0
        for slot in range(n_slots):
            for subset in range(1 << slot):
                reach[subset + (1 << slot)] = reach[subset]
                reach[subset] *= scratch.shares[slot + paths.gate]
        return
    for subset in range(1 << n_slots):
        reach[subset] = 0.0
    for index in range(len(mass)):
        reach[scratch.slots_of_index[index ^ code] >> paths.gate] += mass[index]
    for slot in range(n_slots):
        for rest in range(1 << n_slots >> 1):
            without = rest + (rest >> slot << slot)
            reach[np.uint64(without + (1 << slot))] += reach[np.uint64(without)]


@helper
def _sum_subsets(n_slots: int, chances: Array, scratch: Scratch) -> None:
    """Fill in `scratch.sums`.

    The five weightings are for a slot that is present or absent, and for a pair of which both, one
    or neither are present.
    """
    for size in range(n_slots + 1):
        a, b, weights = size + 2, n_slots - size + 2, scratch.weightings[size]
        weights[0], weights[1] = chances[a - 1, b], chances[a, b - 1]
        weights[2], weights[3] = chances[a - 2, b], chances[a - 1, b - 1]
        weights[4] = chances[a, b - 2]
    for subset in range(1 << n_slots):
        weighting = load(scratch.weightings, count_bits(subset) * NARROW, NARROW)
        store(scratch.sums, subset * NARROW, weighting * scratch.reach[subset])
    for slot in range(n_slots):
        for rest in range(1 << n_slots >> 1):
            without = (rest + (rest >> slot << slot)) * NARROW
            add_to(scratch.sums, without + (NARROW << slot), load(scratch.sums, without, NARROW))


@helper
def _add_credits(
    nodes: Nodes, paths: Paths, leaf: int, failed: int, pairs: bool, sums: Array, entry: Array
) -> None:
    """Add a leaf's values to the entry of the rows that fail the slots `failed`.

    Only sets of passed slots reach the leaf. Differences of sums pick those that hold a slot.
    """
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
