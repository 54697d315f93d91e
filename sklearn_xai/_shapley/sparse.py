"""The "marginal" game on sparse rows, at a cost that follows their entries and not their width."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_xai._data.arrays import SparseTable
from sklearn_xai._data.groups import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._shapley.game import Game
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.types import Array


class _Pool(NamedTuple):
    """The entries of the background rows and then of the explained ones, by ascending column."""

    starts: Array
    columns: Array
    codes: Array
    """The same only where the values are."""
    players: Array
    n_references: int


@helper
def _list_entries(pool: _Pool, game: int, listing: Array) -> int:
    """Merge a game's two rows into `listing`, (2, room): each entry, and who decides on it.

    Where the rows agree or the column is skipped, only the explained row's entry is listed, and
    its player is `SKIPPED`.
    """
    row, reference = pool.n_references + game // pool.n_references, game % pool.n_references
    own, own_end = pool.starts[row], pool.starts[row + 1]
    other, other_end = pool.starts[reference], pool.starts[reference + 1]
    count = 0
    while own < own_end or other < other_end:
        has_both = own < own_end and other < other_end
        gap = pool.columns[own] - pool.columns[other] if has_both else 1 - 2 * (own < own_end)
        agrees = gap == 0 and pool.codes[own] == pool.codes[other]
        is_own = gap <= 0
        entry = own if is_own else other
        listing[0, count], listing[1, count] = entry, SKIPPED if agrees else pool.players[entry]
        count += is_own or pool.players[entry] != SKIPPED
        own += is_own
        other += agrees or not is_own
    return count


@kernel
def _mark_active(pool: _Pool, row: int, listing: Array, active: Array) -> None:
    for reference in range(pool.n_references):
        for at in range(_list_entries(pool, row * pool.n_references + reference, listing)):
            if listing[1, at] != SKIPPED:
                active[reference, listing[1, at]] = True


@kernel
def _choose_entries(
    pool: _Pool,
    firsts: Array,
    active: Array,
    games: Array,
    coalitions: Array,
    slot_of: Array,
    listing: Array,
    chosen: Array,
    ends: Array,
) -> None:
    """A game's coalitions come in runs, so its entries are listed once for each run."""
    count, n_listed, first_own = 0, 0, pool.starts[pool.n_references]
    entries, slots = listing[0], listing[1]
    for row, game in enumerate(games):
        if row == 0 or game != games[row - 1]:
            for slot in range(firsts[game + 1] - firsts[game]):
                slot_of[active[firsts[game] + slot]] = slot
            n_listed = _list_entries(pool, game, listing)
            for at in range(n_listed):
                slots[at] = -1 if slots[at] == SKIPPED else slot_of[slots[at]]
        for at in range(n_listed):
            chosen[count] = entries[at]
            count += (slots[at] < 0 or coalitions[row, slots[at]]) == (entries[at] >= first_own)
        ends[row + 1] = count


class SparseGame(Game):
    """A coalition picks among the entries of a row and a background row.

    A player's *slot* is its rank among the pair's active ones.
    """

    def __init__(
        self,
        table: Table,
        weights: Array,
        player_of_column: Array,
        n_players: int,
        empty: Array | None,
        predict: Callable[[int, Callable[[slice], Table], Table], Array],
    ) -> None:
        """`table` holds the background, and then the explained rows."""
        self.weights, self.empty, self.n_players = weights, empty, n_players
        self.n_rows, n_references = len(table) - len(weights), len(weights)
        self._table, self._predict, matrix = table, predict, table.native
        codes = np.unique(matrix.data, return_inverse=True)[1]
        players = player_of_column[matrix.indices]
        self._pool = _Pool(matrix.indptr, matrix.indices, codes, players, n_references)
        sizes = np.diff(matrix.indptr)
        self._room = 1 + int(sizes[:n_references].max()) + int(sizes[n_references:].max())

        found = [
            np.divmod(np.flatnonzero(self.active(i)), self.n_players) for i in range(self.n_rows)
        ]
        counts = np.concatenate([np.bincount(each, minlength=n_references) for each, _ in found])
        self._active = np.concatenate([active for _, active in found])
        self._firsts = np.append(0, np.cumsum(counts))
        self.n_slots = max(int(counts.max()), 1)

    def active(self, row: int) -> Array:
        active = np.zeros((len(self.weights), self.n_players), dtype=bool)
        _mark_active(self._pool, row, np.empty((2, self._room), dtype=np.intp), active)
        return active

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        games, matrix = rows * len(self.weights) + references, self._table.native
        scratch = np.empty(self.n_players, dtype=np.intp), np.empty((2, self._room), dtype=np.intp)

        def build(batch: slice) -> Table:
            ends = np.zeros(len(games[batch]) + 1, dtype=matrix.indptr.dtype)
            chosen = np.empty(len(ends) * self._room, dtype=np.intp)
            known = self._pool, self._firsts, self._active
            _choose_entries(*known, games[batch], coalitions[batch], *scratch, chosen, ends)
            entries = matrix.data[chosen[: ends[-1]]], matrix.indices[chosen[: ends[-1]]], ends
            return SparseTable(type(matrix)(entries, (len(ends) - 1, matrix.shape[1])))

        return self._predict(len(games), build, self._table)


def most_active(background: Table) -> int:
    """In how many columns two sparse rows like these can differ."""
    return 2 * int(np.diff(background.native.indptr).max())
