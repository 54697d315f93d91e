"""Overwriting columns in a tree ensemble."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from sklearn_xai._models.overwriting.base import MAX_COMPARED_COLUMNS
from sklearn_xai._parallel import stop_if_abandoned
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.nodes import MOST_SWEPT_NODES
from sklearn_xai._trees.overwriting.dependence import ForkedEnsemble
from sklearn_xai._trees.overwriting.swaps import swap_changes
from sklearn_xai._typing import Array, Rows

_MOST_PREDICTED_SWAPS = 6


@dataclass(frozen=True)
class TreeCore:
    core: Ensemble
    name = "tree"

    def crossing(self, donors: Rows, player_of: Array) -> Callable[[Rows], Array]:
        forked = ForkedEnsemble(self.core, player_of, 1)
        return partial(forked.crossed, runs=forked.runs(donors, 0))

    def swap_changes(self, rows: Rows, player_of: Array, donors: Array) -> Array:
        are_few = donors.shape[0] * donors.shape[1] <= _MOST_PREDICTED_SWAPS
        are_small = np.diff(self.core.nodes.roots).max(initial=0) <= MOST_SWEPT_NODES
        if are_few and are_small and not sparse.issparse(rows):
            return self._predicted_changes(rows, player_of, donors)
        return swap_changes(self.core, rows, player_of, donors)

    def _predicted_changes(self, rows: Array, player_of: Array, donors: Array) -> Array:
        """Small trees predict so quickly that a few swaps would not repay a shared walk."""
        out = np.empty((*donors.shape, self.core.n_outputs))
        for player, draws in enumerate(donors):
            columns, changed = np.flatnonzero(player_of == player), np.array(rows, order="F")
            for draw, chosen in enumerate(draws):
                stop_if_abandoned()
                changed[:, columns] = rows[np.ix_(chosen, columns)]
                out[player, draw] = self.core.predict(changed)
        return np.subtract(out, self.core.predict(rows), out=out)

    def keys(self, donors: Rows, columns: Array) -> list[Array]:
        """Numbers between the same two thresholds are alike."""
        nodes, keys = self.core.nodes, []
        features = np.flatnonzero(np.isin(self.core.used_columns, columns))
        if len(features) > MAX_COMPARED_COLUMNS:
            return [np.arange(donors.shape[0])]
        for feature in features:
            one = replace(self.core, used_columns=self.core.used_columns[[feature]])
            values, splits = one.columns(donors)[0], np.flatnonzero(nodes.feature == feature)
            has_levels = (nodes.category_start[splits + 1] > nodes.category_start[splits]).any()
            cuts = np.append(values if has_levels else nodes.threshold[splits], np.inf)
            keys.append(np.searchsorted(np.unique(cuts), values))
        return keys


def with_exact_sums(ensemble: Ensemble) -> Ensemble:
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
