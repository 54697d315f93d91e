"""Which donors fit each entry (see `forks`), as runs of the sorted donors."""

from typing import NamedTuple

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._trees.nodes import Nodes, goes_right, is_categorical
from sklearn_xai._trees.overwriting.forks import NONE, Forks
from sklearn_xai._typing import Array


class Runs(NamedTuple):
    order: Array
    """(n_donors,): the donors, sorted."""
    start: Array
    """(n_entries + 1,): each entry's first run."""
    bounds: Array
    """(n_runs, 2): a run's first position in `order`, and the one after its last."""


def find_runs(nodes: Nodes, forks: Forks, entries: Array, features: Array, values: Array) -> Runs:
    """`entries` are of one player; `values` (len(features), n_donors) are its used columns."""
    order = np.lexsort(values[::-1]) if len(values) else np.arange(values.shape[1])
    values = np.ascontiguousarray(values[:, order])
    n_numbers = np.count_nonzero(~np.isnan(values[:1]))
    start = np.empty(len(entries) + 1, dtype=np.int64)
    arguments = nodes, forks, entries, features, values, n_numbers, np.empty(len(order), bool)
    bounds = np.empty((2 * len(entries), 2), dtype=np.uint32)
    _list_runs(*arguments, start, bounds)
    if start[-1] > len(bounds):
        bounds = np.empty((start[-1], 2), dtype=np.uint32)
        _list_runs(*arguments, start, bounds)
    return Runs(order, start, bounds[: start[-1]])


@helper
def _count_up_to(ascending: Array, limit: float) -> int:
    low, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        low += half * (ascending[low + half - 1] <= limit)
        size -= half
    return low + (size == 1 and ascending[low] <= limit)


@helper
def _is_sorted_split(nodes: Nodes, node: int, features: Array) -> bool:
    return nodes.feature[node] == features[0] and not is_categorical(nodes, node)


@helper
def _apply_unsorted_splits(
    nodes: Nodes, forks: Forks, edge: int, features: Array, values: Array, fits: Array, low: int
) -> None:
    fits.fill(True)
    while edge != NONE:
        node = edge >> 1
        if not _is_sorted_split(nodes, node, features):
            column = values[_count_up_to(features, nodes.feature[node]) - 1, low:]
            for donor in range(len(fits)):
                fits[donor] &= goes_right(nodes, node, column[donor]) == (edge & 1)
        edge = forks.previous[node]


@helper
def _add_run(bounds: Array, n_runs: int, first: int, end: int) -> int:
    if n_runs < len(bounds):
        bounds[n_runs, 0], bounds[n_runs, 1] = first, end
    return n_runs + 1


@kernel
def _list_runs(
    nodes: Nodes,
    forks: Forks,
    entries: Array,
    features: Array,
    values: Array,
    n_numbers: int,
    fits: Array,
    start: Array,
    bounds: Array,
) -> None:
    """Count all runs, and list as many as there is room for.

    Thresholds on the first column leave one range of its numbers, and perhaps the NaN that
    follow them. Only other splits need a look at each donor.
    """
    n_runs = start[0] = 0
    for position, entry in enumerate(entries):
        low, high, missing_end, needs_scan = 0, n_numbers, values.shape[1], False
        edge = forks.last_edge[entry]
        while edge != NONE:
            node, is_right = edge >> 1, edge & 1
            if _is_sorted_split(nodes, node, features):
                cut = _count_up_to(values[0, :n_numbers], nodes.threshold[node])
                low, high = (max(low, cut), high) if is_right else (low, min(high, cut))
                missing_end = 0 if nodes.missing_left[node] == is_right else missing_end
            else:
                needs_scan = True
            edge = forks.previous[node]
        for first, end in ((low, high), (n_numbers, missing_end)):
            if first < end and not needs_scan:
                n_runs = _add_run(bounds, n_runs, first, end)
            elif first < end:
                edge = forks.last_edge[entry]
                _apply_unsorted_splits(nodes, forks, edge, features, values, fits[first:end], first)
                begin = first
                for donor in range(first, end + 1):
                    if donor == end or not fits[donor]:
                        n_runs = _add_run(bounds, n_runs, begin, donor) if begin < donor else n_runs
                        begin = donor + 1
        start[position + 1] = n_runs
