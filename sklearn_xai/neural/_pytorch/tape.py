"""Recording a forward pass of PyTorch, with DeepLIFT's rules for the non-linear operations.

Operations are intercepted where they are called, so it does not matter whether a model uses
modules or functions, reuses them, or works in place.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sklearn_xai._models.frameworks.base import Framework
from sklearn_xai._models.frameworks.pytorch import hides_input, operation_name, works_in_place
from sklearn_xai._models.network import Network
from sklearn_xai.neural import _rules as rules
from sklearn_xai.neural._pytorch.audit import operations_without_rule
from sklearn_xai.neural._pytorch.rewrites import REWRITES
from sklearn_xai.neural._tape import Tape

_ELEMENTWISE = {
    "abs", "absolute", "celu", "clamp", "clamp_max", "clamp_min", "clip", "cos", "elu", "erf",
    "exp", "expm1", "gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu",
    "ipow", "log", "log10", "log1p", "log2", "log_sigmoid", "mish", "pow", "prelu", "rdiv",
    "reciprocal", "relu6", "rpow", "rrelu", "rsqrt", "selu", "sigmoid", "silu", "sin", "softplus",
    "softshrink", "softsign", "special_expit", "sqrt", "square", "tanh", "tanhshrink", "threshold",
}  # fmt: skip
_PRODUCTS = {"bmm", "einsum", "matmul", "mm", "mul", "multiply"}
_POOLS = {f"{kind}max_pool{n}d": n for kind in ("", "adaptive_") for n in (1, 2, 3)}


class PyTorchTape(Tape, TorchFunctionMode):
    def _record(self, network: Network) -> Tensor:
        with self:
            return network(self.root)

    def operations_without_rule(self) -> list[str]:
        return operations_without_rule(self.output)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {key: self._without_weights(value) for key, value in (kwargs or {}).items()}
        args = [self._without_weights(value) for value in args]
        if not args and "input" in kwargs:
            args = [kwargs.pop("input")]
        varying = [i for i, arg in enumerate(args) if isinstance(arg, Tensor) and arg.requires_grad]
        name = operation_name(func)
        result = NotImplemented
        if varying and torch.is_grad_enabled():
            result = self._by_rule(name, func, args, kwargs, varying)
        if result is NotImplemented:
            result = func(*args, **kwargs)
            self._note(name, result, bool(varying))
        return result

    def _without_weights(self, value: Any) -> Any:
        """The weights of a model inside a function are not frozen, but are constants too."""
        is_weight = isinstance(value, Tensor) and value.requires_grad and value.is_leaf
        return value.detach() if is_weight and value is not self.root else value

    def _by_rule(
        self, name: str, func: Any, args: list[Any], kwargs: dict[str, Any], varying: list[int]
    ) -> Any:
        in_place = works_in_place(func, kwargs)
        if name in REWRITES:
            with self:
                result = REWRITES[name](*args, **kwargs)
            return args[0].copy_(result) if in_place and result is not NotImplemented else result
        step = _step(self.framework, name, func, args, kwargs, varying)
        if step is None:
            return NotImplemented
        self.steps.append(step)
        overwrites = in_place and varying[0] == 0
        inputs = [args[position] for position in varying]
        place = (self.backwards, len(self.steps) - 1)
        return _Rescaled.apply(*inputs, (place, step, overwrites))

    def _note(self, name: str, result: Any, had_input: bool) -> None:
        for part in result if isinstance(result, tuple) else [result]:
            if isinstance(part, Tensor) and part.grad_fn is not None:
                node: Any = part.grad_fn
                node.metadata.setdefault("operation", name)
            elif had_input and hides_input(name, part):
                self.untracked[name] = None


def _step(
    ops: Framework,
    name: str,
    func: Any,
    args: list[Any],
    kwargs: dict[str, Any],
    varying: list[int],
) -> rules.Step | None:
    """The step of an operation that has a rule."""
    inputs = [args[position].detach() for position in varying]
    constants = [None if position in varying else arg for position, arg in enumerate(args)]

    def function(*values: Tensor) -> Tensor:
        given = dict(zip(varying, values, strict=True))
        return func(*(given.get(position, arg) for position, arg in enumerate(constants)), **kwargs)

    if len(inputs) == 2 and name in _PRODUCTS:
        return rules.Product(ops, function, *inputs)
    if len(inputs) > 1:
        return None
    if name == "relu":
        return rules.Rectifier(ops, inputs[0])
    if name in _ELEMENTWISE:
        step = rules.Elementwise(ops, function, inputs[0])
        return step if step.output.shape == step.input.shape else None
    if name in _POOLS:
        pool = getattr(torch.nn.functional, name)
        output, positions = pool(inputs[0], *args[1:], **{**kwargs, "return_indices": True})
        return rules.Maximum(ops, inputs[0], output, positions, _POOLS[name])
    if name in ("softmax", "log_softmax"):
        axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
        axis = int(inputs[0].ndim not in (0, 1, 3)) if axis is None else axis  # PyTorch's default.
        return rules.Softmax(ops, inputs[0], axis, name == "log_softmax")
    return None


class _Rescaled(torch.autograd.Function):
    """Gives a step's output, and goes backwards by the step's rule."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        # The inputs come first: autograd expects an overwritten view in that place.
        *inputs, (ctx.place, step, overwrites) = arguments
        if not overwrites:
            return step.output.clone()
        ctx.mark_dirty(inputs[0])
        return inputs[0].copy_(step.output)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        backwards, position = ctx.place
        return *backwards[position]()(gradient), None
