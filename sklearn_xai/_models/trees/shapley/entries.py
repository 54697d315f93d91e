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
from sklearn_xai._models.trees.shapley.paths import Paths, left_share
from sklearn_xai._models.trees.shapley.tables import MAX_BITS, Tables, list_splits
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import (
    NARROW,
    add_to,
    aligned_zeros,
    count_bits,
    item,
    load,
    padded,
    splat,
    store,
)
from sklearn_xai._utils.types import Array

_index = np.uint64  # Spares numba's test for negative indices in the innermost loops.


class Scratch(NamedTuple):
    """The working memory for adding one leaf to its table."""

    ancestors: Array
    """The path to the current node."""
    bits: Array
    """For those ancestors that are in the current table, their bit in its index."""
    groups: Array
    """The groups of the slots above the table, and then the others that it splits on."""
    columns: Array
    """The table's column for each of a leaf's slots."""
    meanings: Array
    """(bits, 2): the slot that a row fails if a bit of its index is clear, and if it is set."""
    failed: Array
    """For each index, the slots that a row fails."""
    shares: Array
    """For each slot, the share of the cover that passes its splits."""
    reach: Array
    """For each set of present slots, the chance that the absent ones let a row through."""
    sums: Array
    """(subsets, NARROW): five weightings of `reach`, each summed over the subsets."""
    own: Array
    """A leaf's entry for each set of failed slots."""


def new_scratch(n_depths: int, n_slots: int, length: int) -> Scratch:
    """Allocate for leaves of up to `n_slots` slots, and entries of up to `length` numbers."""
    return Scratch(
        np.zeros(n_depths + MAX_BITS, dtype=np.int64),
        np.zeros(n_depths + MAX_BITS, dtype=np.int64),
        np.zeros(n_depths + MAX_BITS, dtype=np.int64),
        np.zeros(n_depths + MAX_BITS, dtype=np.int64),
        np.zeros((MAX_BITS, 2), dtype=np.int64),
        np.empty(1 << MAX_BITS, dtype=np.int64),
        np.zeros(MAX_BITS + 1),
        np.zeros(1 << n_slots),
        aligned_zeros((1 << n_slots, NARROW)),
        aligned_zeros((padded(length, NARROW) << n_slots,)),
    )


def weightings(chances: Array) -> Array:
    """The five weights of a set, by the counts of all slots and of present ones.

    They are for a slot that is present or absent, and for a pair of which both, one or neither are
    present. `chances` is from `order_chances`.
    """
    most = min(len(chances) - 3, MAX_BITS)
    table = aligned_zeros((most + 1, most + 1, NARROW))
    n_slots, size = np.tril_indices(most + 1)
    for kind, (a, b) in enumerate([(1, 2), (2, 1), (0, 2), (1, 1), (2, 0)]):
        table[n_slots, size, kind] = chances[size + a, n_slots - size + b]
    return table


@kernel
def fill(
    nodes: Nodes,
    paths: Paths,
    cover: Array,
    trees: Array,
    pairs: bool | None,
    weights: Array,
    tables: Tables,
    scratch: Scratch,
) -> None:
    """Compute the entries, which start at zero, from `tables.mass` or else from the covers.

    `pairs` is True for interactions and else None, for which numba compiles none of their code.
    """
    feature, ancestors = nodes.feature, scratch.ancestors
    for tree in trees:
        entry_at, mass_at = tables.entry_start[tree], tables.mass_start[tree]
        for first in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
            if item(feature, first) == LEAF:
                continue
            n_splits, length = np.int64(item(tables.n_splits, first)), item(tables.length, first)
            list_splits(feature, paths, first, n_splits, ancestors, scratch.groups)
            if not n_splits:
                continue
            top, end = item(paths.depth, first), item(paths.end, first)
            n_above, n_seen, node = item(paths.n_slots, first), 0, first
            n_bits, room = n_above + n_splits, (length + NARROW - 1) & -NARROW
            # In a symmetric tree, all splits of a level share one bit of the index.
            has_shared_bits = end - first > 2 * n_splits + 1
            while node < end:
                depth = item(paths.depth, node)
                ancestors[depth] = node
                if item(feature, node) != LEAF:
                    scratch.bits[depth] = n_above + (depth - top if has_shared_bits else n_seen)
                    n_seen += 1
                    node = item(paths.end, node) if n_splits == 1 and node > first else node + 1
                    continue
                n_slots = item(paths.n_slots, node) - paths.gate
                _read_path(feature, nodes.right, paths, cover, top, depth, n_bits, scratch)
                mass = tables.mass[mass_at : mass_at + (1 << n_bits)]
                _find_reach(
                    n_slots, paths.gate, mass, scratch.failed, scratch.shares, scratch.reach
                )
                _sum_subsets(n_slots, weights, scratch.reach, scratch.sums)
                _find_credits(nodes.value[node], n_slots, paths.gate, pairs, room, scratch)
                for column in range(0, length, NARROW):
                    for index in range(1 << n_bits):
                        failed = item(scratch.failed, index)
                        if not failed & paths.gate:
                            own = load(scratch.own, (failed >> paths.gate) * room + column, NARROW)
                            add_to(tables.entries, entry_at + index * length + column, own)
                node += 1
            entry_at += length << n_bits
            mass_at += 1 << n_bits


@helper
def _read_path(
    feature: Array,
    right: Array,
    paths: Paths,
    cover: Array,
    top: int,
    depth: int,
    n_bits: int,
    scratch: Scratch,
) -> None:
    """Fill in `shares`, `columns` and `failed` for the leaf at `depth` of the table from `top`."""
    ancestors, failed, meanings = scratch.ancestors, scratch.failed, scratch.meanings
    n_above = item(paths.n_slots, item(ancestors, top))
    for bit in range(n_bits):
        meanings[bit, 0], meanings[bit, 1] = 0, (bit < n_above) << bit
        scratch.columns[bit], scratch.shares[bit] = bit, 1.0
    for level in range(depth):
        split = item(ancestors, level)
        slot, is_right = item(paths.slot, split), item(ancestors, level + 1) != split + 1
        share = left_share(right, cover, split)
        scratch.shares[slot] *= 1 - share if is_right else share
        if level >= top:
            meanings[item(scratch.bits, level), 1 - is_right] = 1 << slot
            group, column = item(paths.group, item(feature, split)), paths.gate
            while group >= 0 and item(scratch.groups, column) != group:
                column += 1
            scratch.columns[slot] = column
    failed[0] = 0
    for bit in range(n_bits):
        for index in range(1 << bit):
            failed[_index(index + (1 << bit))] = item(failed, index) | item(meanings, 2 * bit + 1)
            failed[_index(index)] |= item(meanings, 2 * bit)


@helper
def _find_reach(
    n_slots: int, gate: int, mass: Array, failed: Array, shares: Array, reach: Array
) -> None:
    """Fill in `reach`, from the background's `mass` or, if that is empty, the covers."""
    if not len(mass):
        reach[0] = 1.0
        for slot in range(n_slots):
            for subset in range(1 << slot):
                reach[_index(subset + (1 << slot))] = item(reach, subset)
                reach[_index(subset)] *= item(shares, slot + gate)
        return
    for subset in range(1 << n_slots):
        reach[_index(subset)] = 0.0
    for index in range(len(mass)):
        reach[_index(item(failed, index) >> gate)] += item(mass, index)
    for slot in range(n_slots):
        for rest in range(1 << n_slots >> 1):
            without = rest + (rest >> slot << slot)
            reach[_index(without + (1 << slot))] += item(reach, without)


@helper
def _sum_subsets(n_slots: int, weights: Array, reach: Array, sums: Array) -> None:
    """Fill in `sums` from `reach`, with the weights of `weightings`."""
    for subset in range(1 << n_slots):
        weighting = load(weights, (n_slots * len(weights) + count_bits(subset)) * NARROW, NARROW)
        store(sums, subset * NARROW, weighting * item(reach, subset))
    for slot in range(n_slots):
        for rest in range(1 << n_slots >> 1):
            without = (rest + (rest >> slot << slot)) * NARROW
            add_to(sums, without + (NARROW << slot), load(sums, without, NARROW))


@helper
def _find_credits(
    values: Array, n_slots: int, gate: int, pairs: bool | None, room: int, scratch: Scratch
) -> None:
    """Fill in `own`, with `room` numbers for each set of failed slots.

    Only sets of passed slots reach the leaf. Differences of sums pick those that hold a slot.
    """
    sums, own, everything = scratch.sums, scratch.own, (1 << n_slots) - 1
    for at in range(0, room << n_slots, NARROW):
        store(own, at, splat(0.0, NARROW))
    for slot in range(n_slots):
        for other in range(slot if pairs is None else 0, slot + 1):
            column = item(scratch.columns, slot + gate) - gate
            if pairs is not None:
                column = (slot * (slot + 1) >> 1) + other
            for k in range(len(values)):
                value = item(values, k)
                for passed in range(everything + 1 if value else 0):
                    all_, first = passed * NARROW, (passed & ~(1 << slot)) * NARROW
                    credit = item(sums, all_) - item(sums, first) - item(sums, first + 1)
                    if pairs is not None and other != slot:
                        second, neither = all_ & ~(NARROW << other), first & ~(NARROW << other)
                        credit = item(sums, all_ + 2) + item(sums, neither + 4)
                        credit -= item(sums, first + 2) + item(sums, second + 2)
                        credit -= item(sums, first + 3) + item(sums, second + 3)
                        credit += item(sums, neither + 2) + 2 * item(sums, neither + 3)
                    at = (everything - passed) * room + column * len(values) + k
                    own[_index(at)] = credit * value
