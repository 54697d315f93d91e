"""The "tree_path" value function for trees of any depth, by quadrature.

A leaf's weight is a product with a factor for each slot (see `paths`). A present slot's is 1 or 0,
as the row passes or fails it, and an absent slot's is its share of the cover. The Shapley values of
a product are integrals. Mix each factor as t · present + (1 − t) · absent, and let P(t) be the
product of them all. A slot gets ∫ P u dt and a pair ∫ P u u' dt, where u is (present − absent) /
mixed factor. These are polynomials, so a few Gauss-Legendre points integrate them exactly.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._models.trees.shapley.paths import (
    Paths,
    Walk,
    cell,
    cover_shares,
    credit_rows,
    enter,
    nonzero_outputs,
)
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import (
    NARROW,
    WIDE,
    aligned_zeros,
    load,
    ones_where_clear,
    splat,
    store,
    total,
)
from sklearn_xai._utils.types import Array


class Scratch(NamedTuple):
    outputs: Array
    shares: Array
    absent: Array
    """(slots, points): the mixed factor of a row that fails; one that passes adds t."""
    failing: Array
    """(points,): u of a row that fails, which is the same for all slots."""
    passing: Array
    """(slots, points): what passing adds to u."""
    passes: Array
    """(slots + 1, WIDE); the last vector is spare."""
    products: Array
    """(points, WIDE): P times the weights."""
    sloped: Array
    """The same times one slot's u."""


def new_scratch(n_slots: int, n_points: int, width: int) -> Scratch:
    return Scratch(
        np.zeros(width + 1, dtype=np.intp),
        np.zeros(n_slots + 1),
        aligned_zeros((n_slots + 1, n_points)),
        aligned_zeros((n_points,)),
        aligned_zeros((n_slots + 1, n_points)),
        aligned_zeros((n_slots + 1, WIDE)),
        *aligned_zeros((2, n_points, WIDE)),
    )


@helper
def _prepare_leaf(paths: Paths, walk: Walk, leaf: int, rules: Array, scratch: Scratch) -> int:
    """Compute what all rows share, and return the count of quadrature points."""
    cover_shares(paths, walk, leaf, scratch.shares)
    n_points, room = (paths.n_slots[leaf] - paths.gate + 1) >> 1, rules.shape[2]
    for point in range(0, n_points, NARROW):
        t = load(rules, 2 * n_points * room + point, NARROW)
        failing = 1.0 / (t - 1.0)
        store(scratch.failing, point, failing)
        for slot in range(paths.gate, paths.n_slots[leaf]):
            share, at = scratch.shares[slot], slot * room + point
            store(scratch.absent, at, (1.0 - t) * share)
            store(scratch.passing, at, (1.0 - share) / (t + (1.0 - t) * share) - failing)
    return n_points


@helper
def _multiply_factors(
    paths: Paths, walk: Walk, leaf: int, row: int, rule: Array, n_points: int, scratch: Scratch
) -> None:
    """Fill in `passes` and `products` for one vector of rows."""
    failed, room = walk.failed[paths.depth[leaf]], rule.shape[1]
    for slot in range(paths.gate, paths.n_slots[leaf]):
        at, bit = (slot >> 5) * failed.shape[1] + row, np.uint32(1 << (slot & 31))
        store(scratch.passes, slot * WIDE, ones_where_clear(failed, at, bit, WIDE))
    is_open = ones_where_clear(failed, row, np.uint32(paths.gate), WIDE)
    for point in range(0, n_points, 2):  # Two chains of products keep the multipliers busy.
        one, two = is_open * rule[1, point], is_open * rule[1, point + 1]
        t, next_t = rule[0, point], rule[0, point + 1]
        for slot in range(paths.gate, paths.n_slots[leaf]):
            passes, at = load(scratch.passes, slot * WIDE, WIDE), slot * room + point
            one = one * (passes * t + _number(scratch.absent, at))
            two = two * (passes * next_t + _number(scratch.absent, at + 1))
        store(scratch.products, point * WIDE, one)
        store(scratch.products, (point + 1) * WIDE, two)


@helper
def _number(array: Array, offset: int) -> float:
    return total(load(array, offset, 1))


@helper
def _integrate(products: Array, factors: Array, offset: int, n_points: int) -> Array:
    """Sum `products` times the factors from `offset` on, over the quadrature points."""
    even, odd = splat(0.0, WIDE), splat(0.0, WIDE)
    for point in range(0, n_points, 2):  # A point past the last has no weight.
        even = even + load(products, point * WIDE, WIDE) * _number(factors, offset + point)
        odd = odd + load(products, (point + 1) * WIDE, WIDE) * _number(factors, offset + point + 1)
    return even + odd


@helper
def _integrate_slope(
    products: Array, failing: Array, slot: int, n_points: int, scratch: Scratch
) -> Array:
    """∫ u times `products`, given that integral for a row that fails."""
    gain = _integrate(products, scratch.passing, slot * len(scratch.failing), n_points)
    return failing + load(scratch.passes, slot * WIDE, WIDE) * gain


@helper
def _multiply_by_slope(slot: int, n_points: int, scratch: Scratch) -> None:
    """Fill in `sloped` for a slot, as its interactions need."""
    passes = load(scratch.passes, slot * WIDE, WIDE)
    for point in range(n_points + (n_points & 1)):
        slope = passes * scratch.passing[slot, point] + scratch.failing[point]
        store(scratch.sloped, point * WIDE, load(scratch.products, point * WIDE, WIDE) * slope)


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
    """Call `credit_rows`, in narrower vectors if `out` has no room for a wide one."""
    if out.shape[1] >= WIDE:
        credit_rows(nodes, leaf, outputs, out, first, row, credit)
        return
    store(spare, 0, credit)  # With very many cells, `out` cannot afford whole vectors.
    for lane in range(0, out.shape[1], NARROW):
        credit_rows(nodes, leaf, outputs, out, first, lane, load(spare, lane, NARROW))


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
    """Add the values of the rows in `columns` to `out`. `walk` has room for whole vectors."""
    block, spare = walk.right.shape[1], scratch.passes[-1]
    for tree in trees:
        output = nodes.first_output[tree]
        for start in range(0, columns.shape[1], block):
            n_rows = min(block, columns.shape[1] - start)
            for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
                enter(nodes, paths, walk, node, columns, start, n_rows)
                if nodes.feature[node] != LEAF:
                    continue
                outputs = scratch.outputs[: nonzero_outputs(nodes, node, scratch.outputs)]
                if not len(outputs):
                    continue
                count, slots = _prepare_leaf(paths, walk, node, rules, scratch), paths.n_slots[node]
                for row in range(start, start + n_rows, WIDE):
                    _multiply_factors(paths, walk, node, row - start, rules[count], count, scratch)
                    failing = _integrate(scratch.products, scratch.failing, 0, count)
                    for slot in range(paths.gate, slots):
                        credit = _integrate_slope(scratch.products, failing, slot, count, scratch)
                        first = cell(walk, slot, slot, pairs) * paths.n_outputs + output
                        _credit(nodes, node, outputs, out, first, row, credit, spare)
                    for slot in range(paths.gate + 1, slots if pairs else 0):
                        _multiply_by_slope(slot, count, scratch)
                        failing = _integrate(scratch.sloped, scratch.failing, 0, count)
                        for other in range(paths.gate, slot):
                            credit = _integrate_slope(
                                scratch.sloped, failing, other, count, scratch
                            )
                            first = cell(walk, slot, other, pairs) * paths.n_outputs + output
                            _credit(nodes, node, outputs, out, first, row, credit, spare)
