"""A small neural network that imitates a black box, and predicts orders of features quickly."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklearn_xai._shapley.orders import Orders
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.simd import add_to, aligned_zeros, load, rectify, splat, store, total
from sklearn_xai._utils.types import Array

_N_EPOCHS = 20
_N_HIDDEN = 64


@dataclass(frozen=True)
class Network:
    """One hidden layer of rectifiers on standardised columns."""

    inner: Array
    """(n_columns, n_hidden)."""
    inner_bias: Array
    outer: Array
    """(n_outputs, n_hidden)."""
    outer_bias: Array
    has_sigmoid: bool
    background: Array
    group_of_column: Array

    @classmethod
    def fit(
        cls, rows: Array, targets: Array, has_sigmoid: bool, background: Array, groups: Array
    ) -> Self:
        """`targets` are margins, and `groups` holds each column's group."""
        from sklearn.neural_network import MLPRegressor

        model = MLPRegressor(
            hidden_layer_sizes=(_N_HIDDEN,),
            alpha=0,
            batch_size=256,
            learning_rate_init=0.01,
            random_state=0,
        )
        rows, targets = rows.astype(np.float32), targets.astype(np.float32).squeeze()
        for _ in range(_N_EPOCHS):  # `fit` would warn that it has not converged.
            model.partial_fit(rows, targets)
        inner, outer = (
            np.ascontiguousarray(layer, np.float64)
            for layer in (model.coefs_[0], model.coefs_[1].T)
        )
        inner_bias, outer_bias = model.intercepts_
        return cls(inner, inner_bias, outer, outer_bias, has_sigmoid, background, groups)

    @property
    def n_outputs(self) -> int:
        return len(self.outer)

    def gains(self, row: Array, references: Array, orders: Orders) -> Array:
        """`Orders.gains` for one standardised row, against some rows of the background."""
        ends = np.empty((2, len(references), len(self.outer)))
        values = np.empty((orders.costs.sum(), len(self.outer)))
        changes = aligned_zeros((orders.players.shape[1] + 1, _N_HIDDEN))
        gaps, hidden = row - self.background[references], row @ self.inner + self.inner_bias
        layers = self.inner, self.outer, self.group_of_column % len(changes)
        _follow_orders(*orders, *layers, hidden, gaps, changes, ends, values)
        return orders.gains(self._finish(values), *self._finish(ends))

    def _finish(self, margin: Array) -> Array:
        margin += self.outer_bias
        if self.has_sigmoid:  # The same curve as `expit`, and several times faster.
            np.tanh(np.multiply(margin, 0.5, out=margin), out=margin)
        return margin


@kernel
def _follow_orders(
    groups: Array,
    sizes: Array,
    has_start: bool,
    inner: Array,
    outer: Array,
    group_of_column: Array,
    hidden_of_row: Array,
    gaps: Array,
    changes: Array,
    ends: Array,
    out: Array,
) -> None:
    """The margins of `Orders.coalitions`, and in `ends` those of each reference and of the row.

    A group that joins only adds its line of `changes` to the hidden layer.
    """
    at = 0
    for draw in range(len(sizes)):
        for group in range(len(changes)):
            store(changes, group * _N_HIDDEN, splat(0.0, _N_HIDDEN))
        joined = left = load(hidden_of_row, 0, _N_HIDDEN)
        for column in range(len(inner)):
            change = load(inner, column * _N_HIDDEN, _N_HIDDEN) * gaps[draw, column]
            add_to(changes, group_of_column[column] * _N_HIDDEN, change)
            joined = joined - change
        _set_margin(joined, outer, ends[0, draw])
        _set_margin(left, outer, ends[1, draw])
        if has_start:
            joined = joined + load(changes, (len(changes) - 1) * _N_HIDDEN, _N_HIDDEN)
            _set_margin(joined, outer, out[at])
            at += 1
        for step in range(sizes[draw] - 1):
            change = load(changes, groups[draw, step] * _N_HIDDEN, _N_HIDDEN)
            joined, left = joined + change, left - change
            _set_margin(joined, outer, out[at])
            _set_margin(left, outer, out[at + 1])
            at += 2


@helper
def _set_margin(hidden: Any, outer: Array, out: Array) -> None:
    for k in range(len(out)):
        out[k] = total(rectify(hidden) * load(outer, k * _N_HIDDEN, _N_HIDDEN))
