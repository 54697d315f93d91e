"""A response on rows in which some columns are overwritten with those of other rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._models.mixing import Mixer, room_per_row
from sklearn_xai._typing import Array

MAX_COMPARED_COLUMNS = 64
_MAX_SWAPPED_PLAYERS = 64
_MANY_ROWS = 2048
_MOST = 0.8

Encoded = Any
"""Rows as an overwriter's `encode` gives them. They have `len` and `take`."""


class Overwriter(ABC):
    """Columns are always positions in the model's input."""

    cells_per_task: int
    """About how many predictions take a fraction of a second."""
    swaps_per_task: int
    """The same for `swapped`, whose players may share work."""
    calls_model: bool
    name: str

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @property
    def has_cheap_means(self) -> bool:
        """Whether averages cost rows plus donors, and not their product."""
        return False

    @abstractmethod
    def encode(self, table: Table) -> Encoded:
        """Do once what does not depend on the overwriting."""

    @abstractmethod
    def predict(self, rows: Encoded) -> Array:
        """The response (n, K) of the rows as they are."""

    @abstractmethod
    def crossing(self, donors: Encoded, columns: Sequence[int]) -> Callable[[Encoded], Array]:
        """From rows to their response (n, n_donors, K) with `columns` from each donor."""

    @abstractmethod
    def swapped(
        self, rows: Encoded, predictions: Array, players: Sequence[Sequence[int]], donors: Array
    ) -> Array:
        """The response (p, r, n, K) of row i with the columns `players[j]` of `donors[j, k, i]`.

        `predictions` are those of `predict`.
        """

    @abstractmethod
    def keys(self, donors: Encoded, columns: Sequence[int]) -> list[Array]:
        """Non-negative integers per donor, all equal only where the model sees no difference."""

    def players_per_task(self, n_rows: int) -> int:
        """How many players to give `swapped` at once, if each makes `n_rows` new rows."""
        return int(np.clip(self.swaps_per_task // n_rows, 1, _MAX_SWAPPED_PLAYERS))

    def distinct(self, donors: Encoded, columns: Sequence[int]) -> tuple[Array, Array]:
        """One donor of each kind, and each donor's kind."""
        kinds = np.zeros(len(donors), dtype=np.intp)
        for key in self.keys(donors, columns):
            kinds = np.unique(kinds * (key.max() + 1) + key, return_inverse=True)[1]
        return np.unique(kinds, return_index=True)[1], kinds


@dataclass(frozen=True)
class ModelOverwriter(Overwriter):
    """Builds the rows and asks the model."""

    mixer: Mixer
    cells_per_task = 2**17
    swaps_per_task = 2**15
    calls_model = True
    name = "brute"

    @property
    def n_outputs(self) -> int:
        return self.mixer.response.n_outputs

    def encode(self, table: Table) -> Table:
        return self.mixer.encode(table)

    def predict(self, rows: Table) -> Array:
        return self.mixer.predict(len(rows), rows.take, room_per_row(rows))

    def crossing(self, donors: Table, columns: Sequence[int]) -> Callable[[Table], Array]:
        return partial(self._crossed, donors, self._encoded(columns))

    def _crossed(self, donors: Table, columns: list[int], rows: Table) -> Array:
        each = np.broadcast_to(np.arange(len(donors))[:, None], (len(donors), len(rows)))
        return self.mixer.predict_overwritten(rows, columns, donors, each).swapaxes(0, 1)

    def swapped(
        self, rows: Table, predictions: Array, players: Sequence[Sequence[int]], donors: Array
    ) -> Array:
        labels, changes = label_columns(self.mixer.sources, players), np.zeros(donors.shape, bool)
        out = np.empty((*donors.shape, predictions.shape[1]))
        for player, chosen in enumerate(donors):
            columns = np.flatnonzero(labels == player).tolist()
            for key in value_keys(rows, columns):
                changes[player] |= key.take(chosen) != key
            if len(rows) >= _MANY_ROWS and changes[player].mean() > _MOST:
                changes[player] = False  # Overwriting columns is quicker than picking rows.
                out[player] = self.mixer.predict_overwritten(rows, columns, rows, chosen)
            else:
                out[player] = predictions
        (masks, _, first), second = np.nonzero(changes), donors[changes]
        kept = labels != np.arange(len(players))[:, None]

        def build(batch: slice) -> Table:
            return rows.swap(first[batch], second[batch], kept, masks[batch])

        out[changes] = self.mixer.predict(len(first), build, room_per_row(rows))
        return out

    def keys(self, donors: Table, columns: Sequence[int]) -> list[Array]:
        return value_keys(donors, self._encoded(columns))

    def _encoded(self, columns: Sequence[int]) -> list[int]:
        return np.flatnonzero(np.isin(self.mixer.sources, columns)).tolist()


def value_keys(table: Table, columns: list[int]) -> list[Array]:
    if len(columns) > MAX_COMPARED_COLUMNS:
        return [np.arange(len(table))]
    return [table.codes(column) for column in columns]


def label_columns(sources: Array, players: Sequence[Sequence[int]]) -> Array:
    """For each encoded column, the player that holds its source, or -1."""
    player_of = np.full(max(sources.max(initial=0), *map(max, players)) + 1, -1, dtype=np.intp)
    for player, columns in enumerate(players):
        player_of[list(columns)] = player
    return player_of[sources]
