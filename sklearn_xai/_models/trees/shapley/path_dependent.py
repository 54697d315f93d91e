"""The "tree_path" value function for trees of any depth, in time linear in their size.

Let each group be present with the chance t, and let F be the expected output. A group's Shapley
value is the integral, over t from 0 to 1, of the derivative of F by that group's own chance. F is a
polynomial, so a few Gauss-Legendre points integrate it exactly (see `_utils/quadrature.py`).

F is the mean leaf of a random descent. Take a split that sends the share r of its cover left, and
let s be the share of the cover that has passed the earlier splits on the same group. If the row has
failed one of those, the group must be absent, and the descent goes left with the chance r. If not,
the group is present with the chance t / m, where m = t + (1 − t) s. So the chance of going left is

    f = r + gap · t / m,   with the derivative   gap · s / m²,

where gap is 1 − r for a row that goes left, −r for one that goes right, and 0 for one that has
failed. A skipped feature is always present, which is the case s = 0.

On the way down, the chances multiply to P, that of reaching a split. On the way up, they average
the leaves below each node to H. By the chain rule, a split credits its group with

    ∫ gap · s / m² · P · (H(left) − H(right)) dt.

The derivative of log P by the chance of a group higher up is u = (passed / m − 1) / (1 − t), where
`passed` is 1 if the row has passed all of that group's splits, and else 0. The split's interaction
with that group is the same integral with the factor u.

A tree with several outputs would need an H for each. There it is quicker to credit every slot (see
`paths`) from every leaf, with the leaf's values times ∫ P u dt, and a pair with ∫ P u u' dt.

The vector lanes hold rows. A walk takes one word of rows, and up to `POINTS` of the points.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._models.trees.shapley.paths import Block, Paths, cell, left_share, split_rows
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import (
    NARROW,
    WIDE,
    WORD,
    add_to,
    aligned_zeros,
    item,
    load,
    splat,
    store,
    unpack_bits,
    where,
)
from sklearn_xai._utils.types import Array

POINTS = 16
_SIZE = POINTS * WORD
"""How many numbers one node's P or H takes. They are laid out as (points, rows)."""


class Walk(NamedTuple):
    """The state of the walk along the current path. All arrays but `credit` are by depth."""

    ancestors: Array
    right: Array
    """The rows that go right."""
    passed: Array
    """The rows that pass all splits on the parent's group on the way to a node."""
    shares: Array
    """The share of the cover that does the same."""
    inverses: Array
    """(depths, POINTS): 1 / m for that share."""
    left_shares: Array
    gaps: Array
    """(depths, WORD): each row's gap at a split."""
    factors: Array
    """(depths, 2, POINTS): t / m and s / m²."""
    reach: Array
    """(depths, _SIZE): P, the chance of reaching a node."""
    means: Array
    """(depths, 2, _SIZE): H of a split's left and right child."""
    credit: Array
    """(WORD,): each row's credit, before it is added to `out`."""


class Slots(NamedTuple):
    """The scratch space for crediting all slots above a node."""

    groups: Array
    levels: Array
    """For each slot, the depth of the node below its last split."""
    outputs: Array
    """The outputs for which the current leaf's value is not zero."""
    integrand: Array
    """(POINTS, WORD): the factors that the integrals of all slots have in common."""
    scales: Array
    """(POINTS,): 1 / (1 − t)."""


def new_walk(n_depths: int) -> Walk:
    return Walk(
        np.zeros(n_depths, dtype=np.int64),
        np.zeros(n_depths, dtype=np.int64),
        np.zeros(n_depths, dtype=np.int64),
        np.zeros(n_depths),
        aligned_zeros((n_depths, POINTS)),
        np.zeros(n_depths),
        aligned_zeros((n_depths, WORD)),
        aligned_zeros((n_depths, 2, POINTS)),
        aligned_zeros((n_depths, _SIZE)),
        aligned_zeros((n_depths, 2, _SIZE)),
        aligned_zeros((WORD,)),
    )


def new_slots(n_slots: int, width: int) -> Slots:
    return Slots(
        np.zeros(max(n_slots, width + 1), dtype=np.int64),
        np.zeros(max(n_slots, width + 1), dtype=np.int64),
        np.zeros(max(n_slots, width + 1), dtype=np.int64),
        aligned_zeros((POINTS, WORD)),
        aligned_zeros((POINTS,)),
    )


@kernel
def add_rows(
    nodes: Nodes,
    paths: Paths,
    cover: Array,
    trees: Array,
    block: Block,
    pairs: bool,
    rules: Array,
    walk: Walk,
    slots: Slots | None,
    out: Array,
) -> None:
    """Add the values of a block of rows to `out`.

    Only interactions and trees with several outputs need `slots`. With None, less is compiled.
    """
    for tree in trees:
        all_points = (paths.tree_slots[tree] - paths.gate + 1) >> 1
        rule = all_points * 2 * rules.shape[2]
        for point in range(0, all_points, POINTS):
            t, n_points = load(rules, rule + point, POINTS), min(POINTS, all_points - point)
            walk.passed[0], walk.shares[0] = -1, 1.0
            store(walk.inverses, 0, splat(1.0, POINTS))
            for i in range(n_points):  # P of the root carries the rule's weights.
                weight = item(rules, rule + rules.shape[2] + point + i)
                store(walk.reach, i * WORD, splat(weight, WORD))
            if slots is not None:
                store(slots.scales, 0, 1.0 / (1.0 - t))
            for start in range(0, block.n_rows, WORD):
                n_rows = min(WORD, block.n_rows - start)
                sizes, at = (n_points, n_rows), nodes.first_output[tree] * out.shape[1] + start
                for node in range(nodes.roots[tree] + 0, nodes.roots[tree + 1]):
                    depth, is_leaf = item(paths.depth, node) + 0, item(nodes.feature, node) == LEAF
                    walk.ancestors[depth] = node
                    if depth and (not is_leaf or nodes.value.shape[1] > 1):
                        _arrive(paths, walk, depth, t, sizes)
                    if not is_leaf:
                        split_rows(nodes, node, block, start, n_rows, walk.right, depth)
                        _split(paths, walk, depth, left_share(nodes.right, cover, node), t, n_rows)
                    elif nodes.value.shape[1] == 1:
                        # Leave the splits whose last leaf this is.
                        while (
                            depth and item(paths.end, item(walk.ancestors, depth - 1)) == node + 1
                        ):
                            depth -= 1
                            _leave(nodes, paths, walk, depth, sizes, slots, out, at)
                    elif slots is not None:
                        _credit_leaf(nodes, paths, walk, depth, n_points, pairs, slots, out, at)


@helper
def _arrive(paths: Paths, walk: Walk, depth: int, t: Array, sizes: tuple[int, int]) -> None:
    """Follow the edge to the node at `depth`, and compute its P."""
    (n_points, n_rows), above = sizes, depth - 1
    parent = item(walk.ancestors, above)
    is_right, earlier = item(walk.ancestors, depth) != parent + 1, item(paths.previous, parent)
    sign = 1.0 - 2.0 * is_right
    r = is_right + sign * item(walk.left_shares, above)
    walk.passed[depth] = item(walk.passed, earlier) & (item(walk.right, above) ^ (is_right - 1))
    walk.shares[depth] = s = item(walk.shares, earlier) * r
    store(walk.inverses, depth * POINTS, 1.0 / (t + (1.0 - t) * s))
    for row in range(0, n_rows, WIDE):
        gap, at = load(walk.gaps, above * WORD + row, WIDE) * sign, above * _SIZE + row
        for point in range(n_points):
            chance = gap * item(walk.factors, above * 2 * POINTS + point) + r
            store(walk.reach, at + _SIZE, load(walk.reach, at, WIDE) * chance)
            at += WORD


@helper
def _split(paths: Paths, walk: Walk, depth: int, r: float, t: Array, n_rows: int) -> None:
    """Compute the gaps and factors of the split at `depth`."""
    node = item(walk.ancestors, depth)
    earlier = item(paths.previous, node)
    s, inverse = item(walk.shares, earlier), load(walk.inverses, earlier * POINTS, POINTS)
    pull = t * inverse
    if item(paths.slot, node) < paths.gate:
        s, pull = 0.0, splat(1.0, POINTS)
    store(walk.factors, depth * 2 * POINTS, pull)
    store(walk.factors, (depth * 2 + 1) * POINTS, s * inverse * inverse)
    walk.left_shares[depth], passed = r, item(walk.passed, earlier)
    left = passed & ~item(walk.right, depth)
    for row in range(0, n_rows, WIDE):
        gap = unpack_bits(left >> row, WIDE) - unpack_bits(passed >> row, WIDE) * r
        store(walk.gaps, depth * WORD + row, gap)


@helper
def _leave(
    nodes: Nodes,
    paths: Paths,
    walk: Walk,
    depth: int,
    sizes: tuple[int, int],
    slots: Slots | None,
    out: Array,
    offset: int,
) -> None:
    """Compute H of the split at `depth` and credit its group, and with `slots` its interactions.

    `offset` is the place of the walk's rows and output in the first cell of `out`.
    """
    (n_points, n_rows), means = sizes, walk.means
    node, r = item(walk.ancestors, depth), item(walk.left_shares, depth)
    group, right_child = item(paths.group, item(nodes.feature, node)) + 0, item(nodes.right, node)
    # H goes to this split's side of its parent. The root's goes to a depth that has no split.
    place = 2 * len(means) - 1
    if depth:
        place = 2 * depth - 1 - (node == item(walk.ancestors, depth - 1) + 1)
    # A leaf's H is its value, which is stored once and read at every point.
    left_step = WORD * (item(nodes.feature, node + 1) != LEAF)
    right_step = WORD * (item(nodes.feature, right_child) != LEAF)
    for row in range(0, n_rows, WIDE):
        left, right = 2 * depth * _SIZE + row, (2 * depth + 1) * _SIZE + row
        if not left_step:
            store(means, left, splat(item(nodes.value, node + 1), WIDE))
        if not right_step:
            store(means, right, splat(item(nodes.value, right_child), WIDE))
        gap, credit = load(walk.gaps, depth * WORD + row, WIDE), splat(0.0, WIDE)
        for point in range(n_points):
            at, on_right = point * WORD + row, load(means, right + point * right_step, WIDE)
            change = load(means, left + point * left_step, WIDE) - on_right
            chance = gap * item(walk.factors, depth * 2 * POINTS + point) + r
            store(means, place * _SIZE + at, on_right + chance * change)
            slope = item(walk.factors, (depth * 2 + 1) * POINTS + point)
            weight = load(walk.reach, depth * _SIZE + at, WIDE) * slope
            credit = credit + weight * change
            if slots is not None:
                store(slots.integrand, at, weight * change * gap)
        store(walk.credit, row, credit * gap)
    if group < 0:
        return
    own = cell(group, group, slots is not None) * paths.n_outputs * out.shape[1]
    _add(out, own + offset, load(walk.credit, 0, WORD), walk.credit)
    if slots is not None:
        _list_slots(nodes, paths, walk, depth, slots)
        failing = _scale_integrand(slots, n_points)
        for slot in range(paths.gate, item(paths.n_slots, node)):
            if slot != item(paths.slot, node):
                pair = cell(group, item(slots.groups, slot), True) * paths.n_outputs
                credits = _integrate(walk, slots, slot, n_points) - failing
                _add(out, pair * out.shape[1] + offset, credits, walk.credit)


@helper
def _credit_leaf(
    nodes: Nodes,
    paths: Paths,
    walk: Walk,
    depth: int,
    n_points: int,
    pairs: bool,
    slots: Slots,
    out: Array,
    offset: int,
) -> None:
    """Credit the slots of the leaf at `depth`, and perhaps their pairs, for all of its outputs."""
    leaf, width = item(walk.ancestors, depth), nodes.value.shape[1]
    n_slots, n_outputs = item(paths.n_slots, leaf), 0
    for k in range(width):  # A classifier's leaves are mostly pure.
        slots.outputs[n_outputs] = k
        n_outputs += item(nodes.value, leaf * width + k) != 0
    _list_slots(nodes, paths, walk, depth, slots)
    # Each partner interacts with the slots before it. A last round, without one, gives the values.
    for partner in range(paths.gate + 1 if pairs else n_slots, n_slots + 1):
        for point in range(n_points):
            integrand = load(walk.reach, depth * _SIZE + point * WORD, WORD)
            if partner < n_slots:
                level = item(slots.levels, partner)
                passing = integrand * item(walk.inverses, level * POINTS + point)
                integrand = where(item(walk.passed, level), passing, 0.0) - integrand
                integrand = integrand * item(slots.scales, point)
            store(slots.integrand, point * WORD, integrand)
        failing = _scale_integrand(slots, n_points)
        for slot in range(paths.gate, partner):
            credit = _integrate(walk, slots, slot, n_points) - failing
            other = item(slots.groups, partner if partner < n_slots else slot)
            first = cell(item(slots.groups, slot), other, pairs) * paths.n_outputs
            for i in range(n_outputs):
                k = item(slots.outputs, i)
                value = item(nodes.value, leaf * width + k)
                _add(out, (first + k) * out.shape[1] + offset, credit * value, walk.credit)


@helper
def _list_slots(nodes: Nodes, paths: Paths, walk: Walk, depth: int, slots: Slots) -> None:
    """Fill in `groups` and `levels` for the node at `depth`."""
    for level in range(depth):
        split = item(walk.ancestors, level)
        slot = np.uint64(item(paths.slot, split))
        slots.groups[slot] = item(paths.group, item(nodes.feature, split))
        slots.levels[slot] = level + 1


@helper
def _scale_integrand(slots: Slots, n_points: int) -> Array:
    """Divide the integrand by 1 − t and integrate it. A row that fails a slot loses as much."""
    integral = splat(0.0, WORD)
    for point in range(n_points):
        integrand = load(slots.integrand, point * WORD, WORD) * item(slots.scales, point)
        store(slots.integrand, point * WORD, integrand)
        integral = integral + integrand
    return integral


@helper
def _integrate(walk: Walk, slots: Slots, slot: int, n_points: int) -> Array:
    """The integral of the scaled integrand times a slot's passed / m."""
    level, integral = item(slots.levels, slot), splat(0.0, WORD)
    for point in range(n_points):
        inverse = item(walk.inverses, level * POINTS + point)
        integral = integral + load(slots.integrand, point * WORD, WORD) * inverse
    return where(item(walk.passed, level), integral, 0.0)


@helper
def _add(out: Array, offset: int, credit: Array, spare: Array) -> None:
    """Add a word of rows to `out`, which for fewer rows has no room for a whole word."""
    if out.shape[1] >= WORD:
        add_to(out, offset, credit)
        return
    store(spare, 0, credit)
    for lane in range(0, out.shape[1], NARROW):
        add_to(out, offset + lane, load(spare, lane, NARROW))
