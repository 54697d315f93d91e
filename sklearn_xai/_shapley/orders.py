"""Random orders of the players, each played forwards and in reverse against one reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array


class Orders(NamedTuple):
    """For each draw, the players in which the two rows differ, in random order."""

    players: Array
    """(n_draws, p). Only the first `sizes` of each line count."""
    sizes: Array
    has_start: bool
    """Whether the empty coalition must be evaluated, because skipped features are present in it."""

    @classmethod
    def draw(cls, is_active: Array, has_start: bool, rng: np.random.Generator) -> "Orders":
        players, sizes = np.zeros(is_active.shape, np.int32), np.zeros(len(is_active), np.intp)
        _shuffle(is_active, rng.random(is_active.shape), players, sizes)
        return cls(players, sizes, has_start)

    @property
    def costs(self) -> Array:
        """How many coalitions each draw has."""
        return 2 * np.maximum(self.sizes - 1, 0) + self.has_start

    @classmethod
    def join(cls, parts: Sequence["Orders"]) -> "Orders":
        players = np.concatenate([part.players for part in parts])
        return cls(players, np.concatenate([part.sizes for part in parts]), parts[0].has_start)

    def take(self, draws: slice) -> "Orders":
        return Orders(self.players[draws], self.sizes[draws], self.has_start)

    def coalitions(self) -> Array:
        out = np.zeros((self.costs.sum(), self.players.shape[1]), dtype=bool)
        _fill_coalitions(*self, out)
        return out

    def gains(self, values: Array, of_reference: Array, of_row: Array) -> Array:
        """Each player's mean gain in both directions, (n_draws, p + 1, K).

        `values` are those of the `coalitions`. The last gain is that of the skipped features.
        """
        out = np.zeros((len(self.sizes), self.players.shape[1] + 1, values.shape[1]))
        _fill_gains(*self, values, of_reference, of_row, out)
        return out


@kernel
def _shuffle(is_active: Array, uniform: Array, players: Array, sizes: Array) -> None:
    for draw in range(len(sizes)):
        size = 0
        for player in range(is_active.shape[1]):
            if is_active[draw, player]:
                place = int(uniform[draw, player] * (size + 1))
                players[draw, size] = players[draw, place]
                players[draw, place] = player
                size += 1
        sizes[draw] = size


@kernel
def _fill_coalitions(players: Array, sizes: Array, has_start: bool, out: Array) -> None:
    """Each draw has its empty coalition if needed, then each prefix followed by its complement."""
    at = 0
    for draw in range(len(sizes)):
        at += has_start
        for step in range(sizes[draw] - 1):
            for player in range(out.shape[1]):
                is_in = (step > 0 and out[at - 2, player]) or player == players[draw, step]
                out[at, player], out[at + 1, player] = is_in, not is_in
            at += 2


@kernel
def _fill_gains(
    players: Array,
    sizes: Array,
    has_start: bool,
    values: Array,
    of_reference: Array,
    of_row: Array,
    out: Array,
) -> None:
    first = 0
    for draw in range(len(sizes)):
        n_steps = max(sizes[draw] - 1, 0)
        for k in range(values.shape[1]):
            empty = values[first, k] if has_start else of_reference[draw, k]
            out[draw, -1, k] = empty - of_reference[draw, k]
            joined, left = empty, of_row[draw, k]
            for step in range(sizes[draw]):
                at = first + has_start + 2 * step
                now_joined = values[at, k] if step < n_steps else of_row[draw, k]
                now_left = values[at + 1, k] if step < n_steps else empty
                out[draw, players[draw, step], k] = ((now_joined - joined) + (left - now_left)) / 2
                joined, left = now_joined, now_left
        first += has_start + 2 * n_steps
