"""Exact LIME for trees: their mean output when the groups are independent, and its slopes.

LIME draws each group from the explained row's bin with probability θ, and otherwise from outside
it. The mean output is linear in each θ, and its slope is E[f | in the bin] − E[f | outside], which
is LIME's weight. A group's distribution is a finite list of support points, so the probability of
going left at a split is a ratio of sums over them. One walk of a tree then gives all slopes: each
split adds P(reached) · dP(left)/dθ · (left mean − right mean) to its group's.
"""

from typing import NamedTuple, Self

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes, goes_right
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import prefetch
from sklearn_xai._utils.types import Array

SORTED_BINS = 5


class SupportPoints(NamedTuple):
    """The support points of each group's distribution, one group after another.

    The points that pass a path's splits are always a range. A group with few bins and one column
    of numeric splits is sorted by it, so a split is a look-up. Other ranges are partitioned.
    """

    start: Array
    """(n_groups + 1,)."""
    bin: Array
    mass: Array
    values: Array
    """Point a's value in the trees' feature f is `values[offset[f] + a]`."""
    offset: Array
    group: Array
    """Of each of the trees' features."""
    first_sum: Array
    """(n_groups,): a sorted group's point a has row `first_sum + a` of `sums`."""
    sums: Array
    """(_, SORTED_BINS): each bin's mass in the points before."""
    numbers_end: Array
    """(n_groups,): where a sorted group's NaNs begin; -1 for the other groups."""
    cuts: Array
    """(n_nodes,): where a split divides its sorted group's points."""


class Lanes(NamedTuple):
    """A block of rows. Those that share a group's bin share a slot, and its arithmetic."""

    columns: Array
    """(n_features, n_rows)."""
    slot: Array
    """(n_groups, n_rows)."""
    start: Array
    """(n_groups + 1,): each group's slots."""
    bin: Array
    """Of each slot; -1 where it has no points, so that the value in `row` stands for it."""
    row: Array
    inside: Array
    """One over the mass in the bin."""
    outside: Array
    """One over the mass outside; 0 if there is none."""
    theta: Array


class Scratch(NamedTuple):
    """The state of a depth-first walk, with an entry for each depth of the present path."""

    point: Array
    ranges: Array
    """(n_groups, 3): first point, end, and whether NaN passes."""
    path: Array
    """(depth, 6): the node, the side taken, its group's range, and where that is cut."""
    bin_mass: Array
    slot_left: Array
    slot_slope: Array
    reach: Array
    left: Array
    slope: Array
    means: Array
    """(depth, 2, width, n_rows): of the two children of each node on the path."""

    @classmethod
    def of(
        cls, nodes: Nodes, depth: int, support: SupportPoints, lanes: Lanes, n_bins: int
    ) -> Self:
        n_rows, n_slots, size = lanes.slot.shape[1], len(lanes.bin), depth + 2
        ends = np.where(support.numbers_end < 0, support.start[1:], support.numbers_end)
        return cls(
            point=np.arange(len(support.bin), dtype=np.int32),
            ranges=np.column_stack([support.start[:-1], ends, np.ones_like(ends)]),
            path=np.zeros((size, 6), dtype=np.int64),
            bin_mass=np.zeros((2, max(n_bins, SORTED_BINS))),
            slot_left=np.empty(n_slots),
            slot_slope=np.empty(n_slots),
            reach=np.ones((size, n_rows)),
            left=np.empty((size, n_rows)),
            slope=np.empty((size, n_rows)),
            means=np.empty((size, 2, nodes.value.shape[1], n_rows)),
        )


@kernel
def accumulate(bins: Array, mass: Array, sums: Array) -> None:
    """Fill in one group's rows of `SupportPoints.sums`, from a first row of zeros."""
    for point in range(len(bins)):
        for code in range(SORTED_BINS):
            added = mass[point] if code == bins[point] else 0.0
            sums[point + 1, code] = sums[point, code] + added


@kernel
def fill_cuts(nodes: Nodes, support: SupportPoints) -> None:
    """For each split on a sorted group, find the first point above its threshold.

    Apart from the walk, the searches do not wait for each other.
    """
    for node in range(len(support.cuts)):
        feature = nodes.feature[node]
        if feature == LEAF or support.numbers_end[support.group[feature]] < 0:
            continue
        group, offset = support.group[feature], support.offset[feature]
        threshold = nodes.threshold[node]
        cut, size = support.start[group], support.numbers_end[group] - support.start[group]
        while size > 1:
            half = size >> 1
            cut += half * (support.values[np.uint64(offset + cut + half - 1)] <= threshold)
            size -= half
        support.cuts[node] = cut + (size == 1 and support.values[offset + cut] <= threshold)


@helper
def _fetch_ahead(nodes: Nodes, node: int, support: SupportPoints) -> None:
    """Prefetch for a later node, since the rows of `sums` that nodes need lie far apart."""
    ahead = min(node + 8, len(support.cuts) - 1)
    if nodes.feature[ahead] != LEAF:
        row = support.first_sum[support.group[nodes.feature[ahead]]] + support.cuts[ahead]
        prefetch(support.sums, SORTED_BINS * row)


@helper
def _look_up(nodes: Nodes, node: int, support: SupportPoints, group: int, work: Scratch) -> tuple:
    """Cut a sorted range. Returns the cut and both sides' mass, and fills in `bin_mass`."""
    low, high, has_missing = work.ranges[group, 0], work.ranges[group, 1], work.ranges[group, 2]
    cut = min(max(support.cuts[node], low), high)
    base, sums = support.first_sum[group], support.sums
    first, middle, last = np.uint64(base + low), np.uint64(base + cut), np.uint64(base + high)
    numbers = np.uint64(base + support.numbers_end[group])
    end = np.uint64(base + support.start[group + 1])
    missing_left = np.float64(has_missing * nodes.missing_left[node])
    missing_right = has_missing - missing_left
    left = right = 0.0
    for code in range(SORTED_BINS):
        missing = sums[end, code] - sums[numbers, code]
        below = sums[middle, code] - sums[first, code] + missing_left * missing
        above = sums[last, code] - sums[middle, code] + missing_right * missing
        work.bin_mass[0, code], work.bin_mass[1, code] = below, above
        left, right = left + below, right + above
    return cut, left, right


@helper
def _partition(
    nodes: Nodes, node: int, support: SupportPoints, group: int, lanes: Lanes, work: Scratch
) -> tuple:
    """Do what `_look_up` does for an unsorted range. Only the bins of slots are meaningful."""
    for slot in range(lanes.start[group], lanes.start[group + 1]):
        work.bin_mass[0, lanes.bin[slot]] = work.bin_mass[1, lanes.bin[slot]] = 0.0
    cut, offset = work.ranges[group, 0], support.offset[nodes.feature[node]]
    left = right = 0.0
    for place in range(work.ranges[group, 0], work.ranges[group, 1]):
        point = work.point[place]
        side = np.int64(goes_right(nodes, node, support.values[offset + point]))
        mass = support.mass[point]
        work.bin_mass[side, support.bin[point]] += mass
        left, right = left + mass * (1 - side), right + mass * side
        work.point[place] = work.point[cut]
        work.point[cut] = point
        cut += 1 - side
    return cut, left, right


@helper
def _own_sides(
    nodes: Nodes, support: SupportPoints, values: Array, path: Array, depth: int
) -> tuple:
    """Whether a row's own values pass its group's splits and then go left, and right."""
    node = path[depth, 0]
    for level in range(depth):
        feature = nodes.feature[path[level, 0]]
        is_same = support.group[feature] == support.group[nodes.feature[node]]
        if is_same and goes_right(nodes, path[level, 0], values[feature]) != path[level, 1]:
            return 0.0, 0.0
    right = np.float64(goes_right(nodes, node, values[nodes.feature[node]]))
    return 1 - right, right


@helper
def _split(nodes: Nodes, support: SupportPoints, lanes: Lanes, work: Scratch, depth: int) -> None:
    """Find each row's P(left | reached), and its slope in θ."""
    node = work.path[depth, 0]
    group = support.group[nodes.feature[node]]
    if support.numbers_end[group] >= 0:
        cut, left, right = _look_up(nodes, node, support, group, work)
    else:
        cut, left, right = _partition(nodes, node, support, group, lanes, work)
    for item in range(3):
        work.path[depth, 2 + item] = work.ranges[group, item]
    work.path[depth, 5] = cut

    for slot in range(lanes.start[group], lanes.start[group + 1]):
        if lanes.bin[slot] < 0:
            values = lanes.columns[:, lanes.row[slot]]
            in_left, in_right = _own_sides(nodes, support, values, work.path, depth)
            out_left, out_right = left, right
        else:
            in_left, in_right = work.bin_mass[0, lanes.bin[slot]], work.bin_mass[1, lanes.bin[slot]]
            out_left = (left - in_left) * lanes.outside[slot]
            out_right = (right - in_right) * lanes.outside[slot]
            in_left, in_right = in_left * lanes.inside[slot], in_right * lanes.inside[slot]
        theta = lanes.theta[slot]
        to_left = theta * in_left + (1 - theta) * out_left
        total = to_left + theta * in_right + (1 - theta) * out_right
        scale = 1 / total if total > 0 else 0.0
        work.slot_left[slot] = to_left * scale
        work.slot_slope[slot] = (in_left * out_right - in_right * out_left) * scale * scale
    slots, lefts, slopes = lanes.slot[group], work.left[depth], work.slope[depth]
    for row in range(len(slots)):
        lefts[row], slopes[row] = work.slot_left[slots[row]], work.slot_slope[slots[row]]


@helper
def _enter(nodes: Nodes, support: SupportPoints, work: Scratch, depth: int, side: int) -> None:
    """Step to a child: narrow the group's range, and pass on the chance of getting there."""
    path = work.path[depth]
    node, path[1] = path[0], side
    ranges = work.ranges[support.group[nodes.feature[node]]]
    ranges[0], ranges[1] = (path[5], path[3]) if side else (path[2], path[5])
    ranges[2] = path[4] * (nodes.missing_left[node] != side)
    child = work.path[depth + 1, 0] = nodes.right[node] if side else node + 1
    if nodes.feature[child] != LEAF:
        above, below, lefts = work.reach[depth], work.reach[depth + 1], work.left[depth]
        for row in range(len(above)):
            below[row] = above[row] * (1 - lefts[row] if side else lefts[row])


@helper
def _leave(work: Scratch, depth: int, group: int, side: int, slopes: Array) -> None:
    """Join a split's children, and credit its group in `slopes` (width, n_rows)."""
    for item in range(3):
        work.ranges[group, item] = work.path[depth, 2 + item]
    reach, lefts, rates = work.reach[depth], work.left[depth], work.slope[depth]
    for k in range(work.means.shape[2]):
        left, right = work.means[depth + 1, 0, k], work.means[depth + 1, 1, k]
        mean, credit = work.means[depth, side, k], slopes[k]
        for row in range(len(reach)):
            credit[row] += reach[row] * rates[row] * (left[row] - right[row])
        for row in range(len(reach)):
            mean[row] = right[row] + lefts[row] * (left[row] - right[row])


@kernel
def add_means_and_slopes(
    nodes: Nodes,
    trees: Array,
    support: SupportPoints,
    lanes: Lanes,
    work: Scratch,
    means: Array,
    slopes: Array,
) -> None:
    """Add some trees to `means` (n_outputs, n_rows) and `slopes` (n_groups, n_outputs, n_rows)."""
    path, width = work.path, nodes.value.shape[1]
    # A root reads its side from the last row of `path`, which stays zero.
    for tree in trees:
        first, depth = nodes.first_output[tree], 0
        path[0, 0] = nodes.roots[tree]
        while True:
            node = path[depth, 0]
            _fetch_ahead(nodes, node, support)
            if nodes.feature[node] != LEAF:
                _split(nodes, support, lanes, work, depth)
                _enter(nodes, support, work, depth, 0)
                depth += 1
                continue
            for k in range(width):
                mean, value = work.means[depth, path[depth - 1, 1], k], nodes.value[node, k]
                for row in range(len(mean)):
                    mean[row] = value
            while depth and path[depth - 1, 1]:
                depth -= 1
                group = support.group[nodes.feature[path[depth, 0]]]
                _leave(work, depth, group, path[depth - 1, 1], slopes[group, first:])
            if not depth:
                break
            _enter(nodes, support, work, depth - 1, 1)
        for k in range(width):
            for row in range(means.shape[1]):
                means[first + k, row] += work.means[0, 0, k, row]
