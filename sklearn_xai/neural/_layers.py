"""Reading a network's layers as feature maps, and choosing the one for Grad-CAM."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from math import log
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_xai._models.network import Network
from sklearn_xai._models.registry import is_keras
from sklearn_xai._utils.types import Array
from sklearn_xai.neural._base import IN_TORCHSCRIPT, check_differentiable

Arrange = Callable[[Tensor], Tensor]
Layout = int | tuple[int, tuple[int, int]] | Arrange
"""A feature map's channel axis; or the axis of tokens and their grid; or the user's function."""
"""From a layer's output to (n, channels, height, width)."""

_MOST_EXTRA_TOKENS = 8
_SAME_PLACES = (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d, nn.Dropout, nn.Dropout2d)


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    module: nn.Module
    call: int
    """Which of a reused module's calls is meant."""
    layout: Layout

    def arrange(self, output: Tensor) -> Tensor:
        """The layer's output, or its gradient, as (n, channels, height, width)."""
        if callable(self.layout):
            return self.layout(output)
        if isinstance(self.layout, int):
            return output.movedim(self.layout, 1)
        axis, grid = self.layout
        return output.movedim(axis, -1)[..., -grid[0] * grid[1] :].unflatten(-1, grid)


def named_layers(network: Network, fields: list[dict[str, Any]]) -> list[Layer]:
    """The layers again, from each one's fields other than `module`."""
    names = _layer_names(network)
    return [Layer(module=_find_module(each["name"], names), **each) for each in fields]


@contextmanager
def tapped(
    modules: list[nn.Module], wanted: Callable[[nn.Module, int], bool]
) -> Iterator[dict[tuple[nn.Module, int], Tensor]]:
    """Collect the modules' outputs by call, in this thread only, as points to differentiate at."""
    outputs: dict[tuple[nn.Module, int], Tensor] = {}
    calls: Counter[nn.Module] = Counter()
    thread = get_ident()

    def tap(module: nn.Module, _: Any, result: Any) -> Any:
        if get_ident() != thread:
            return None
        call, calls[module] = calls[module], calls[module] + 1
        output = result[0] if type(result) is tuple and result else result
        if not (isinstance(output, Tensor) and output.is_floating_point() and wanted(module, call)):
            return None
        torch.set_grad_enabled(True)  # A frozen backbone may run under no_grad.
        outputs[module, call] = output if output.requires_grad else output.detach().requires_grad_()
        onward = outputs[module, call].clone()  # The next operation may work in place.
        return (onward, *result[1:]) if type(result) is tuple else onward

    with ExitStack() as hooks:
        for module in dict.fromkeys(modules):
            hooks.enter_context(module.register_forward_hook(tap))
        yield outputs


def find_layers(
    network: Network, sample: Array, plane: tuple[int, ...], layer: Any, reshape: Arrange | None
) -> list[Layer]:
    """What `GradCAM`'s parameter `layer` stands for."""
    names = _layer_names(network)
    if sample.ndim == 3 and any(isinstance(module, nn.Conv1d) for module in names):
        raise ValueError("Grad-CAM is for 2-D images. For sequences, use GradientSHAPExplainer.")
    is_automatic = isinstance(layer, str) and layer in ("auto", "stages")
    keys = [] if is_automatic else layer if isinstance(layer, list | tuple) else [layer]
    modules = list(names) if is_automatic else [_find_module(key, names) for key in keys]
    if not modules:
        raise ValueError("layer is empty, or the model has no layers. Grad-CAM needs at least one.")
    # A traced part counts as one layer, but a scripted one refuses hooks.
    if any(isinstance(module, torch.jit.RecursiveScriptModule) for module in modules):
        raise TypeError(IN_TORCHSCRIPT.format("Grad-CAM"))
    with network.in_evaluation_mode(), tapped(modules, lambda *_: True) as outputs:
        scores = network(network.tensor(sample[[0, -1]]))
        layers = _spatial_layers(outputs, names, plane, is_keras(network.model), reshape)
        if not is_automatic:
            return [_last_call(module, layers, outputs, names[module]) for module in modules]
        live = _with_gradient(layers, outputs, scores)
    if not live:
        raise ValueError(
            "No layer of the model gives a feature map that its output depends on. Name one with "
            "layer= and reshape=, or use GradientSHAPExplainer, which needs none."
        )
    by_size = {each.arrange(outputs[each.module, each.call]).shape[2:]: each for each in live}
    return [each for each in live if each in by_size.values()] if layer == "stages" else live[-1:]


def _layer_names(network: Network) -> dict[nn.Module, str]:
    if isinstance(network.module, torch.jit.ScriptModule):
        raise TypeError(IN_TORCHSCRIPT.format("Grad-CAM"))
    if network.module is None:
        raise TypeError(
            "Grad-CAM needs the model's layers: pass the torch.nn.Module or Keras model itself, "
            "not a function."
        )
    if is_keras(network.model):
        return dict(_keras_layers(network.model))
    return {module: name for name, module in network.module.named_modules() if name}


def _keras_layers(model: Any, prefix: str = "") -> Iterator[tuple[nn.Module, str]]:
    for layer in getattr(model, "layers", ()):
        yield layer, prefix + layer.name
        yield from _keras_layers(layer, f"{prefix}{layer.name}.")


def _find_module(key: Any, names: Mapping[nn.Module, str]) -> nn.Module:
    for module, name in names.items():
        if key is module or (isinstance(key, str) and key == name):
            return module
    if isinstance(key, nn.Module):
        raise ValueError(f"layer is a {type(key).__name__} that is not part of the model.")
    close = get_close_matches(str(key), names.values(), n=3) or list(names.values())[-10:]
    raise ValueError(f"The model has no layer {key!r}. Its layers include {close}.")


def _last_call(
    module: nn.Module, layers: list[Layer], outputs: Mapping[Any, Tensor], name: str
) -> Layer:
    if found := [layer for layer in layers if layer.module is module]:
        return found[-1]
    if (module, 0) not in outputs:
        raise ValueError(f"The model does not call the layer {name!r}, or it returns no tensor.")
    raise ValueError(
        f"The layer {name!r} gives shape {tuple(outputs[module, 0].shape)} for 2 images, which is "
        "no feature map. Choose an earlier layer, or pass reshape= to make one of it."
    )


def _spatial_layers(
    outputs: Mapping[tuple[nn.Module, int], Tensor],
    names: Mapping[nn.Module, str],
    plane: tuple[int, ...],
    channels_last: bool,
    reshape: Arrange | None,
) -> list[Layer]:
    """The calls whose outputs are feature maps, in the order in which they end."""
    layers, token_counts = [], set()
    for (module, call), output in outputs.items():
        layout: Layout | None = reshape
        if reshape is None and output.ndim == 3:
            layout = _of_tokens(output.shape, plane)
            token_counts |= {max(output.shape[:2])} if layout else set()
        elif reshape is None and output.ndim == 4 and len(output) == 2:
            is_per_head = output.shape[2] in token_counts and not isinstance(module, nn.Conv2d)
            layout = None if is_per_head else _of_grid(module, output.shape, plane, channels_last)
        if layout is not None:
            layers.append(Layer(names[module], module, call, layout))
    return layers


def _of_grid(module: nn.Module, shape: Any, plane: tuple[int, ...], usually_last: bool) -> int:
    """The channels are where the framework has them, unless the image's proportions say not."""
    first, last = (abs(log(h / w * plane[1] / plane[0])) for h, w in (shape[2:], shape[1:3]))
    usual, other = (last, first) if usually_last else (first, last)
    is_unusual = usual > 0.4 and other < 0.1 and not type(module).__name__.endswith("2d")
    return -1 if usually_last != is_unusual else 1


def _of_tokens(shape: Any, plane: tuple[int, ...]) -> Layout | None:
    """Tokens are square patches in reading order, after a few others such as the class token."""
    if 2 not in shape[:2]:
        return None
    axis = 1 if shape[0] == 2 else 0
    for patch in range(1, min(plane)):
        grid = (plane[0] // patch, plane[1] // patch)
        if 1 < grid[0] * grid[1] <= shape[axis] <= grid[0] * grid[1] + _MOST_EXTRA_TOKENS:
            return axis, grid
    return None


def _with_gradient(
    layers: list[Layer], outputs: Mapping[Any, Tensor], scores: Tensor
) -> list[Layer]:
    """The layers worth a map. In a vision transformer's last block, patches get no gradient."""
    layers = [layer for layer in layers if not isinstance(layer.module, _SAME_PLACES)]
    if not layers:
        return []
    check_differentiable(scores, "its layers")
    tensors = [outputs[layer.module, layer.call] for layer in layers]
    seed = torch.arange(1, scores.shape[1] + 1).to(scores).expand_as(scores)
    found = torch.autograd.grad(scores, tensors, seed, materialize_grads=True)
    maps = [layer.arrange(gradient) for layer, gradient in zip(layers, found, strict=True)]
    live = [
        (layer, tensor.ndim == 3)
        for layer, tensor, gradient in zip(layers, tensors, maps, strict=True)
        if gradient[0, 0].numel() > 1 and gradient.any()
    ]
    # Of a transformer's layers, take the normalised tokens that go into attention, not its parts.
    norms = [
        layer for layer, is_tokens in live if is_tokens and "Norm" in type(layer.module).__name__
    ]
    return [layer for layer, is_tokens in live if not (is_tokens and norms) or layer in norms]
