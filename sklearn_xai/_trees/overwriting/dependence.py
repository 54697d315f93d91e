"""An ensemble's output with one player overwritten: row by row, and averaged.

Entries and forks are defined in `forks`. Along sorted donors a leaf adds to whole runs, so it
is noted at their two ends and a cumulative sum does the rest.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.nodes import Nodes
from sklearn_xai._trees.overwriting.forks import Forks, find_forks, reach
from sklearn_xai._trees.overwriting.runs import Runs, find_runs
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
from sklearn_xai._typing import Array, Rows

_MAX_SCANNED = 2**24


class ForkedEnsemble:
    """`player_of` gives each encoded column's player, or -1 if it is never overwritten."""

    def __init__(self, ensemble: Ensemble, player_of: Array, n_players: int) -> None:
        self.ensemble, self.n_players = ensemble, n_players
        self.player_of = player_of[ensemble.used_columns]
        self.forks = find_forks(ensemble.nodes, self.player_of)

    def runs(self, donors: Rows, player: int) -> Runs:
        return self._runs(player, self._values(self._own_columns(donors, player)))

    def crossed(self, rows: Rows, runs: Runs) -> Array:
        """The output (n_rows, n_donors, n_outputs) with the only player taken from each donor."""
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
        """The weighed rows' own output (n_outputs,), if their weights sum to one."""
        nodes, mean = self.ensemble.nodes, self.ensemble.intercept.copy()
        sums = np.add.reduceat(own[:, None] * nodes.value, nodes.roots[:-1])
        np.add.at(mean, nodes.first_output[:, None] + np.arange(sums.shape[1]), sums)
        return mean

    def mean_change(self, arriving: Array, own: Array, donors: Rows, player: int) -> Array:
        """The weighed rows' change (n_donors, n_outputs) with `player` from each donor."""
        entries = self._entries(player)
        out = np.zeros((donors.shape[0], self.ensemble.n_outputs))
        for block, runs in self._blocks_of_runs(donors, player) if len(entries) else ():
            steps = np.zeros((out.shape[1], 1, len(runs.order) + 1))
            _add_mean_steps(self.ensemble.nodes, self.forks, entries, runs, arriving, own, steps)
            _sum_steps(steps, runs.order, out[None, block])
        return out

    def weigh_donors(self, donors: Rows, weights: Array) -> Array:
        """The weight of the donors that fit each entry."""
        fitting = np.zeros(len(self.forks.leaf))
        for player in np.unique(self.player_of[self.player_of >= 0]):
            for block, runs in self._blocks_of_runs(donors, player):
                below = np.append(0, np.cumsum(weights[block][runs.order]))
                _add_run_weights(self._entries(player), runs, below, fitting)
        return fitting

    def redrawn_change(self, fitting: Array, rows: Rows) -> Array:
        """Each row's change (n, p, n_outputs) with a player from the weighed donors, on average."""
        out = np.zeros((rows.shape[0], self.n_players, self.ensemble.n_outputs))
        for block, arguments in self._walks(rows):
            _add_redrawn(*arguments, fitting, out[block])
        return out

    def _walks(self, rows: Rows) -> Iterator[tuple[slice, tuple]]:
        step, queues = make_queues(self.ensemble.nodes)
        for start in range(0, rows.shape[0], step):
            block = slice(start, start + step)
            columns = self.ensemble.columns(rows[block])
            own_leaf, space = row_space(columns.shape[1])
            queues = queues._replace(own_leaf=own_leaf, rows=space)
            yield block, (self.ensemble.nodes, self.forks, columns, queues)

    @cached_property
    def _entries_by_player(self) -> tuple[Array, Array]:
        players = self.forks.player.astype(np.min_scalar_type(self.n_players))  # A radix sort.
        ends = np.cumsum(np.bincount(players, minlength=self.n_players))
        return np.argsort(players, kind="stable"), np.append(0, ends)

    def _entries(self, player: int) -> Array:
        order, starts = self._entries_by_player
        return order[starts[player] : starts[player + 1]]

    def _own_columns(self, donors: Rows, player: int) -> Rows:
        return donors[:, self.ensemble.used_columns[self.player_of == player]]

    def _values(self, own: Rows) -> Array:
        return replace(self.ensemble, used_columns=np.arange(own.shape[1])).columns(own)

    def _runs(self, player: int, values: Array) -> Runs:
        features = np.flatnonzero(self.player_of == player)
        return find_runs(self.ensemble.nodes, self.forks, self._entries(player), features, values)

    def _blocks_of_runs(self, donors: Rows, player: int) -> Iterator[tuple[slice, Runs]]:
        """Several columns can break an entry's donors into many runs, so take fewer at a time."""
        own = self._own_columns(donors, player)
        n_donors, n_columns = own.shape
        if n_columns <= 1:
            yield slice(None), self._runs(player, self._values(own))
            return
        step = max(_MAX_SCANNED // max(len(self._entries(player)), 16 * n_columns), 64)
        for start in range(0, n_donors, step):
            block = slice(start, start + step)
            yield block, self._runs(player, self._values(own[block]))


@helper
def _note_runs(runs: Runs, position: int, value: float, steps: Array) -> None:
    for run in range(runs.start[np.uint64(position)], runs.start[np.uint64(position + 1)]):
        steps[runs.bounds[np.uint64(run), 0]] += value
        steps[runs.bounds[np.uint64(run), 1]] -= value


@kernel
def _sum_steps(steps: Array, order: Array, out: Array) -> None:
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
    """Leaves without the player on their path go to `constant` (n_outputs, n_rows)."""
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
                _note_runs(runs, forks.start[leaf], values[leaf], steps[first + k, row])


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
    tree = 0
    for position, entry in enumerate(entries):
        leaf = forks.leaf[entry]
        while nodes.roots[tree + 1] <= leaf:
            tree += 1
        for k, value in enumerate(nodes.value[leaf]):
            of_output = steps[nodes.first_output[tree] + k, 0]
            _note_runs(runs, position, (arriving[entry] + own[leaf]) * value, of_output)
            of_output[0] -= own[leaf] * value


@kernel
def _add_run_weights(entries: Array, runs: Runs, below: Array, fitting: Array) -> None:
    for position, entry in enumerate(entries):
        for run in range(runs.start[position], runs.start[position + 1]):
            fitting[entry] += below[runs.bounds[run, 1]] - below[runs.bounds[run, 0]]


@kernel
def _add_redrawn(
    nodes: Nodes,
    forks: Forks,
    columns: Array,
    queues: Queues,
    fitting: Array,
    out: Array,
) -> None:
    for tree, first in enumerate(nodes.first_output):
        for packed in queues.arrived[: reach(nodes, forks, tree, columns, queues)]:
            leaf, row, slot = unpack(packed)
            entry = forks.start[leaf] + slot
            for k in range(nodes.value.shape[1]):
                change = nodes.value[leaf, k] - nodes.value[queues.own_leaf[row], k]
                out[row, forks.player[entry], first + k] += fitting[entry] * change
