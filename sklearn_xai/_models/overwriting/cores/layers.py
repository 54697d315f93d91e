"""Overwriting columns in a multi-layer perceptron."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from sklearn_xai._models.layers import Layers, Sums
from sklearn_xai._models.overwriting.cores.smooth import (
    MAX_CANCELLED,
    SmoothCore,
    by_player,
    predict_swaps,
    product_with,
    slices,
)
from sklearn_xai._parallel import stop_if_abandoned
from sklearn_xai._typing import Array, Rows

_FIRST_LAYER_CELLS = 2**19


@dataclass(frozen=True)
class LayersCore(SmoothCore):
    """The first layer is the sum of the player's part and the rest's."""

    core: Layers
    name = "layers"

    def crossing(self, donors: Rows, player_of: Array) -> Callable[[Rows], Array]:
        of_donors = product_with(donors, self.core.weights[0], player_of == 0) + self.core.biases[0]
        return partial(self._crossed, of_donors, player_of != 0)

    def _crossed(self, of_donors: Array, is_kept: Array, rows: Rows) -> Array:
        rest = product_with(rows, self.core.weights[0], is_kept)
        out = np.empty((len(rest), len(of_donors), len(self.core.intercept)))
        step = min(max(self.core.block_size // len(of_donors), 1), len(rest))
        row, donor = np.indices((step, len(of_donors))).reshape(2, -1)
        ones = np.ones(len(row))
        for block in slices(len(rest), step):
            stop_if_abandoned()
            bases = rest[block]
            sums = Sums(ones[: len(bases) * len(of_donors)], of_donors, donor, bases, row)
            out[block] = self.core.of_sums(sums).reshape(out[block].shape)
        return out

    def swap_changes(self, rows: Rows, player_of: Array, donors: Array) -> Array:
        out = np.zeros((*donors.shape, len(self.core.intercept)))
        players, weights = by_player(rows, player_of, len(donors)), self.core.weights[0]
        widest = max(values.size // rows.shape[0] for _, values in players) * donors.shape[1]
        step = _FIRST_LAYER_CELLS // max(weights.shape[1], widest) + 1
        for block in slices(rows.shape[0], step):
            first_layer = rows[block] @ weights + self.core.biases[0]
            before = self.core.of_first_layer(first_layer)
            own = np.tile(np.arange(len(before)), donors.shape[1])
            for player, (columns, values) in enumerate(players):
                stop_if_abandoned()
                moves = _take(values, donors[player, :, block].ravel()) - _take(values[block], own)
                changes = self._changes(first_layer, before, own, moves, weights[columns])
                out[player, :, block] = changes.reshape(-1, *before.shape)
            if max(first_layer.max(), -first_layer.min()) > MAX_CANCELLED:
                extreme = np.zeros(donors.shape, dtype=bool)
                extreme[..., block] = np.abs(first_layer).max(axis=1) > MAX_CANCELLED
                after = predict_swaps(self.core, rows, player_of, donors, extreme)
                out[extreme] = after - before[extreme.nonzero()[2] - block.start]
        return out

    def _changes(
        self, first_layer: Array, before: Array, own: Array, moves: Rows, weights: Array
    ) -> Array:
        """How the output changes when the player's columns of the rows `own` move."""
        out = np.zeros((len(own), before.shape[1]))
        is_single = len(weights) == 1  # Then the product is left to the kernel.
        moved = np.flatnonzero((moves[:, 0] if is_single else abs(moves).sum(axis=1)) != 0)
        moves, own, after = _take(moves, moved), own[moved], np.empty((len(moved), out.shape[1]))
        for block in slices(len(moved), self.core.block_size):
            size = len(own[block])
            if is_single:
                steps = moves[block, 0], weights, np.zeros(size, np.intp)
            else:
                steps = np.ones(size), moves[block].dot(weights), np.arange(size)
            after[block] = self.core.of_sums(Sums(*steps, first_layer, own[block]))
        out[moved] = after - before.take(own, axis=0)
        return out


def _take(values: Rows, rows: Array) -> Rows:
    return values[rows] if sparse.issparse(values) else values.take(rows, axis=0)
