"""The leaves that a row can reach when one player's values are overwritten.

An *entry* is a leaf together with one of the players on its path. A row *reaches* the entry if
it passes all the path's splits on other players; a donor *fits* it if it passes all the splits
on that player. With the player taken from the donor, the row lands on the leaf when both hold.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._trees.nodes import LEAF, Nodes, find_leaves
from sklearn_xai._trees.overwriting.walkers import Queues, branch, children, is_leaf, unpack, walker
from sklearn_xai._typing import Array

NONE = -1


class Forks(NamedTuple):
    """An edge is `2 * split + (1 if it leads right else 0)`."""

    slot: Array
    """(n_nodes,): the rank of a split's player among those on its path, or `NONE`."""
    n_slots: Array
    """(n_nodes,): how many players there are above a node."""
    previous: Array
    """(n_nodes,): the nearest edge above a split that is of the same player, or `NONE`."""
    above: Array
    """(n_nodes,): the nearest edge above a node that is of any player, or `NONE`."""
    start: Array
    """(n_nodes + 1,): a leaf's first entry. The others follow by slot."""
    leaf: Array
    """(n_entries,)."""
    player: Array
    """(n_entries,)."""
    last_edge: Array
    """(n_entries,): the player's lowest edge on the path."""


def find_forks(nodes: Nodes, player_of: Array) -> Forks:
    """`player_of` gives each used column's player, or -1 if it is never overwritten."""
    n_nodes = len(nodes.feature)
    player = np.append(player_of, NONE).astype(np.int32)[nodes.feature]
    slot, n_slots, previous, above = np.empty((4, n_nodes), dtype=np.int32)
    _rank_players(nodes, player, slot, n_slots, previous, above)
    start = np.zeros(n_nodes + 1, dtype=np.int64)
    np.cumsum(n_slots * (nodes.feature == LEAF), out=start[1:])
    forks = Forks(
        slot, n_slots, previous, above, start, *np.full((3, start[-1]), NONE, dtype=np.int32)
    )
    _list_entries(player, forks)
    return forks


@kernel
def _rank_players(
    nodes: Nodes, player: Array, slot: Array, n_slots: Array, previous: Array, above: Array
) -> None:
    for root in nodes.roots[:-1]:
        above[root], n_slots[root] = NONE, 0
    for node in range(len(player)):
        slot[node] = previous[node] = NONE
        if nodes.feature[node] == LEAF:
            continue
        left, right = node + 1, nodes.right[node]
        above[left] = above[right] = edge = above[node]
        if player[node] != NONE:
            while edge != NONE and player[edge >> 1] != player[node]:
                edge = above[edge >> 1]
            previous[node] = edge
            slot[node] = n_slots[node] if edge == NONE else slot[edge >> 1]
            above[left], above[right] = 2 * node, 2 * node + 1
        n_slots[left] = n_slots[right] = max(n_slots[node], slot[node] + 1)


@kernel
def _list_entries(player: Array, forks: Forks) -> None:
    above = forks.above
    for leaf in range(len(player)):
        edge = above[leaf] if forks.start[leaf + 1] > forks.start[leaf] else NONE
        while edge != NONE:
            entry = forks.start[leaf] + forks.slot[edge >> 1]
            forks.leaf[entry], forks.player[entry] = leaf, player[edge >> 1]
            forks.last_edge[entry] = max(forks.last_edge[entry], edge)
            edge = above[edge >> 1]


@helper
def reach(nodes: Nodes, forks: Forks, tree: int, columns: Array, queues: Queues) -> int:
    """Find each row's own leaf, and count the entries of other leaves that it reaches.

    These are left in `queues.arrived`, tagged with the entry's slot. Walkers go down a level
    at a time, and stop at leaves and at splits on their own player, where they divide.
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
