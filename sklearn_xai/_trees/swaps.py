"""How an ensemble's output changes when one player's values come from another row.

A swap matters only where the donor's value leaves the row's own path, so only there does a new
walk begin. A row's donors share that walk, as the bits of a mask, until a split parts them.
"""

from dataclasses import replace

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.nodes import LEAF, Nodes, goes_right, is_categorical, number_goes_right
from sklearn_xai._trees.walkers import children, make_queues, push, unpack, walker
from sklearn_xai._typing import Array, Rows

LANES = 8


def swap_changes(ensemble: Ensemble, encoded: Rows, player_of: Array, donors: Array) -> Array:
    """The change (p, r, n, n_outputs) when row i takes player j from row `donors[j, k, i]`.

    `player_of` gives each encoded column's player, which is below 2**15, or -1.
    """
    n_players, n_draws, n_rows = donors.shape
    out = np.zeros((*donors.shape, ensemble.n_outputs))
    player = player_of[ensemble.used_columns]
    is_swapped = player >= 0
    if not is_swapped.any():
        return out
    values = replace(ensemble, used_columns=ensemble.used_columns[is_swapped]).columns(encoded)
    # Columns that stay belong to an extra player, who has no donors.
    places = np.where(is_swapped, [player, np.cumsum(is_swapped) - 1], [[n_players], [0]])
    places = np.ascontiguousarray(places.T, dtype=np.uint32)
    step, queues = make_queues(ensemble.nodes, 3)
    lanes = np.zeros((len(values), step, LANES))
    sums = np.empty((n_players, ensemble.n_outputs, step, LANES))
    scratch = queues, np.empty((n_players + 1, step), np.uint8), np.empty(step, np.uint32)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        columns = ensemble.columns(encoded[rows])
        for first in range(0, n_draws, LANES):
            chosen = np.ascontiguousarray(donors[:, first : first + LANES, rows])
            _, n_lanes, size = chosen.shape
            _fill_lanes(values, player[is_swapped], chosen, lanes)
            sums.fill(0)
            _add_changes(ensemble.nodes, columns, places, lanes, 2**n_lanes - 1, *scratch, sums)
            out[:, first : first + LANES, rows] = sums[..., :size, :n_lanes].transpose(0, 3, 2, 1)
    return out


@kernel
def _fill_lanes(values: Array, player: Array, donors: Array, lanes: Array) -> None:
    for column in range(len(values)):
        for lane in range(donors.shape[1]):
            for row in range(donors.shape[2]):
                lanes[column, row, lane] = values[column, donors[player[column], lane, row]]


@helper
def _lanes_going_right(nodes: Nodes, node: int, values: Array) -> int:
    mask = 0
    if is_categorical(nodes, node):
        for lane in range(LANES):
            mask |= goes_right(nodes, node, values[lane]) << lane
    else:
        threshold, missing_left = nodes.threshold[node], nodes.missing_left[node]
        for lane in range(LANES):
            mask |= number_goes_right(values[lane], threshold, missing_left) << lane
    return mask


@kernel
def _add_changes(
    nodes: Nodes,
    columns: Array,
    places: Array,
    lanes: Array,
    all_lanes: int,
    queues: Array,
    on_path: Array,
    own_leaf: Array,
    sums: Array,
) -> None:
    """`places` holds each used column's player and its position in `lanes`."""
    for tree in range(len(nodes.first_output)):
        root = nodes.roots[tree]
        if nodes.feature[root] == LEAF:
            continue
        for player in range(len(on_path)):
            on_path[player].fill(all_lanes if player < len(sums) else 0)
        counts = _walk_own_paths(nodes, root, columns, places, lanes, queues, on_path, own_leaf)
        for packed in queues[1, : _walk_forks(nodes, columns, places, lanes, queues, *counts)]:
            leaf, row, tag = unpack(packed)
            for k in range(nodes.value.shape[1]):
                change = nodes.value[leaf, k] - nodes.value[own_leaf[row], k]
                cell = sums[tag >> LANES, nodes.first_output[tree] + k, row]
                for lane in range(LANES):
                    cell[lane] += change if tag & (1 << lane) else 0.0


@helper
def _walk_own_paths(
    nodes: Nodes,
    root: int,
    columns: Array,
    places: Array,
    lanes: Array,
    queues: Array,
    on_path: Array,
    own_leaf: Array,
) -> tuple[int, int]:
    """Find each row's leaf, and start a fork wherever donors that were `on_path` leave it."""
    own, head, tail = queues[2], 0, columns.shape[1]
    for row in range(tail):
        own[row] = walker(root, row, 0)
    n_walking = n_arrived = 0
    while head < tail:
        node, row, _ = unpack(own[head])
        head += 1
        feature = np.uint32(nodes.feature[node])
        child, other = children(nodes, node, columns[feature, row])
        player = np.int64(places[feature, 0])
        right = _lanes_going_right(nodes, node, lanes[places[feature, 1], row])
        leaving = (right ^ -np.int64(child > other)) & on_path[player, row]
        on_path[player, row] ^= leaving
        fork = walker(other, row, (player << LANES) | leaving)
        n_walking, n_arrived = push(nodes, fork, leaving != 0, queues, n_walking, n_arrived)
        own_leaf[row] = child
        own[np.uint64(tail)] = walker(child, row, 0)
        tail += nodes.feature[child] != LEAF
    return n_walking, n_arrived


@helper
def _walk_forks(
    nodes: Nodes,
    columns: Array,
    places: Array,
    lanes: Array,
    queues: Array,
    n_walking: int,
    n_arrived: int,
) -> int:
    head = 0
    while head < n_walking:
        node, row, tag = unpack(queues[0, head])
        head += 1
        feature = np.uint32(nodes.feature[node])
        if places[feature, 0] != tag >> LANES:
            onward = walker(children(nodes, node, columns[feature, row])[0], row, tag)
            n_walking, n_arrived = push(nodes, onward, True, queues, n_walking, n_arrived)
            continue
        right = _lanes_going_right(nodes, node, lanes[places[feature, 1], row]) & tag
        left = (tag & (2**LANES - 1)) ^ right
        onward = walker(node + 1, row, tag ^ right)
        n_walking, n_arrived = push(nodes, onward, left != 0, queues, n_walking, n_arrived)
        onward = walker(nodes.right[node], row, tag ^ left)
        n_walking, n_arrived = push(nodes, onward, right != 0, queues, n_walking, n_arrived)
    return n_arrived
