"""What the cores share whose output moves with every change of a value."""

from typing import Any

import numpy as np
from scipy import sparse

from sklearn_xai._data.validation import as_table
from sklearn_xai._models.linear import dense
from sklearn_xai._models.overwriting.base import value_keys
from sklearn_xai._parallel import stop_if_abandoned
from sklearn_xai._typing import Array, Rows

MAX_CANCELLED = 1e6
"""Taking a larger term out of a sum would leave too few digits of the rest."""
_MAX_DENSE_COLUMNS = 4
_BUILT_CELLS = 2**20


class SmoothCore:
    def keys(self, donors: Rows, columns: Array) -> list[Array]:
        return value_keys(as_table(donors), columns.tolist())


def slices(count: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, count, step)]


def predict_swaps(core: Any, rows: Rows, player_of: Array, donors: Array, chosen: Array) -> Array:
    """The output (m, n_outputs) of the swaps in a mask like `donors`, from rows built outright."""
    (players, _, first), second = np.nonzero(chosen), donors[chosen]
    table, kept = as_table(rows), player_of != np.arange(len(donors))[:, None]
    out = np.empty((len(first), len(core.intercept)))
    for block in slices(len(out), _BUILT_CELLS // len(player_of) + 1):
        stop_if_abandoned()
        built = table.swap(first[block], second[block], kept, players[block])
        out[block] = core.predict(built.native)
    return out


def product_with(rows: Rows, weights: Array, is_chosen: Array) -> Array:
    columns = np.flatnonzero(is_chosen)
    return rows[:, columns].dot(weights[columns])  # `@` is slow on a single column.


def by_player(rows: Rows, player_of: Array, n_players: int) -> list[tuple[Array, Rows]]:
    """Each player's columns and their values. A sparse matrix is searched once for all."""
    wanted = np.flatnonzero(player_of >= 0)
    places = [np.flatnonzero(player_of[wanted] == player) for player in range(n_players)]
    if not sparse.issparse(rows):
        return [(wanted[at], np.ascontiguousarray(rows[:, wanted[at]])) for at in places]
    stored = rows[:, wanted].tocsc()
    parts = (stored[:, at] for at in places)
    values = (dense(x) if x.shape[1] <= _MAX_DENSE_COLUMNS else x.tocsr() for x in parts)
    return [(wanted[at], part) for at, part in zip(places, values, strict=True)]
