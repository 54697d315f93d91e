"""Refusing a network whose output moves in ways that its gradient does not show.

Embeddings, rounding, comparisons and `detach` pass no gradient, so a gradient method would give
their inputs no credit. They can also be harmless, as in `where(x > 0, x, x / 10)`. A network that
has any is therefore tested: along lines between inputs, the integral of its gradient must match
the change in its output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sklearn_xai._models.network import Network, operation_name, to_numpy
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.neural._base import gradients
from sklearn_xai.neural._tape import hides_input

_JUMPS = {
    "ceil", "fix", "floor", "floor_divide", "floordiv", "fmod", "frac", "hardshrink", "heaviside",
    "mod", "remainder", "round", "sgn", "sign", "threshold", "trunc",
}  # fmt: skip
_N_LINES = 4
_N_CLOSER_LOOKS = 3
_MOST_CHANNELS = 16
_EVEN = np.linspace(0, 1, 17)

Line = tuple[str, Array, Array, Array]
"""What moves, the first and the last input, and the fractions of the way at which to look."""


@dataclass(frozen=True, eq=False)
class GradientCheck:
    """The test for one network. It does nothing if the network has no such `operations`."""

    network: Network
    outputs: Sequence[int]
    operations: list[str]
    tolerated: float
    """The share of the output's movement that the gradient may miss."""

    @classmethod
    def of(
        cls, network: Network, outputs: Sequence[int] | None, sample: Array, tolerated: float = 0.02
    ) -> Self:
        """Watch a forward pass for operations that may pass no gradient."""
        with network.in_evaluation_mode():
            inputs = network.tensor(sample[[0, -1]]).requires_grad_()
            with _Watcher() as watcher:
                network(inputs)
        is_hidden = network.scripts or isinstance(network.model, torch.jit.ScriptFunction)
        operations = [*watcher.found, *["TorchScript"] * bool(is_hidden)]
        return cls(network, outputs or range(network.n_columns), operations, tolerated)

    def check_columns(self, rows: Array, names: Sequence[str], columns: Sequence[int]) -> None:
        """Move each of the `columns` over its range in `rows`, in a few of those rows."""

        def lines() -> Iterator[Line]:
            for column in columns:
                values = np.unique(rows[:, column]).astype(np.float64)
                if len(values) < 2:
                    continue
                # A test such as `x == 3` shows only at the values that the column really has.
                seen = values[np.linspace(0, len(values) - 1, 32).round().astype(int)]
                fractions = np.union1d(_EVEN, (seen - values[0]) / np.ptp(values))
                for row in np.unique(np.linspace(0, len(rows) - 1, _N_LINES).astype(int)):
                    first, last = rows[[row, row]].astype(np.float64)
                    first[column], last[column] = values[[0, -1]]
                    yield f"the column {names[column]!r}", first, last, fractions

        self._check(lines(), "SHAPExplainer")

    def check_images(self, first: Array, others: Array) -> None:
        """Move each cell to its farthest value in the `others`: all at once, and by channel."""

        def lines() -> Iterator[Line]:
            start, axis = first.astype(np.float64), int(np.argmin(first.shape))
            low, high = others.min(axis=0), others.max(axis=0)
            last = np.where(high - start > start - low, high, low)
            yield "its input", start, last, _EVEN
            for channel in range(first.shape[axis] if first.shape[axis] <= _MOST_CHANNELS else 0):
                end, place = start.copy(), (slice(None),) * axis + (channel,)
                end[place] = last[place]
                yield "its input", start, end, _EVEN

        self._check(lines(), "sklearn_xai.images, or SHAPExplainer on a table")

    def _check(self, lines: Iterator[Line], remedy: str) -> None:
        if not self.operations:
            return
        measured = [(line, *self._along(*line[1:])) for line in lines]
        largest = max((movement for *_, movement in measured), default=0)
        causes: dict[str, None] = {}
        for (name, first, last, fractions), missed, _, movement in measured:
            allowed = max(self.tolerated * movement, self.network.precision * largest)
            if name in causes or missed.sum() <= allowed:
                continue
            # A closer look at the worst step resolves a steep but smooth stretch, and no jump.
            for _ in range(_N_CLOSER_LOOKS):
                worst, gap = missed.argmax(), missed.max()
                fractions = np.linspace(fractions[worst], fractions[worst + 1], 65)
                missed, together, _ = self._along(first, last, fractions)
                is_resolved, is_spread_evenly = together < gap / 2, missed.max() < gap / 16
                if is_resolved or is_spread_evenly:
                    break
            if not is_resolved:
                causes[name] = None
        if causes:
            raise UnsupportedModelError(
                f"The model's output changes with {' and '.join(list(causes)[:10])} in a way that "
                f"its gradient does not show, through one of: {', '.join(self.operations)}. "
                "Embeddings, rounding, comparisons and detach pass no gradient, so this method "
                f"would miss their effect. Use {remedy}, which needs no gradients."
            )

    def _along(self, first: Array, last: Array, fractions: Array) -> tuple[Array, float, float]:
        """The change that the gradient misses in each step and in all; and the total movement."""
        network, outputs, slopes = self.network, [], []
        # One random mixture of the outputs stands for them all.
        mixture = np.random.default_rng(0).normal(size=len(self.outputs))
        with network.in_evaluation_mode():
            for start in range(0, len(fractions), network.batch_size):
                along = fractions[start : start + network.batch_size]
                points = network.tensor(first + np.multiply.outer(along, last - first))
                chosen = network(points.requires_grad_())[:, list(self.outputs)]
                mixed = chosen @ chosen.new_tensor(mixture[:, None])
                ((gradient,),) = gradients(mixed, np.zeros((len(along), 1), np.int64), [points])
                gradient = gradient.nan_to_num(0, 0, 0)  # A root has none at zero.
                slopes.append(to_numpy(gradient).reshape(len(along), -1) @ (last - first).ravel())
                outputs.append(chosen.detach().cpu().double().numpy())
        values, slope, widths = np.concatenate(outputs), np.concatenate(slopes), np.diff(fractions)
        if not np.isfinite(values).all():  # The line has left the model's domain.
            return np.zeros(1), 0.0, 0.0
        changes = np.diff(values @ mixture)
        gaps = changes - widths * (slope[1:] + slope[:-1]) / 2
        errors = widths * np.abs(np.diff(slope))  # Twice the trapezoid's, if the slope is monotone.
        rounding = 8 * torch.finfo(chosen.dtype).eps * (np.abs(values) @ np.abs(mixture)).max()
        missed = np.maximum(np.abs(gaps) - errors - rounding, 0)
        return missed, abs(gaps.sum()) - errors.sum() - rounding, np.abs(changes).sum()


class _Watcher(TorchFunctionMode):
    """Notes the operations that take something with a gradient, and jump or pass none on."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, None] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, operation_name(func)
        given = [*args, *kwargs.values()]
        varies = any(isinstance(x, Tensor) and x.requires_grad for x in given)
        result = func(*args, **kwargs)
        parts = result if isinstance(result, tuple) else [result]
        jumps = name in _JUMPS or kwargs.get("rounding_mode") or name.startswith("fake_quantize")
        if varies and (jumps or any(hides_input(name, part) for part in parts)):
            self.found[name if torch.is_grad_enabled() else "no_grad or a custom Function"] = None
        return result
