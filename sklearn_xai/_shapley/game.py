"""The interface between a value function and the Shapley solvers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from sklearn_xai._utils.types import Array


class Game(ABC):
    """The games of some rows. Each is a weighted mean of games against single *references*.

    A reference is a background row, or a random draw. Each gets coalitions of its own, so that
    their errors average out. A value function that does its own averaging has one reference.
    """

    n_rows: int
    n_players: int
    weights: Array
    """(n_references,), summing to one."""
    empty: Array | None = None
    """(n_references, K): the value of the empty coalition, if it is the same for all rows."""
    n_slots: int | None = None
    """If set, coalitions have this many columns: column j is a game's j-th active player."""

    @abstractmethod
    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        """The values (m, K) of m coalitions, bool (m, n_players), each in its own game.

        The full coalition's value must not depend on the reference.
        """

    def active(self, row: int) -> Array:
        """(n_references, n_players): False where a player is known to change nothing."""
        return np.ones((len(self.weights), self.n_players), dtype=bool)


class Solution(NamedTuple):
    """What a solver returns for n rows, p players and K outputs."""

    values: Array
    """(n, p, K), or (n, p, p, K) for interactions."""
    base_values: Array
    predictions: Array
    standard_errors: Array | None = None


def runs(rows: Array, references: Array) -> Array:
    """Where each run of coalitions in the same game starts, and where the last one ends."""
    changes = (rows[1:] != rows[:-1]) | (references[1:] != references[:-1])
    return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(rows)]])


def interaction_matrices(triangle: Array, n_players: int) -> Array:
    """Expand a lower triangle of pairs (n, cells, K) into interaction matrices (n, p, p, K).

    The triangle has the Shapley values on its diagonal. Each pair is halved over its two cells, and
    the rest of a value stays on the diagonal.
    """
    players = np.arange(n_players)
    high, low = np.maximum.outer(players, players), np.minimum.outer(players, players)
    cells = high * (high + 1) // 2 + low
    matrices = np.ascontiguousarray(triangle).take(cells, axis=1)
    matrices *= np.where(high == low, 0.0, 0.5)[..., None]
    matrices[:, players, players] = triangle[:, cells.diagonal()] - matrices.sum(axis=1)
    return matrices
