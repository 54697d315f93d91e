"""DeepLIFT's rules for operations that are not linear, for every framework.

A step is what one operation saw in one forward pass. The background's step, `against` the
explained rows' step, gives a linear map M with M(inputs' differences) = the output's difference.
The backward pass applies its transpose in place of the gradient's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Self

from sklearn_xai._models.frameworks.base import Backward, Framework, Tensor

Spread = Callable[[Tensor, Tensor], Tensor]
"""Repeats a tensor of the explained rows to the shape of its counterpart in the background."""


class Step(ABC):
    """Keeps copies of what it needs, as the model may overwrite its tensors."""

    output: Tensor

    @abstractmethod
    def against(self, rows: Self, spread: Spread) -> Backward: ...


class Rectifier(Step):
    """The rescale rule for ReLU, as (x⁺ + z⁺) / (|x| + |z|), which needs no case for x = z."""

    def __init__(self, ops: Framework, values: Tensor) -> None:
        self.output, self.size = ops.relu(values), abs(values)
        self.size += float(ops.finfo(values).tiny)

    def against(self, rows: Self, spread: Spread) -> Backward:
        slope = self.output + spread(rows.output, self.output)
        slope /= self.size + spread(rows.size, self.size)
        return lambda gradient: [slope * gradient]


class Elementwise(Step):
    """The rescale rule: the slope of the secant."""

    def __init__(
        self, ops: Framework, function: Callable[[Tensor], Tensor], values: Tensor
    ) -> None:
        self.ops, self.input = ops, ops.copy(values)
        output, backward = _linearised(ops, function, self.input)
        (self.tangent,) = backward(ops.ones_like(output))
        self.output = ops.detach(output)
        self.rounding = 4 * float(ops.finfo(output).eps) * abs(self.output)

    def against(self, rows: Self, spread: Spread) -> Backward:
        run = spread(rows.input, self.input) - self.input
        rise = spread(rows.output, self.output) - self.output
        # Where the tangent explains the rise up to rounding, the secant would be noise.
        gap = self.tangent * run
        gap -= rise
        rise /= run
        slope = self.ops.finite(self.ops.where(abs(gap) <= self.rounding, self.tangent, rise), 0)
        return lambda gradient: [slope * gradient]


class Maximum(Step):
    """A maximum's change goes to the position that holds the greater of the two maxima."""

    def __init__(
        self, ops: Framework, values: Tensor, output: Tensor, positions: Tensor, n_axes: int
    ) -> None:
        """`positions` count through the last `n_axes` axes."""
        self.input, self.output, self.positions = ops.copy(values), output, positions
        self.ops, self.n_axes = ops, n_axes

    def against(self, rows: Self, spread: Spread) -> Backward:
        ops, shape = self.ops, self.input.shape

        def flat(tensor: Tensor) -> Tensor:
            return ops.reshape(tensor, (*shape[: -self.n_axes], -1))

        rise = spread(rows.output, self.output) - self.output
        winners = flat(ops.where(rise > 0, spread(rows.positions, rise), self.positions))
        run = ops.gather(flat(spread(rows.input, self.input) - self.input), winners)
        slope, size = ops.finite(flat(rise) / run, 0), prod(shape[-self.n_axes :])
        return lambda gradient: [
            ops.reshape(ops.scatter(slope * flat(gradient), winners, size), shape)
        ]


class Softmax(Step):
    """With L the logarithmic mean of both probabilities, Δp = L Δlog p and Δlog p = Δz − c.

    The probabilities' changes sum to zero, so c is the mean of Δz under the weights L.
    """

    def __init__(self, ops: Framework, values: Tensor, axis: int, is_log: bool) -> None:
        self.logs = ops.log_softmax(values, axis)
        self.output = self.logs if is_log else ops.exp(self.logs)
        self.ops, self.axis, self.is_log = ops, axis, is_log

    def against(self, rows: Self, spread: Spread) -> Backward:
        ops, logs = self.ops, spread(rows.logs, self.logs)
        gap = abs(logs - self.logs)
        mean = ops.finite(-ops.expm1(-gap) / gap, 1) * ops.exp(ops.maximum(logs, self.logs))
        share = mean / ops.sum(mean, self.axis, keepdims=True)

        def backward(gradient: Tensor) -> list[Tensor]:
            gradient = gradient if self.is_log else gradient * mean
            return [gradient - share * ops.sum(gradient, self.axis, keepdims=True)]

        return backward


class Product(Step):
    """The gradient at the midpoint, which gives two factors their exact Shapley values."""

    def __init__(self, ops: Framework, function: Callable[..., Tensor], *factors: Tensor) -> None:
        self.ops, self.function, self.factors = ops, function, list(map(ops.copy, factors))
        self.output = function(*map(ops.copy, factors))

    def against(self, rows: Self, spread: Spread) -> Backward:
        pairs = zip(rows.factors, self.factors, strict=True)
        return _linearised(self.ops, self.function, *((spread(x, z) + z) / 2 for x, z in pairs))[1]


def _linearised(
    ops: Framework, function: Callable[..., Tensor], *inputs: Tensor
) -> tuple[Tensor, Backward]:
    """A function's output, and its ordinary backward pass at these inputs."""
    with ops.recording() as recording:
        points = [recording.watch(each) for each in inputs]
        output = function(*map(ops.copy, points))
    return output, lambda gradient: recording.backward(output, gradient, points)
