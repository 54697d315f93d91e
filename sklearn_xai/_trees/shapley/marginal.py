"""The "marginal" value function at any depth, pair by pair of a row and a background row.

If both fail the same slot, no mix of the two reaches the leaf. Otherwise a coalition reaches it
if it has all A slots that the background row fails (the *needed* ones), and none of the B slots
that the row fails. Each needed slot then gets the chance of coming last among them and before
the others, (A−1)! B! / (A+B)!, and each of the others loses A! (B−1)! / (A+B)!.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._simd import (
    WIDE,
    add_to,
    aligned_zeros,
    count_bits,
    lowest_bit,
    mask_where_clear,
    padded,
    splat,
    store,
    unpack_bits,
)
from sklearn_xai._trees.nodes import LEAF, Nodes
from sklearn_xai._trees.shapley.paths import Paths, Walk, cell, enter, fails, nonzero_outputs
from sklearn_xai._typing import Array

GROUP = 64
"""Background rows are tested this many at a time, and their walk has room for whole groups."""


class Reference(NamedTuple):
    columns: Array
    weights: Array
    walk: Walk


class Scratch(NamedTuple):
    outputs: Array
    needed: Array
    """(2 + slots, slots): a needed slot's credit alone, with one that the row fails, and with
    each other needed one."""


def new_scratch(n_slots: int, width: int) -> Scratch:
    needed = aligned_zeros((2 + n_slots, padded(max(n_slots, 1), WIDE)))
    return Scratch(np.zeros(width + 1, dtype=np.intp), needed)


@helper
def _compatible(failed: Array, row: int, theirs: Array, first: int, n_references: int) -> int:
    """A bit for each of a group of background rows that fails no slot that the row fails."""
    mask = -1 if n_references - first >= GROUP else (1 << (n_references - first)) - 1
    for word in range(len(failed)):
        mask &= mask_where_clear(theirs, word * theirs.shape[1] + first, failed[word, row])
    return mask


@helper
def _is_reachable(paths: Paths, failed: Array, n_rows: int, theirs: Array, count: int) -> bool:
    for row in range(n_rows):
        if not failed[0, row] & paths.gate:
            for first in range(0, count, GROUP):
                if _compatible(failed, row, theirs, first, count):
                    return True
    return False


@helper
def _count_failed(failed: Array, row: int, gate: int) -> int:
    count = count_bits(failed[0, row] >> gate)
    for word in range(1, len(failed)):
        count += count_bits(failed[word, row])
    return count


@helper
def _add_needed(needed: Array, line: int, theirs: Array, other: int, credit: float) -> None:
    for word in range(len(theirs)):
        add_to(needed[line], word * WIDE, unpack_bits(theirs[word, other]) * credit)


@helper
def _play_leaf(
    paths: Paths,
    leaf: int,
    failed: Array,
    row: int,
    reference: Reference,
    chances: Array,
    pairs: bool,
    needed: Array,
) -> tuple[bool, float, float]:
    """Sum over the background. Returns whether any row of it counts, and the credit of a slot
    that the row fails and of a pair of them; the needed slots' credits are in `needed`."""
    depth, count = paths.depth[leaf], len(reference.weights)
    theirs = reference.walk.failed[depth]
    is_reached, alone, together, b = False, 0.0, 0.0, _count_failed(failed, row, 0) + 2
    for first in range(0, count, GROUP):
        mask = _compatible(failed, row, theirs, first, count)
        if mask and not is_reached:
            is_reached = True
            for line in range(2 + paths.n_slots[leaf] if pairs else 1):
                for word in range(len(theirs)):
                    store(needed[line], word * WIDE, splat(0.0, WIDE))
        while mask:
            other = first + lowest_bit(mask)
            mask &= mask - 1
            weight, a = reference.weights[other], _count_failed(theirs, other, paths.gate) + 2
            alone -= weight * chances[a, b - 1]
            _add_needed(needed, 0, theirs, other, weight * chances[a - 1, b])
            if pairs:
                together += weight * chances[a, b - 2]
                _add_needed(needed, 1, theirs, other, -weight * chances[a - 1, b - 1])
                for slot in range(paths.gate, paths.n_slots[leaf]):
                    if fails(reference.walk, depth, slot, other):
                        _add_needed(needed, 2 + slot, theirs, other, weight * chances[a - 2, b])
    return is_reached, alone, together


@helper
def _credit(
    needed: Array, slot: int, other: int, n_failed: int, alone: float, both: float
) -> float:
    """`needed` is zero for the slots that the row fails, which spares most branches."""
    if slot == other:
        return needed[0, slot] + (n_failed >> 1) * alone
    if n_failed == 1:
        return needed[1, slot] + needed[1, other]
    return both if n_failed else needed[2 + slot, other]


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
    block, count = walk.right.shape[1], len(reference.weights)
    for tree in trees:
        for start in range(0, columns.shape[1], block):
            n_rows, dead_below = min(block, columns.shape[1] - start), len(walk.ancestors)
            for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
                depth = paths.depth[node]
                if depth > dead_below:
                    continue
                dead_below = len(walk.ancestors)
                outputs = scratch.outputs[: nonzero_outputs(nodes, node, scratch.outputs)]
                if nodes.feature[node] == LEAF and not len(outputs):
                    continue
                enter(nodes, paths, walk, node, columns, start, n_rows)
                enter(nodes, paths, reference.walk, node, reference.columns, 0, count)
                failed = walk.failed[depth]
                if nodes.feature[node] != LEAF:
                    if not _is_reachable(
                        paths, failed, n_rows, reference.walk.failed[depth], count
                    ):
                        dead_below = depth
                    continue
                for row in range(n_rows):
                    if failed[0, row] & paths.gate:
                        continue
                    is_reached, alone, both = _play_leaf(
                        paths, node, failed, row, reference, chances, pairs, scratch.needed
                    )
                    for slot in range(paths.gate, paths.n_slots[node] if is_reached else 0):
                        for other in range(paths.gate if pairs else slot, slot + 1):
                            n_failed = fails(walk, depth, slot, row) + fails(
                                walk, depth, other, row
                            )
                            credit = _credit(scratch.needed, slot, other, n_failed, alone, both)
                            first = cell(walk, slot, other, pairs) * paths.n_outputs
                            first += nodes.first_output[tree]
                            for k in outputs:
                                out[first + k, start + row] += credit * nodes.value[node, k]
