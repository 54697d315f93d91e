"""An index of the paths from the roots of an ensemble to its nodes, for all kernels that need one.

Columns belong to groups, and a path may split on the same group many times. The kernels treat
all those splits as one condition. So the distinct groups on a path are numbered from the root
down, as *slots*, and each split is linked to the last one above it that has the same group.
An *edge* is one side of a split, written `2 * split + (1 if it leads right else 0)`.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array

NONE = -1


class PathIndex(NamedTuple):
    """Each array is int32 (n_nodes,)."""

    depth: Array
    end: Array
    """The first node after a node's subtree."""
    slot: Array
    """The slot of a split's group. Leaves, and splits of no group, have `first_slot - 1`."""
    n_slots: Array
    """`first_slot` plus the number of distinct groups above a node."""
    previous: Array
    """The nearest edge above a split that has the same group, or `NONE`."""
    above: Array
    """The nearest edge above a node that has any group, or `NONE`."""


def index_paths(nodes: Nodes, group: Array | None = None, first_slot: int = 0) -> PathIndex:
    """Index all paths, in time proportional to the number of nodes.

    `group` gives each used column's group, or -1 if it has none. By default all share one.
    """
    group = np.zeros(nodes.feature.max(initial=0) + 1) if group is None else group
    index = PathIndex(*(np.empty(len(nodes.feature), dtype=np.int32) for _ in PathIndex._fields))
    latest = np.full(int(group.max(initial=0)) + 1, NONE, dtype=np.int32)
    _fill(nodes, group.astype(np.int32), first_slot, latest, index)
    return index


@kernel
def _fill(nodes: Nodes, group: Array, first_slot: int, latest: Array, index: PathIndex) -> None:
    """Pass each split's entries on to its children. `latest` is each group's last split so far."""
    depth, end, slot, n_slots, previous, above = index
    for tree in range(len(nodes.first_output)):
        root = nodes.roots[tree]
        depth[root], n_slots[root], above[root] = 0, first_slot, NONE
        end[root] = nodes.roots[tree + 1]
    for node in range(len(depth)):
        slot[node], previous[node] = first_slot - 1, NONE
        if nodes.feature[node] == LEAF:
            continue
        left, right, own = node + 1, np.uint32(nodes.right[node]), group[nodes.feature[node]]
        above[left] = above[right] = above[node]
        if own >= 0:
            split, latest[own] = latest[own], node
            while split != NONE and end[split] <= node:  # That split is not above this one.
                split = previous[split] >> 1
            slot[node] = n_slots[node]
            if split != NONE:
                slot[node], previous[node] = slot[split], 2 * split + (node >= nodes.right[split])
            above[left], above[right] = 2 * node, 2 * node + 1
        depth[left] = depth[right] = depth[node] + 1
        n_slots[left] = n_slots[right] = n_slots[node] + (slot[node] == n_slots[node])
        end[left], end[right] = right, end[node]
