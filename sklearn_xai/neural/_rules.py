"""DeepLIFT's rules for operations that are not linear.

A step is what one operation saw in one forward pass. The background's step, `against` the
explained rows' step, gives a linear map M with M(inputs' differences) = the output's difference.
The backward pass applies its transpose in place of the gradient's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

Backward = Callable[[Tensor], Sequence[Tensor]]
Spread = Callable[[Tensor, Tensor], Tensor]
"""Repeats a tensor of the explained rows to the shape of its counterpart in the background."""


class Step(ABC):
    """Keeps copies of what it needs, as the model may overwrite its tensors."""

    output: Tensor

    @abstractmethod
    def against(self, rows: Self, spread: Spread) -> Backward: ...


class Rectifier(Step):
    """The rescale rule for ReLU, as (x⁺ + z⁺) / (|x| + |z|), which needs no case for x = z."""

    def __init__(self, values: Tensor) -> None:
        self.output = values.relu()
        self.size = values.abs().add_(torch.finfo(values.dtype).tiny)

    def against(self, rows: Self, spread: Spread) -> Backward:
        slope = self.output + spread(rows.output, self.output)
        slope /= self.size + spread(rows.size, self.size)
        return lambda gradient: [slope * gradient]


class Elementwise(Step):
    """The rescale rule: the slope of the secant."""

    def __init__(self, function: Callable[[Tensor], Tensor], values: Tensor) -> None:
        self.input = values.clone().requires_grad_()
        output = function(self.input.clone())
        (self.tangent,) = torch.autograd.grad(output, self.input, torch.ones_like(output))
        self.input, self.output = self.input.detach(), output.detach()
        self.rounding = 4 * torch.finfo(output.dtype).eps * self.output.abs()

    def against(self, rows: Self, spread: Spread) -> Backward:
        run = spread(rows.input, self.input) - self.input
        rise = spread(rows.output, self.output) - self.output
        # Where the tangent explains the rise up to rounding, the secant would be noise.
        is_close = torch.addcmul(rise, self.tangent, run, value=-1).abs_() <= self.rounding
        slope = torch.where(is_close, self.tangent, rise.div_(run)).nan_to_num_(0, 0, 0)
        return lambda gradient: [slope * gradient]


class Maximum(Step):
    """A maximum's change goes to the position that holds the greater of the two maxima."""

    def __init__(self, values: Tensor, output: Tensor, positions: Tensor, n_axes: int) -> None:
        """`positions` count through the last `n_axes` axes."""
        self.input, self.output, self.positions = values.clone(), output, positions
        self.n_axes = n_axes

    def against(self, rows: Self, spread: Spread) -> Backward:
        def flat(tensor: Tensor) -> Tensor:
            return tensor.flatten(-self.n_axes)

        rise = spread(rows.output, self.output) - self.output
        winners = flat(torch.where(rise > 0, spread(rows.positions, rise), self.positions))
        run = flat(spread(rows.input, self.input)).gather(-1, winners)
        run -= flat(self.input).gather(-1, winners)
        slope = (flat(rise) / run).nan_to_num_(0, 0, 0)

        def backward(gradient: Tensor) -> list[Tensor]:
            result = torch.zeros_like(self.input)
            flat(result).scatter_add_(-1, winners, slope * flat(gradient))
            return [result]

        return backward


class Softmax(Step):
    """With L the logarithmic mean of both probabilities, Δp = L Δlog p and Δlog p = Δz − c.

    The probabilities' changes sum to zero, so c is the mean of Δz under the weights L.
    """

    def __init__(self, values: Tensor, axis: int, is_log: bool) -> None:
        self.logs = values.log_softmax(axis)
        self.output = self.logs if is_log else values.softmax(axis)
        self.axis, self.is_log = axis, is_log

    def against(self, rows: Self, spread: Spread) -> Backward:
        logs = spread(rows.logs, self.logs)
        gap = (logs - self.logs).abs_()
        mean = (-torch.expm1(-gap) / gap).nan_to_num_(1) * torch.maximum(logs, self.logs).exp_()
        share = mean / mean.sum(self.axis, keepdim=True)

        def backward(gradient: Tensor) -> list[Tensor]:
            gradient = gradient if self.is_log else gradient * mean
            return [gradient - share * gradient.sum(self.axis, keepdim=True)]

        return backward


class Product(Step):
    """The gradient at the midpoint, which gives two factors their exact Shapley values."""

    def __init__(self, function: Callable[..., Tensor], *factors: Tensor) -> None:
        self.function, self.factors = function, [factor.clone() for factor in factors]
        self.output = function(*(factor.clone() for factor in factors))

    def against(self, rows: Self, spread: Spread) -> Backward:
        pairs = zip(rows.factors, self.factors, strict=True)
        midpoints = [((spread(x, z) + z) / 2).requires_grad_() for x, z in pairs]
        with torch.enable_grad():
            output = self.function(*(midpoint.clone() for midpoint in midpoints))
        return lambda gradient: torch.autograd.grad(output, midpoints, gradient, retain_graph=True)
