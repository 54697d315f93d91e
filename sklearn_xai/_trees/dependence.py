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
from sklearn_xai._trees.forks import Forks, find_forks, reach
from sklearn_xai._trees.nodes import Nodes
from sklearn_xai._trees.runs import Runs, find_runs
from sklearn_xai._trees.walkers import make_queues, unpack
from sklearn_xai._typing import Array, Rows

_MAX_SCANNED = 2**24


class ForkedEnsemble:
    """`player_of` gives each encoded column's player, or -1 if it is never overwritten."""

    def __init__(self, ensemble: Ensemble, player_of: Array, n_players: int) -> None:
        self.ensemble, self.n_players = ensemble, n_players
        self.player_of = player_of[ensemble.used_columns]
        self.forks = find_forks(ensemble.nodes, self.player_of)

    def runs(self, donors: Rows, player: int) -> Runs:
        return self._runs(player, self._values(donors, player))

    def crossed(self, rows: Rows, runs: Runs) -> Array:
        """The output (n_rows, n_donors, n_outputs) with the only player taken from each donor."""
        steps = np.zeros((rows.shape[0], len(runs.order) + 1, self.ensemble.n_outputs))
        steps[:, 0] = self.ensemble.intercept
        for block, arguments in self._walks(rows):
            _add_steps(*arguments, runs, steps[block])
        out = np.empty((len(steps), len(runs.order), steps.shape[2]))
        _sum_steps(steps, runs.order, out)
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
        out = np.empty((donors.shape[0], self.ensemble.n_outputs))
        for block, runs in self._blocks_of_runs(donors, player):
            steps = np.zeros((1, len(runs.order) + 1, out.shape[1]))
            _add_mean_steps(self.ensemble.nodes, self.forks, entries, runs, arriving, own, steps[0])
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
        step, queues = make_queues(self.ensemble.nodes, 3)
        own_leaf = np.empty(step, dtype=np.uint32)
        for start in range(0, rows.shape[0], step):
            block = slice(start, start + step)
            columns = self.ensemble.columns(rows[block])
            yield block, (self.ensemble.nodes, self.forks, columns, queues, own_leaf)

    @cached_property
    def _entries_by_player(self) -> tuple[Array, Array]:
        players = self.forks.player.astype(np.min_scalar_type(self.n_players))  # A radix sort.
        ends = np.cumsum(np.bincount(players, minlength=self.n_players))
        return np.argsort(players, kind="stable"), np.append(0, ends)

    def _entries(self, player: int) -> Array:
        order, starts = self._entries_by_player
        return order[starts[player] : starts[player + 1]]

    def _values(self, donors: Rows, player: int) -> Array:
        columns = self.ensemble.used_columns[self.player_of == player]
        return replace(self.ensemble, used_columns=columns).columns(donors)

    def _runs(self, player: int, values: Array) -> Runs:
        features = np.flatnonzero(self.player_of == player)
        return find_runs(self.ensemble.nodes, self.forks, self._entries(player), features, values)

    def _blocks_of_runs(self, donors: Rows, player: int) -> Iterator[tuple[slice, Runs]]:
        """Several columns can break an entry's donors into many runs, so take fewer at a time."""
        values = self._values(donors, player)
        step = values.shape[1]
        if len(values) > 1:
            step = max(_MAX_SCANNED // (len(self._entries(player)) + 1), 64)
        for start in range(0, values.shape[1], step):
            block = slice(start, start + step)
            yield block, self._runs(player, values[:, block])


@helper
def _note_runs(runs: Runs, position: int, value: Array, weight: float, steps: Array) -> None:
    for run in range(runs.start[position], runs.start[position + 1]):
        for k in range(len(value)):
            steps[runs.bounds[run, 0], k] += weight * value[k]
            steps[runs.bounds[run, 1], k] -= weight * value[k]


@kernel
def _sum_steps(steps: Array, order: Array, out: Array) -> None:
    for row in range(len(out)):
        for k in range(out.shape[2]):
            total = 0.0
            for position, donor in enumerate(order):
                total += steps[row, position, k]
                out[row, donor, k] = total


@kernel
def _add_steps(
    nodes: Nodes,
    forks: Forks,
    columns: Array,
    queues: Array,
    own_leaf: Array,
    runs: Runs,
    steps: Array,
) -> None:
    for tree, first in enumerate(nodes.first_output):
        for packed in queues[
            1, : reach(nodes, forks, nodes.roots[tree], columns, queues, own_leaf)
        ]:
            leaf, row, _ = unpack(packed)
            _note_runs(runs, forks.start[leaf], nodes.value[leaf], 1.0, steps[row, :, first:])
        for row in range(len(steps)):
            leaf = own_leaf[row]
            if forks.n_slots[leaf]:
                _note_runs(runs, forks.start[leaf], nodes.value[leaf], 1.0, steps[row, :, first:])
            else:
                for k in range(nodes.value.shape[1]):
                    steps[row, 0, first + k] += nodes.value[leaf, k]


@kernel
def _add_weights(
    nodes: Nodes,
    forks: Forks,
    columns: Array,
    queues: Array,
    own_leaf: Array,
    weights: Array,
    arriving: Array,
    own: Array,
) -> None:
    for root in nodes.roots[:-1]:
        for packed in queues[1, : reach(nodes, forks, root, columns, queues, own_leaf)]:
            leaf, row, slot = unpack(packed)
            arriving[np.uint64(forks.start[leaf] + slot)] += weights[row]
        for row in range(len(weights)):
            own[own_leaf[row]] += weights[row]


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
        outputs = steps[:, nodes.first_output[tree] :]
        _note_runs(runs, position, nodes.value[leaf], arriving[entry] + own[leaf], outputs)
        for k in range(nodes.value.shape[1]):
            outputs[0, k] -= own[leaf] * nodes.value[leaf, k]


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
    queues: Array,
    own_leaf: Array,
    fitting: Array,
    out: Array,
) -> None:
    for tree, first in enumerate(nodes.first_output):
        for packed in queues[
            1, : reach(nodes, forks, nodes.roots[tree], columns, queues, own_leaf)
        ]:
            leaf, row, slot = unpack(packed)
            entry = forks.start[leaf] + slot
            for k in range(nodes.value.shape[1]):
                change = nodes.value[leaf, k] - nodes.value[own_leaf[row], k]
                out[row, forks.player[entry], first + k] += fitting[entry] * change
