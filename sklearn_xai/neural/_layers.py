"""Reading a network's layers as feature maps, and choosing the one for Grad-CAM."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from math import log, prod
from typing import Any

import numpy as np

from sklearn_xai._models.frameworks.base import Framework, Recording, Tensor
from sklearn_xai._models.frameworks.finding import layer_names, models_in
from sklearn_xai._models.network import Network
from sklearn_xai._models.registry import is_from, is_keras
from sklearn_xai._utils.types import Array
from sklearn_xai.neural._base import CUT_OFF, IN_TORCHSCRIPT

Module = Any
"""A PyTorch module or a Keras layer."""
Arrange = Callable[[Tensor], Tensor]
"""From a layer's output to (n, channels, height, width)."""
Layout = int | tuple[int, tuple[int, int]] | Arrange
"""A feature map's channel axis; or the axis of tokens and their grid; or the user's function."""

_MOST_EXTRA_TOKENS = 8
# These layers compute no new features, and padding would shift a map against the image.
_NEVER_CHOSEN = (
    "AdaptiveAvgPool2d", "AdaptiveMaxPool2d", "Dropout", "Dropout2d", "ZeroPad2d", "ZeroPadding2D",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    module: Module
    call: int
    """Which of a reused module's calls is meant."""
    layout: Layout

    def arrange(self, ops: Framework, output: Tensor) -> Tensor:
        """The layer's output, or its gradient, as (n, channels, height, width)."""
        if callable(self.layout):
            return self.layout(output)
        if isinstance(self.layout, int):
            return ops.moveaxis(output, self.layout, 1)
        axis, grid = self.layout
        patches = ops.moveaxis(output, axis, -1)[..., -prod(grid) :]
        return ops.reshape(patches, (*patches.shape[:-1], *grid))


def named_layers(network: Network, fields: list[dict[str, Any]]) -> list[Layer]:
    """The layers again, from each one's fields other than `module`."""
    names = _layer_names(network)
    return [Layer(module=_find_module(each["name"], names), **each) for each in fields]


def tapped(
    network: Network,
    recording: Recording,
    inputs: Tensor,
    modules: list[Module],
    wanted: list[tuple[Module, int]] | None = None,
) -> tuple[Tensor, dict[tuple[Module, int], Tensor]]:
    """The network's columns, and the modules' outputs by call, as points to differentiate at."""
    outputs: dict[tuple[Module, int], Tensor] = {}
    calls: Counter[Module] = Counter()

    def tap(module: Module, output: Tensor) -> Tensor | None:
        key, calls[module] = (module, calls[module]), calls[module] + 1
        if wanted is None or key in wanted:
            outputs[key] = recording.watch(output)
        return outputs.get(key)

    with network.framework.hooking(modules, tap):
        return network(inputs), outputs


def find_layers(
    network: Network, sample: Array, plane: tuple[int, ...], layer: Any, reshape: Arrange | None
) -> list[Layer]:
    """What `GradCAM`'s parameter `layer` stands for."""
    names = _layer_names(network)
    if sample.ndim == 3 and any(_is(module, "Conv1d", "Conv1D") for module in names):
        raise ValueError("Grad-CAM is for 2-D images. For sequences, use GradientSHAPExplainer.")
    is_automatic = isinstance(layer, str) and layer in ("auto", "stages")
    keys = [] if is_automatic else layer if isinstance(layer, list | tuple) else [layer]
    modules = list(names) if is_automatic else [_find_module(key, names) for key in keys]
    if not modules:
        raise ValueError("layer is empty, or the model has no layers. Grad-CAM needs at least one.")
    # A traced part counts as one layer, but a scripted one refuses hooks.
    if any(is_from(module, "torch.jit", "RecursiveScriptModule") for module in modules):
        raise TypeError(IN_TORCHSCRIPT.format("Grad-CAM"))
    ops, channels_last = network.framework, any(map(is_keras, models_in(network.model).values()))
    with network.in_evaluation_mode():
        with ops.recording() as recording:
            scores, outputs = tapped(network, recording, network.tensor(sample[[0, -1]]), modules)
        layers = _spatial_layers(outputs, names, plane, channels_last, reshape)
        if not is_automatic:
            return [_last_call(module, layers, outputs, names[module]) for module in modules]
        live = _with_gradient(ops, recording, layers, outputs, scores)
    if not live:
        raise ValueError(
            "No layer of the model gives a feature map that its output depends on. Name one with "
            "layer= and reshape=, or use GradientSHAPExplainer, which needs none."
        )
    by_size = {
        tuple(each.arrange(ops, outputs[each.module, each.call]).shape[2:]): each for each in live
    }
    return [each for each in live if each in by_size.values()] if layer == "stages" else live[-1:]


def _layer_names(network: Network) -> dict[Module, str]:
    models = models_in(network.model).values()
    if any(is_from(model, "torch.jit", "ScriptModule") for model in models):
        raise TypeError(IN_TORCHSCRIPT.format("Grad-CAM"))
    if not models:
        raise TypeError(
            "Grad-CAM needs the model's layers, and found no model in this function. Pass the "
            "torch.nn.Module or Keras model itself, or a function that calls it by its name, such "
            "as lambda x: model(x)[0]."
        )
    return layer_names(network.model)


def _is(module: Module, *kinds: str) -> bool:
    """Whether a layer is of one of the classes that PyTorch or Keras has under these names."""
    return any(
        is_from(module, home, kind) for home in ("torch.nn", "keras.layers") for kind in kinds
    )


def _find_module(key: Any, names: Mapping[Module, str]) -> Module:
    for module, name in names.items():
        if key is module or (isinstance(key, str) and key == name):
            return module
    nested = [module for module, name in names.items() if name.endswith(f".{key}")]
    if len(nested) == 1 and _is(nested[0], "Layer"):  # Keras users know a layer by its own name.
        return nested[0]
    if _is(key, "Module", "Layer"):
        raise ValueError(f"layer is a {type(key).__name__} that is not part of the model.")
    close = get_close_matches(str(key), names.values(), n=3) or list(names.values())[-10:]
    raise ValueError(f"The model has no layer {key!r}. Its layers include {close}.")


def _last_call(
    module: Module, layers: list[Layer], outputs: Mapping[Any, Tensor], name: str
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
    outputs: Mapping[tuple[Module, int], Tensor],
    names: Mapping[Module, str],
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
            # Attention has tensors with an axis of heads beside that of tokens, which are no maps.
            has_tokens = token_counts & set(output.shape[1 if channels_last else 2 : 3])
            is_per_head = has_tokens and not _is(module, "Conv2d", "Conv2D")
            layout = None if is_per_head else _of_grid(module, output.shape, plane, channels_last)
        if layout is not None:
            layers.append(Layer(names[module], module, call, layout))
    return layers


def _of_grid(module: Module, shape: Any, plane: tuple[int, ...], usually_last: bool) -> int:
    """The channels are where the framework has them, unless the image's proportions say not."""
    first, last = (abs(log(h / w * plane[1] / plane[0])) for h, w in (shape[2:], shape[1:3]))
    usual, other = (last, first) if usually_last else (first, last)
    if data_format := getattr(module, "data_format", None):  # A Keras layer tells.
        return 1 if data_format == "channels_first" else -1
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
    ops: Framework,
    recording: Recording,
    layers: list[Layer],
    outputs: Mapping[Any, Tensor],
    scores: Tensor,
) -> list[Layer]:
    """The layers worth a map. In a vision transformer's last block, patches get no gradient."""
    layers = [layer for layer in layers if not _is(layer.module, *_NEVER_CHOSEN)]
    if not layers:
        return []
    tensors = [outputs[layer.module, layer.call] for layer in layers]
    seed = ops.tensor(np.tile(np.arange(1, scores.shape[1] + 1), (len(scores), 1)), like=scores)
    found = recording.backward(scores, seed, tensors)
    if all(gradient is None for gradient in found):
        raise ValueError(CUT_OFF.format("its layers"))
    live = [
        (layer, gradient.ndim == 3)
        for layer, gradient in zip(layers, found, strict=True)
        if gradient is not None
        and prod((maps := layer.arrange(ops, gradient)).shape[2:]) > 1
        and ops.sum(abs(maps)) > 0
    ]
    # Of a transformer's layers, take the normalised tokens that go into attention, not its parts.
    norms = [
        layer for layer, is_tokens in live if is_tokens and "Norm" in type(layer.module).__name__
    ]
    return [layer for layer, is_tokens in live if not (is_tokens and norms) or layer in norms]
