"""The "marginal" game on sparse rows, at a cost that follows their entries and not their width."""

from typing import Any

import numpy as np

from sklearn_xai._compile import kernel
from sklearn_xai._data.arrays import SparseTable
from sklearn_xai._data.players import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap_routes.base import Problem
from sklearn_xai._models.mixing import Mixer
from sklearn_xai._shapley.game import Game
from sklearn_xai._typing import Array


@kernel
def _choose_entries(
    starts: Array,
    slots: Array,
    is_own: Array,
    games: Array,
    coalitions: Array,
    chosen: Array,
    ends: Array,
) -> None:
    count = 0
    for row, game in enumerate(games):
        for entry in range(starts[game], starts[game + 1]):
            chosen[count] = entry
            count += (slots[entry] < 0 or coalitions[row, slots[entry]]) == is_own[entry]
        ends[row + 1] = count


class SparseGame(Game):
    """Lists the entries of each pair of a row and a background row. A coalition picks among them.

    An entry's *slot* is its player's rank among the pair's active ones, or -1.
    """

    def __init__(
        self, problem: Problem, mixer: Mixer, background: Table, empty: Any, rows: Table
    ) -> None:
        self.weights, self.empty = problem.background.weights, empty
        self.n_rows, self.n_players = len(rows), len(problem.players)
        self._mixer = mixer
        self._pool = pool = background.stack(background.conform(mixer.encode(rows))).native

        own, others = np.divmod(np.arange(len(rows) * len(background)), len(background))
        sides = pool[own + len(background)].tocoo(), pool[others].tocoo()
        games, columns, values = (
            np.concatenate([getattr(side, name) for side in sides])
            for name in ("row", "col", "data")
        )
        order = np.lexsort((columns, games))
        games, self._columns, self._values = games[order], columns[order], values[order]
        self._is_own = order < sides[0].nnz
        self._starts = np.searchsorted(games, np.arange(len(own) + 1))
        self._find_slots(games, problem.players.of_column[mixer.sources][self._columns])

    def _find_slots(self, games: Array, players: Array) -> None:
        codes = np.unique(self._values, return_inverse=True)[1]
        is_repeat = (np.diff([games, self._columns, codes]) == 0).all(axis=0)
        differs = players != SKIPPED
        differs[1:] &= ~is_repeat
        differs[:-1] &= ~is_repeat
        keys = games[differs].astype(np.int64) * self.n_players + players[differs]
        self._active, places = np.unique(keys, return_inverse=True)
        firsts = np.searchsorted(self._active, np.arange(len(self._starts)) * self.n_players)
        self._slots = np.full(len(games), -1)
        self._slots[differs] = places - firsts[games[differs]]
        self.n_slots = max(int(np.diff(firsts).max()), 1)

    def active(self, row: int) -> Array:
        active = np.zeros((len(self.weights), self.n_players), dtype=bool)
        start, stop = np.searchsorted(self._active, [row * active.size, (row + 1) * active.size])
        active.flat[self._active[start:stop] % active.size] = True
        return active

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        games, most = rows * len(self.weights) + references, int(np.diff(self._starts).max())

        def build(batch: slice) -> Table:
            ends = np.zeros(len(games[batch]) + 1, dtype=self._pool.indptr.dtype)
            chosen = np.empty(len(ends) * most, dtype=np.intp)
            listing = self._starts, self._slots, self._is_own
            _choose_entries(*listing, games[batch], coalitions[batch], chosen, ends)
            entries = self._values[chosen[: ends[-1]]], self._columns[chosen[: ends[-1]]], ends
            return SparseTable(type(self._pool)(entries, (len(ends) - 1, self._pool.shape[1])))

        return self._mixer.predict(len(games), build, most + 1)


def most_active(background: Table) -> int:
    """In how many columns two sparse rows like these can differ."""
    return 2 * int(np.diff(background.native.indptr).max())
