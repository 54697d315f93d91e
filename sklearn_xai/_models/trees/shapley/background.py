"""How many background rows SHAP uses for a tree ensemble by default.

Where paths hold few distinct features, the background is summed up once and its size hardly
matters afterwards. Elsewhere each of its rows adds to the cost of every explained row. The rule
that tells the two apart reads the shape of the trees alone. It is stated in the manual and decides
users' values, so its constants must not be tuned along with those in `costs`.
"""

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import LEAF
from sklearn_xai._models.trees.shapley.layout import symmetric_trees
from sklearn_xai._models.trees.shapley.paths import find_paths
from sklearn_xai._utils.types import Array

_MAX_SIZE = 24_000_000
_MAX_TREE_SIZE = 4_000_000
_SYMMETRIC_DISCOUNT = 16
_MAX_ROWS_TIMES_LEAVES = 4_000_000_000


def default_background_rows(ensemble: Ensemble, group_of_column: Array) -> int:
    """The most background rows that are cheap for these trees, or 0 if every row is costly.

    A split just above a leaf has the size d 2^(k + 1) for each value in a leaf, where its path
    has k distinct groups before it and d with it. In a symmetric tree, k is its depth, and its
    levels count as its leaves.
    """
    nodes, paths = ensemble.nodes, find_paths(ensemble, group_of_column)[1]
    if paths.tree_slots.max(initial=0) > np.log2(_MAX_TREE_SIZE * _SYMMETRIC_DISCOUNT):
        return 0
    is_leaf, n_nodes = nodes.feature == LEAF, np.diff(nodes.roots)
    splits = np.flatnonzero(~is_leaf[:-1] & (is_leaf[1:] | is_leaf[nodes.right[:-1]]))
    tree = np.searchsorted(nodes.roots, splits, side="right") - 1
    is_symmetric = symmetric_trees(nodes, paths)
    k = np.where(is_symmetric[tree], paths.depth[splits], paths.n_slots[splits])
    sizes = np.bincount(tree, np.ldexp(paths.n_slots[splits + 1], k + 1), len(n_nodes))
    sizes = sizes * nodes.value.shape[1] / np.where(is_symmetric, _SYMMETRIC_DISCOUNT, 1)
    if sizes.max(initial=0) > _MAX_TREE_SIZE or sizes.sum() > _MAX_SIZE:
        return 0
    n_leaves = np.where(is_symmetric, paths.depth[nodes.roots[1:] - 1], (n_nodes + 1) // 2).sum()
    return _MAX_ROWS_TIMES_LEAVES // (int(n_leaves) + 4 * len(ensemble.used_columns) + 1)
