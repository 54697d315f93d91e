"""Predicting rows that mix the values of other rows, in cache-sized batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.players import expand_coalitions
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._models.batches import MAX_BATCH_ROWS
from sklearn_xai._models.columnwise import trace_steps
from sklearn_xai._models.response import Response
from sklearn_xai._models.wrappers import Chain, unwrap
from sklearn_xai._parallel import Workers, stop_if_abandoned
from sklearn_xai._typing import Array

_TRIAL_ROWS = 128
_MAX_BATCH_CELLS = 2**22
_CELLS_PER_ENTRY = 8  # A sparse entry has its place too, and is copied several times.


@dataclass(frozen=True)
class Mixer:
    """A response, split at the last point where each column still has a single source.

    Mixing commutes with column-wise preprocessing. So rows are encoded once, mixed afterwards,
    and only the rest of a pipeline sees the many mixed rows.
    """

    encoder: Chain
    sources: Array
    """For each encoded column, its input column."""
    response: Response
    """Takes encoded rows."""
    call_rows: int
    """How many rows make a good call to the model, if they are narrow."""

    @classmethod
    def of(cls, response: Response, table: Table) -> Self:
        """`table` holds rows on which a shortcut is checked."""
        steps, predictor = unwrap(response.model)
        count, sources = trace_steps(steps, table.n_columns)
        if count:
            rows = trial_rows(table)
            encoder, rest = Chain(steps[:count]), response.after_steps(count)
            encoded = as_table(encoder(rows.native))
            agrees = np.allclose(rest(encoded.native), response(rows.native), 1e-6, 0)
            if agrees and encoded.n_columns == len(sources):
                return cls(encoder, sources, rest, _call_rows(encoded, steps[count:], predictor))
        return cls.whole(response, table)

    @classmethod
    def whole(cls, response: Response, table: Table) -> Self:
        """Without the shortcut, for methods that predict fewer rows than they would encode."""
        call_rows = _call_rows(table, *unwrap(response.model))
        return cls(Chain([]), np.arange(table.n_columns), response, call_rows)

    def encode(self, table: Table) -> Table:
        return as_table(self.encoder(table.native)) if self.encoder.steps else table

    def predict(
        self, n_rows: int, build: Callable[[slice], Table], cells_per_row: int | None = None
    ) -> Array:
        """The response (n_rows, K) of encoded rows that `build` makes one batch at a time.

        `cells_per_row` is the room that it takes for a row: by default, a cell for each column.
        """
        out = np.empty((n_rows, self.response.n_outputs))
        step = self._batch_size(cells_per_row or len(self.sources))
        for start in range(0, n_rows, step):
            stop_if_abandoned()
            batch = slice(start, min(start + step, n_rows))
            out[batch] = self.response(build(batch).native)
        return out

    def predict_overwritten(
        self, rows: Table, columns: list[int], source: Table, donors: Array
    ) -> Array:
        """The response (r, n, K) of encoded row i with `columns` from row `donors[k, i]`.

        The other columns are laid out once, for all batches.
        """
        out = np.empty((*donors.shape, self.response.n_outputs))
        size, serial = self._batch_size(room_per_row(rows)), Workers(1)
        for block in serial.blocks(len(rows), size):
            part = rows.take(block)
            copies = cache(part.repeated)
            for draws in serial.blocks(len(donors), size // len(part)):
                stop_if_abandoned()
                chosen = donors[draws, block]
                batch = copies(len(chosen)).overwritten(columns, source, chosen.ravel())
                out[draws, block] = self.response(batch.native).reshape(*chosen.shape, -1)
        return out

    def predict_mixed(
        self, pool: Table, first: Array, second: Array, coalitions: Array, player_of_column: Array
    ) -> Array:
        """The response (m, K) of m rows mixed from the encoded `pool`.

        Row i has the values of row `first[i]` for the players in `coalitions[i]` and for
        skipped columns, and those of row `second[i]` for the others.
        """
        players = player_of_column[self.sources]

        def build(batch: slice) -> Table:
            from_first = expand_coalitions(coalitions[batch], players)
            return pool.mix(first[batch], second[batch], from_first)

        return self.predict(len(first), build)

    def _batch_size(self, cells_per_row: int) -> int:
        return min(max(_MAX_BATCH_CELLS // cells_per_row, 64), self.call_rows)


def room_per_row(table: Table) -> int:
    """About how many cells it takes to build a row like a table's own."""
    return min(table.n_columns, _CELLS_PER_ENTRY * table.cells_per_row)


def trial_rows(table: Table) -> Table:
    """Some real rows, and as many mixed from them, on which to compare two ways to predict."""
    rng = np.random.default_rng(0)
    n_rows = min(_TRIAL_ROWS, max(_MAX_BATCH_CELLS // table.n_columns, 2))
    real = table.take(rng.permutation(len(table))[:n_rows])
    own = np.tile(np.arange(len(real)), (2, 1))  # A row mixed with itself stays as it is.
    first, second = np.hstack([own, rng.integers(len(real), size=(2, n_rows))])
    return real.mix(first, second, rng.integers(2, size=(len(first), table.n_columns), dtype=bool))


def _call_rows(table: Table, steps: list[Any], predictor: Any) -> int:
    """Few enough for the cache where a call costs little, else enough to hide its cost."""
    if steps or hasattr(predictor, "estimators_"):
        return MAX_BATCH_ROWS
    return 2**12 if isinstance(table, DenseTable) else 2**14
