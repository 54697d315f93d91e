"""Steps that several readers take on the way to an `Ensemble`."""

from collections.abc import Iterable

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._utils.types import Array


def starts(sizes: Array) -> Array:
    """Where each of some consecutive runs begins."""
    return np.cumsum(sizes) - sizes


def number_through(children: Array, sizes: Array) -> Array:
    """Turn child numbers that restart in each tree into ones that run through all trees."""
    return np.where(children < 0, -1, children + np.repeat(starts(sizes), sizes))


def join_records(parts: Iterable[Array]) -> Array:
    """Joining the bytes spares NumPy from matching the fields of each part."""
    first, *rest = parts
    return np.concatenate([part.view(np.uint8) for part in (first, *rest)]).view(first.dtype)


def bit_set(codes: Array) -> Array:
    """The uint32 words in which the bits of some codes are set."""
    is_member = np.zeros(32 * (int(codes.max(initial=0)) // 32 + 1), dtype=bool)
    is_member[codes] = True
    return np.packbits(is_member, bitorder="little").view("<u4")


def cover_and_gain(
    roots: Array, left: Array, right: Array, cover: Array, value: Array
) -> tuple[Array, Array]:
    """From the leaves alone: each node's cover, and the variance of leaf values it removes."""
    levels = [roots[left[roots] >= 0]]
    while len(levels[-1]):
        children = np.concatenate([left[levels[-1]], right[levels[-1]]])
        levels.append(children[left[children] >= 0])
    cover, mean, gain = cover.astype(np.float64), value.astype(np.float64), np.zeros(len(left))
    for splits in reversed(levels):
        lefts, rights = left[splits], right[splits]
        cover[splits] = total = cover[lefts] + cover[rights]
        right_share = cover[rights] / np.where(total > 0, total, 1)
        gap = mean[rights] - mean[lefts]
        mean[splits] = mean[lefts] + right_share[:, None] * gap
        gain[splits] = cover[lefts] * right_share * np.square(gap).sum(axis=1)
    return cover, gain


def join(parts: Iterable[Ensemble], n_nodes: int, width: int, intercept: Array) -> Ensemble:
    """Put ensembles of `n_nodes` nodes in all one after another, holding one part at a time."""
    feature, right = np.empty(n_nodes, np.int32), np.empty(n_nodes, np.int32)
    threshold, cover, gain = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    missing_left, value = np.empty(n_nodes, bool), np.empty((n_nodes, width))
    category_start = np.zeros(n_nodes + 1, np.int32)
    bits, roots, first_output, spans = [], [], [], []
    start = 0
    for part in parts:
        nodes = part.nodes
        span = slice(start, start + len(nodes.feature))
        feature[span], right[span] = nodes.feature, nodes.right + start
        threshold[span], missing_left[span] = nodes.threshold, nodes.missing_left
        value[span], cover[span], gain[span] = nodes.value, part.cover, part.gain
        category_start[start : span.stop + 1] = category_start[start] + nodes.category_start
        bits.append(nodes.category_bits)
        roots.append(nodes.roots[:-1] + start)
        first_output.append(nodes.first_output)
        spans.append((span, part.used_columns))
        start = span.stop
    used_columns = np.unique(np.concatenate([columns for _, columns in spans]))
    for span, columns in spans:
        feature[span] = np.append(np.searchsorted(used_columns, columns), LEAF)[feature[span]]
    nodes = Nodes(
        feature=feature,
        threshold=threshold,
        right=right,
        missing_left=missing_left,
        category_start=category_start,
        category_bits=np.concatenate(bits),
        value=value,
        roots=np.concatenate([*roots, [n_nodes]]).astype(np.int32),
        first_output=np.concatenate(first_output),
    )
    return Ensemble(nodes, cover, gain, intercept, used_columns, absent=0.0)
