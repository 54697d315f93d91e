"""Many walks through one tree, advanced in turn from a queue.

Following one row to its leaf waits on each load and mispredicts every other branch. Here a step
is free of branches and independent of the step before, so the processor overlaps them.
A walker is one int64: its node, its row in the block, and a tag that is the kernel's own.
"""

import numpy as np

from sklearn_xai._compile import helper
from sklearn_xai._trees.nodes import LEAF, Nodes, goes_right
from sklearn_xai._typing import Array

_MAX_ROWS = 256
_MAX_WALKERS = 2**24


def make_queues(nodes: Nodes, count: int) -> tuple[int, Array]:
    """How many rows can walk together, and queues in which each may visit every node once."""
    size = int(np.diff(nodes.roots).max(initial=1))
    n_rows = min(max(_MAX_WALKERS // size, 1), _MAX_ROWS)
    return n_rows, np.empty((count, n_rows * size + 1), dtype=np.int64)


@helper
def walker(node: int, row: int, tag: int) -> int:
    return node | (row << 32) | (tag << 40)


@helper
def unpack(packed: int) -> tuple[int, int, int]:
    return packed & 0xFFFFFFFF, (packed >> 32) & 0xFF, (packed >> 40) & 0x7FFFFF


@helper
def children(nodes: Nodes, node: int, value: float) -> tuple[int, int]:
    """The child that a value goes to, and the other one."""
    left, right = node + 1, nodes.right[node] & 0xFFFFFFFF
    swap = (left ^ right) * goes_right(nodes, node, value)
    return left ^ swap, right ^ swap


@helper
def push(
    nodes: Nodes, packed: int, wanted: bool, queues: Array, n_walking: int, n_arrived: int
) -> tuple[int, int]:
    """If `wanted`, add a walker to `queues[0]`, or to `queues[1]` if it stands on a leaf."""
    has_arrived = nodes.feature[packed & 0xFFFFFFFF] == LEAF
    queues[0, np.uint64(n_walking)] = packed
    queues[1, np.uint64(n_arrived)] = packed
    return n_walking + (wanted & (not has_arrived)), n_arrived + (wanted & has_arrived)
