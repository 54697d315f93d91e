"""Grad-CAM: a layer's channels, weighted by the class's mean gradient in each."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

from sklearn_xai._data.images import check_planar, plane_shape
from sklearn_xai._data.validation import check_option
from sklearn_xai._models.classes import ClassChoice
from sklearn_xai._models.frameworks.base import Framework, Recording, Tensor
from sklearn_xai._models.network import Network
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.storage import fields_of
from sklearn_xai._utils.types import Array
from sklearn_xai.neural._base import NetworkExplainer, gradients
from sklearn_xai.neural._layers import Layer, find_layers, named_layers, tapped


class GradCAM(NetworkExplainer):
    """Where in an image a layer finds the evidence for a class.

    Each channel of the layer is weighted by the class's mean gradient in it. The positive part of
    the sum is resized bilinearly to the image, and `values` has shape (n, height, width).

    Parameters
    ----------
    estimator : torch.nn.Module, Keras model, or a function that calls one
        The trained network. It is left as it is. A function can pick one of several outputs, as in
        ``lambda x: model(x)["logits"]``.
    layer : "auto", "stages", name, module or list of names and modules, default="auto"
        "auto" is the last layer with a feature map that the output depends on, and "stages" the
        last of each size, from shallow to deep. Several layers add an axis to the values.
    reshape : function, optional
        Turns the layer's output into (n, channels, height, width). Needed only where that is
        neither a feature map nor a vision transformer's tokens.
    positive_only : bool, default=True
        If False, the maps also keep the evidence against the class.
    normalize : bool, default=False
        Whether to scale each map to a largest magnitude of 1.
    response_method : {"auto", "raw", "predict_proba"}, default="auto"
        The network's output as it is, before its final softmax or sigmoid, or as probabilities.
    output : class, list of classes or None, default=None
        By position or name. By default each image's predicted class.
    top_k : int, optional
        Explain each image's k highest classes.
    class_names : list or dict, optional
        A name for each of the network's outputs.
    channels : {"auto", "first", "last"}, default="auto"
        Where the images' colour axis is.
    batch_size : int or "auto", default="auto"
        How many images the network gets at once.
    n_jobs : int, optional
        How many batches run side by side.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.

    Attributes
    ----------
    layers_ : list of str
        The names of the layers that are used.

    References
    ----------
    Selvaraju, R. R. et al. (2017). Grad-CAM: Visual explanations from deep networks via
    gradient-based localization. ICCV.

    Examples
    --------
    >>> import torch
    >>> from torch import nn
    >>> from sklearn_xai.neural import GradCAM
    >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(5))
    >>> images = torch.rand(4, 3, 16, 16)
    >>> _ = model(images)
    >>> explainer = GradCAM(model, positive_only=False).fit(images)
    >>> explainer.layers_, explainer.explain(images).values.shape
    (['1'], (4, 16, 16))
    """

    _method = "Grad-CAM"
    _needs_a_class = True

    def __init__(
        self,
        estimator: Any,
        *,
        layer: Any = "auto",
        reshape: Any = None,
        positive_only: bool = True,
        normalize: bool = False,
        response_method: str = "auto",
        output: Any = None,
        top_k: int | None = None,
        class_names: Any = None,
        channels: str = "auto",
        batch_size: int | str = "auto",
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.layer = layer
        self.reshape = reshape
        self.positive_only = positive_only
        self.normalize = normalize
        self.response_method = response_method
        self.output = output
        self.top_k = top_k
        self.class_names = class_names
        self.channels = channels
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.progress = progress

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin.layer = self.layer  # A copy of a module would not be part of the model.
        return twin

    @property
    def _map_shape(self) -> tuple[int, ...]:
        return self._maps.plane + self._layer_axis

    @property
    def _layer_axis(self) -> tuple[int, ...]:
        return (len(self.layers_),) if len(self.layers_) > 1 else ()

    def _prepare(self, images: Array, weights: Array | None, rng: np.random.Generator) -> None:
        check_planar(images)
        check_option("positive_only", self.positive_only, [True, False])
        check_option("normalize", self.normalize, [True, False])
        layer = "auto" if self.layer is None else self.layer
        if self.reshape is not None and (not callable(self.reshape) or layer in ("auto", "stages")):
            raise ValueError("reshape must be a function, and needs a named layer to apply to.")
        plane = plane_shape(self.image_shape_, self.channel_axis_)
        layers = find_layers(self._network, images, plane, layer, self.reshape)
        self.layers_ = [layer.name for layer in layers]
        self._layer_fields = [fields_of(layer, "module") for layer in layers]
        self._map_fields: dict[str, Any] = {
            "plane": plane,
            "positive_only": self.positive_only,
            "normalize": self.normalize,
        }

    @derived
    def _maps(self) -> "Maps":
        layers = named_layers(self._network, self._layer_fields)
        return Maps(self._network, self._choice, layers, **self._map_fields)

    def _explain(self, images: Array) -> dict[str, Any]:
        fields = self._in_batches(self._fields_of_batch, images)
        if (is_blank := fields.pop("is_blank")).any():
            image, layer, _ = np.argwhere(is_blank)[0]
            warnings.warn(
                f"{is_blank.sum()} of {is_blank.size} Grad-CAM maps are all zero, first for image "
                f"{image} at the layer {self.layers_[layer]!r}. The layer gets no gradient there, "
                "or holds no evidence for the class. Try an earlier layer, or positive_only=False.",
                stacklevel=3,
            )
        fields["values"] = fields["values"] if self._layer_axis else fields["values"][..., 0, :]
        return {**fields, "layers": list(self.layers_)}

    @property
    def _fields_of_batch(self) -> Callable[[Array], dict[str, Array]]:
        return self._maps


@dataclass(frozen=True, eq=False)
class Maps:
    """Calling it gives the fields of a batch, with values (n, height, width, L, K)."""

    network: Network
    choice: ClassChoice
    layers: list[Layer]
    plane: tuple[int, ...]
    positive_only: bool
    normalize: bool

    def __call__(self, images: Array) -> dict[str, Array]:
        with self.network.in_evaluation_mode():
            # The input is not watched, so nothing is recorded below the first of the layers.
            with self.network.framework.recording() as recording:
                scores, activations = self.forward(recording, self.network.tensor(images))
            return self.fields(recording, scores, activations)

    def forward(self, recording: Recording, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The network's columns, and each layer's output."""
        keys = [(layer.module, layer.call) for layer in self.layers]
        modules = [module for module, _ in keys]
        scores, outputs = tapped(self.network, recording, inputs, modules, keys)
        return scores, [outputs[key] for key in keys]

    def fields(
        self, recording: Recording, scores: Tensor, activations: list[Tensor]
    ) -> dict[str, Array]:
        ops = self.network.framework
        predictions = ops.to_numpy(scores)
        columns = self.choice.columns(predictions)
        by_class = [
            list(map(partial(_weighted_sum, ops), self.layers, activations, found))
            for found in gradients(ops, recording, scores, columns, activations, "the layer")
        ]
        coarse = [ops.to_numpy(ops.stack(maps, -1)) for maps in zip(*by_class, strict=True)]
        coarse = [maps.clip(0) for maps in coarse] if self.positive_only else coarse
        return {
            "values": np.stack(list(map(self._resized, coarse)), axis=-2),
            "is_blank": np.stack([~maps.any(axis=(1, 2)) for maps in coarse], axis=1),
            **self.choice.fields(predictions, columns),
        }

    def _resized(self, coarse: Array) -> Array:
        """From (n, h, w, K). Two matrix products are several times faster than interpolating."""
        rows, columns = map(_interpolation, coarse.shape[1:3], self.plane)
        fine = np.moveaxis(rows @ np.moveaxis(coarse, -1, 1) @ columns.T, 1, -1)
        if self.normalize:
            largest = np.abs(fine).max(axis=(1, 2), keepdims=True)
            fine /= np.where(largest > 0, largest, 1)
        return fine


def _interpolation(old: int, new: int) -> Array:
    """The matrix (new, old) that resizes an axis linearly, between the centres of its pixels."""
    places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return (1 - np.abs(places[:, None] - np.arange(old))).clip(0)


def _weighted_sum(ops: Framework, layer: Layer, activation: Tensor, gradient: Tensor) -> Tensor:
    gradient = layer.arrange(ops, gradient)
    weights = ops.sum(gradient, (2, 3), keepdims=True) / prod(gradient.shape[2:])
    return ops.sum(weights * layer.arrange(ops, ops.detach(activation)), 1)
