"""The "tree_path" value function at any depth, by quadrature.

A leaf is a product game: a slot's factor is 1 or 0 if it is present, as the row passes or fails
it, and its share of the cover if it is absent. With P(t) the product of all slots' mixed factors,
a slot gets ∫ P u dt and a pair ∫ P u u' dt, where u is (present − absent) / mixed factor.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._compile import helper, kernel
from sklearn_xai._simd import (
    NARROW,
    WIDE,
    aligned_zeros,
    load,
    ones_where_clear,
    splat,
    store,
)
from sklearn_xai._trees.nodes import LEAF, Nodes
from sklearn_xai._trees.shapley.paths import (
    Paths,
    Walk,
    cell,
    cover_shares,
    credit_rows,
    enter,
    nonzero_outputs,
)
from sklearn_xai._typing import Array


class Scratch(NamedTuple):
    outputs: Array
    shares: Array
    factors: Array
    """(slots, points): the mixed factor of a row that fails; one that passes adds t."""
    slopes: Array
    """(slots, 2, points): u for a row that passes, and for one that fails."""
    passes: Array
    """(slots + 1, WIDE)."""
    products: Array
    """(2, points, WIDE): P times the weights, and the same times one slot's u."""


def new_scratch(n_slots: int, n_points: int, width: int) -> Scratch:
    return Scratch(
        np.zeros(width + 1, dtype=np.intp),
        np.zeros(n_slots + 1),
        aligned_zeros((n_slots + 1, n_points)),
        aligned_zeros((n_slots + 1, 2, n_points)),
        aligned_zeros((n_slots + 1, WIDE)),
        aligned_zeros((2, n_points, WIDE)),
    )


@helper
def _prepare_leaf(paths: Paths, walk: Walk, leaf: int, rules: Array, scratch: Scratch) -> int:
    """Compute what all rows share, and return the count of quadrature points."""
    cover_shares(paths, walk, leaf, scratch.shares)
    n_points, room = (paths.n_slots[leaf] - paths.gate + 1) >> 1, rules.shape[2]
    for point in range(0, n_points, NARROW):
        t = load(rules, 2 * n_points * room + point, NARROW)
        failed_slope = 1.0 / (t - 1.0)
        for slot in range(paths.gate, paths.n_slots[leaf]):
            share, at = scratch.shares[slot], 2 * slot * room + point
            absent = (1.0 - t) * share
            store(scratch.factors, slot * room + point, absent)
            store(scratch.slopes, at, (1.0 - share) / (t + absent))
            store(scratch.slopes, at + room, failed_slope)
    return n_points


@helper
def _credit(
    nodes: Nodes,
    leaf: int,
    outputs: Array,
    out: Array,
    first: int,
    row: int,
    credit: Array,
    spare: Array,
) -> None:
    if out.shape[1] >= WIDE:
        credit_rows(nodes, leaf, outputs, out, first, row, credit)
        return
    store(spare, 0, credit)  # With very many cells, `out` cannot afford whole vectors.
    for lane in range(0, out.shape[1], NARROW):
        credit_rows(nodes, leaf, outputs, out, first, lane, load(spare, lane, NARROW))


@helper
def _integrate(scratch: Scratch, which: int, slot: int, n_points: int) -> Array:
    """∫ u times `products[which]`, for `WIDE` rows."""
    passed, failed = splat(0.0, WIDE), splat(0.0, WIDE)
    for point in range(n_points):
        product = load(scratch.products[which], point * WIDE, WIDE)
        passed = passed + product * scratch.slopes[slot, 0, point]
        failed = failed + product * scratch.slopes[slot, 1, point]
    return failed + load(scratch.passes, slot * WIDE, WIDE) * (passed - failed)


@kernel
def add_rows(
    nodes: Nodes,
    paths: Paths,
    trees: Array,
    columns: Array,
    pairs: bool,
    rules: Array,
    walk: Walk,
    scratch: Scratch,
    out: Array,
) -> None:
    """Rows lie in the vector lanes. `walk` has room for whole `WIDE` vectors."""
    block = walk.right.shape[1]
    for tree in trees:
        for start in range(0, columns.shape[1], block):
            n_rows = min(block, columns.shape[1] - start)
            for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
                enter(nodes, paths, walk, node, columns, start, n_rows)
                if nodes.feature[node] != LEAF:
                    continue
                outputs = scratch.outputs[: nonzero_outputs(nodes, node, scratch.outputs)]
                if not len(outputs):
                    continue
                n_points = _prepare_leaf(paths, walk, node, rules, scratch)
                for row in range(0, n_rows, WIDE):
                    _multiply_factors(paths, walk, node, row, rules[n_points], n_points, scratch)
                    for slot in range(paths.gate, paths.n_slots[node]):
                        if pairs:
                            _multiply_by_slope(scratch, slot, n_points)
                        for other in range(paths.gate if pairs else slot, slot + 1):
                            credit = _integrate(scratch, int(other < slot), other, n_points)
                            first = cell(walk, slot, other, pairs) * paths.n_outputs
                            first += nodes.first_output[tree]
                            _credit(
                                nodes,
                                node,
                                outputs,
                                out,
                                first,
                                start + row,
                                credit,
                                scratch.passes[-1],
                            )


@helper
def _multiply_factors(
    paths: Paths, walk: Walk, leaf: int, row: int, rule: Array, n_points: int, scratch: Scratch
) -> None:
    failed = walk.failed[paths.depth[leaf]]
    for slot in range(paths.gate, paths.n_slots[leaf]):
        passes = ones_where_clear(failed[slot >> 5], row, np.uint32(1 << (slot & 31)), WIDE)
        store(scratch.passes, slot * WIDE, passes)
    is_open = ones_where_clear(failed[0], row, np.uint32(paths.gate), WIDE)
    for point in range(n_points):
        product = is_open * rule[1, point]
        for slot in range(paths.gate, paths.n_slots[leaf]):
            passes = load(scratch.passes, slot * WIDE, WIDE)
            product = product * (passes * rule[0, point] + scratch.factors[slot, point])
        store(scratch.products, point * WIDE, product)


@helper
def _multiply_by_slope(scratch: Scratch, slot: int, n_points: int) -> None:
    passes = load(scratch.passes, slot * WIDE, WIDE)
    for point in range(n_points):
        passed, failed = scratch.slopes[slot, 0, point], scratch.slopes[slot, 1, point]
        product = load(scratch.products, point * WIDE, WIDE)
        store(scratch.products[1], point * WIDE, product * (passes * (passed - failed) + failed))
