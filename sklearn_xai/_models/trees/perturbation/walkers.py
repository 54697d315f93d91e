"""Many walks through one tree, advanced in turn from a queue.

Following one row to its leaf waits on each load and mispredicts every other branch. Here
walkers take turns, and a step is free of branches, so the processor overlaps them. Where they go
different ways, `STAGE` of them step at a time, and bit masks then say which queue each joins.
A walker is one int64: its node, its row in the block, and a tag that is the kernel's own.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types

from sklearn_xai._models.trees.nodes import LEAF, Nodes, goes_right
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size
from sklearn_xai._utils.compile import helper
from sklearn_xai._utils.simd import intrinsic, lowest_bit
from sklearn_xai._utils.types import Array

STAGE = 64
_MAX_ROWS = 256
"""A walker has eight bits for its row."""


class Queues(NamedTuple):
    """The scratch space of a block of rows that walk through one tree."""

    own: Array
    """Rows on their own paths; where `find_leaves` walks those, forks that have stopped."""
    walking: Array
    """Rows that have forked off them."""
    arrived: Array
    """Forks that have reached a leaf."""
    onward: Array
    """(STAGE,): where the present walkers go."""
    aside: Array
    """(STAGE,): where they would fork to."""
    own_leaf: Array
    """(n_rows,): where each row's own path ends."""
    rows: Array
    """(2, n_rows): the scratch space of `find_leaves`. Its first row is `own_leaf`."""


def make_queues(nodes: Nodes) -> tuple[int, Queues]:
    """How many rows can walk together, and queues in which each may visit every node once."""
    size = int(np.diff(nodes.roots).max(initial=1))
    n_rows = min(batch_size(size, 4 * BATCH_CELLS), _MAX_ROWS)
    queues, stages = np.empty((3, n_rows * size + 1), np.int64), np.empty((2, STAGE), np.int64)
    rows = np.empty((2, n_rows), np.uint32)
    return n_rows, Queues._make([*queues, *stages, rows[0], rows])


@helper
def walker(node: int, row: int, tag: int) -> int:
    return node | (row << 32) | (tag << 40)


@helper
def unpack(packed: int) -> tuple[int, int, int]:
    return packed & 0xFFFFFFFF, (packed >> 32) & 0xFF, (packed >> 40) & 0x7FFFFF


@intrinsic
def _opaque(typing: Any, number: Any) -> Any:
    """Hide where a number came from. LLVM would turn arithmetic on a bool back into a branch."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = arguments[0].type
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", arguments, side_effect=False)

    return types.int64(types.int64), build


@helper
def branch(nodes: Nodes, node: int, is_right: int) -> int:
    """A split's child on the given side, found without a jump."""
    left = np.int64(node) + 1
    return (left ^ ((left ^ nodes.right[node]) & -_opaque(is_right))) & 0xFFFFFFFF


@helper
def children(nodes: Nodes, node: int, value: float) -> tuple[int, int]:
    """The child that a value goes to, and the other one."""
    child = branch(nodes, node, goes_right(nodes, node, value))
    return child, (child ^ (node + 1) ^ nodes.right[node]) & 0xFFFFFFFF


@helper
def bit(flag: Any, place: int) -> Any:
    return np.int64(flag) << place


@helper
def is_leaf(nodes: Nodes, node: int) -> int:
    return bit(nodes.feature[node] == LEAF, 0)


@helper
def enqueue(staged: Array, chosen: int, queue: Array, count: int) -> int:
    """Append the staged walkers whose bits are set, and return the queue's new length."""
    while chosen:
        queue[np.uint64(count)] = staged[lowest_bit(chosen) & (STAGE - 1)]
        chosen &= chosen - 1
        count += 1
    return count


@helper
def first_bits(count: int) -> int:
    """A mask of the lowest `count` bits, for a count from 1 to 64."""
    return (2 << (count - 1)) - 1


@helper
def dispatch(
    nodes: Nodes, staged: Array, chosen: int, queues: Queues, counts: tuple[int, int]
) -> tuple[int, int]:
    """Send the chosen walkers on, or to `arrived`. `counts` are those two queues' lengths."""
    on_leaf, left = 0, chosen
    while left:
        i = lowest_bit(left) & (STAGE - 1)
        on_leaf |= is_leaf(nodes, staged[i] & 0xFFFFFFFF) << i
        left &= left - 1
    return (
        enqueue(staged, chosen ^ on_leaf, queues.walking, counts[0]),
        enqueue(staged, on_leaf, queues.arrived, counts[1]),
    )


@helper
def follow_own(on_leaf: int, n_staged: int, queues: Queues, count: int) -> int:
    """Note the own paths that have ended, queue the others, and return the queue's length."""
    count = enqueue(queues.onward, first_bits(n_staged) ^ on_leaf, queues.own, count)
    while on_leaf:
        leaf, row, _ = unpack(queues.onward[lowest_bit(on_leaf) & (STAGE - 1)])
        queues.own_leaf[row] = leaf
        on_leaf &= on_leaf - 1
    return count


@helper
def start_at_root(nodes: Nodes, root: int, n_rows: int, queues: Queues) -> int:
    """Fill the queue of own paths, and return its length."""
    for row in range(n_rows):
        queues.own[row], queues.own_leaf[row] = walker(root, row, 0), root
    return 0 if is_leaf(nodes, root) else n_rows
