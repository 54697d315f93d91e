"""scikit-learn's multi-layer perceptrons.

The first layer is a sum over the columns, so a perturbation only adds its own change to the
first layer of the row as it is. The later layers run on blocks that stay in the processor's cache.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_xai._data.validation import as_table
from sklearn_xai._models import links
from sklearn_xai._models.component import MAX_CANCELLED, Component
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.reader import Reader, columns_by_group, dense, partial_product
from sklearn_xai._models.registry import register_model
from sklearn_xai._utils.batches import (
    CACHE_CELLS,
    TASK_CELLS,
    batch_size,
    batches,
    in_batches,
    stop_if_abandoned,
)
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.simd import load, splat, store
from sklearn_xai._utils.types import Array, Rows

_LANES = 16


class _FirstLayer(NamedTuple):
    """Row i of a first layer is `scales[i] * steps[step_of[i]] + bases[base_of[i]]`."""

    scales: Array
    steps: Array
    step_of: Array
    bases: Array
    base_of: Array


@dataclass(frozen=True)
class Layers(Component):
    """Affine layers with an activation between them. All but the first keep their precision."""

    weights: list[Array]
    """Each layer's (n_inputs, n_units)."""
    biases: list[Array]
    activation: str
    """One of "identity", "relu" and "tanh"."""

    name = "layers"
    shared_work = 8

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return len(self.biases[-1])

    def predict(self, rows: Rows) -> Array:
        def outputs(block: slice) -> Array:
            return self._after(rows[block] @ self.weights[0] + self.biases[0])

        return in_batches(outputs, rows.shape[0], self._cached_rows)

    def take_outputs(self, outputs: Array) -> "Layers":
        weights = [*self.weights[:-1], np.ascontiguousarray(self.weights[-1][:, outputs])]
        return replace(self, weights=weights, biases=[*self.biases[:-1], self.biases[-1][outputs]])

    def grid_predictor(self, grid: Rows, group_of: Array) -> Callable[[Rows], Array]:
        of_grid = partial_product(grid, self.weights[0], group_of == 0) + self.biases[0]
        return partial(self._curves, of_grid, group_of != 0)

    def predict_permuted(
        self, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        out = np.empty((*replacements.shape, self.n_outputs))
        groups, weights = columns_by_group(rows, group_of, len(out)), self.weights[0]
        widest = max(values.size // rows.shape[0] for _, values in groups) * out.shape[1]
        is_extreme = np.zeros(replacements.shape, dtype=bool)
        for block in batches(
            rows.shape[0], batch_size(2 * max(weights.shape[1], widest), TASK_CELLS)
        ):
            first_layer = rows[block] @ weights + self.biases[0]
            own = np.tile(np.arange(len(first_layer)), out.shape[1])
            for group, (columns, values) in enumerate(groups):
                stop_if_abandoned()
                moves = _take(values, replacements[group, :, block].ravel()) - _take(
                    values[block], own
                )
                moved = predictions[block].take(own, axis=0)
                self._predict_moved(first_layer, own, moves, weights[columns], moved)
                out[group, :, block] = moved.reshape(out[group, :, block].shape)
            if max(first_layer.max(), -first_layer.min()) > MAX_CANCELLED:
                is_extreme[..., block] = np.abs(first_layer).max(axis=1) > MAX_CANCELLED
        if is_extreme.any():  # Taking an extreme value out would leave nothing of the others.
            out[is_extreme] = self._predict_chosen(
                as_table(rows), group_of, replacements, is_extreme
            )
        return out

    @property
    def _cached_rows(self) -> int:
        """A matrix product with fewer than some hundred rows is slow, whatever the cache holds.

        Each block also takes the GIL several times, so smaller ones would make threads wait.
        """
        return batch_size(max(map(len, self.biases)), 2 * CACHE_CELLS, least=256)

    def _curves(self, of_grid: Array, is_kept: Array, rows: Rows) -> Array:
        rest = partial_product(rows, self.weights[0], is_kept)
        size = min(max(self._cached_rows // len(of_grid), 1), len(rest))
        row, point = np.indices((size, len(of_grid))).reshape(2, -1)

        def curves(block: slice) -> Array:
            ones = np.ones(len(rest[block]) * len(of_grid))
            outputs = self._forward(_FirstLayer(ones, of_grid, point, rest[block], row))
            return outputs.reshape(-1, len(of_grid), self.n_outputs)

        return in_batches(curves, len(rest), size)

    def _predict_moved(
        self, first_layer: Array, own: Array, moves: Rows, weights: Array, out: Array
    ) -> None:
        """Replace the outputs of those of the rows `own` whose columns really move."""
        is_single = len(weights) == 1  # Then the product is left to the kernel.
        moved = np.flatnonzero((moves[:, 0] if is_single else abs(moves).sum(axis=1)) != 0)
        moves, own = _take(moves, moved), own[moved]
        for block in batches(len(moved), self._cached_rows):
            size = len(own[block])
            if is_single:
                steps = moves[block, 0], weights, np.zeros(size, np.intp)
            else:
                steps = np.ones(size), moves[block].dot(weights), np.arange(size)
            out[moved[block]] = self._forward(_FirstLayer(*steps, first_layer, own[block]))

    def _after(self, first_layer: Array) -> Array:
        """The outputs, from the first layer's values before their activation."""
        rows = np.arange(len(first_layer))
        return self._forward(_FirstLayer(np.zeros(len(rows)), first_layer, rows, first_layer, rows))

    def _forward(self, first: _FirstLayer) -> Array:
        floor = 0.0 if self.activation == "relu" else -np.inf
        units = np.empty((len(first.scales), len(self.biases[0])), self.weights[1].dtype)
        _add_up(first, floor, units)
        for layer, weights in enumerate(self.weights[1:], start=1):
            units = _times(
                np.tanh(units, out=units) if self.activation == "tanh" else units, weights
            )
            if layer < len(self.weights) - 1:
                _add_biases(self.biases[layer], floor, units)
        return np.add(units, self.biases[-1], dtype=np.float64)


def _take(values: Rows, rows: Array) -> Rows:
    return values[rows] if sparse.issparse(values) else values.take(rows, axis=0)


def _times(units: Array, weights: Array) -> Array:
    """BLAS first repacks its operands, which pays only where the weights overflow the cache."""
    is_small = weights.size <= CACHE_CELLS and weights.shape[1] % _LANES == 0
    if not (is_small and units.dtype == weights.dtype == np.float64):
        return units.dot(weights)
    out = np.empty((len(units), weights.shape[1]))
    _multiply(units, weights, out)
    return out


@kernel
def _multiply(units: Array, weights: Array, out: Array) -> None:
    """Three rows' sums stay in registers."""
    width, last = out.shape[1], len(out) - 1
    for row in range(0, len(out), 3):
        second, third = min(row + 1, last), min(row + 2, last)
        x, y, z = units[row], units[second], units[third]
        for start in range(0, width, _LANES):
            of_x = of_y = of_z = splat(0.0, _LANES)
            for i in range(len(x)):
                lanes = load(weights, i * width + start, _LANES)
                of_x, of_y, of_z = of_x + lanes * x[i], of_y + lanes * y[i], of_z + lanes * z[i]
            store(out, row * width + start, of_x)
            store(out, second * width + start, of_y)
            store(out, third * width + start, of_z)


@kernel
def _add_up(sums: _FirstLayer, floor: float, out: Array) -> None:
    for row, scale in enumerate(sums.scales):
        step, base, units = sums.steps[sums.step_of[row]], sums.bases[sums.base_of[row]], out[row]
        for i in range(len(units)):
            total = scale * step[i] + base[i]
            units[i] = floor if total < floor else total


@kernel
def _add_biases(biases: Array, floor: float, out: Array) -> None:
    for row in range(len(out)):
        units = out[row]
        for i in range(len(units)):
            total = units[i] + biases[i]
            units[i] = floor if total < floor else total


class _PerceptronReader(Reader):
    scale = None

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        sigmoid = links.BothClasses(links.Sigmoid()) if model.n_outputs_ == 1 else links.Sigmoid()
        known: dict[str, links.Link] = {
            "exp": np.exp,
            "softmax": links.Softmax(),
            "logistic": sigmoid,
        }
        self.link = known.get(model.out_activation_)
        self.is_single_precision = model.coefs_[0].dtype == np.float32

    def read(self) -> Component:
        weights, biases = list(self.model.coefs_), list(self.model.intercepts_)
        activation = self.model.activation
        if activation == "logistic":  # It is (1 + tanh(x / 2)) / 2, which is far quicker.
            activation = "tanh"
            for i in range(len(weights) - 1):
                weights[i], biases[i] = weights[i] / 2, biases[i] / 2
                weights[i + 1] = weights[i + 1] / 2
                biases[i + 1] = biases[i + 1] + weights[i + 1].sum(axis=0)
        weights[0], biases[0] = dense(weights[0]), dense(biases[0])
        if len(weights) == 1:
            return Linear(weights[0], biases[0])
        for i in range(1, len(weights) - 1):  # Inner layers get idle units, to fill a vector.
            idle = 0, -len(biases[i]) % _LANES
            weights[i], biases[i] = np.pad(weights[i], [(0, 0), idle]), np.pad(biases[i], idle)
            weights[i + 1] = np.pad(weights[i + 1], [idle, (0, 0)])
        return Layers([np.ascontiguousarray(layer) for layer in weights], biases, activation)


register_model("sklearn.MLPClassifier", _PerceptronReader)
register_model("sklearn.MLPRegressor", _PerceptronReader)
