"""DeepLIFT for every pair of an input and a background row.

The linear operations' backward pass does not depend on the input. So the background goes
forwards once, each input goes forwards once, and a pair costs one backward pass, through the
background's graph with the multipliers of that pair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sklearn_xai._models.frameworks.base import Framework, Tensor
from sklearn_xai._models.network import Network
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.neural._averaging import Average, Batch, Sums
from sklearn_xai.neural._base import IN_TORCHSCRIPT, gradients
from sklearn_xai.neural._tape import Tape

_LEAST_PAIRS = 8
_REMEDY = (
    "GradientSHAPExplainer explains any differentiable network. For rounding and other jumps, use "
    "SHAPExplainer or sklearn_xai.images."
)


@dataclass(frozen=True, eq=False)
class DeepLiftAverage(Average):
    """A term is a background row."""

    @property
    def terms_per_batch(self) -> int:
        # An input goes forwards once per batch, which must stay a small part of the work.
        size, n_terms = self.network.batch_size, len(self.weights)
        if self.network.framework.name == "tensorflow" and size < n_terms <= 2 * size:
            size = n_terms  # There, the fixed cost of a second batch outweighs the cache misses.
        return self.network.chosen_batch_size or max(size, _LEAST_PAIRS)

    def worker(self) -> Callable[[Batch], Sums]:
        return _Worker(self)


def _record(network: Network, inputs: Array) -> Tape:
    if network.framework.name == "torch":
        from sklearn_xai.neural._pytorch.tape import PyTorchTape

        return PyTorchTape(network, network.tensor(inputs))
    from sklearn_xai.neural._tensorflow import TensorFlowTape

    return TensorFlowTape(network, network.tensor(inputs))


class _MismatchError(Exception):
    """Two passes could not be paired, or their values did not add up."""


class _Worker:
    """Keeps the background's graphs from one batch to the next: one for each thread at work."""

    def __init__(self, average: DeepLiftAverage) -> None:
        self.average, self.network = average, average.network
        self.idle: list[tuple[slice, int, Tape]] = []
        self.repeats_inputs = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.average,)

    def __call__(self, batch: Batch) -> Sums:
        with self.network.in_evaluation_mode():
            n_copies, background = self._background_for(batch)
            padded = np.minimum(np.arange(n_copies), len(batch.inputs) - 1)
            inputs, weights = batch.inputs[padded], self.average.weights[batch.terms]
            values = self._attribute(background, inputs, weights, batch.columns[padded])
        self.idle.append((batch.terms, n_copies, background))
        return (values[: len(batch.inputs)],)

    def _background_for(self, batch: Batch) -> tuple[int, Tape]:
        """A pass over the batch's background rows, with a copy of them for each input."""
        try:
            terms, n_copies, background = self.idle.pop()
            if terms == batch.terms and n_copies >= len(batch.inputs):
                return n_copies, background
            del background
        except IndexError:
            pass
        references = self.average.references[batch.terms]
        background = _record(self.network, np.concatenate([references] * len(batch.inputs)))
        if unknown := ", ".join(background.operations_without_rule()):
            raise self._refusal(f"Deep SHAP has no rule for the model's {unknown}. {_REMEDY}")
        return len(batch.inputs), background

    def _attribute(self, background: Tape, inputs: Array, weights: Array, columns: Array) -> Array:
        if not self.repeats_inputs:
            try:
                return self._compare(_record(self.network, inputs), background, weights, columns)
            except _MismatchError:
                # The model may fold its batch axis in a way that `_spread` does not follow.
                self.repeats_inputs = True
        rows = _record(self.network, inputs.repeat(len(weights), axis=0))
        try:
            return self._compare(rows, background, weights, columns)
        except _MismatchError:
            raise self._refusal(_why_not(list(rows.untracked))) from None

    def _refusal(self, message: str) -> UnsupportedModelError:
        """TorchScript is explained where it is linear, and else is the likeliest cause."""
        is_hidden = bool(self.network.framework.scripts)
        return UnsupportedModelError(IN_TORCHSCRIPT.format("Deep SHAP") if is_hidden else message)

    def _compare(self, rows: Tape, background: Tape, weights: Array, columns: Array) -> Array:
        """The weighted sum of the pairs' attributions, (n_inputs, *shape, K)."""
        if not background.matches(rows):
            raise _MismatchError
        ops, pairs = self.network.framework, (len(columns), len(weights))
        spread = partial(_spread, ops, len(columns))
        background.set_against(rows, spread, keep=columns.shape[1] > 1)
        shape = *pairs, *background.inputs.shape[1:]
        steps = ops.reshape(spread(rows.inputs, background.inputs) - background.inputs, shape)
        steps *= ops.tensor(weights.reshape(-1, *(1,) * (len(shape) - 2)), like=steps)
        output, of_pairs = background.output, columns.repeat(len(weights), axis=0)
        by_column = [
            self.network.by_cell(ops.sum(ops.reshape(multipliers, shape) * steps, 1))
            for (multipliers,) in gradients(
                ops, background.recording, output, of_pairs, [background.root]
            )
        ]
        values = ops.to_numpy(ops.stack(by_column, -1))

        ends, starts = ops.to_numpy(spread(ops.detach(rows.output), output)), ops.to_numpy(output)
        rises = weights @ (ends - starts).reshape(*pairs, -1)
        flat = values.reshape(len(columns), -1, columns.shape[1])
        gaps = flat.sum(axis=1) - np.take_along_axis(rises, columns, axis=1)
        sizes = np.abs(flat).sum(axis=1) + weights.sum() * (
            np.abs(ends).max() + np.abs(starts).max()
        )
        if (np.abs(gaps) > self.network.precision * sizes).any():
            raise _MismatchError
        return values


def _spread(ops: Framework, n_inputs: int, tensor: Tensor, like: Tensor) -> Tensor:
    """Repeat each input's part of `tensor` along the batch axis, to the shape of `like`."""
    if tensor.shape == like.shape:
        return tensor
    axes = [
        axis
        for axis in range(min(tensor.ndim, like.ndim))
        if tensor.shape[axis] != like.shape[axis]
    ]
    if tensor.ndim != like.ndim or len(axes) != 1:
        raise _MismatchError
    axis, size = axes[0], tensor.shape[axes[0]]
    if size % n_inputs or like.shape[axis] % size:
        raise _MismatchError
    return ops.repeat(tensor, axis, n_inputs, like)


def _why_not(untracked: list[str]) -> str:
    cause = "Its operations may depend on the input, or its precision may be too low."
    if untracked:
        cause = f"There is no rule for these operations in the model: {', '.join(untracked)}."
    return f"Deep SHAP's values do not add up to the model's output. {cause} {_REMEDY}"
