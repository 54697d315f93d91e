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
    ancestors: Array
    """The path to the current node."""
    bits: Array
    """For those ancestors that are in the current table, their bit in its index."""
    groups: Array
    """As in the walk of `tables`."""
    columns: Array
    """The table's column for each of a leaf's slots."""
    slots_of_bit: Array
    slots_of_index: Array
    shares: Array
    reach: Array
    """For each set of present slots, the chance that the absent ones let a row through."""
    sums: Array
    """(subsets, NARROW): five weightings of `reach`, each summed over the subsets."""
    own: Array
    """A leaf's entry for each set of failed slots."""


def new_scratch(n_depths: int, n_slots: int, length: int) -> Scratch:
    """Room for tables whose leaves have at most `n_slots`, and whose entries `length` numbers."""
    return Scratch(
        *np.zeros((5, n_depths + MAX_BITS), dtype=np.int64),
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
    """Compute the entries, which start at zero, from `tables.mass` or else from the covers."""
    ancestors, bits, groups, columns, slots_of_bit, slots_of_index, shares, reach, sums, own = (
        scratch
    )
    for tree in trees:
        entry_at, mass_at = tables.entry_start[tree], tables.mass_start[tree]
        for first in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
            top, n_above = item(paths.depth, first), item(paths.n_slots, first)
            n_splits, length = np.int64(item(tables.n_splits, first)), item(tables.length, first)
            if item(nodes.feature, first) == LEAF:
                continue
            n_listed, end = n_splits + (n_splits == 0), item(paths.end, first)
            n_groups = list_splits(nodes.feature, paths, first, n_listed, ancestors, groups)
            if not n_splits:
                continue
            n_bits, n_seen, node = n_above + n_splits, 0, first
            while node < end:
                depth = item(paths.depth, node)
                ancestors[depth] = node
                if item(nodes.feature, node) != LEAF:
                    # Only a symmetric tree has more splits than bits: a level shares one.
                    bits[depth] = n_above + (
                        depth - top if end - first > 2 * n_splits + 1 else n_seen
                    )
                    n_seen += 1
                    node = item(paths.end, node) if n_splits == 1 and node > first else node + 1
                    continue

                # A row fails `slots_of_index[index ^ code]`, where `code` is the leaf's own index.
                n_slots, code = item(paths.n_slots, node) - paths.gate, 0
                for bit in range(n_bits):
                    slots_of_bit[bit], columns[bit], shares[bit] = (bit < n_above) << bit, bit, 1.0
                for level in range(depth):
                    split = item(ancestors, level)
                    slot, is_right = (
                        item(paths.slot, split),
                        item(ancestors, level + 1) != split + 1,
                    )
                    share = left_share(nodes.right, cover, split)
                    shares[slot] *= 1 - share if is_right else share
                    if level >= top:
                        slots_of_bit[item(bits, level)] = 1 << slot
                        code |= is_right << item(bits, level)
                        for column in range(paths.gate, n_groups):
                            if item(groups, column) == item(
                                paths.group, item(nodes.feature, split)
                            ):
                                columns[slot] = column
                slots_of_index[0] = 0
                for bit in range(n_bits):
                    for index in range(1 << bit):
                        failed = item(slots_of_index, index) | item(slots_of_bit, bit)
                        slots_of_index[_index(index + (1 << bit))] = failed

                if len(tables.mass):
                    for subset in range(1 << n_slots):
                        reach[_index(subset)] = 0.0
                    for index in range(1 << n_bits):
                        failed = item(slots_of_index, index ^ code) >> paths.gate
                        reach[_index(failed)] += item(tables.mass, mass_at + index)
                    for slot in range(n_slots):
                        for rest in range(1 << n_slots >> 1):
                            without = rest + (rest >> slot << slot)
                            reach[_index(without + (1 << slot))] += item(reach, without)
                else:
                    reach[0] = 1.0
                    for slot in range(n_slots):
                        for subset in range(1 << slot):
                            reach[_index(subset + (1 << slot))] = item(reach, subset)
                            reach[_index(subset)] *= item(shares, slot + paths.gate)
                _sum_subsets(n_slots, weights, reach, sums)
                room = (length + NARROW - 1) & -NARROW
                _find_credits(
                    nodes.value[node], n_slots, paths.gate, pairs, columns, sums, room, own
                )
                for column in range(0, length, NARROW):
                    for index in range(1 << n_bits):
                        failed = item(slots_of_index, index ^ code)
                        if not failed & paths.gate:
                            entry = load(own, (failed >> paths.gate) * room + column, NARROW)
                            add_to(tables.entries, entry_at + index * length + column, entry)
                node += 1
            entry_at += length << n_bits
            mass_at += 1 << n_bits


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
    values: Array,
    n_slots: int,
    gate: int,
    pairs: bool | None,
    columns: Array,
    sums: Array,
    room: int,
    own: Array,
) -> None:
    """Fill in `own`, with `room` numbers for each set of failed slots.

    Only sets of passed slots reach the leaf. Differences of sums pick those that hold a slot.
    """
    everything = (1 << n_slots) - 1
    for at in range(0, room << n_slots, NARROW):
        store(own, at, splat(0.0, NARROW))
    for slot in range(n_slots):
        for other in range(slot if pairs is None else 0, slot + 1):
            column = item(columns, slot + gate) - gate
            if pairs is not None:
                column = (slot * (slot + 1) >> 1) + other
            for k in range(len(values)):
                value = item(values, k)
                for passed in range(everything + 1 if value else 0):
                    all_, first = passed * NARROW, (passed & ~(1 << slot)) * NARROW
                    credit = item(sums, all_) - item(sums, first) - item(sums, first + 1)
                    if pairs is not None and other != slot:
                        second, neither = all_ & ~(NARROW << other), first & ~(NARROW << other)
                        credit = (
                            item(sums, all_ + 2) - item(sums, first + 2) - item(sums, second + 2)
                        )
                        credit -= item(sums, first + 3) + item(sums, second + 3)
                        credit += item(sums, neither + 2) + 2 * item(sums, neither + 3)
                        credit += item(sums, neither + 4)
                    at = (everything - passed) * room + column * len(values) + k
                    own[_index(at)] = credit * value
