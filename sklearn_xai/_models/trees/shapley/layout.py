"""Which splits of each tree share a table in `tables`, and how large the tables are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_xai._models.trees.nodes import LEAF, Nodes
from sklearn_xai._models.trees.shapley.paths import Paths
from sklearn_xai._models.trees.shapley.tables import MAX_BITS, Tables
from sklearn_xai._utils.simd import NARROW, aligned_zeros
from sklearn_xai._utils.types import Array


@dataclass(frozen=True)
class Layout:
    """The place and size of every table, which are known before any is built.

    `n_splits` and `length` are as in `Tables`. The other arrays have one number for each tree.
    """

    n_splits: Array
    length: Array
    longest: Array
    """The largest `length` in each tree."""
    n_tables: Array
    """It is 0 for a tree whose tables would need too many bits in an index."""
    n_indices: Array
    n_entries: Array
    n_vectors: Array
    """How many vectors are read to explain one row."""
    n_written: Array
    """How many numbers are written while the tables are built."""

    @classmethod
    def of(cls, nodes: Nodes, paths: Paths, pairs: bool, merge: bool) -> Self:
        """Decide which splits start a table, and count the tables' entries.

        With `merge`, a subtree gets one table if a vector can hold all of its groups.
        That halves the lookups of a typical boosted tree, and takes about twice the memory.
        """
        fits = paths.tree_slots < MAX_BITS
        is_symmetric = fits & symmetric_trees(nodes, paths)
        is_plain = np.repeat(fits & ~is_symmetric, np.diff(nodes.roots))
        splits = np.flatnonzero(is_plain & (nodes.feature != LEAF))
        right, n_below = nodes.right[splits], (paths.end[splits] - splits) >> 1
        is_small = merge & (paths.n_slots[splits] + n_below <= NARROW)
        has_leaf = (nodes.feature[splits + 1] == LEAF) | (nodes.feature[right] == LEAF)
        n_splits = np.zeros(len(nodes.feature), dtype=np.uint8)
        n_splits[splits] = np.where(is_small, n_below, has_leaf)
        n_splits[splits[is_small] + 1] = n_splits[right[is_small]] = 0
        roots, last_leaves = nodes.roots[:-1][is_symmetric], nodes.roots[1:][is_symmetric] - 1
        n_splits[roots] = paths.depth[last_leaves] * (paths.depth[last_leaves] < MAX_BITS)

        # The arrays from here on are over the tables. A subtree has room for a group at each split.
        firsts = np.flatnonzero(n_splits)
        tree = np.searchsorted(nodes.roots, firsts, side="right") - 1
        n_bits = paths.n_slots[firsts] + n_splits[firsts]
        is_subtree = n_splits[firsts] > 1
        last_leaf = paths.end[firsts] - 1
        n_groups = np.where(is_subtree, n_bits, paths.n_slots[firsts + 1])
        n_groups = np.where(is_symmetric[tree], paths.n_slots[last_leaf], n_groups) - paths.gate
        lengths = (n_groups * (n_groups + 1) // 2 if pairs else n_groups) * nodes.value.shape[1]
        if merge:  # An entry that fills a cache line never straddles two.
            lengths = np.maximum(lengths, NARROW)
        length = np.zeros(len(n_splits), dtype=np.int32)
        length[firsts] = lengths

        n_indices, n_vectors = np.ldexp(1.0, n_bits), -(-lengths // NARROW)
        n_leaves = np.where(is_subtree, (last_leaf - firsts) // 2 + 1, 1.5)
        n_written = n_leaves * n_indices * (lengths + NARROW)
        of_tables = None, n_indices, n_indices * lengths, n_vectors, n_written
        sums = (np.bincount(tree, each, len(fits)).astype(np.int64) for each in of_tables)
        return cls(n_splits, length, np.maximum.reduceat(length, nodes.roots[:-1]), *sums)

    def empty_tables(self, trees: Array, with_mass: bool) -> Tables:
        """Allocate the tables of some trees."""
        starts = np.zeros((2, len(self.n_entries)), dtype=np.int64)
        sizes = np.array([self.n_entries[trees], self.n_indices[trees] * with_mass])
        starts[:, trees] = sizes.cumsum(axis=1) - sizes
        entries, mass = aligned_zeros((sizes[0].sum() + NARROW,)), np.zeros(sizes[1].sum())
        return Tables(self.n_splits, self.length, starts[0], entries, starts[1], mass)


def symmetric_trees(nodes: Nodes, paths: Paths) -> Array:
    """For each tree, whether all nodes of each level have the same split, as in CatBoost."""
    roots, sizes = nodes.roots[:-1], np.diff(nodes.roots)
    n_levels = np.maximum.reduceat(paths.depth, roots)
    is_complete = (n_levels > 0) & (np.log2(sizes + 1) == n_levels + 1)
    # A node's twin is the leftmost one of its level.
    own = np.flatnonzero(np.repeat(is_complete, sizes) & (nodes.feature != LEAF))
    tree = np.searchsorted(roots, own, side="right") - 1
    twin, starts = roots[tree] + paths.depth[own], nodes.category_start
    n_words = starts[own + 1] - starts[own]
    differs = n_words != starts[twin + 1] - starts[twin]
    differs |= nodes.feature[own] != nodes.feature[twin]
    differs |= nodes.missing_left[own] != nodes.missing_left[twin]
    differs |= (nodes.threshold[own] != nodes.threshold[twin]) & (n_words == 0)
    n_words[differs] = 0
    split = np.repeat(np.arange(len(own)), n_words)
    word = np.arange(len(split)) - (np.cumsum(n_words) - n_words)[split]
    words, twin_words = (nodes.category_bits[starts[each[split]] + word] for each in (own, twin))
    differs[split[words != twin_words]] = True
    is_complete[tree[differs]] = False
    return is_complete
