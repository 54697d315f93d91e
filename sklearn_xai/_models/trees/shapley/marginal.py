"""The "marginal" value function for trees of any depth, by pairing rows with background rows.

Take a leaf and its slots (see `paths`). If both rows of a pair fail the same slot, no mix of the
two reaches the leaf. That is so for most pairs, and bit masks discard them quickly. Otherwise a mix
reaches it if it takes from the row all A slots that the background row fails (the *needed* ones),
and none of the B slots that the row fails. Each needed slot then gets the chance of coming last
among them and before the others, (A−1)! B! / (A+B)!, and each of the others loses A! (B−1)! /
(A+B)!.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._models.trees.shapley.paths import (
    Paths,
    Walk,
    arrive,
    cell,
    credit_rows,
    fails,
    nonzero_outputs,
    split,
)
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import (
    NARROW,
    add_to,
    aligned_zeros,
    count_bits,
    load,
    load_columns,
    lowest_bit,
    mask_where_clear,
    ones_where_clear,
    padded,
    splat,
    store,
    unpack_bits,
)
from sklearn_xai._utils.types import Array

BATCH = 64
"""Background rows are tested this many at a time."""
_SLOTS = 16
_index = np.uint64  # Spares numba's test for negative indices in the innermost loop.


class Reference(NamedTuple):
    """A block of background rows, and their walk through the tree."""

    columns: Array
    """Padded to whole batches, as `walk` is."""
    weights: Array
    walk: Walk


class Scratch(NamedTuple):
    outputs: Array
    masks: Array
    """For each meeting of a row with a batch, the background rows that are still to be weighed."""
    meetings: Array
    """(2, meetings): the row, and the batch's first background row."""
    needed: Array
    """(rows, lines, slots): a needed slot's credit. Line 0 is its value; for interactions, line 1
    is its credit with a slot that the row fails, and line 2 + s that with the needed slot s."""
    lost: Array
    """(2, rows): the credit of a slot that the row fails, and of a pair of them."""
    row_starts: Array
    by_slot: Array
    """(lines, slots, NARROW): `needed`, transposed for a vector of rows."""


def n_lines(n_slots: int, pairs: bool) -> int:
    return 2 + n_slots if pairs else 1


def new_scratch(n_rows: int, n_references: int, n_slots: int, width: int, pairs: bool) -> Scratch:
    shape = n_lines(n_slots, pairs), padded(max(n_slots, 1), _SLOTS)
    n_meetings = n_rows * -(-n_references // BATCH) + 1
    return Scratch(
        np.zeros(width + 1, dtype=np.intp),
        np.zeros(n_meetings, dtype=np.int64),
        np.zeros((2, n_meetings), dtype=np.uint32),
        aligned_zeros((n_rows, *shape)),
        aligned_zeros((2, n_rows)),
        np.arange(NARROW, dtype=np.uint32) * np.uint32(shape[0] * shape[1]),
        aligned_zeros((*shape, NARROW)),
    )


@helper
def _meet(
    gate: int, failed: Array, n_rows: int, theirs: Array, count: int, most: int, scratch: Scratch
) -> int:
    """List the background rows that fail no slot that a row fails, until `most` are found."""
    found = 0
    for first in range(0, count, BATCH):
        real = -1 if count - first >= BATCH else (1 << (count - first)) - 1
        for row in range(n_rows):
            mask = mask_where_clear(theirs, first, failed[0, row]) & real
            mask &= (failed[0, row] & gate) - 1
            for word in range(1, len(failed)):
                mask &= mask_where_clear(theirs[word], first, failed[word, row])
            at = _index(found)
            scratch.masks[at], scratch.meetings[0, at], scratch.meetings[1, at] = mask, row, first
            found += mask != 0
            if found == most:
                return found
    return found


@helper
def _add_needed(
    needed: Array, at: int, theirs: Array, other: int, n_slots: int, credit: float
) -> None:
    """Add `credit` to one line of `needed`, at each slot that the background row `other` fails."""
    add_to(needed, at, unpack_bits(theirs[0, other], _SLOTS) * credit)
    for slot in range(_SLOTS, n_slots, _SLOTS):
        bits = theirs[slot >> 5, other] >> (slot & 31)
        add_to(needed, at + slot, unpack_bits(bits, _SLOTS) * credit)


@helper
def _weigh_pairs(
    paths: Paths,
    leaf: int,
    failed: Array,
    reference: Reference,
    chances: Array,
    pairs: bool,
    n_meetings: int,
    scratch: Scratch,
) -> None:
    """Add the chances of the pairs that `_meet` listed to `needed` and `lost`.

    Each round takes one background row of every meeting, so no branch depends on the data.
    """
    depth, n_slots = paths.depth[leaf], paths.n_slots[leaf]
    theirs, needed, room = reference.walk.failed[depth], scratch.needed, scratch.needed.shape[2]
    while n_meetings:
        kept = 0
        for meeting in range(n_meetings):
            mask = scratch.masks[meeting]
            row, first = scratch.meetings[0, meeting], scratch.meetings[1, meeting]
            other, rest, at = _index(first + lowest_bit(mask)), mask & (mask - 1), _index(kept)
            scratch.masks[at], scratch.meetings[0, at], scratch.meetings[1, at] = rest, row, first
            kept += rest != 0

            a, b = count_bits(theirs[0, other] >> paths.gate) + 2, count_bits(failed[0, row]) + 2
            for word in range(1, len(failed)):
                a, b = a + count_bits(theirs[word, other]), b + count_bits(failed[word, row])
            weight, line = reference.weights[other], row * needed.shape[1] * room
            scratch.lost[0, row] -= weight * chances[_index(a), _index(b - 1)]
            gain = weight * chances[_index(a - 1), _index(b)]
            _add_needed(needed, line, theirs, other, n_slots, gain)
            if pairs:
                scratch.lost[1, row] += weight * chances[a, b - 2]
                mixed, both = -weight * chances[a - 1, b - 1], weight * chances[a - 2, b]
                _add_needed(needed, line + room, theirs, other, n_slots, mixed)
                for slot in range(n_slots):
                    credit = both * fails(reference.walk, depth, slot, other)
                    _add_needed(needed, line + (2 + slot) * room, theirs, other, n_slots, credit)
        n_meetings = kept


@helper
def _transpose(scratch: Scratch, row: int, n_lines: int, n_slots: int) -> None:
    """Move a vector of rows from `needed` to `by_slot`, leaving zeros."""
    _, lines, room = scratch.needed.shape
    for line in range(n_lines):
        for slot in range(0, n_slots, NARROW):
            at = (row * lines + line) * room + slot
            found = load_columns(scratch.needed, at, scratch.row_starts, 0)
            for i in range(NARROW):
                store(scratch.by_slot, (line * room + slot + i) * NARROW, found[i])
                store(scratch.needed, at + i * lines * room, splat(0.0, NARROW))


@helper
def _fail(failed: Array, slot: int, row: int) -> Array:
    """For a vector of rows, 1.0 where the row fails the slot, and else 0.0."""
    return 1.0 - ones_where_clear(failed[slot >> 5], row, np.uint32(1 << (slot & 31)), NARROW)


@helper
def _credit(scratch: Scratch, failed: Array, row: int, slot: int, other: int) -> Array:
    """For a vector of rows, a slot's share of the leaf, or that of a pair of slots."""
    room, own = scratch.by_slot.shape[1], _fail(failed, slot, row)
    if slot == other:
        return load(scratch.by_slot, slot * NARROW, NARROW) + own * load(scratch.lost, row, NARROW)
    credit = load(scratch.by_slot, (room + slot) * NARROW, NARROW)
    credit = _fail(failed, other, row) * (credit + own * load(scratch.lost[1], row, NARROW))
    credit = credit + own * load(scratch.by_slot, (room + other) * NARROW, NARROW)
    return credit + load(scratch.by_slot, ((2 + slot) * room + other) * NARROW, NARROW)


@kernel
def add_rows(
    nodes: Nodes,
    paths: Paths,
    trees: Array,
    columns: Array,
    pairs: bool,
    chances: Array,
    reference: Reference,
    walk: Walk,
    scratch: Scratch,
    out: Array,
) -> None:
    """Add the values of the rows in `columns` to `out`, skipping subtrees that no pair reaches."""
    block, count = walk.right.shape[1], len(reference.weights)
    room = reference.columns.shape[1]
    for tree in trees:
        for start in range(0, columns.shape[1], block):
            n_rows, dead_below = min(block, columns.shape[1] - start), len(walk.ancestors)
            for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
                depth, n_slots = paths.depth[node], paths.n_slots[node]
                if depth > dead_below:
                    continue
                dead_below, is_leaf = len(walk.ancestors), nodes.feature[node] == LEAF
                outputs = scratch.outputs[: nonzero_outputs(nodes, node, scratch.outputs)]
                if is_leaf and not len(outputs):
                    continue
                arrive(nodes, paths, walk, node, n_rows)
                arrive(nodes, paths, reference.walk, node, room)
                failed, theirs = walk.failed[depth], reference.walk.failed[depth]
                most = -1 if is_leaf else 1
                found = _meet(paths.gate, failed, n_rows, theirs, count, most, scratch)
                if not found:
                    dead_below = depth
                    continue
                if not is_leaf:
                    split(nodes, paths, walk, node, columns, start, n_rows)
                    split(nodes, paths, reference.walk, node, reference.columns, 0, room)
                    continue
                _weigh_pairs(paths, node, failed, reference, chances, pairs, found, scratch)
                for row in range(0, n_rows, NARROW):
                    _transpose(scratch, row, 2 + n_slots if pairs else 1, n_slots)
                    for slot in range(paths.gate, n_slots):
                        for other in range(paths.gate if pairs else slot, slot + 1):
                            first = cell(walk, slot, other, pairs) * paths.n_outputs
                            first += nodes.first_output[tree]
                            credit = _credit(scratch, failed, row, slot, other)
                            credit_rows(nodes, node, outputs, out, first, start + row, credit)
                    store(scratch.lost[0], row, splat(0.0, NARROW))
                    store(scratch.lost[1], row, splat(0.0, NARROW))
