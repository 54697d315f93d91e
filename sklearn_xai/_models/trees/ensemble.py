"""A tree ensemble as an intercept plus a sum of constant leaves, whatever library grew it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._models.trees.nodes import LEAF, Nodes, add_leaf_values, order_depth_first
from sklearn_xai._utils.batches import BATCH_CELLS, CACHE_CELLS, batch_size, batches
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_SMALL_JOB = 50_000
"""Rows times trees, up to which the faster loops save far less time than they take to compile."""


@dataclass(frozen=True)
class Ensemble:
    """The trees of a fitted model, in the form that the kernels read."""

    nodes: Nodes
    cover: Array
    """(n_nodes,): the training weight that reached each node, as the library counts it."""
    gain: Array
    """(n_nodes,): each split's impurity decrease, scaled so that all trees' can be summed."""
    intercept: Array
    """(n_outputs,)."""
    used_columns: Array
    """The columns of the encoded matrix that some split reads, ascending."""
    absent: float
    """The value of an entry that a sparse matrix does not store."""

    @classmethod
    def from_nodes(
        cls,
        *,
        roots: Array,
        left: Array,
        right: Array,
        feature: Array,
        threshold: Array,
        missing_left: Array,
        value: Array,
        cover: Array,
        gain: Array,
        intercept: Array,
        first_output: Array | None = None,
        left_categories: Mapping[int, Array] | None = None,
        absent: float = 0.0,
    ) -> Self:
        """Build an ensemble from all trees' nodes, numbered through and in any order.

        A leaf has a negative `left`; nodes that no root reaches are dropped. `feature` counts
        the columns of the encoded matrix, and `value` is (n_nodes, width). `left_categories`
        maps each categorical split to the uint32 bit set of the codes that go left.
        """
        order, position = _depth_first(left, right, roots)
        is_split = left[order] >= 0
        feature = np.where(is_split, feature[order], 0).astype(np.intp, copy=False)
        first_output = np.zeros(len(roots)) if first_output is None else first_output
        intercept = np.asarray(intercept, dtype=np.float64).reshape(-1)
        outputs_exist = (first_output >= 0) & (first_output + value.shape[1] <= len(intercept))
        if (feature < 0).any() or not outputs_exist.all():
            raise UnsupportedModelError("its trees name features or outputs that do not exist")

        is_used = np.bincount(feature, is_split) > 0
        compact = np.where(is_split, (np.cumsum(is_used, dtype=np.int32) - 1)[feature], LEAF)
        leaf_value = np.ascontiguousarray(value.take(order, axis=0), dtype=np.float64)
        leaf_value[np.flatnonzero(is_split)] = 0.0
        category_start, category_bits = _pack(left_categories or {}, position, len(order))
        nodes = Nodes(
            feature=compact,
            threshold=threshold[order].astype(np.float64, copy=False),
            right=position[np.where(is_split, right[order], order)],
            missing_left=missing_left[order].astype(bool, copy=False),
            category_start=category_start,
            category_bits=category_bits,
            value=leaf_value,
            roots=np.append(position[roots], len(order)).astype(np.int32),
            first_output=first_output.astype(np.int32),
        )
        cover = cover[order].astype(np.float64, copy=False)
        gain = np.where(is_split, gain[order], 0.0).astype(np.float64, copy=False)
        return cls(nodes, cover, gain, intercept, np.flatnonzero(is_used), absent)

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @property
    def n_trees(self) -> int:
        return len(self.nodes.first_output)

    @cached_property
    def path_cache(self) -> dict[bytes, Any]:
        """SHAP's paths, by the groups of the columns, so that a fit lays them out only once."""
        return {}

    def columns(self, encoded: Rows) -> Array:
        """Lay out an encoded matrix for the kernels: float64 (n_used_columns, n_rows)."""
        if not sparse.issparse(encoded):
            return np.ascontiguousarray(encoded.T[self.used_columns], dtype=np.float64)
        stored = encoded[:, self.used_columns].tocoo()
        columns = np.full(stored.shape[::-1], self.absent, dtype=np.float64)
        columns[stored.col, stored.row] = stored.data
        return columns

    def predict(self, encoded: Rows, is_small: bool = False) -> Array:
        """The sum of the leaves, (n_rows, n_outputs). A small job compiles no faster loops."""
        out = np.tile(self.intercept, (encoded.shape[0], 1))
        # Few enough rows that a block's columns stay in the cache from one tree to the next.
        size = min(CACHE_CELLS // 64, batch_size(len(self.used_columns), 4 * BATCH_CELLS))
        is_large = None if is_small or len(out) * self.n_trees <= _SMALL_JOB else True
        for block in batches(len(out), size):
            scratch = np.empty((2, len(out[block])), dtype=np.uint32)
            add_leaf_values(self.nodes, self.columns(encoded[block]), is_large, scratch, out[block])
        return out

    def take_outputs(self, outputs: Array) -> "Ensemble":
        """Keep some outputs, and only the trees that add to them."""
        nodes, intercept = self.nodes, self.intercept[outputs]
        if nodes.value.shape[1] > 1:
            value = np.ascontiguousarray(nodes.value[:, outputs])
            return replace(self, nodes=nodes._replace(value=value), intercept=intercept)

        new_output = np.full(self.n_outputs, -1, dtype=np.int32)
        new_output[outputs] = np.arange(len(outputs))
        first_output = new_output[nodes.first_output]
        sizes = np.diff(nodes.roots)
        kept = np.repeat(first_output >= 0, sizes)
        n_words = np.diff(nodes.category_start)
        nodes = Nodes(
            feature=nodes.feature[kept],
            threshold=nodes.threshold[kept],
            right=(np.cumsum(kept, dtype=np.int32) - 1)[nodes.right[kept]],
            missing_left=nodes.missing_left[kept],
            category_start=_offsets(n_words[kept]),
            category_bits=nodes.category_bits[np.repeat(kept, n_words)],
            value=nodes.value[kept],
            roots=_offsets(sizes[first_output >= 0]),
            first_output=first_output[first_output >= 0],
        )
        return replace(
            self, nodes=nodes, cover=self.cover[kept], gain=self.gain[kept], intercept=intercept
        )


def _depth_first(left: Array, right: Array, roots: Array) -> tuple[Array, Array]:
    """The reachable nodes in depth-first order, and each node's position in that order."""
    order = np.empty(len(left), dtype=np.int32)
    position = np.full(len(left), -1, dtype=np.int32)
    links = (np.array(array, dtype=np.int32) for array in (left, right, roots))
    count = order_depth_first(*links, order, position, np.empty(len(left) + 2, dtype=np.int32))
    if count < 0:
        raise UnsupportedModelError("its nodes do not form trees")
    return order[:count].astype(np.intp), position


def _pack(bit_sets: Mapping[int, Array], position: Array, n_nodes: int) -> tuple[Array, Array]:
    """Join the bit sets of the categorical splits into `category_start` and `category_bits`."""
    empty = np.zeros(1, dtype=np.uint32)  # A categorical split is known by having a word.
    placed = {
        int(position[node]): words if len(words) else empty
        for node, words in bit_sets.items()
        if position[node] >= 0
    }
    n_words = np.zeros(n_nodes, dtype=np.int32)
    n_words[list(placed)] = [len(words) for words in placed.values()]
    bits = np.concatenate([empty[:0], *(placed[node] for node in sorted(placed))])
    return _offsets(n_words), bits.astype(np.uint32, copy=False)


def _offsets(sizes: Array) -> Array:
    return np.append(0, np.cumsum(sizes)).astype(np.int32)
