"""Which replacement rows pass all of one group's splits on the way to each edge of the trees.

The replacement rows are sorted so that alike ones are neighbours. A set of them is then a few
*runs* of consecutive positions, and each split divides the set of the group's previous edge in two.

That is too slow for a one-hot group with thousands of columns. Its trees hold long chains of
splits, each of which takes a few rows away from nearly all the others. There a split looks only at
the rows that have an unusual value in its column, and lists those that turn off. The set on its
other side is not listed, but is noted as the previous set less that list.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import Nodes, goes_right, is_categorical
from sklearn_xai._models.trees.paths import NONE
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.types import Array, Rows

ALL_REPLACEMENTS = 0
"""The first set. The two sides of a group's i-th split have the sets 2 i + 1 and 2 i + 2."""
_MAX_NARROW_COLUMNS = 16
_MAX_UNUSUAL_SHARE = 1 / 8


class Splits(NamedTuple):
    """One group's splits, in the order of the nodes."""

    node: Array
    column: Array
    """The position of the split's column among the group's columns."""
    end: Array
    """The first node after the split's subtree."""
    previous: Array
    """The set of the replacements that get to the split."""


class Runs(NamedTuple):
    order: Array
    """The numbers of the replacements, sorted."""
    sets: Array
    """(n_sets, 3): a set's first run, the one after its last, and `NONE` if the set is those
    runs. Otherwise the third number is another set, and this one is that set less the runs."""
    bounds: Array
    """(n_runs, 2): a run's first position in `order`, and the one after its last."""


def find_runs(own: Ensemble, splits: Splits, replacements: Rows, max_runs: float) -> Iterator[Runs]:
    """The sets of a group's edges, for blocks of replacements that need about `max_runs` at most.

    `own` is the ensemble with only the group's columns as its `used_columns`.
    """
    if found := _unusual_values(own, replacements):
        usual, unusual = found
        sums = np.append(0, np.cumsum(unusual.indices + 1, dtype=np.int64))[unusual.indptr]
        order = np.argsort(np.diff(sums), kind="stable")  # Equal replacements have equal sums.
        n_runs = np.bincount(unusual.indices, minlength=len(usual))[splits.column].sum()
        for block in np.array_split(order, min(1 + int(n_runs / max_runs), len(order))):
            part = unusual[block].tocsc()
            columns = part.indptr.astype(np.int64), part.indices.astype(np.int64), part.data
            state = np.empty(len(block), np.int64), np.empty(2 * len(splits.node) + 1, np.int64)
            fill = partial(_list_turning_off, own.nodes, splits, usual, columns, state)
            yield Runs(block, *_with_room(fill, len(splits.node), len(block)))
        return

    values = own.columns(replacements)
    order = np.lexsort(values[::-1]) if len(values) else np.arange(values.shape[1])
    values, is_new = values[:, order], np.ones(len(order) + 1, dtype=bool)
    is_same = (values[:, 1:] == values[:, :-1]) | np.isnan(values[:, 1:]) & np.isnan(values[:, :-1])
    is_new[1:-1] = ~is_same.all(axis=0)
    firsts = np.flatnonzero(is_new)  # Equal replacements are routed once.
    # Thresholds on one column leave two runs at most, however many replacements there are.
    starts = own.nodes.category_start
    is_simple = len(values) <= 1 and (starts[splits.node] == starts[splits.node + 1]).all()
    step = len(firsts) if is_simple else max(max_runs / (len(splits.node) + 1), 64)
    for batch in batches(len(firsts) - 1, int(min(step, len(firsts)))):
        some = firsts[batch.start : batch.stop + 1]
        distinct = values.take(some[:-1], axis=1)
        fill = partial(_divide, own.nodes, splits, distinct, np.sum(~np.isnan(distinct[:1])))
        sets, bounds = _with_room(fill, len(splits.node), len(some) - 1)
        yield Runs(order[some[0] : some[-1]], sets, (some - some[0]).astype(np.uint32)[bounds])


def _unusual_values(own: Ensemble, replacements: Rows) -> tuple[Array, Any] | None:
    """For many columns that mostly hold one value: those values, and the others as CSR."""
    columns, n_replacements = own.used_columns, replacements.shape[0]
    if len(columns) <= _MAX_NARROW_COLUMNS or not n_replacements:
        return None
    if sparse.issparse(replacements):
        unusual = sparse.csr_array(replacements[:, columns], dtype=np.float64)
        are_few = unusual.nnz <= _MAX_UNUSUAL_SHARE * n_replacements * len(columns)
        return (np.full(len(columns), own.absent), unusual) if are_few else None
    sample = np.sort(own.columns(replacements[:: max(n_replacements // 32, 1)]))
    usual = sample[:, sample.shape[1] // 2].copy()
    if np.mean(sample != usual[:, None]) > _MAX_UNUSUAL_SHARE:
        return None
    parts = []
    for block in batches(n_replacements, batch_size(len(columns), TASK_CELLS)):
        values = replacements[block].take(columns, axis=1)
        cells = np.divmod(np.flatnonzero(values != usual), len(columns))
        parts.append(sparse.csr_array((values[cells], cells), values.shape, dtype=np.float64))
    return usual, sparse.vstack(parts, format="csr")


def _with_room(fill: Callable[..., int], n_splits: int, n_replacements: int) -> tuple[Array, Array]:
    """Call a kernel with more and more room for runs, until it returns their count and not -1."""
    sets = np.empty((2 * n_splits + 1, 3), dtype=np.int64)
    room = 4 * n_splits + 2 * n_replacements + 1
    sets[ALL_REPLACEMENTS] = 0, 1, NONE
    while True:
        bounds = np.empty((room, 2), dtype=np.uint32)
        bounds[0] = 0, n_replacements
        if (n_runs := fill(sets, bounds)) >= 0:
            return sets, bounds[:n_runs]
        room *= 4


@helper
def _add_run(bounds: Array, first_run: int, n_runs: int, low: int, high: int) -> int:
    """Add positions to the set whose runs begin at `first_run`, and return the count of runs."""
    if low >= high:
        return n_runs
    if n_runs == first_run or bounds[n_runs - 1, 1] != low:
        bounds[n_runs, 0] = low
        n_runs += 1
    bounds[n_runs - 1, 1] = high
    return n_runs


@kernel
def _divide(
    nodes: Nodes, splits: Splits, values: Array, n_numbers: int, sets: Array, bounds: Array
) -> int:
    """List both sides of every split. `values` is (n_columns, n_replacements).

    The first column is sorted: `n_numbers` numbers, and then NaN. A threshold on it is found by
    bisection, and only the other splits need a look at each replacement.
    """
    n_runs = 1
    for i, node in enumerate(splits.node):
        if n_runs + values.shape[1] > len(bounds):
            return -1
        column, previous = values[splits.column[i]], sets[splits.previous[i]]
        is_sorted = splits.column[i] == 0 and not is_categorical(nodes, node)
        cut, size = 0, n_numbers * is_sorted
        while size > 1:
            half = size >> 1
            cut += half * (column[cut + half - 1] <= nodes.threshold[node])
            size -= half
        cut += size == 1 and column[cut] <= nodes.threshold[node]
        for side in range(2):
            first = n_runs
            for run in range(previous[0], previous[1]):
                low, high = np.int64(bounds[run, 0]), np.int64(bounds[run, 1])
                if not is_sorted:
                    for replacement in range(low, high):
                        if goes_right(nodes, node, column[replacement]) == side:
                            n_runs = _add_run(bounds, first, n_runs, replacement, replacement + 1)
                    continue
                begin, end = (cut, n_numbers) if side else (0, cut)
                n_runs = _add_run(bounds, first, n_runs, max(low, begin), min(high, end))
                if high > n_numbers and nodes.missing_left[node] != side:
                    n_runs = _add_run(bounds, first, n_runs, max(low, n_numbers), high)
            own = sets[2 * i + 1 + side]
            own[0], own[1], own[2] = first, n_runs, NONE
    return n_runs


@kernel
def _list_turning_off(
    nodes: Nodes, splits: Splits, usual: Array, csc: tuple, state: tuple, sets: Array, bounds: Array
) -> int:
    """At every split, list the rows that get there and do not go the way of the usual value.

    `csc` holds the unusual values. `listed` gets, for each set, the nearest listed one that holds
    it, and `taken` the last listed set that each row joined on the present path. A row gets to a
    split if those two agree.
    """
    (starts, rows, values), (taken, listed) = csc, state
    n_runs, listed[ALL_REPLACEMENTS] = 1, ALL_REPLACEMENTS
    taken.fill(ALL_REPLACEMENTS)
    for i, node in enumerate(splits.node):
        if n_runs + len(taken) > len(bounds):
            return -1
        column, previous, first = splits.column[i], splits.previous[i], n_runs
        side = np.int64(goes_right(nodes, node, usual[column]))
        straight, off = 2 * i + 1 + side, 2 * i + 2 - side
        listed[straight], listed[off] = listed[previous], off
        for cell in range(starts[column], starts[column + 1]):
            row = rows[cell]
            if goes_right(nodes, node, values[cell]) == side:
                continue
            while taken[row] != ALL_REPLACEMENTS and splits.end[(taken[row] - 1) >> 1] <= node:
                taken[row] = listed[splits.previous[(taken[row] - 1) >> 1]]
            if taken[row] == listed[previous]:
                taken[row] = off
                n_runs = _add_run(bounds, first, n_runs, row, row + 1)
        sets[off, 0], sets[off, 1], sets[off, 2] = first, n_runs, NONE
        sets[straight, 0], sets[straight, 1], sets[straight, 2] = first, n_runs, previous
    return n_runs
