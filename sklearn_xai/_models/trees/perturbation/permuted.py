"""How an ensemble's output changes when one group's values are permuted among the rows.

Each row takes the group from a few replacement rows. That matters only where a new value leaves
the row's own path, so the row is walked to its leaf once for all groups, and a new walk forks off
only at such splits. A row's replacements lie in the lanes of a vector. They share the new walk, as
the bits of a mask, until a split parts them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import Nodes, goes_right, is_categorical
from sklearn_xai._models.trees.perturbation.walkers import (
    STAGE,
    Queues,
    bit,
    children,
    dispatch,
    first_bits,
    follow_own,
    is_leaf,
    make_queues,
    start_at_root,
    unpack,
    walker,
)
from sklearn_xai._utils.batches import batches, stop_if_abandoned
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import NARROW, add_to, aligned_zeros, bits_above, load, lowest_bit
from sklearn_xai._utils.types import Array, Rows

LANES = NARROW
_ALL = 2**LANES - 1
_MAX_DENSE_COLUMNS = 256


class _Permutations(NamedTuple):
    """A block's replacement rows. A fork's tag is its group and the mask of the lanes it serves."""

    group: Array
    """(n_used_columns,). Columns that stay belong to an extra, last group."""
    place: Array
    """(n_used_columns,): a permuted column's position in `lanes`."""
    lanes: Array
    """(n_permuted_columns, n_rows, LANES): the replacements' values."""
    on_path: Array
    """(n_groups + 1, n_rows): the replacements that have not left the row's own path yet."""
    ones: Array
    """(2**LANES, LANES): each mask as a vector of 0.0 and 1.0."""


def permuted_changes(
    ensemble: Ensemble, encoded: Rows, group_of: Array, replacements: Array
) -> Array:
    """The change (p, r, n, n_outputs) when row i takes group j from row `replacements[j, k, i]`.

    `group_of` gives each encoded column's group, which is below 2**15, or -1.
    """
    n_groups, n_draws, n_rows = replacements.shape
    out = np.zeros((*replacements.shape, ensemble.n_outputs))
    group = group_of[ensemble.used_columns]
    is_permuted = group >= 0
    if not is_permuted.any():
        return out
    permuted = replace(ensemble, used_columns=ensemble.used_columns[is_permuted])
    step, queues = make_queues(ensemble.nodes)
    permutations = _Permutations(
        group=np.where(is_permuted, group, n_groups).astype(np.uint32),
        place=np.where(is_permuted, np.cumsum(is_permuted) - 1, 0),
        lanes=aligned_zeros((len(permuted.used_columns), step, LANES)),
        on_path=np.empty((n_groups + 1, step), np.uint8),
        ones=(np.arange(_ALL + 1)[:, None] >> np.arange(LANES) & 1).astype(np.float64),
    )
    fill_lanes = _lane_filler(permuted, encoded, group[is_permuted], permutations.lanes)
    sums = aligned_zeros((n_groups, ensemble.n_outputs, step, LANES))
    for rows in batches(n_rows, step):
        columns = ensemble.columns(encoded[rows])
        for first in range(0, n_draws, LANES):
            stop_if_abandoned()
            chosen = np.ascontiguousarray(replacements[:, first : first + LANES, rows])
            _, n_lanes, size = chosen.shape
            fill_lanes(chosen)
            sums.fill(0)
            _add_changes(ensemble.nodes, columns, permutations, 2**n_lanes - 1, queues, sums)
            out[:, first : first + LANES, rows] = sums[..., :size, :n_lanes].transpose(0, 3, 2, 1)
    return out


def _lane_filler(
    permuted: Ensemble, encoded: Rows, group: Array, lanes: Array
) -> Callable[[Array], None]:
    """A function that puts the values of a block's replacements into the lanes."""
    if not sparse.issparse(encoded) or len(group) <= _MAX_DENSE_COLUMNS:
        return partial(_fill_lanes, permuted.columns(encoded), group, lanes)

    stored = sparse.csr_array(encoded[:, permuted.used_columns], dtype=np.float64)
    cells = stored.indptr.astype(np.int64), stored.indices.astype(np.int64)
    absent, last = np.full(stored.nnz, permuted.absent), np.empty((0, 0, 0), dtype=np.intp)
    lanes.fill(permuted.absent)

    def from_sparse(replacements: Array) -> None:
        nonlocal last
        _scatter(*cells, absent, group, lanes, last)  # Erase the block before, and no more.
        last = replacements.astype(np.intp)
        _scatter(*cells, stored.data, group, lanes, last)

    return from_sparse


@kernel
def _scatter(
    starts: Array, columns: Array, values: Array, group: Array, lanes: Array, replacements: Array
) -> None:
    """Copy the values that the replacements store in a CSR matrix to the lanes."""
    for (own, lane, row), replacement in np.ndenumerate(replacements):
        for cell in range(starts[replacement], starts[replacement + 1]):
            if group[columns[cell]] == own:
                lanes[columns[cell], row, lane] = values[cell]


@kernel
def _fill_lanes(values: Array, group: Array, lanes: Array, replacements: Array) -> None:
    """Copy the replacements' values from `values` (n_columns, n_rows) to the lanes."""
    for column in range(len(values)):
        for lane in range(replacements.shape[1]):
            for row in range(replacements.shape[2]):
                lanes[column, row, lane] = values[column, replacements[group[column], lane, row]]


@helper
def _lanes_going_right(nodes: Nodes, node: int, lanes: Array, column: int, row: int) -> int:
    """The mask of a row's replacements that go right at a split."""
    if not is_categorical(nodes, node):
        values = load(lanes, (column * lanes.shape[1] + row) * LANES, LANES)
        return bits_above(values, nodes.threshold[node], nodes.missing_left[node])
    mask = 0
    for lane in range(LANES):
        mask |= goes_right(nodes, node, lanes[column, row, lane]) << lane
    return mask


@kernel
def _add_changes(
    nodes: Nodes,
    columns: Array,
    permutations: _Permutations,
    all_lanes: int,
    queues: Queues,
    sums: Array,
) -> None:
    """Add each fork's change of leaf to `sums` (n_groups, n_outputs, n_rows, LANES)."""
    _, n_outputs, stride, _ = sums.shape
    for tree, first in enumerate(nodes.first_output):
        permutations.on_path.fill(all_lanes)
        counts = _walk_own_paths(nodes, nodes.roots[tree], columns, permutations, queues)
        arrived = queues.arrived[: _walk_forks(nodes, columns, permutations, queues, counts)]
        for k in range(nodes.value.shape[1]):
            values = nodes.value[:, k]
            for packed in arrived:
                leaf, row, tag = unpack(packed)
                change = values[leaf] - values[queues.own_leaf[row]]
                cell = (((tag >> LANES) * n_outputs + first + k) * stride + row) * LANES
                add_to(sums, cell, load(permutations.ones, (tag & _ALL) * LANES, LANES) * change)


@helper
def _walk_own_paths(
    nodes: Nodes, root: int, columns: Array, permutations: _Permutations, queues: Queues
) -> tuple[int, int]:
    """Find each row's leaf, and start a fork wherever replacements leave the way to it."""
    n_groups = len(permutations.on_path) - 1
    head, tail, counts = 0, start_at_root(nodes, root, columns.shape[1], queues), (0, 0)
    while head < tail:
        staged = queues.own[head : min(head + STAGE, tail)]
        head += len(staged)
        ends = is_permuted = 0
        for i in range(len(staged)):
            node, row, _ = unpack(staged[i])
            feature = np.uint32(nodes.feature[node])
            child, other = children(nodes, node, columns[feature, row])
            group = np.int64(permutations.group[feature])
            place = permutations.place[feature]
            right = _lanes_going_right(nodes, node, permutations.lanes, place, row)
            differing = (right ^ -np.int64(child > other)) & permutations.on_path[group, row]
            queues.onward[i] = walker(child, row, 0)
            queues.aside[i] = walker(other, row, (group << LANES) | differing)
            ends |= is_leaf(nodes, child) << i
            is_permuted |= bit((differing != 0) & (group < n_groups), i)
        tail = follow_own(ends, len(staged), queues, tail)
        for packed in queues.aside[: len(staged)]:  # A row is staged once at most.
            _, row, tag = unpack(packed)
            permutations.on_path[tag >> LANES, row] ^= tag & _ALL
        counts = dispatch(nodes, queues.aside, is_permuted, queues, counts)
    return counts


@helper
def _walk_forks(
    nodes: Nodes,
    columns: Array,
    permutations: _Permutations,
    queues: Queues,
    counts: tuple[int, int],
) -> int:
    """Walk all forks to their leaves, and return the length of `queues.arrived`."""
    head = 0
    while head < counts[0]:
        staged = queues.walking[head : min(head + STAGE, counts[0])]
        head += len(staged)
        same_group = parted = 0
        for i in range(len(staged)):
            node, row, tag = unpack(staged[i])
            feature = np.uint32(nodes.feature[node])
            queues.onward[i] = walker(children(nodes, node, columns[feature, row])[0], row, tag)
            same_group |= bit(permutations.group[feature] == tag >> LANES, i)
        going_on = first_bits(len(staged))
        while same_group:  # Here the replacements decide, not the row.
            i = lowest_bit(same_group) & (STAGE - 1)
            same_group &= same_group - 1
            node, row, tag = unpack(staged[i])
            place = permutations.place[np.uint32(nodes.feature[node])]
            right = _lanes_going_right(nodes, node, permutations.lanes, place, row) & tag
            left = (tag & _ALL) ^ right
            queues.onward[i] = walker(node + 1, row, tag ^ right)
            queues.aside[i] = walker(nodes.right[node], row, tag ^ left)
            going_on ^= bit(left == 0, i)
            parted |= bit(right != 0, i)
        counts = dispatch(nodes, queues.onward, going_on, queues, counts)
        counts = dispatch(nodes, queues.aside, parted, queues, counts)
    return counts[1]
