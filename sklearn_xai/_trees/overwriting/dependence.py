"""An ensemble's output with one player perturbed: ICE grids, and their means over rows or donors.

`forks` finds the entries (a leaf and a player on its path) that a row reaches, and `runs` the
donors that fit each entry. An ICE grid pairs the two directly. A mean first sums the weight of the
rows, or of the donors, on each entry, so it costs rows plus donors and not their product. A leaf
adds its value to whole runs of the sorted donors, so it is noted as a step up and a step down at
their ends, and a cumulative sum does the rest.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.nodes import Nodes
from sklearn_xai._trees.overwriting.forks import Forks, find_forks, reach
from sklearn_xai._trees.overwriting.runs import ALL_DONORS, Runs, Splits, find_runs
from sklearn_xai._trees.overwriting.walkers import (
    STAGE,
    Queues,
    bit,
    enqueue,
    make_queues,
    row_space,
    unpack,
    walker,
)
from sklearn_xai._trees.paths import NONE, index_paths
from sklearn_xai._typing import Array, Rows

_MAX_RUNS = 2**24


class ForkedEnsemble:
    """An ensemble that is prepared for perturbing its players, one at a time.

    `player_of` gives each encoded column's player, or -1 if it is never perturbed.
    """

    def __init__(self, ensemble: Ensemble, player_of: Array, n_players: int) -> None:
        self.ensemble, self.n_players = ensemble, n_players
        self.player_of = player_of[ensemble.used_columns]
        nodes, paths = ensemble.nodes, index_paths(ensemble.nodes, self.player_of)
        player = np.append(self.player_of, NONE).astype(np.int32)[nodes.feature]
        splits = np.flatnonzero(player != NONE)
        order, self._first_split = _sort_by_player(player[splits], n_players)
        splits, left_set = splits[order], np.empty(len(player), dtype=np.int32)
        left_set[splits] = 2 * (np.arange(len(splits)) - self._first_split[player[splits]]) + 1
        edge = paths.previous[splits]
        previous = np.where(edge == NONE, ALL_DONORS, left_set[edge >> 1] + (edge & 1))
        self._splits = splits, paths.end[splits], previous
        self.forks = find_forks(nodes, paths, player, left_set)

    def runs(self, donors: Rows, player: int) -> Runs:
        """Send donors through a player's splits once, for any number of calls to `crossed`."""
        return next(self._blocks_of_runs(donors, player, np.inf))

    def crossed(self, rows: Rows, runs: Runs) -> Array:
        """The ICE grid (n_rows, n_donors, n_outputs). The ensemble must have only one player."""
        out = np.empty((rows.shape[0], len(runs.order), self.ensemble.n_outputs))
        for block, arguments in self._walks(rows):
            n_rows, n_donors, n_outputs = out[block].shape
            constant, steps = (
                np.zeros((n_outputs, n_rows)),
                np.zeros((n_outputs, n_rows, n_donors + 1)),
            )
            _add_steps(*arguments, runs, constant, steps)
            steps[..., 0] += constant + self.ensemble.intercept[:, None]
            _sum_steps(steps, runs.order, out[block])
        return out

    def weigh_rows(self, rows: Rows, weights: Array) -> tuple[Array, Array]:
        """The weight that reaches each entry from another leaf, and each leaf's own weight."""
        arriving, own = np.zeros(len(self.forks.leaf)), np.zeros(len(self.forks.slot))
        for block, arguments in self._walks(rows):
            _add_weights(*arguments, weights[block], arriving, own)
        return arriving, own

    def mean_output(self, own: Array) -> Array:
        """The mean output (n_outputs,) of the rows given to `weigh_rows`, as they are."""
        nodes, mean = self.ensemble.nodes, self.ensemble.intercept.copy()
        sums = np.add.reduceat(own[:, None] * nodes.value, nodes.roots[:-1])
        np.add.at(mean, nodes.first_output[:, None] + np.arange(sums.shape[1]), sums)
        return mean

    def mean_change(self, arriving: Array, own: Array, donors: Rows, player: int) -> Array:
        """Their mean change (n_donors, n_outputs) when `player` comes from each donor."""
        entries = self._entries(player)
        out = np.zeros((donors.shape[0], self.ensemble.n_outputs))
        for runs in self._blocks_of_runs(donors, player) if len(entries) else ():
            steps = np.zeros((out.shape[1], 1, len(runs.order) + 1))
            _add_mean_steps(self.ensemble.nodes, self.forks, entries, runs, arriving, own, steps)
            _sum_steps(steps, runs.order, out[None])
        return out

    def weigh_donors(self, donors: Rows, weights: Array) -> Array:
        """The weight of the donors that fit each entry."""
        fitting = np.zeros(len(self.forks.leaf))
        for player in np.flatnonzero(np.diff(self._first_split)).tolist():
            entries = self._entries(player)
            for runs in self._blocks_of_runs(donors, player):
                of_set = np.empty(len(runs.sets))
                _weigh_sets(runs, np.append(0, np.cumsum(weights[runs.order])), of_set)
                fitting[entries] += of_set[self.forks.donor_set[entries]]
        return fitting

    def redrawn_change(self, fitting: Array, rows: Rows) -> Array:
        """Each row's mean change (n, p, n_outputs) over the donors given to `weigh_donors`."""
        out = np.zeros((rows.shape[0], self.n_players, self.ensemble.n_outputs))
        for block, arguments in self._walks(rows):
            _add_redrawn(*arguments, fitting, out[block])
        return out

    def _walks(self, rows: Rows) -> Iterator[tuple[slice, tuple]]:
        """Each block of rows, with the arguments that a kernel needs to call `reach` on it."""
        step, queues = make_queues(self.ensemble.nodes)
        for start in range(0, rows.shape[0], step):
            block = slice(start, start + step)
            columns = self.ensemble.columns(rows[block])
            own_leaf, space = row_space(columns.shape[1])
            queues = queues._replace(own_leaf=own_leaf, rows=space)
            yield block, (self.ensemble.nodes, self.forks, columns, queues)

    @cached_property
    def _entries_by_player(self) -> tuple[Array, Array]:
        return _sort_by_player(self.forks.player, self.n_players)

    def _entries(self, player: int) -> Array:
        order, starts = self._entries_by_player
        return order[starts[player] : starts[player + 1]]

    def _blocks_of_runs(
        self, donors: Rows, player: int, max_runs: float = _MAX_RUNS
    ) -> Iterator[Runs]:
        """Send the donors through one player's splits, a block at a time."""
        features, some = np.flatnonzero(self.player_of == player), self._first_split[player:]
        node, end, previous = (array[some[0] : some[1]] for array in self._splits)
        column = np.searchsorted(features, self.ensemble.nodes.feature[node])
        own = replace(self.ensemble, used_columns=self.ensemble.used_columns[features])
        return find_runs(own, Splits(node, column, end, previous), donors, max_runs)


def _sort_by_player(players: Array, n_players: int) -> tuple[Array, Array]:
    """The order that sorts items by their players, and where each player's items start in it."""
    players = players.astype(np.min_scalar_type(n_players))  # Small integers get a radix sort.
    ends = np.cumsum(np.bincount(players, minlength=n_players))
    return np.argsort(players, kind="stable"), np.append(0, ends)


@helper
def _add_to_set(runs: Runs, donor_set: int, value: float, steps: Array) -> None:
    """Note in `steps` that all donors of a set gain `value`."""
    while donor_set != NONE:
        at = np.uint64(donor_set)
        donor_set = runs.sets[at, 2]
        step = value if donor_set == NONE else -value
        for run in range(np.uint64(runs.sets[at, 0]), np.uint64(runs.sets[at, 1])):
            steps[runs.bounds[run, 0]] += step
            steps[runs.bounds[run, 1]] -= step


@kernel
def _sum_steps(steps: Array, order: Array, out: Array) -> None:
    """Sum the steps along the sorted donors, and store the sums in the donors' own order."""
    for row in range(len(out)):
        for k in range(out.shape[2]):
            total = 0.0
            for position, donor in enumerate(order):
                total += steps[k, row, position]
                out[row, donor, k] = total


@kernel
def _add_steps(
    nodes: Nodes,
    forks: Forks,
    columns: Array,
    queues: Queues,
    runs: Runs,
    constant: Array,
    steps: Array,
) -> None:
    """Note each row's steps along the donors, for an ICE grid.

    Leaves without the player on their path go to `constant` (n_outputs, n_rows).
    """
    n_rows = columns.shape[1]
    for tree, first in enumerate(nodes.first_output):
        count = reach(nodes, forks, tree, columns, queues)
        for start in range(0, n_rows, STAGE):
            has_entry = 0
            for i, leaf in enumerate(queues.own_leaf[start : start + STAGE]):
                queues.onward[i] = walker(np.int64(leaf), start + i, 0)
                has_entry |= bit(forks.n_slots[leaf], i)
            count = enqueue(queues.onward, has_entry, queues.arrived, count)
        for k in range(nodes.value.shape[1]):
            values, sums = nodes.value[:, k], constant[first + k]
            for row in range(n_rows):
                leaf = queues.own_leaf[row]
                sums[row] += values[leaf] * (1 - forks.n_slots[leaf])
            for packed in queues.arrived[:count]:
                leaf, row, _ = unpack(packed)
                donor_set = forks.donor_set[np.uint64(forks.start[leaf])]
                _add_to_set(runs, np.int64(donor_set), values[leaf], steps[first + k, row])


@kernel
def _add_weights(
    nodes: Nodes,
    forks: Forks,
    columns: Array,
    queues: Queues,
    weights: Array,
    arriving: Array,
    own: Array,
) -> None:
    """Add each row's weight to the entries that it reaches, and to its own leaves."""
    for tree in range(len(nodes.first_output)):
        for packed in queues.arrived[: reach(nodes, forks, tree, columns, queues)]:
            leaf, row, slot = unpack(packed)
            arriving[np.uint64(forks.start[leaf] + slot)] += weights[row]
        for row in range(len(weights)):
            own[queues.own_leaf[row]] += weights[row]


@kernel
def _add_mean_steps(
    nodes: Nodes,
    forks: Forks,
    entries: Array,
    runs: Runs,
    arriving: Array,
    own: Array,
    steps: Array,
) -> None:
    """Note the steps of the mean change: rows gain the leaves they reach, and lose their own."""
    tree = 0
    for entry in entries:
        leaf, donor_set = forks.leaf[entry], np.int64(forks.donor_set[entry])
        while nodes.roots[tree + 1] <= leaf:
            tree += 1
        for k, value in enumerate(nodes.value[leaf]):
            of_output = steps[nodes.first_output[tree] + k, 0]
            _add_to_set(runs, donor_set, (arriving[entry] + own[leaf]) * value, of_output)
            of_output[0] -= own[leaf] * value


@kernel
def _weigh_sets(runs: Runs, below: Array, out: Array) -> None:
    """Find each set's weight, given the weight `below` each position of the sorted donors."""
    for at in range(len(out)):
        weight, whole = 0.0, runs.sets[at, 2]
        for run in range(runs.sets[at, 0], runs.sets[at, 1]):
            weight += below[runs.bounds[run, 1]] - below[runs.bounds[run, 0]]
        out[at] = weight if whole == NONE else out[whole] - weight


@kernel
def _add_redrawn(
    nodes: Nodes,
    forks: Forks,
    columns: Array,
    queues: Queues,
    fitting: Array,
    out: Array,
) -> None:
    """Add the change to each leaf that a row reaches, times the weight of the fitting donors."""
    for tree, first in enumerate(nodes.first_output):
        for packed in queues.arrived[: reach(nodes, forks, tree, columns, queues)]:
            leaf, row, slot = unpack(packed)
            entry = forks.start[leaf] + slot
            for k in range(nodes.value.shape[1]):
                change = nodes.value[leaf, k] - nodes.value[queues.own_leaf[row], k]
                out[row, forks.player[entry], first + k] += fitting[entry] * change
