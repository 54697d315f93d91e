"""Predicting rows that mix the values of other rows, in cache-sized batches."""

from collections.abc import Callable
from dataclasses import dataclass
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
from sklearn_xai._parallel import stop_if_abandoned
from sklearn_xai._typing import Array

_TRIAL_ROWS = 128
_MAX_BATCH_CELLS = 2**22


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
    batch_size: int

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
                return cls(encoder, sources, rest, _batch_size(encoded, steps[count:], predictor))
        return cls.whole(response, table)

    @classmethod
    def whole(cls, response: Response, table: Table) -> Self:
        """Without the shortcut, for methods that predict fewer rows than they would encode."""
        batch_size = _batch_size(table, *unwrap(response.model))
        return cls(Chain([]), np.arange(table.n_columns), response, batch_size)

    def encode(self, table: Table) -> Table:
        return as_table(self.encoder(table.native)) if self.encoder.steps else table

    def predict(self, n_rows: int, build: Callable[[slice], Table]) -> Array:
        """The response (n_rows, K) of encoded rows that `build` makes one batch at a time."""
        out = np.empty((n_rows, self.response.n_outputs))
        for start in range(0, n_rows, self.batch_size):
            stop_if_abandoned()
            batch = slice(start, min(start + self.batch_size, n_rows))
            out[batch] = self.response(build(batch).native)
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


def trial_rows(table: Table) -> Table:
    """Some real rows, and as many mixed from them, on which to compare two ways to predict."""
    rng = np.random.default_rng(0)
    n_rows = min(_TRIAL_ROWS, max(_MAX_BATCH_CELLS // table.n_columns, 2))
    real = table.take(rng.permutation(len(table))[:n_rows])
    first, second = rng.integers(len(real), size=(2, n_rows))
    return real.stack(real.mix(first, second, rng.random((n_rows, table.n_columns)) < 0.5))


def _batch_size(table: Table, steps: list[Any], predictor: Any) -> int:
    """Small enough for the cache where a call costs little, else large enough to hide its cost."""
    is_plain = not steps and not hasattr(predictor, "estimators_")
    is_cheap = is_plain and isinstance(table, DenseTable)
    return int(
        np.clip(_MAX_BATCH_CELLS // table.n_columns, 64, 2048 if is_cheap else MAX_BATCH_ROWS)
    )
