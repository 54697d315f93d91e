"""How many background rows SHAP uses for a tree ensemble by default.

Where paths hold few distinct features, the background is summed up once and its size hardly
matters afterwards. Elsewhere each of its rows adds to the cost of every explained row. The rule
that tells the two apart reads the shape of the trees alone. It is stated in the manual and decides
users' values, so its constants must not be tuned along with those in `costs`.
"""

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.nodes import Nodes
from sklearn_xai._models.trees.shapley.paths import Paths, find_paths
from sklearn_xai._models.trees.shapley.tables import has_leaf_child, is_symmetric
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array

_MAX_SIZE = 24_000_000
_MAX_TREE_SIZE = 4_000_000
_SYMMETRIC_DISCOUNT = 16
_MAX_ROWS_TIMES_LEAVES = 4_000_000_000


def default_background_rows(ensemble: Ensemble, group_of_column: Array) -> int:
    """The most background rows that are cheap for these trees, or 0 if every row is costly."""
    n_leaves = _count_if_small(ensemble.nodes, find_paths(ensemble, group_of_column)[1])
    if n_leaves < 0:
        return 0
    return _MAX_ROWS_TIMES_LEAVES // (n_leaves + 4 * len(ensemble.used_columns) + 1)


@kernel
def _count_if_small(nodes: Nodes, paths: Paths) -> int:
    """Count the leaves, or a symmetric tree's levels. Returns -1 if the trees are too large.

    A split just above a leaf has the size d 2^(k + 1) for each value in a leaf, where its path
    has k distinct groups before it and d with it. In a symmetric tree, k is its depth.
    """
    total, count = 0.0, 0
    for tree in range(len(nodes.first_output)):
        root, end, size = nodes.roots[tree], nodes.roots[tree + 1], 0.0
        symmetric = is_symmetric(nodes, paths, tree)
        for node in range(root, end):
            if has_leaf_child(nodes, node):
                k = paths.depth[node] if symmetric else paths.n_slots[node]
                size += paths.n_slots[node + 1] * nodes.value.shape[1] * 2.0 ** (k + 1)
        size /= _SYMMETRIC_DISCOUNT if symmetric else 1
        total += size
        if size > _MAX_TREE_SIZE or total > _MAX_SIZE:
            return -1
        count += paths.depth[end - 1] if symmetric else (end - root + 1) // 2
    return count
