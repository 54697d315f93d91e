"""Sets of coalitions of d players, each with the linear map from their values to Shapley values.

Designs hold neither the empty nor the full coalition. `solve` takes the values (r, m, K) of r
games, less the empty coalition's, and the full coalition's (r, K) likewise. It returns the
estimates (r, d, K) and their variances.
"""

from typing import Protocol

import numpy as np

from sklearn_xai._utils.quadrature import order_chances
from sklearn_xai._utils.types import Array


class Design(Protocol):
    """Coalitions, bool (m, d), and the way to estimate Shapley values from their values."""

    @property
    def coalitions(self) -> Array: ...

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]: ...


class Enumeration:
    """The coalitions whose members are the binary digits of the numbers from `start` to `stop`.

    `solve` gives their share of the exact values. The shares of all such ranges add up.
    """

    def __init__(self, n_players: int, start: int, stop: int, pairs: bool) -> None:
        self.n_players, self.start, self.stop, self.pairs = n_players, start, stop, pairs

    @property
    def coalitions(self) -> Array:
        numbers = np.arange(self.start, self.stop, dtype="<u8").view(np.uint8).reshape(-1, 8)
        return np.unpackbits(numbers, axis=1, count=self.n_players, bitorder="little").view(bool)

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]:
        """Weigh each coalition as the definition of the Shapley value or interaction does."""
        members = self.coalitions.astype(np.float64)
        if self.stop == 2**self.n_players - 1:
            members = np.vstack([members, np.ones(self.n_players)])
            values = np.concatenate([values, full[:, None]], axis=1)
        chances = order_chances(self.n_players)
        # How many players are in each coalition and outside it, as indices of `chances`, which
        # are shifted by 2.
        inside = members.sum(axis=1).astype(int)[:, None] + 2
        outside = self.n_players - inside + 4
        weights = np.where(members, chances[inside - 1, outside], -chances[inside, outside - 1])
        shapley = apply_to_games(weights.T, values)
        if not self.pairs:
            return shapley, np.zeros(())

        both, one = chances[inside - 2, outside], chances[inside - 1, outside - 1]
        neither = chances[inside, outside - 2]
        matrices = np.empty((len(values), self.n_players, *shapley.shape[1:]))
        for player in range(self.n_players):
            count = (members + members[:, [player]]).astype(int)
            matrices[:, player] = apply_to_games(
                np.choose(count, [neither, -one, both]).T / 2, values
            )
            matrices[:, player, player] = 0
            matrices[:, player, player] = shapley[:, player] - matrices[:, player].sum(axis=1)
        return matrices, np.zeros(())


class Chain:
    """The players joining one by one, and in reverse: exact up to pairwise interactions.

    One chain cannot tell its own error. The variance that it returns is that of a single
    direction, which is more than the truth. `orders.py` has the compiled form of the same
    estimate, for draws that each have their own number of players.
    """

    def __init__(self, n_players: int) -> None:
        self.n_players = n_players

    @property
    def coalitions(self) -> Array:
        joined = np.tri(self.n_players - 1, self.n_players, dtype=bool)
        return np.vstack([joined, ~joined])

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]:
        joined, left = np.split(values, 2, axis=1)
        forward = np.diff(joined, axis=1, prepend=0, append=full[:, None])
        backward = -np.diff(left, axis=1, prepend=full[:, None], append=0)
        return (forward + backward) / 2, (forward - backward) ** 2 / 4


def apply_to_games(matrix: Array, values: Array) -> Array:
    """`matrix @ values[i]` for each game i, as one product."""
    return np.tensordot(values, matrix, axes=(1, 1)).transpose(0, 2, 1)
