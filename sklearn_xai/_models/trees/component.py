"""A tree ensemble as a component. The explainers reach the tree kernels only through it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_xai._data.table import Table
from sklearn_xai._models.component import MAX_COMPARED_COLUMNS, Component, MixedRows
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.gains import SplitGains
from sklearn_xai._models.trees.lime import TreeSlopes
from sklearn_xai._models.trees.mixed_rows import mixed_margins
from sklearn_xai._models.trees.perturbation.dependence import ForkedEnsemble
from sklearn_xai._models.trees.perturbation.permuted import permuted_changes
from sklearn_xai._models.trees.shapley.background import default_background_rows
from sklearn_xai._models.trees.shapley.solver import TreeShapley
from sklearn_xai._shapley.game import runs
from sklearn_xai._utils.batches import MAX_BATCH_ROWS, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import Lazy
from sklearn_xai._utils.types import Array, Rows

_FEW_PERMUTED_STEPS = 2_500_000
_FEW_GRID_STEPS = 12_000_000
"""Up to these sizes, predicting all perturbed rows takes milliseconds, and spares the seconds that
it takes to compile the kernels. Both count the work for all features, which may come one by one."""
_LEAST_GRID_POINTS = 20
"""A smaller grid counts as this many points, because such calls tend to be repeated."""


class Trees(Component):
    """An intercept plus a sum of constant leaves."""

    name = "tree"
    is_quick = has_exact_sums = True
    shared_work = 32

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, self.n_outputs = ensemble, ensemble.n_outputs
        self._rounded: Lazy[Ensemble] = Lazy(pickled=False)

    @property
    def rounded(self) -> Ensemble:
        """The ensemble for predictions, in which rows on the same leaves tie exactly."""
        return self._rounded.get(partial(_with_exact_sums, self.ensemble))

    def predict(self, rows: Rows) -> Array:
        return self.rounded.predict(rows)

    def take_outputs(self, outputs: Array) -> "Trees":
        return Trees(self.ensemble.take_outputs(outputs))

    def shapley_solver(self, group_of: Array, background: Rows, weights: Array) -> TreeShapley:
        return TreeShapley(self.ensemble, group_of, (background, weights))

    def tree_path_solver(self, group_of: Array) -> tuple[TreeShapley, Array]:
        solver = TreeShapley(self.ensemble, group_of, None)
        return solver, solver.cover_mean()

    def background_size(self, sources: Array) -> int:
        return default_background_rows(self.ensemble, sources)

    def background_means(
        self, group_of: Array, n_groups: int, background: Rows, weights: Array
    ) -> "_Means":
        return _Means(self.rounded, group_of, n_groups, background, weights)

    def lime_solver(self, group_of: Array, distribution: Any, background: Rows) -> TreeSlopes:
        return TreeSlopes.of(self.ensemble, group_of, distribution, background[:])

    def split_gains(
        self, group_of: Array, n_groups: int, outputs: Array, by_gain: bool
    ) -> SplitGains:
        return SplitGains.of(self.ensemble, group_of, n_groups, outputs, by_gain)

    def mixed_rows(self, pool: Table, group_of: Array) -> MixedRows:
        return _MixedLeaves(self, pool, group_of)

    def grid_predictor(self, grid: Rows, group_of: Array) -> Callable[[Rows], Array]:
        forked = ForkedEnsemble(self.rounded, group_of, 1)
        return partial(forked.ice_curves, runs=forked.runs(grid, 0))

    def predict_permuted(
        self, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        plain = _PlainTrees(self.rounded)
        if plain.steps(rows, replacements[0].size) <= _FEW_PERMUTED_STEPS:
            return plain.predict_permuted(rows, predictions, group_of, replacements)
        changes = permuted_changes(self.rounded, rows, group_of, replacements)
        return np.add(changes, predictions, out=changes)

    def value_keys(self, rows: Rows, columns: Array) -> list[Array]:
        """Give numbers the same key if they lie between the same two thresholds."""
        ensemble, nodes, keys = self.ensemble, self.ensemble.nodes, []
        features = np.flatnonzero(np.isin(ensemble.used_columns, columns))
        if len(features) > MAX_COMPARED_COLUMNS:
            return [np.arange(rows.shape[0])]
        for feature in features:
            one = replace(ensemble, used_columns=ensemble.used_columns[[feature]])
            values, splits = one.columns(rows)[0], np.flatnonzero(nodes.feature == feature)
            has_levels = (nodes.category_start[splits + 1] > nodes.category_start[splits]).any()
            cuts = np.append(values if has_levels else nodes.threshold[splits], np.inf)
            keys.append(np.searchsorted(np.unique(cuts), values))
        return keys


class _PlainTrees(Component):
    """The same trees with only the generic operations, for small jobs."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, self.n_outputs = ensemble, ensemble.n_outputs

    def predict(self, rows: Rows) -> Array:
        return self.ensemble.predict(rows, is_small=True)

    def steps(self, like: Rows, n_rows: int) -> float:
        """About how many cells and nodes it takes to perturb each column in this many rows."""
        if sparse.issparse(like):  # These are slow to build, however few.
            return np.inf
        nodes, n_columns = self.ensemble.nodes, like.shape[1]
        per_tree = np.log2(np.diff(nodes.roots) + 1) + nodes.value.shape[1] - 1
        return n_rows * n_columns * (n_columns + per_tree.sum())


class _MixedLeaves(MixedRows):
    """One walk of each tree serves all the rows that mix the same two, and none is built."""

    def __init__(self, trees: Trees, pool: Table, group_of: Array) -> None:
        self.ensemble = trees.rounded
        self.values = np.ascontiguousarray(self.ensemble.columns(pool.native).T)
        self.group_of = group_of[self.ensemble.used_columns]

    def codes(self) -> tuple[Array, Array]:
        return self.values.view(np.int64), self.group_of

    def predict(self, first: Array, second: Array, from_first: Array) -> Array:
        mixes = first, second, runs(first, second), np.ascontiguousarray(from_first)
        return mixed_margins(self.ensemble, self.group_of, self.values, *mixes)


class _Means:
    """The background's weights at the leaves, summed up once for each of the two averages."""

    def __init__(
        self, ensemble: Ensemble, group_of: Array, n_groups: int, background: Rows, weights: Array
    ) -> None:
        self.ensemble, self.group_of, self.n_groups = ensemble, group_of, n_groups
        self.background, self.weights = background, weights
        self._forked: Lazy[ForkedEnsemble] = Lazy()
        self._encoded: Lazy[Rows] = Lazy()
        self._as_rows: Lazy[tuple[Array, Array, Array]] = Lazy()
        self._as_replacements: Lazy[Array] = Lazy()

    @property
    def forked(self) -> ForkedEnsemble:
        return self._forked.get(lambda: ForkedEnsemble(self.ensemble, self.group_of, self.n_groups))

    def dependence(self, rows: Rows, group: int, workers: Workers) -> Array:
        plain = _PlainTrees(self.ensemble)
        n_pairs = max(rows.shape[0], _LEAST_GRID_POINTS) * len(self.weights)
        if plain.steps(rows, n_pairs) <= _FEW_GRID_STEPS:
            predict = plain.grid_predictor(rows, np.where(self.group_of == group, 0, -1))
            curves = predict(self._encoded.get(lambda: self.background[:]))
            return (self.weights[:, None, None] * curves).sum(axis=0)
        arriving, own, mean = self._as_rows.get(lambda: self._weigh_rows(workers))
        return self.forked.mean_change(arriving, own, rows, group) + mean

    def redrawn_change(self, rows: Rows) -> Array:
        return self.forked.redrawn_change(self._as_replacements.get(self._weigh_replacements), rows)

    def _weigh_replacements(self) -> Array:
        rows = self.background[:]
        by_column = rows.tocsc() if sparse.issparse(rows) else rows
        return self.forked.weigh_replacements(by_column, self.weights)

    def _weigh_rows(self, workers: Workers) -> tuple[Array, Array, Array]:
        blocks = batches(len(self.weights), MAX_BATCH_ROWS // 8)  # The sums must ignore n_jobs.
        items = ((self.background[block], self.weights[block]) for block in blocks)
        parts = workers.map(partial(_weigh, self.forked), items, len(blocks), label="Background")
        arriving, own = next(parts)
        for more_arriving, more_own in parts:
            arriving, own = arriving + more_arriving, own + more_own
        return arriving, own, self.forked.mean_output(own)


def _weigh(forked: ForkedEnsemble, item: tuple[Rows, Array]) -> tuple[Array, Array]:
    return forked.weigh_rows(*item)


def _with_exact_sums(ensemble: Ensemble) -> Ensemble:
    """Round the leaves to the last bit of their largest sum, so that sums ignore their order.

    Rows that land on the same leaves then tie exactly, which scores such as the AUC rely on.
    """
    nodes = ensemble.nodes
    if not ensemble.n_trees:
        return ensemble
    largest = np.maximum.reduceat(np.abs(nodes.value), nodes.roots[:-1])
    bound = np.abs(ensemble.intercept)
    np.add.at(bound, nodes.first_output[:, None] + np.arange(largest.shape[1]), largest)
    unit = 4 * np.spacing(bound)
    of_leaves = unit
    if largest.shape[1] < len(unit):
        first = np.repeat(nodes.first_output, np.diff(nodes.roots))
        of_leaves = unit[first[:, None] + np.arange(largest.shape[1])]
    value = np.rint(nodes.value / of_leaves) * of_leaves
    intercept = np.rint(ensemble.intercept / unit) * unit
    return replace(ensemble, nodes=nodes._replace(value=value), intercept=intercept)
