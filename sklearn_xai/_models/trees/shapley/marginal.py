"""The "marginal" value function for trees of any depth, by pairing rows with background rows.

Take a leaf and its slots (see `paths`). If both rows of a pair fail the same slot, no mix of the
two reaches the leaf. That is so for most pairs, and each row carries the background rows that are
left to it down the tree, as a bit set. For those, a mix reaches the leaf if it takes from the row
all A slots that the background row fails, and none of the B slots that the row fails. Each of the A
then gains the chance of coming last among them and before the others, (A−1)! B! / (A+B)!, and each
of the B loses A! (B−1)! / (A+B)!.

A slot's interactions follow from the same formula, with that slot left out of A or B and, for one
of the B, the opposite sign.

A row's credits are summed by slot, with the slots in the vector lanes. A slot stands for the same
group in a whole subtree, so its sums move to `out` only when the walk leaves that subtree.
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
    load,
    load_columns,
    lowest_bit,
    nonzero_bits,
    padded,
    splat,
    store,
    where,
)
from sklearn_xai._utils.types import Array

ROWS = 256
BACKGROUND_ROWS = 256
"""The most rows of each kind in one walk."""
_BOTH = ROWS + BACKGROUND_ROWS
_WORDS, _ROW_WORDS = _BOTH // WORD, ROWS // WORD
_SLOTS = _LANES = 16
_index = np.uint64  # Spares numba's test for negative indices in the innermost loops.


class Walk(NamedTuple):
    """The state of the walk along the current path, by depth.

    In arrays over both kinds of rows, the background rows start at position `ROWS`.
    """

    ancestors: Array
    right: Array
    """(depths * _WORDS,): the rows that go right."""
    failing: Array
    """(depths * _WORDS,): the rows that fail a split on the parent's group, down to a node."""
    failed: Array
    """uint16 (depths, lines, _BOTH). Line 0 counts the slots that each row fails. Each further line
    has a bit for each of 16 slots."""
    alive: Array
    """uint64 (depths, background words, ROWS): the background rows that are left to each row."""


class Sums(NamedTuple):
    """The credits that have not yet been added to `out`, and the working memory for them."""

    groups: Array
    """The group of each slot."""
    queue: Array
    """The pairs of rows that reach a leaf. It alternates between a mask, which is a nonzero word of
    `Walk.alive`, and its origin: its row plus `ROWS` times its first background row."""
    weights: Array
    """The background's weights times the leaf's value."""
    credits: Array
    """(lines, vectors of slots, rows, _SLOTS). Line 0 has the values, and line 1 + s the
    interactions of slot s with the slots before it."""
    row_starts: Array
    """The offsets of a vector of rows in `credits`."""
    transposed: Array
    """(NARROW, ROWS): some slots' credits, transposed to the layout of `out`."""


def new_walk(n_depths: int, n_slots: int) -> Walk:
    return Walk(
        np.zeros(n_depths, dtype=np.int64),
        np.zeros(n_depths * _WORDS, dtype=np.int64),
        np.zeros(n_depths * _WORDS, dtype=np.int64),
        aligned_zeros((n_depths, 1 + padded(n_slots, _SLOTS) // _SLOTS, _BOTH), np.uint16),
        aligned_zeros((n_depths, BACKGROUND_ROWS // WORD, ROWS), np.uint64),
    )


def new_sums(n_rows: int, n_slots: int, pairs: bool) -> Sums:
    n_rows = min(padded(n_rows, NARROW), ROWS)
    return Sums(
        np.zeros(n_slots, dtype=np.int64),
        np.empty(2 * (n_rows * BACKGROUND_ROWS + 1), dtype=np.int64),
        np.empty(BACKGROUND_ROWS),
        aligned_zeros((1 + n_slots * pairs, padded(n_slots, _SLOTS) // _SLOTS, n_rows, _SLOTS)),
        np.arange(NARROW, dtype=np.uint32) * np.uint32(_SLOTS),
        aligned_zeros((NARROW, ROWS)),
    )


@kernel
def add_rows(
    nodes: Nodes,
    paths: Paths,
    trees: Array,
    block: Block,
    background: Block,
    weights: Array,
    pairs: bool | None,
    chances: Array,
    walk: Walk,
    sums: Sums,
    out: Array,
) -> None:
    """Add the values of a block of rows to `out`, skipping subtrees that no pair reaches.

    `weights` is padded to whole vectors. `pairs` is True for interactions and else None, for which
    numba compiles none of their code.
    """
    width, n_others = nodes.value.shape[1], background.n_rows
    for tree in trees:
        for start in range(0, block.n_rows, ROWS):
            n_rows = min(ROWS, block.n_rows - start)
            for first in range(0, n_others, WORD):
                everyone = _first_bits(n_others - first)
                for row in range(ROWS):
                    walk.alive[0, first >> 6, row] = everyone if row < n_rows else 0
            node, end, n_summed = nodes.roots[tree] + 0, nodes.roots[tree + 1], 0
            while node < end:
                depth, feature = item(paths.depth, node) + 0, item(nodes.feature, node)
                walk.ancestors[depth] = node
                is_wanted = feature != LEAF or width > 1 or item(nodes.value, node) != 0
                is_reached = is_wanted and _arrive(paths, walk, depth, n_rows, n_others)
                if is_reached and feature != LEAF:
                    sums.groups[item(paths.slot, node)] = item(paths.group, feature)
                    at = depth * _WORDS
                    split_rows(nodes, node, block, start, n_rows, walk.right, at)
                    at += _ROW_WORDS
                    split_rows(nodes, node, background, np.int64(0), n_others, walk.right, at)
                    node += 1
                    continue
                # With several outputs, the values are applied when the sums move, after each leaf.
                if is_reached:
                    value = item(nodes.value, node) if width == 1 else 1.0
                    for other in range(0, n_others, NARROW):
                        store(sums.weights, other, load(weights, other, NARROW) * value)
                    count = _queue_masks(walk.alive, depth, n_rows, n_others, sums)
                    n_summed = item(paths.n_slots, node) + 0
                    _weigh_pairs(walk.failed[depth], n_summed, count, pairs, chances, sums)
                leaf, node = node, item(paths.end, node) + 0
                n_kept = item(paths.n_slots, node) + 0 if node < end and width == 1 else paths.gate
                if n_summed > n_kept:
                    at = nodes.first_output[tree] * out.shape[1] + start
                    _move(sums, paths, n_kept, n_summed, n_rows, nodes.value[leaf], out, at)
                    n_summed = n_kept


@helper
def _first_bits(count: int) -> int:
    """A word whose lowest `count` bits are set."""
    return -1 if count >= WORD else (1 << count) - 1


@helper
def _arrive(paths: Paths, walk: Walk, depth: int, n_rows: int, n_others: int) -> bool:
    """Follow the edge to the node at `depth`, and say whether any pair of rows is left."""
    if depth == 0:
        return True
    _, right, failing, failed, alive = walk
    parent = item(walk.ancestors, depth - 1)
    flip = (item(walk.ancestors, depth) == parent + 1) - 1  # All ones at a right child.
    slot, earlier = item(paths.slot, parent), item(paths.previous, parent) * _WORDS
    is_gate, n_lines = slot < paths.gate, failed.shape[1]
    for first, count in ((0, n_rows), (ROWS + 0, n_others)):
        for row in range(first, first + count, WORD):
            before = item(failing, earlier + (row >> 6))
            now = before | (item(right, (depth - 1) * _WORDS + (row >> 6)) ^ flip)
            failing[_index(depth * _WORDS + (row >> 6))] = now
            new = 0 if is_gate else now ^ before
            for line in range(n_lines):  # Rows that fail the slot anew count it and set its bit.
                step = (line == 0) | (line == 1 + (slot >> 4)) << (slot & 15)
                at = (depth * n_lines + line) * _BOTH + row
                above = load(failed, at - n_lines * _BOTH, WORD)
                store(failed, at, where(new, above + step, above))

    # A row that fails the slot keeps the background rows that pass it; none, if it is the gate.
    found = splat(np.uint64(0), _LANES)
    for word in range((n_others + WORD - 1) >> 6):
        passing = 0 if is_gate else ~item(failing, depth * _WORDS + _ROW_WORDS + word)
        for row in range(0, n_rows, _LANES):
            at = (depth * alive.shape[1] + word) * ROWS + row
            above = load(alive, at - alive.shape[1] * ROWS, _LANES)
            rows = item(failing, depth * _WORDS + (row >> 6)) >> (row & 63)
            here = where(rows, above & passing, above)
            store(alive, at, here)
            found = found | here
    return nonzero_bits(found) != 0


@helper
def _queue_masks(alive: Array, depth: int, n_rows: int, n_others: int, sums: Sums) -> int:
    """Put the pairs of rows that reach a leaf into `sums.queue`, and return its length."""
    count = 0
    for word in range((n_others + WORD - 1) >> 6):
        at = (depth * alive.shape[1] + word) * ROWS
        for first in range(0, n_rows, WORD):
            rows = nonzero_bits(load(alive, at + first, WORD)) & _first_bits(n_rows - first)
            while rows:
                row = first + lowest_bit(rows)
                sums.queue[_index(count)] = item(alive, at + row)
                sums.queue[_index(count + 1)] = word * WORD * ROWS + row
                rows &= rows - 1
                count += 2
    return count


@helper
def _weigh_pairs(
    failed: Array, n_slots: int, count: int, pairs: bool | None, chances: Array, sums: Sums
) -> None:
    """Add the credits of all pairs in the queue, of length `count`, to `sums.credits`.

    Each step takes one pair from a mask and queues the rest, so no branch depends on the data.
    """
    queue, size = sums.queue, chances.shape[1]
    for line in range(1 if pairs is None else 1 + n_slots):
        own, shift = (1 + ((line - 1) >> 4)) * _BOTH, (line - 1) & 15
        for vector in range(((line - 1 if line else n_slots) + _SLOTS - 1) >> 4):
            bits, credits = failed[1 + vector], sums.credits[line, vector]
            head, tail = 0, count
            while head < tail:
                mask, origin = item(queue, head), item(queue, head + 1)
                row, other = origin & (ROWS - 1), origin // ROWS + lowest_bit(mask)
                mask &= mask - 1
                queue[_index(tail)], queue[_index(tail + 1)] = mask, origin
                head, tail = head + 2, tail + 2 * (mask != 0)

                weight = item(sums.weights, other)
                a, b = item(failed, ROWS + other) + 2, item(failed, row) + 2
                if pairs is not None and line:
                    in_a = (item(failed, own + ROWS + other) >> shift) & 1
                    in_b = (item(failed, own + row) >> shift) & 1
                    a, b, weight = a - in_a, b - in_b, weight * (in_a - in_b)
                at = (a - 1) * size + b
                gain, loss = weight * item(chances, at), weight * item(chances, at + size - 1)
                change = where(item(bits, ROWS + other), splat(gain, _SLOTS), 0.0)
                add_to(credits, row * _SLOTS, where(item(bits, row), change - loss, change))


@helper
def _move(
    sums: Sums,
    paths: Paths,
    n_kept: int,
    n_slots: int,
    n_rows: int,
    values: Array,
    out: Array,
    offset: int,
) -> None:
    """Move the credits of the slots from `n_kept` on to `out`, whose rows start at `offset`."""
    credits, pairs = sums.credits, len(sums.credits) > 1
    for line in range(min(len(credits), 1 + n_slots)):
        low, high = (paths.gate, line - 1) if line else (n_kept, n_slots)
        if 0 < line <= n_kept:
            continue
        for slot in range(low & -NARROW, high, NARROW):
            first = (line * credits.shape[1] + (slot >> 4)) * credits.shape[2] * _SLOTS + (
                slot & 15
            )
            kept = (1 << max(low - slot, 0)) - 1
            for row in range(0, n_rows, NARROW):  # Transpose 8 rows by 8 slots.
                at = first + row * _SLOTS
                columns = load_columns(credits, at, sums.row_starts, 0)
                for i in range(NARROW):
                    store(sums.transposed, i * ROWS + row, columns[i])
                    store(credits, at, where(kept, load(credits, at, NARROW), 0.0))
                    at += _SLOTS
            for other in range(max(low, slot), min(high, slot + NARROW)):
                target = cell(sums.groups[other], sums.groups[line - 1 if line else other], pairs)
                for k in range(len(values)):
                    value = values[k] if len(values) > 1 else 1.0
                    at = (target * paths.n_outputs + k) * out.shape[1] + offset
                    for row in range(0, n_rows if value else 0, NARROW):
                        credit = load(sums.transposed, (other - slot) * ROWS + row, NARROW)
                        add_to(out, at + row, credit * value)
