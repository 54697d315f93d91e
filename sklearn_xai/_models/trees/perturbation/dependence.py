"""A tree ensemble's ICE grids, and their means over the rows or over the replacement rows.

`forks` finds the entries (a leaf and a group on its path) that a row reaches, and `runs` the
replacement rows that fit each entry. An ICE grid pairs the two directly. A mean first sums the
weight of one kind of row on each entry, so it costs the sum of the two counts and not their
product. A leaf adds its value to whole runs of the sorted replacement rows, so it is noted as a
step up and a step down at their ends, and a cumulative sum does the rest.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import Nodes
from sklearn_xai._models.trees.paths import NONE, index_paths
from sklearn_xai._models.trees.perturbation.forks import Forks, find_forks, reach
from sklearn_xai._models.trees.perturbation.runs import ALL_REPLACEMENTS, Runs, Splits, find_runs
from sklearn_xai._models.trees.perturbation.walkers import (
    STAGE,
    Queues,
    bit,
    enqueue,
    make_queues,
    unpack,
    walker,
)
from sklearn_xai._utils.batches import BATCH_CELLS, batches
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.types import Array, Rows

_Block = tuple[Nodes, Forks, Array, Queues]
"""What `reach` needs: the trees, their entries, a block of rows by column, and scratch space."""


class ForkedEnsemble:
    """An ensemble that is prepared for perturbing its groups, one at a time.

    `group_of` gives each encoded column's group, or -1 if it is never perturbed.
    """

    def __init__(self, ensemble: Ensemble, group_of: Array, n_groups: int) -> None:
        self.ensemble, self.n_groups = ensemble, n_groups
        self.group_of = group_of[ensemble.used_columns]
        nodes, paths = ensemble.nodes, index_paths(ensemble.nodes, self.group_of)
        group = np.append(self.group_of, NONE).astype(np.int32)[nodes.feature]
        splits = np.flatnonzero(group != NONE)
        order, self._first_split = _sort_by_group(group[splits], n_groups)
        splits, left_set = splits[order], np.empty(len(group), dtype=np.int32)
        left_set[splits] = 2 * (np.arange(len(splits)) - self._first_split[group[splits]]) + 1
        edge = paths.previous[splits]
        previous = np.where(edge == NONE, ALL_REPLACEMENTS, left_set[edge >> 1] + (edge & 1))
        self._splits = splits, paths.end[splits], previous
        self.forks = find_forks(nodes, paths, group, left_set)

    def runs(self, replacements: Rows, group: int) -> Runs:
        """Send replacement rows through a group's splits once, for all calls to `ice_curves`."""
        return next(self._blocks_of_runs(replacements, group, np.inf))

    def ice_curves(self, rows: Rows, runs: Runs) -> Array:
        """The ICE grid (n_rows, n_points, n_outputs). The ensemble must have only one group."""
        out = np.empty((rows.shape[0], len(runs.order), self.ensemble.n_outputs))
        for block, arguments in self._walks(rows):
            n_rows, n_points, n_outputs = out[block].shape
            constant = np.zeros((n_outputs, n_rows))
            steps = np.zeros((n_outputs, n_rows, n_points + 1))
            _add_steps(arguments, runs, constant, steps)
            steps[..., 0] += constant + self.ensemble.intercept[:, None]
            _sum_steps(steps, runs.order, out[block])
        return out

    def weigh_rows(self, rows: Rows, weights: Array) -> tuple[Array, Array]:
        """The weight that reaches each entry from another leaf, and each leaf's own weight."""
        arriving, own = np.zeros(len(self.forks.leaf)), np.zeros(len(self.forks.slot))
        for block, arguments in self._walks(rows):
            _add_weights(arguments, weights[block], arriving, own)
        return arriving, own

    def mean_output(self, own: Array) -> Array:
        """The mean output (n_outputs,) of the rows given to `weigh_rows`, as they are."""
        nodes, mean = self.ensemble.nodes, self.ensemble.intercept.copy()
        sums = np.add.reduceat(own[:, None] * nodes.value, nodes.roots[:-1])
        np.add.at(mean, nodes.first_output[:, None] + np.arange(sums.shape[1]), sums)
        return mean

    def mean_change(self, arriving: Array, own: Array, replacements: Rows, group: int) -> Array:
        """Their mean change (m, n_outputs) when `group` comes from each of m replacement rows."""
        entries = self._entries(group)
        out = np.zeros((replacements.shape[0], self.ensemble.n_outputs))
        for runs in self._blocks_of_runs(replacements, group) if len(entries) else ():
            steps = np.zeros((out.shape[1], 1, len(runs.order) + 1))
            _add_mean_steps(self.ensemble.nodes, self.forks, entries, runs, arriving, own, steps)
            _sum_steps(steps, runs.order, out[None])
        return out

    def weigh_replacements(self, replacements: Rows, weights: Array) -> Array:
        """The weight of the replacements that fit each entry."""
        fitting = np.zeros(len(self.forks.leaf))
        for group in np.flatnonzero(np.diff(self._first_split)).tolist():
            entries = self._entries(group)
            for runs in self._blocks_of_runs(replacements, group):
                of_set = np.empty(len(runs.sets))
                _weigh_sets(runs, np.append(0, np.cumsum(weights[runs.order])), of_set)
                fitting[entries] += of_set[self.forks.replacement_set[entries]]
        return fitting

    def redrawn_change(self, fitting: Array, rows: Rows) -> Array:
        """Each row's mean change (n, p, n_outputs) over the rows given to `weigh_replacements`."""
        out = np.zeros((rows.shape[0], self.n_groups, self.ensemble.n_outputs))
        for block, arguments in self._walks(rows):
            _add_redrawn(arguments, fitting, out[block])
        return out

    def _walks(self, rows: Rows) -> Iterator[tuple[slice, _Block]]:
        """Each block of rows, with the arguments that a kernel needs to call `reach` on it."""
        size, queues = make_queues(self.ensemble.nodes)
        for block in batches(rows.shape[0], size):
            columns = self.ensemble.columns(rows[block])
            space = np.empty((2, columns.shape[1]), np.uint32)
            queues = queues._replace(own_leaf=space[0], rows=space)
            yield block, (self.ensemble.nodes, self.forks, columns, queues)

    @cached_property
    def _entries_by_group(self) -> tuple[Array, Array]:
        return _sort_by_group(self.forks.group, self.n_groups)

    def _entries(self, group: int) -> Array:
        order, starts = self._entries_by_group
        return order[starts[group] : starts[group + 1]]

    def _blocks_of_runs(
        self, replacements: Rows, group: int, max_runs: float = 4 * BATCH_CELLS
    ) -> Iterator[Runs]:
        """Send the replacements through one group's splits, a block at a time."""
        features, some = np.flatnonzero(self.group_of == group), self._first_split[group:]
        node, end, previous = (array[some[0] : some[1]] for array in self._splits)
        column = np.searchsorted(features, self.ensemble.nodes.feature[node])
        own = replace(self.ensemble, used_columns=self.ensemble.used_columns[features])
        return find_runs(own, Splits(node, column, end, previous), replacements, max_runs)


def _sort_by_group(groups: Array, n_groups: int) -> tuple[Array, Array]:
    """The order that sorts items by their groups, and where each group's items start in it."""
    groups = groups.astype(np.min_scalar_type(n_groups))  # Small integers get a radix sort.
    ends = np.cumsum(np.bincount(groups, minlength=n_groups))
    return np.argsort(groups, kind="stable"), np.append(0, ends)


@helper
def _add_to_set(runs: Runs, replacement_set: int, value: float, steps: Array) -> None:
    """Note in `steps` that all replacements of a set gain `value`."""
    while replacement_set != NONE:
        at = np.uint64(replacement_set)
        replacement_set = runs.sets[at, 2]
        step = value if replacement_set == NONE else -value
        for run in range(np.uint64(runs.sets[at, 0]), np.uint64(runs.sets[at, 1])):
            steps[runs.bounds[run, 0]] += step
            steps[runs.bounds[run, 1]] -= step


@kernel
def _sum_steps(steps: Array, order: Array, out: Array) -> None:
    """Sum the steps along the sorted replacement rows, and store the sums in the given order."""
    for row in range(len(out)):
        for k in range(out.shape[2]):
            total = 0.0
            for position, replacement in enumerate(order):
                total += steps[k, row, position]
                out[row, replacement, k] = total


@kernel
def _add_steps(block: _Block, runs: Runs, constant: Array, steps: Array) -> None:
    """Note each row's steps along the replacements, for an ICE grid.

    Leaves without the group on their path go to `constant` (n_outputs, n_rows).
    """
    nodes, forks, columns, queues = block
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
                replacement_set = forks.replacement_set[np.uint64(forks.start[leaf])]
                _add_to_set(runs, np.int64(replacement_set), values[leaf], steps[first + k, row])


@kernel
def _add_weights(block: _Block, weights: Array, arriving: Array, own: Array) -> None:
    """Add each row's weight to the entries that it reaches, and to its own leaves."""
    nodes, forks, columns, queues = block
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
        leaf, replacement_set = forks.leaf[entry], np.int64(forks.replacement_set[entry])
        while nodes.roots[tree + 1] <= leaf:
            tree += 1
        for k, value in enumerate(nodes.value[leaf]):
            of_output = steps[nodes.first_output[tree] + k, 0]
            _add_to_set(runs, replacement_set, (arriving[entry] + own[leaf]) * value, of_output)
            of_output[0] -= own[leaf] * value


@kernel
def _weigh_sets(runs: Runs, below: Array, out: Array) -> None:
    """Find each set's weight, given the weight `below` each position of the sorted replacements."""
    for at in range(len(out)):
        weight, whole = 0.0, runs.sets[at, 2]
        for run in range(runs.sets[at, 0], runs.sets[at, 1]):
            weight += below[runs.bounds[run, 1]] - below[runs.bounds[run, 0]]
        out[at] = weight if whole == NONE else out[whole] - weight


@kernel
def _add_redrawn(block: _Block, fitting: Array, out: Array) -> None:
    """Add the change to each leaf that a row reaches, times the weight that fits its entry."""
    nodes, forks, columns, queues = block
    for tree, first in enumerate(nodes.first_output):
        for packed in queues.arrived[: reach(nodes, forks, tree, columns, queues)]:
            leaf, row, slot = unpack(packed)
            entry = forks.start[leaf] + slot
            for k in range(nodes.value.shape[1]):
                change = nodes.value[leaf, k] - nodes.value[queues.own_leaf[row], k]
                out[row, forks.group[entry], first + k] += fitting[entry] * change
