"""Explaining sequences whose padding the model masks.

A mask is a jump, which no gradient shows. So the background is given the explained row's mask, and
the method sees only smooth changes. What that does to a background row's output is shared evenly
among the cells where just one of the two rows has padding.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_xai._models.frameworks.base import Tensor
from sklearn_xai._models.frameworks.finding import layer_names
from sklearn_xai._models.network import Network
from sklearn_xai._models.registry import is_from
from sklearn_xai._utils.jobs import Workers, with_progress
from sklearn_xai._utils.types import Array
from sklearn_xai.neural._averaging import Average
from sklearn_xai.neural._continuity import GradientCheck


@dataclass(frozen=True, eq=False)
class Padding:
    """Runs a method's `average` once for each distinct mask among the explained rows."""

    average: Average
    weights: Array
    """The weights of the background rows."""
    find: Callable[[Array], Array]
    """Which cells of some rows are padding, (n_rows, n_cells)."""
    impose: Callable[[Array, Array], Array]
    """`impose(source, rows)` gives a copy of `rows` with the mask of the row `source`."""

    def __call__(
        self, rows: Array, columns: Array, workers: Workers, label: str
    ) -> dict[str, Array]:
        """The method's fields, each (n_rows, n_cells, K)."""
        network, references = self.average.network, self.average.references
        is_padding, background_padding = self.find(rows), self.find(references)
        _, firsts, masks = np.unique(is_padding, axis=0, return_index=True, return_inverse=True)
        own_outputs = network.predict(references)
        quiet = workers if len(firsts) == 1 else replace(workers, progress=False)
        fields: dict[str, Array] = {}
        for first in with_progress(firsts, len(firsts), label, workers.progress):
            members = np.flatnonzero(masks == masks[first])
            background, inputs = (self.impose(rows[first], x) for x in (references, rows[members]))
            average = replace(self.average, references=background)
            for name, part in average(inputs, columns[members], quiet, label).items():
                if name not in fields:
                    fields[name] = np.zeros((*is_padding.shape, columns.shape[1]))
                fields[name][members] = part.reshape(len(members), -1, columns.shape[1])
            if (differs := background_padding != is_padding[first]).any():
                shares = differs * (self.weights / differs.sum(axis=1).clip(1))[:, None]
                effects = shares.T @ (network.predict(background) - own_outputs)
                fields["values"][members] += effects[:, columns[members]].swapaxes(0, 1)
        return fields

    def rehearse(self) -> Array:
        """Try the method on the background with its longest row's mask, and return those rows."""
        references = self.average.references
        alike = self.impose(references[self.find(references).sum(axis=1).argmin()], references)
        replace(self.average, references=alike).rehearse()
        return alike


@dataclass(frozen=True, eq=False)
class MaskedAverage:
    """Takes the place of a method's `Average` where the input goes into Keras's `Masking`."""

    average: Average
    weights: Array
    mask_value: Any

    def rehearse(self) -> None:
        """Refuse a model that cannot be explained, also for a jump other than its mask."""
        rows = self._padding().rehearse()
        GradientCheck.of(self.average.network, None, rows).check_images(rows[0], rows)

    def __call__(
        self, inputs: Array, columns: Array, workers: Workers, label: str
    ) -> dict[str, Array]:
        fields = self._padding()(inputs, columns, workers, label)
        return {name: array.reshape(*inputs.shape, -1) for name, array in fields.items()}

    def _padding(self) -> Padding:
        """A background row that is too short is extended with the background's mean step."""
        references, value = self.average.references, self.mask_value
        steps = references[~_is_masked(references, value)[..., 0]]
        mean = steps.sum(axis=0) / max(len(steps), 1)
        filler = mean + 1e-3 * np.allclose(mean, value, atol=1e-4)  # It must not be masked itself.

        def find(rows: Array) -> Array:
            return np.broadcast_to(_is_masked(rows, value), rows.shape).reshape(len(rows), -1)

        def impose(source: Array, rows: Array) -> Array:
            extended = np.where(_is_masked(rows, value), filler, rows)
            return np.where(_is_masked(source, value), source, extended)

        return Padding(self.average, self.weights, find, impose)


def find_mask_value(network: Network, rows: Array) -> Any:
    """The `mask_value` of a `Masking` layer that gets the input as it is; otherwise None."""
    ops, sample, found = network.framework, rows[[0, -1]], []
    layers = [
        each for each in layer_names(network.model) if is_from(each, "keras.layers", "Masking")
    ]
    if not layers or rows.ndim < 3:
        return None

    def note(layer: Any, output: Tensor) -> None:
        expected = np.where(_is_masked(sample, layer.mask_value), 0, sample)
        is_alike = tuple(output.shape) == sample.shape
        if is_alike and np.allclose(ops.as_array(output), expected, rtol=network.precision):
            found.append(layer.mask_value)

    with network.in_evaluation_mode(), ops.hooking(layers, note):
        network(network.tensor(sample))
    return next(iter(found), None)


def _is_masked(rows: Array, mask_value: Any) -> Array:
    """Whether all variables of a step have the value. The last axis has length one."""
    return np.all(rows.astype(np.float32) == np.float32(mask_value), axis=-1, keepdims=True)
