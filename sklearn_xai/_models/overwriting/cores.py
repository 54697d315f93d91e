"""Overwriting columns in each kind of term: trees, linear and radial.

`player_of` gives each encoded column's player, or -1. Results are in the core's own outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from sklearn_xai._data.validation import as_table
from sklearn_xai._models.linear import Linear, dense
from sklearn_xai._models.overwriting.base import value_keys
from sklearn_xai._models.radial import Radial
from sklearn_xai._parallel import stop_if_abandoned
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.overwriting.dependence import ForkedEnsemble
from sklearn_xai._trees.overwriting.swaps import swap_changes
from sklearn_xai._typing import Array, Rows

_RADIAL_CELLS = 2**16


@dataclass(frozen=True)
class TreeCore:
    core: Ensemble
    name = "tree"

    def crossing(self, donors: Rows, player_of: Array) -> Callable[[Rows], Array]:
        forked = ForkedEnsemble(self.core, player_of, 1)
        return partial(forked.crossed, runs=forked.runs(donors, 0))

    def swap_changes(self, rows: Rows, player_of: Array, donors: Array) -> Array:
        return swap_changes(self.core, rows, player_of, donors)

    def keys(self, donors: Rows, columns: Array) -> list[Array]:
        """Numbers between the same two thresholds are alike."""
        nodes, keys = self.core.nodes, []
        for feature in np.flatnonzero(np.isin(self.core.used_columns, columns)):
            one = replace(self.core, used_columns=self.core.used_columns[[feature]])
            values, splits = one.columns(donors)[0], np.flatnonzero(nodes.feature == feature)
            has_levels = (nodes.category_start[splits + 1] > nodes.category_start[splits]).any()
            cuts = np.append(values if has_levels else nodes.threshold[splits], np.inf)
            keys.append(np.searchsorted(np.unique(cuts), values))
        return keys


@dataclass(frozen=True)
class _SmoothCore:
    def keys(self, donors: Rows, columns: Array) -> list[Array]:
        return value_keys(as_table(donors), columns)


@dataclass(frozen=True)
class LinearCore(_SmoothCore):
    core: Linear
    name = "linear"

    def effect(self, rows: Rows, is_player: Array) -> Array:
        """What one player's columns add, (n, n_outputs)."""
        return rows[:, np.flatnonzero(is_player)] @ self.core.coefficients[is_player]

    def effects(self, rows: Rows, player_of: Array, n_players: int) -> Array:
        """The same for all players, (n, p, n_outputs)."""
        columns = np.flatnonzero(player_of >= 0)
        shape = (len(player_of), n_players)
        parts = [
            dense(rows @ sparse.csr_array((weights, (columns, player_of[columns])), shape=shape))
            for weights in self.core.coefficients[columns].T
        ]
        return np.stack(parts, axis=-1)

    def crossing(self, donors: Rows, player_of: Array) -> Callable[[Rows], Array]:
        return partial(self._crossed, self.effect(donors, player_of == 0), player_of != 0)

    def _crossed(self, of_donors: Array, is_kept: Array, rows: Rows) -> Array:
        return (self.effect(rows, is_kept) + self.core.intercept)[:, None] + of_donors

    def swap_changes(self, rows: Rows, player_of: Array, donors: Array) -> Array:
        out = np.empty((*donors.shape, len(self.core.intercept)))
        for player, chosen in enumerate(donors):
            effect = self.effect(rows, player_of == player)
            np.subtract(effect.take(chosen, axis=0), effect, out=out[player])
        return out


@dataclass(frozen=True)
class RadialCore(_SmoothCore):
    """The kernel is the product of the player's part and the rest's."""

    core: Radial
    name = "product_kernel"

    def _exponent(self, rows: Rows, columns: Array | slice) -> Array:
        distances = cdist(dense(rows[:, columns]), self.core.centres[:, columns], "sqeuclidean")
        return np.multiply(distances, -self.core.gamma, out=distances)

    def _blocks(self, n_rows: int) -> list[slice]:
        step = _RADIAL_CELLS // (len(self.core.centres) + 1) + 8
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def crossing(self, donors: Rows, player_of: Array) -> Callable[[Rows], Array]:
        of_donors = np.exp(self._exponent(donors, np.flatnonzero(player_of == 0)))
        return partial(self._crossed, of_donors, np.flatnonzero(player_of != 0))

    def _crossed(self, of_donors: Array, kept: Array, rows: Rows) -> Array:
        out = np.empty((rows.shape[0], len(of_donors), len(self.core.intercept)))
        for block in self._blocks(len(out)):
            rest = np.exp(self._exponent(rows[block], kept))
            for k, coefficients in enumerate(self.core.coefficients.T):
                out[block, :, k] = (rest * coefficients) @ of_donors.T
        return out + self.core.intercept

    def swap_changes(self, rows: Rows, player_of: Array, donors: Array) -> Array:
        out = np.empty((*donors.shape, len(self.core.intercept)))
        players = [np.flatnonzero(player_of == player) for player in range(len(donors))]
        for block in self._blocks(rows.shape[0]):
            stop_if_abandoned()
            whole = self._exponent(rows[block], slice(None))
            before = np.exp(whole)
            for player, columns in enumerate(players):
                own = self._exponent(rows[block], columns)
                for draw, chosen in enumerate(donors[player, :, block]):
                    after = np.exp(self._exponent(rows[chosen], columns) - own + whole)
                    out[player, draw, block] = (after - before) @ self.core.coefficients
        return out


Core = TreeCore | LinearCore | RadialCore


def wrap_core(core: Ensemble | Linear | Radial) -> Core:
    if isinstance(core, Ensemble):
        return TreeCore(with_exact_sums(core))
    return LinearCore(core) if isinstance(core, Linear) else RadialCore(core)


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
