"""Overwriting columns in a linear term."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from sklearn_xai._models.linear import Linear, dense
from sklearn_xai._models.overwriting.cores.smooth import SmoothCore, by_player, product_with
from sklearn_xai._typing import Array, Rows


@dataclass(frozen=True)
class LinearCore(SmoothCore):
    core: Linear
    name = "linear"

    def effect(self, rows: Rows, is_player: Array) -> Array:
        """What one player's columns add, (n, n_outputs)."""
        return product_with(rows, self.core.coefficients, is_player)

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
        rest = self.effect(rows, is_kept) + self.core.intercept
        by_output = np.add(rest.T[:, :, None], of_donors.T[:, None], order="C")  # Long rows.
        return by_output.transpose(1, 2, 0)

    def swap_changes(self, rows: Rows, player_of: Array, donors: Array) -> Array:
        out = np.empty((*donors.shape, len(self.core.intercept)))
        for player, (columns, values) in enumerate(by_player(rows, player_of, len(donors))):
            effect = values.dot(self.core.coefficients[columns])
            np.subtract(effect.take(donors[player], axis=0), effect, out=out[player])
        return out
