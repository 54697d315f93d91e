"""Overwriting columns in a sum of RBF kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_xai._models.linear import dense
from sklearn_xai._models.overwriting.cores.smooth import MAX_CANCELLED, SmoothCore, slices
from sklearn_xai._models.radial import Radial
from sklearn_xai._parallel import stop_if_abandoned
from sklearn_xai._typing import Array, Rows

_RADIAL_CELLS = 2**16


@dataclass(frozen=True)
class RadialCore(SmoothCore):
    """The kernel is the product of the player's part and the rest's."""

    core: Radial
    name = "product_kernel"

    def _exponent(self, rows: Rows, columns: Array | slice) -> Array:
        distances = cdist(dense(rows[:, columns]), self.core.centres[:, columns], "sqeuclidean")
        return np.multiply(distances, -self.core.gamma, out=distances)

    def _blocks(self, n_rows: int) -> list[slice]:
        return slices(n_rows, _RADIAL_CELLS // max(self.core.centres.shape) + 8)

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
            before, is_extreme = np.exp(whole), whole.min(initial=0) < -MAX_CANCELLED
            for player, columns in enumerate(players):
                if is_extreme:
                    rest = self._exponent(rows[block], np.flatnonzero(player_of != player))
                else:
                    rest = whole - self._exponent(rows[block], columns)
                for draw, chosen in enumerate(donors[player, :, block]):
                    after = np.exp(self._exponent(rows[chosen], columns) + rest)
                    out[player, draw, block] = (after - before) @ self.core.coefficients
        return out
