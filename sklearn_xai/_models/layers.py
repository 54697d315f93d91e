"""Affine layers with an activation between them, as in a multi-layer perceptron."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sklearn_xai._compile import kernel
from sklearn_xai._simd import load, splat, store
from sklearn_xai._typing import Array, Rows

_CACHED_CELLS = 2**15
_MAX_CACHED_WEIGHTS = 2**16
_LEAST_ROWS = 256  # A matrix product with fewer is slow.
_LANES = 16


class Sums(NamedTuple):
    """Row i of a first layer is `scales[i] * steps[step_of[i]] + bases[base_of[i]]`."""

    scales: Array
    steps: Array
    step_of: Array
    bases: Array
    base_of: Array


@dataclass(frozen=True)
class Layers:
    """The last layer has no activation. Those after the first keep their weights' precision."""

    weights: list[Array]
    """Each layer's (n_inputs, n_units)."""
    biases: list[Array]
    activation: str
    """One of "identity", "relu" and "tanh"."""

    @classmethod
    def of(cls, weights: list[Array], biases: list[Array], activation: str) -> Self:
        """Inner layers get idle units, to fill their last vector."""
        weights, biases = list(weights), list(biases)
        for i in range(1, len(weights) - 1):
            idle = 0, -len(biases[i]) % _LANES
            weights[i], biases[i] = np.pad(weights[i], [(0, 0), idle]), np.pad(biases[i], idle)
            weights[i + 1] = np.pad(weights[i + 1], [idle, (0, 0)])
        return cls([np.ascontiguousarray(layer) for layer in weights], biases, activation)

    @property
    def intercept(self) -> Array:
        return self.biases[-1]

    @property
    def block_size(self) -> int:
        """How many rows' activations fit in the cache."""
        return max(_CACHED_CELLS // max(map(len, self.biases)), _LEAST_ROWS)

    def predict(self, encoded: Rows) -> Array:
        out = np.empty((encoded.shape[0], len(self.intercept)))
        for start in range(0, len(out), self.block_size):
            block = slice(start, start + self.block_size)
            out[block] = self.of_first_layer(encoded[block] @ self.weights[0] + self.biases[0])
        return out

    def of_first_layer(self, values: Array) -> Array:
        """The output, from the first layer's values before their activation."""
        rows = np.arange(len(values))
        return self.of_sums(Sums(np.zeros(len(rows)), values, rows, values, rows))

    def of_sums(self, sums: Sums) -> Array:
        floor = 0.0 if self.activation == "relu" else -np.inf
        units = np.empty((len(sums.scales), len(self.biases[0])), self.weights[1].dtype)
        _add_up(sums, floor, units)
        for weights, biases in zip(self.weights[1:-1], self.biases[1:-1], strict=True):
            units = _times(self._bent(units), weights)
            _add_biases(biases, floor, units)
        return _times(self._bent(units), self.weights[-1]) + self.intercept

    def take_outputs(self, outputs: Array) -> "Layers":
        weights = [*self.weights[:-1], np.ascontiguousarray(self.weights[-1][:, outputs])]
        return replace(self, weights=weights, biases=[*self.biases[:-1], self.intercept[outputs]])

    def _bent(self, units: Array) -> Array:
        return np.tanh(units, out=units) if self.activation == "tanh" else units


def _times(units: Array, weights: Array) -> Array:
    """BLAS first repacks its operands, which pays only where the weights overflow the cache."""
    is_small = weights.size <= _MAX_CACHED_WEIGHTS and weights.shape[1] % _LANES == 0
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
def _add_up(sums: Sums, floor: float, out: Array) -> None:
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
