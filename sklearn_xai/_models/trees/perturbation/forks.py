"""The leaves that a row can reach when one group takes the values of a replacement row.

An *entry* is a leaf together with one of the groups on its path. A row *reaches* the entry if it
passes all the path's splits on other groups, and a replacement row *fits* it if it passes all the
splits on that group. The perturbed row lands on the leaf when both hold. The two conditions are
separate, so each kind of row is sent through the trees once, and never in pairs. This module does
the explained rows, whose walks fork at the group's splits. `runs` does the replacement rows.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes, find_leaves
from sklearn_xai._models.trees.paths import NONE, PathIndex
from sklearn_xai._models.trees.perturbation.walkers import (
    Queues,
    branch,
    children,
    is_leaf,
    unpack,
    walker,
)
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.types import Array


class Forks(NamedTuple):
    """The entries of an ensemble. The first three arrays are those of its `PathIndex`."""

    slot: Array
    n_slots: Array
    above: Array
    start: Array
    """(n_nodes + 1,): a leaf's first entry. The others follow by slot."""
    leaf: Array
    """(n_entries,)."""
    group: Array
    """(n_entries,)."""
    replacement_set: Array
    """(n_entries,): the set, in the group's `Runs`, of the replacement rows that fit the entry."""


def find_forks(nodes: Nodes, paths: PathIndex, group: Array, left_set: Array) -> Forks:
    """List the entries, given each split's group and the set of replacements on its left side."""
    start = np.zeros(len(group) + 1, dtype=np.int64)
    np.cumsum(paths.n_slots * (nodes.feature == LEAF), out=start[1:])
    entries = np.full((3, start[-1]), NONE, dtype=np.int32)
    forks = Forks(paths.slot, paths.n_slots, paths.above, start, *entries)
    _list_entries(group, left_set, forks)
    return forks


@kernel
def _list_entries(group: Array, left_set: Array, forks: Forks) -> None:
    """Climb from each leaf to the root. A group's lowest edge has the highest set."""
    above = forks.above
    for leaf in range(len(group)):
        edge = above[leaf] if forks.start[leaf + 1] > forks.start[leaf] else NONE
        while edge != NONE:
            split = np.uint32(edge >> 1)
            entry = forks.start[leaf] + forks.slot[split]
            forks.leaf[entry], forks.group[entry] = leaf, group[split]
            passing = left_set[split] + (edge & 1)
            forks.replacement_set[entry] = max(forks.replacement_set[entry], passing)
            edge = above[split]


@helper
def reach(nodes: Nodes, forks: Forks, tree: int, columns: Array, queues: Queues) -> int:
    """Find each row's own leaf, and count the entries of other leaves that it reaches.

    These are left in `queues.arrived`, tagged with the entry's slot. Walkers go down a level
    at a time, and stop at leaves and at splits on their own group, where they divide.
    """
    find_leaves(nodes, tree, columns, queues.rows)
    walking, stopped = queues.walking, queues.own
    n_walking = n_stopped = n_arrived = 0
    for row in range(columns.shape[1]):
        edge = forks.above[queues.own_leaf[row]]
        while edge != NONE:
            split = np.uint32(edge >> 1)
            other = branch(nodes, split, 1 - (edge & 1))
            stopped[np.uint64(n_stopped)] = walker(other, row, np.int64(forks.slot[split]))
            n_stopped, edge = n_stopped + 1, forks.above[split]
    while n_stopped or n_walking:
        while n_stopped:
            n_stopped -= 1
            packed = stopped[np.uint64(n_stopped)]
            node, _, slot = unpack(packed)
            while forks.slot[node] == slot:
                stopped[np.uint64(n_stopped)] = packed + (nodes.right[node] - node)
                n_stopped, node, packed = n_stopped + 1, node + 1, packed + 1
            on_leaf = is_leaf(nodes, node)
            queues.arrived[np.uint64(n_arrived)] = walking[np.uint64(n_walking)] = packed
            n_arrived, n_walking = n_arrived + on_leaf, n_walking + 1 - on_leaf
        count, n_walking = n_walking, 0
        for turn in range(count):
            packed = walking[turn]
            node, row, slot = unpack(packed)
            child = children(nodes, node, columns[np.uint32(nodes.feature[node]), row])[0]
            stops = is_leaf(nodes, child) | np.int64(forks.slot[child] == slot)
            stopped[np.uint64(n_stopped)] = walking[np.uint64(n_walking)] = packed + child - node
            n_stopped, n_walking = n_stopped + stops, n_walking + 1 - stops
    return n_arrived
