"""The marginal game: absent players take the values of a background row, which is the reference."""

from collections.abc import Callable

import numpy as np

from sklearn_xai._shapley.game import Game
from sklearn_xai._utils.types import Array


class MarginalGame(Game):
    """The games of the last rows of a pool, whose first rows are the background.

    `codes` are equal where two rows of the pool act alike in a column. `predict(first, second,
    coalitions)` gives the value of rows that mix two rows of the pool.
    """

    def __init__(
        self,
        codes: Array,
        player_of_column: Array,
        weights: Array,
        n_players: int,
        empty: Array | None,
        predict: Callable[[Array, Array, Array], Array],
    ) -> None:
        self.weights, self.empty, self.n_players = weights, empty, n_players
        self.n_rows = len(codes) - len(weights)
        self._codes, self._player_of_column, self._predict = codes, player_of_column, predict

    def active(self, row: int) -> Array:
        """A player with the same values in the row and in a reference is skipped for that pair."""
        n_references = len(self.weights)
        differs = self._codes[:n_references] != self._codes[n_references + row]
        references, columns = np.nonzero(differs)
        active = np.zeros((n_references, self.n_players + 1), dtype=bool)
        active[references, self._player_of_column[columns]] = True
        return active[:, :-1]

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        return self._predict(rows + len(self.weights), references, coalitions)
