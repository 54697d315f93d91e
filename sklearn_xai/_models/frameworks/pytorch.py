"""PyTorch modules, functions of its tensors, and Keras models on the torch backend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from threading import get_ident
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from sklearn_xai._models.evaluation_mode import in_evaluation_mode
from sklearn_xai._models.frameworks.base import Call, Framework, Recording
from sklearn_xai._models.frameworks.finding import compute_dtypes, models_in
from sklearn_xai._models.registry import is_keras
from sklearn_xai._utils.private import is_view
from sklearn_xai._utils.types import Array

_CONVERSIONS = {"array", "bool", "float", "int", "item", "numpy", "tolist"}
_JUMPS = {
    "ceil", "fix", "floor", "floor_divide", "floordiv", "fmod", "frac", "hardshrink", "heaviside",
    "mod", "remainder", "round", "sgn", "sign", "threshold", "trunc",
}  # fmt: skip


class _Autograd(Recording):
    def __enter__(self) -> Recording:
        self._mode = torch.enable_grad()
        self._mode.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._mode.__exit__(*error)

    def watch(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.requires_grad else tensor.detach().requires_grad_()

    def backward(self, output: Tensor, seed: Tensor, sources: Sequence[Tensor]) -> list[Any]:
        if not output.requires_grad:
            return [None] * len(sources)
        found = torch.autograd.grad(output, sources, seed, retain_graph=True, allow_unused=True)
        return list(found)


class PyTorch(Framework):
    name = "torch"
    recording = _Autograd

    concatenate = staticmethod(torch.cat)
    copy = staticmethod(torch.clone)
    detach = staticmethod(torch.detach)
    exp = staticmethod(torch.exp)
    expm1 = staticmethod(torch.expm1)
    log_softmax = staticmethod(torch.log_softmax)
    maximum = staticmethod(torch.maximum)
    moveaxis = staticmethod(torch.movedim)
    ones_like = staticmethod(torch.ones_like)
    relu = staticmethod(torch.relu)
    reshape = staticmethod(torch.reshape)
    sigmoid = staticmethod(torch.sigmoid)
    softmax = staticmethod(torch.softmax)
    stack = staticmethod(torch.stack)
    sum = staticmethod(torch.sum)
    where = staticmethod(torch.where)

    @property
    def module(self) -> torch.nn.Module | None:
        owner = getattr(self.model, "__self__", self.model)
        return owner if isinstance(owner, torch.nn.Module) else None

    @contextmanager
    def in_evaluation_mode(self) -> Iterator[None]:
        with in_evaluation_mode(self._modules), torch.no_grad():  # A recording turns gradients on.
            yield

    @cached_property
    def _modules(self) -> torch.nn.Module:
        """The model, or all the modules that a function refers to, as one."""
        found = models_in(self.model).values()
        return torch.nn.ModuleList(each for each in found if isinstance(each, torch.nn.Module))

    @cached_property
    def _compute_dtypes(self) -> list[torch.dtype]:
        """With mixed precision, Keras computes in a narrower dtype than that of its weights."""
        return [getattr(torch, name) for name in compute_dtypes(self.model) if "float" in name]

    @property
    def scripts(self) -> list[Any]:
        parts = self.module.modules() if self.module is not None else [self.model]
        kinds = torch.jit.ScriptModule, torch.jit.ScriptFunction
        return [part for part in parts if isinstance(part, kinds)]

    @property
    def is_on_cpu(self) -> bool:
        return self._weight().device.type == "cpu"

    def forward(self, batch: Tensor, as_integers: bool) -> Any:
        if as_integers:
            batch = batch.long()
        elif batch.requires_grad:
            batch = batch.clone()  # The model may work on it in place.
        return self.model(batch, training=False) if is_keras(self.model) else self.model(batch)

    def intercepting(self, handler: Callable[[Call], Any]) -> AbstractContextManager[Any]:
        return _Interceptor(handler)

    @contextmanager
    def hooking(self, layers: Sequence[Any], hook: Callable[..., Any]) -> Iterator[None]:
        thread = get_ident()

        def after(layer: torch.nn.Module, _: Any, result: Any) -> Any:
            output = result[0] if type(result) is tuple and result else result
            is_float = isinstance(output, Tensor) and output.is_floating_point()
            if get_ident() != thread or not is_float or (output := hook(layer, output)) is None:
                return None
            torch.set_grad_enabled(True)  # A frozen backbone may run under no_grad.
            onward = output.clone()  # The next operation may work in place.
            return (onward, *result[1:]) if type(result) is tuple else onward

        with ExitStack() as hooks:
            for layer in dict.fromkeys(layers):
                hooks.enter_context(layer.register_forward_hook(after))
            yield

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def tensor(self, values: Array, like: Tensor | None = None, wide: bool = False) -> Tensor:
        like = self._weight() if like is None else like
        staged = np.array(values, np.float64 if like.dtype == torch.float64 else np.float32)
        return torch.from_numpy(staged).to(like.device, None if wide else like.dtype)

    def arranged(self, batch: Tensor, channels_last: bool) -> Tensor:
        order = torch.channels_last if channels_last else torch.contiguous_format
        return batch.contiguous(memory_format=order)

    def as_array(self, tensor: Tensor) -> Array:
        return tensor.detach().cpu().double().numpy()

    def finfo(self, tensor: Tensor | None = None) -> Any:
        dtypes = [self._weight().dtype, *self._compute_dtypes] if tensor is None else [tensor.dtype]
        return max(map(torch.finfo, dtypes), key=lambda info: info.eps)

    def finite(self, tensor: Tensor, fill: float) -> Tensor:
        return tensor.nan_to_num_(fill, fill, fill)

    def repeat(self, tensor: Tensor, axis: int, n_parts: int, like: Tensor) -> Tensor:
        if tensor.shape[axis] == 1:
            return tensor.expand_as(like)
        result = torch.empty_like(like, dtype=tensor.dtype)  # It keeps the order in memory.
        parts = tensor.unflatten(axis, (n_parts, 1, -1))
        result.unflatten(axis, (n_parts, like.shape[axis] // tensor.shape[axis], -1)).copy_(parts)
        return result

    def gather(self, values: Tensor, positions: Tensor) -> Tensor:
        return values.gather(-1, positions)

    def scatter(self, values: Tensor, positions: Tensor | Array, size: int) -> Tensor:
        places = torch.as_tensor(positions, device=values.device).expand_as(values)
        return values.new_zeros((*values.shape[:-1], size)).scatter_add_(-1, places, values)

    def _weight(self) -> Tensor:
        weights = self.module.parameters() if self.module is not None else ()
        like = torch.empty(0) if self.like is None else self.like
        return next((weight for weight in weights if weight.is_floating_point()), like)


class _Interceptor(TorchFunctionMode):
    def __init__(self, handler: Callable[[Call], Any]) -> None:
        super().__init__()
        self.handler = handler

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handler(_TorchCall(func, args, kwargs or {}))


class _TorchCall(Call):
    def __init__(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.func, self.args, self.kwargs, self.name = func, args, kwargs, operation_name(func)

    def run(self) -> Any:
        mask = self.kwargs.get("attn_mask") if self.name == "scaled_dot_product_attention" else None
        if mask is not None and mask.is_floating_point() and self.args:
            query, mask = _without_masked_queries(self.args[0], mask)
            return self.func(query, *self.args[1:], **self.kwargs | {"attn_mask": mask})
        return self.func(*self.args, **self.kwargs)

    @property
    def input(self) -> Tensor:
        return self.args[0] if self.args else self.kwargs["input"]

    @property
    def is_rectifier(self) -> bool:
        if self.name == "hardtanh":  # `nn.ReLU6` calls this.
            return self.kwargs.get("min_val") == 0
        return self.name in ("relu", "relu6")

    def run_filtered(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        # Later gradients would bypass a hook on a view, and go straight to its base.
        overwrites_view = works_in_place(self.func, self.kwargs) and is_view(self.input)
        args = (self.input.clone(), *self.args[1:]) if overwrites_view else self.args
        output = self.func(*args, **self.kwargs)
        if output.requires_grad:
            output.register_hook(change)
        return self.input.copy_(output) if overwrites_view else output

    def size_of(self, result: Any) -> int:
        is_new = isinstance(result, Tensor) and result.ndim and not is_view(result)
        return result.numel() if is_new else 0

    def jump(self, result: Any) -> str | None:
        name, given = self.name, [*self.args, *self.kwargs.values()]
        if not any(isinstance(x, Tensor) and x.requires_grad for x in given):
            return None
        parts = result if isinstance(result, tuple) else [result]
        rounds = self.kwargs.get("rounding_mode") or name.startswith("fake_quantize")
        if name in _JUMPS or rounds or any(hides_input(name, part) for part in parts):
            return name if torch.is_grad_enabled() else "no_grad or a custom Function"
        return None

    @property
    def indices(self) -> Tensor | None:
        if self.name == "embedding_bag":
            is_plain = self.input.ndim == 2 and self.kwargs.get("per_sample_weights") is None
            return self.input if is_plain and self.kwargs.get("mode") != "max" else None
        is_lookup = self.func is functional.embedding or self.name == "one_hot"
        return self.input if is_lookup else None

    def look_up(self, indices: Tensor) -> Tensor:
        if self.name == "embedding_bag":
            return functional.embedding(indices, self.args[1], max_norm=self.kwargs.get("max_norm"))
        return self.func(indices, *self.args[1:], **self.kwargs)

    def result_for(self, vectors: Tensor) -> Tensor:
        if self.name == "one_hot":
            return vectors
        vectors = vectors.to(self.args[1].dtype, copy=True)  # The model may overwrite it.
        if self.name == "embedding":
            return vectors
        padding = self.kwargs.get("padding_idx")
        counts = (self.input != (-1 if padding is None else padding)).to(vectors.dtype)
        if self.kwargs.get("mode", "mean") == "mean":
            counts = counts / counts.sum(1, keepdim=True).clamp(min=1)
        return (vectors * counts[..., None]).sum(1)


def _without_masked_queries(query: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The same attention, where a query whose keys are all masked is zero and has no mask.

    Adding a huge negative mask rounds such a query's scores away, which leaves false gradients.
    """
    highest = mask.amax(-1, keepdim=True)
    is_masked = (highest <= -1e9) & highest.isfinite()
    return query.masked_fill(is_masked, 0), torch.where(is_masked, mask - highest, mask)


def operation_name(function: Any) -> str:
    """One name for `torch.relu`, `F.relu`, `Tensor.relu` and `Tensor.relu_`."""
    name = getattr(function, "__name__", "")
    return (function.__self__.__name__ if name == "__get__" else name).strip("_")


def hides_input(name: str, result: Any) -> bool:
    """Whether an operation's result depends on its input's values, but has no gradient."""
    if name.endswith("_like") or name.startswith("new"):
        return False
    return not result.requires_grad if isinstance(result, Tensor) else name in _CONVERSIONS


def works_in_place(func: Any, kwargs: dict[str, Any]) -> bool:
    name = func.__name__
    return (
        name == "__ipow__" or (name[-1] == "_" and name[-2] != "_") or bool(kwargs.get("inplace"))
    )
