"""Operations written in terms of simpler ones, which have DeepLIFT rules.

Each takes the arguments of the PyTorch function of its name, and returns `NotImplemented`
to leave the call as it is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _divide(numerator: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode or not getattr(other, "requires_grad", False):
        return NotImplemented
    return numerator * other.reciprocal()


def _of_two(sign: int, first: Tensor, other: Tensor) -> Tensor:
    """The maximum for sign 1, and the minimum for −1. Both arguments are treated alike."""
    if not first.requires_grad:
        first, other = other, first
    if not other.requires_grad:
        first = first.expand(torch.broadcast_shapes(first.shape, other.shape))
        return first.clamp(min=other) if sign == 1 else first.clamp(max=other)
    return (first + other + sign * (first - other).abs()) / 2


def _along_axes(sign: int, values: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    axes = sorted(axis % values.ndim for axis in ([dim] if isinstance(dim, int) else dim))
    if not axes:
        return NotImplemented
    lined_up = values.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
    pooled = functional.adaptive_max_pool1d(sign * lined_up.reshape(-1, 1, lined_up.shape[-1]), 1)
    kept = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
    return sign * pooled.reshape(kept if keepdim else lined_up.shape[:-1])


def _extreme(sign: int, values: Tensor, dim: Any = None, keepdim: bool = False, **rest: Any) -> Any:
    """`torch.max` and `torch.min`, which take a second tensor or an axis."""
    dim = rest.get("other", rest.get("axis", dim))
    if dim is None:
        return NotImplemented
    if isinstance(dim, Tensor):
        return _of_two(sign, values, dim)
    found = (torch.max if sign == 1 else torch.min)(values.detach(), dim, keepdim)
    return type(found)((_along_axes(sign, values, dim, keepdim), found.indices))


def _standardise(values: Tensor, n_axes: int, eps: float) -> Tensor:
    axes = tuple(range(-n_axes, 0))
    centred = values - values.mean(axes, keepdim=True)
    return centred * (centred.square().mean(axes, keepdim=True) + eps).rsqrt()


def _affine(values: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    values = values if weight is None else values * weight
    return values if bias is None else values + bias


def _layer_norm(
    values: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    return _affine(_standardise(values, len(normalized_shape), eps), weight, bias)


def _group_norm(
    values: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    groups = _standardise(values.reshape(len(values), num_groups, -1), 1, eps)
    return _affine(groups.reshape(values.shape).movedim(1, -1), weight, bias).movedim(-1, 1)


def _instance_norm(
    values: Tensor, weight: Any = None, bias: Any = None, eps: float = 1e-5, **options: Any
) -> Any:
    if not options.get("use_input_stats", True):
        return NotImplemented
    return _group_norm(values, values.shape[1], weight, bias, eps)


def _rms_norm(values: Tensor, shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    squares = values.square().mean(tuple(range(-len(shape), 0)), keepdim=True)
    eps = torch.finfo(values.dtype).eps if eps is None else eps
    return _affine(values * (squares + eps).rsqrt(), weight, None)


def _local_response_norm(values: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    squares = functional.pad(values.square().movedim(1, -1), (size // 2, (size - 1) // 2))
    return values * (k + alpha * squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)).pow(-beta)


def _normalize(values: Tensor, p: float, dim: Any, eps: float, out: Any = None) -> Any:
    if out is not None or not 0 < p < torch.inf:
        return NotImplemented
    return values / values.abs().pow(p).sum(dim, keepdim=True).pow(1 / p).clamp(min=eps)


def _squared_error(values: Tensor, target: Tensor, reduction: str, **options: Any) -> Any:
    is_plain = reduction == "none" and all(option is None for option in options.values())
    return (values - target).square() if is_plain else NotImplemented


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p or enable_gqa:
        return NotImplemented
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))  # As PyTorch's kernel.
    if is_causal:
        attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, torch.finfo(scores.dtype).min)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return scores.softmax(-1).to(value.dtype) @ value


def _gated_linear(values: Tensor, dim: int = -1) -> Tensor:
    signal, gate = values.chunk(2, dim)
    return signal * gate.sigmoid()


REWRITES: dict[str, Callable[..., Any]] = {
    "amax": partial(_along_axes, 1),
    "amin": partial(_along_axes, -1),
    "div": _divide,
    "divide": _divide,
    "glu": _gated_linear,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "local_response_norm": _local_response_norm,
    "max": partial(_extreme, 1),
    "maximum": partial(_of_two, 1),
    "min": partial(_extreme, -1),
    "minimum": partial(_of_two, -1),
    "mse_loss": _squared_error,
    "normalize": _normalize,
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
    "true_divide": _divide,
}
