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
import torch
from torch import Tensor

from sklearn_xai._models.network import Network, to_numpy
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.neural._audit import REMEDY, operations_without_rule
from sklearn_xai.neural._averaging import Average, Batch, Sums
from sklearn_xai.neural._base import IN_TORCHSCRIPT, check_differentiable, gradients
from sklearn_xai.neural._tape import Tape

_LEAST_PAIRS = 8


@dataclass(frozen=True, eq=False)
class DeepLiftAverage(Average):
    """A term is a background row."""

    @property
    def terms_per_batch(self) -> int:
        # An input goes forwards once per batch, which must stay a small part of the work.
        return self.network.chosen_batch_size or max(self.network.batch_size, _LEAST_PAIRS)

    def worker(self) -> Callable[[Batch], Sums]:
        return _Worker(self)


class _Pass:
    """A recorded forward pass."""

    def __init__(self, network: Network, inputs: Tensor) -> None:
        self.inputs = network.arranged(inputs)
        self.tape = Tape(self.inputs.detach().requires_grad_())
        with self.tape:
            self.output = network(self.tape.root)


class _MismatchError(Exception):
    """Two passes could not be paired, or their values did not add up."""


class _Worker:
    """Keeps the background's graphs from one batch to the next: one for each thread at work."""

    def __init__(self, average: DeepLiftAverage) -> None:
        self.average, self.network = average, average.network
        self.idle: list[tuple[slice, int, _Pass]] = []
        self.repeats_inputs = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.average,)

    def __call__(self, batch: Batch) -> Sums:
        with self.network.in_evaluation_mode():
            n_copies, background = self._background_for(batch)
            padded = np.minimum(np.arange(n_copies), len(batch.inputs) - 1)
            inputs = self.network.tensor(batch.inputs[padded])
            weights = inputs.new_tensor(self.average.weights[batch.terms])
            values = self._attribute(background, inputs, weights, batch.columns[padded])
        self.idle.append((batch.terms, n_copies, background))
        return (to_numpy(values[: len(batch.inputs)]),)

    def _background_for(self, batch: Batch) -> tuple[int, _Pass]:
        """A pass over the batch's background rows, with a copy of them for each input."""
        try:
            terms, n_copies, background = self.idle.pop()
            if terms == batch.terms and n_copies >= len(batch.inputs):
                return n_copies, background
            del background
        except IndexError:
            pass
        references = self.network.tensor(self.average.references[batch.terms])
        background = _Pass(self.network, torch.cat([references] * len(batch.inputs)))
        check_differentiable(background.output)
        if unknown := ", ".join(operations_without_rule(background.output)):
            raise self._refusal(f"Deep SHAP has no rule for the model's {unknown}. {REMEDY}")
        return len(batch.inputs), background

    def _attribute(
        self, background: _Pass, inputs: Tensor, weights: Tensor, columns: Array
    ) -> Tensor:
        if not self.repeats_inputs:
            try:
                return self._compare(_Pass(self.network, inputs), background, weights, columns)
            except _MismatchError:
                # The model may fold its batch axis in a way that `_spread` does not follow.
                self.repeats_inputs = True
        rows = _Pass(self.network, inputs.repeat_interleave(len(weights), dim=0))
        try:
            return self._compare(rows, background, weights, columns)
        except _MismatchError:
            raise self._refusal(_why_not(list(rows.tape.untracked))) from None

    def _refusal(self, message: str) -> UnsupportedModelError:
        """TorchScript is explained where it is linear, and else is the likeliest cause."""
        is_hidden = bool(self.network.scripts)
        return UnsupportedModelError(IN_TORCHSCRIPT.format("Deep SHAP") if is_hidden else message)

    def _compare(self, rows: _Pass, background: _Pass, weights: Tensor, columns: Array) -> Tensor:
        """The weighted sum of the pairs' attributions, (n_inputs, *shape, K)."""
        if not background.tape.matches(rows.tape):
            raise _MismatchError
        spread, pairs = partial(_spread, len(columns)), (len(columns), len(weights))
        background.tape.set_against(rows.tape, spread, keep=columns.shape[1] > 1)
        steps = (spread(rows.inputs, background.inputs) - background.inputs).unflatten(0, pairs)
        steps *= weights.reshape(-1, *(1,) * (steps.ndim - 2))
        found = gradients(background.output, columns.repeat(pairs[1], 0), [background.tape.root])
        values = torch.stack([(m.unflatten(0, pairs) * steps).sum(1) for (m,) in found], dim=-1)

        ends, starts = spread(rows.output.detach(), background.output), background.output.detach()
        rises = to_numpy(weights @ (ends - starts).unflatten(0, pairs))
        flat = values.flatten(1, -2)
        gaps = to_numpy(flat.sum(1)) - np.take_along_axis(rises, columns, axis=1)
        sizes = flat.abs().sum(1) + weights.sum() * (ends.abs().max() + starts.abs().max())
        if (np.abs(gaps) > self.network.precision * to_numpy(sizes)).any():
            raise _MismatchError
        return values


def _spread(n_inputs: int, tensor: Tensor, like: Tensor) -> Tensor:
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
    if size == 1:
        return tensor.expand_as(like)
    result = torch.empty_like(like, dtype=tensor.dtype)
    parts = tensor.unflatten(axis, (n_inputs, 1, -1))
    result.unflatten(axis, (n_inputs, like.shape[axis] // size, -1)).copy_(parts)
    return result


def _why_not(untracked: list[str]) -> str:
    cause = "Its operations may depend on the input, or its precision may be too low."
    if untracked:
        cause = f"There is no rule for these operations in the model: {', '.join(untracked)}."
    return f"Deep SHAP's values do not add up to the model's output. {cause} {REMEDY}"
