"""Overwriting columns in quadratic forms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from sklearn_xai._models.overwriting.cores.smooth import SmoothCore, by_player, slices
from sklearn_xai._models.quadratic import Quadratic, half_squares
from sklearn_xai._parallel import stop_if_abandoned
from sklearn_xai._typing import Array


@dataclass(frozen=True)
class QuadraticCore(SmoothCore):
    """A move of the player's columns adds a term in the gradient and one in the curvature."""

    core: Quadratic
    name = "quadratic"

    def crossing(self, donors: Array, player_of: Array) -> Callable[[Array], Array]:
        columns = np.flatnonzero(player_of == 0)
        origin = self.core.centre[columns]
        return partial(self._crossed, columns, origin, donors[:, columns] - origin)

    def _crossed(self, columns: Array, origin: Array, moves: Array, rows: Array) -> Array:
        whiteners, rows = self.core.whiteners[:, columns], rows.copy()
        rows[:, columns] = origin
        curvature = half_squares(moves @ whiteners).T
        out = np.empty((len(rows), *curvature.shape))
        for block in slices(len(rows), self.core.block_size):
            whitened = self.core.whiten(rows[block])
            slopes = (whitened @ whiteners.swapaxes(1, 2)).transpose(1, 2, 0)
            at_origin = self.core.intercept - half_squares(whitened).T
            terms = np.concatenate([-slopes, at_origin[:, None]], axis=1)
            np.matmul(np.column_stack([moves, np.ones(len(moves))]), terms, out=out[block])
        return np.subtract(out, curvature, out=out)

    def swap_changes(self, rows: Array, player_of: Array, donors: Array) -> Array:
        out = np.empty((*donors.shape, len(self.core.intercept)))
        players = by_player(rows, player_of, len(donors))
        for block in slices(len(rows), self.core.block_size):
            stop_if_abandoned()
            whitened = self.core.whiten(rows[block])
            for player, (columns, values) in enumerate(players):
                whiteners = self.core.whiteners[:, columns].swapaxes(1, 2)
                curvature = whiteners.swapaxes(1, 2) @ whiteners
                moves = values.take(donors[player, :, block], axis=0) - values[block]
                slopes = np.tensordot(curvature / -2, moves, ([2], [2]))  # (K, m, r, n), midway.
                slopes -= (whitened @ whiteners).swapaxes(1, 2)[:, :, None]
                out[player, :, block] = np.einsum("kirn,rni->krn", slopes, moves).transpose(1, 2, 0)
        return out
