"""Guided backpropagation, alone and multiplied by Grad-CAM."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_xai._models.classes import ClassChoice
from sklearn_xai._models.frameworks.base import Call, Framework, Recording, Tensor
from sklearn_xai._models.network import Network
from sklearn_xai._utils.types import Array
from sklearn_xai.neural._base import IN_TORCHSCRIPT, NetworkExplainer, gradients
from sklearn_xai.neural._continuity import GradientCheck
from sklearn_xai.neural._gradcam import GradCAM, Maps


class GuidedBackprop(NetworkExplainer):
    """The input's gradient, where each ReLU passes positive gradients only.

    The maps are sharp, but show edges more than they show what sets one class apart:
    `GuidedGradCAM` adds that. `values` has the shape of the images.

    Parameters
    ----------
    estimator : torch.nn.Module, Keras model or function of tensors
        The trained network. It is left as it is.
    response_method, output, top_k, class_names, channels, batch_size, n_jobs, progress
        As in `GradCAM`.

    References
    ----------
    Springenberg, J. T., Dosovitskiy, A., Brox, T. and Riedmiller, M. (2015). Striving for
    simplicity: The all convolutional net. ICLR workshop.

    Examples
    --------
    >>> import torch
    >>> from torch import nn
    >>> from sklearn_xai.neural import GuidedBackprop
    >>> model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 5))
    >>> images = torch.rand(4, 3, 8, 8)
    >>> GuidedBackprop(model).fit(images).explain(images).values.shape
    (4, 3, 8, 8)
    """

    _method = "Guided backpropagation"
    _needs_a_class = True

    def __init__(
        self,
        estimator: Any,
        *,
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
        self.response_method = response_method
        self.output = output
        self.top_k = top_k
        self.class_names = class_names
        self.channels = channels
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.progress = progress

    def _prepare(self, images: Array, weights: Array | None, rng: np.random.Generator) -> None:
        _check_guidance(self._network, self._choice, images)

    def _explain(self, images: Array) -> dict[str, Any]:
        return self._in_batches(partial(_guided_fields, self._network, self._choice), images)


class GuidedGradCAM(GradCAM):
    """Guided backpropagation times Grad-CAM: fine detail, where the class's evidence is.

    It takes the parameters of `GradCAM`. `values` has the shape of the images, with a further axis
    for several layers.

    References
    ----------
    Selvaraju, R. R. et al. (2017). Grad-CAM: Visual explanations from deep networks via
    gradient-based localization. ICCV.

    Examples
    --------
    >>> import torch
    >>> from torch import nn
    >>> from sklearn_xai.neural import GuidedGradCAM
    >>> model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 5))
    >>> images = torch.rand(4, 3, 8, 8)
    >>> GuidedGradCAM(model, top_k=2, positive_only=False).fit(images).explain(images).values.shape
    (4, 3, 8, 8, 2)
    """

    _method = "Guided Grad-CAM"

    @property
    def _map_shape(self) -> tuple[int, ...]:
        return self.image_shape_ + self._layer_axis

    def _prepare(self, images: Array, weights: Array | None, rng: np.random.Generator) -> None:
        super()._prepare(images, weights, rng)
        _check_guidance(self._network, self._choice, images)

    @property
    def _fields_of_batch(self) -> Callable[[Array], dict[str, Array]]:
        return partial(_guided_maps, self._maps, self.channel_axis_)


def _guided_fields(network: Network, choice: ClassChoice, images: Array) -> dict[str, Array]:
    ops, guide = network.framework, _Guide(network.framework)
    with network.in_evaluation_mode():
        with ops.recording() as recording, ops.intercepting(guide):
            scores = network(inputs := recording.watch(network.tensor(images)))
        predictions = ops.to_numpy(scores)
        columns = choice.columns(predictions)
        values = guide.gradients(recording, scores, columns, inputs)
    return {"values": values, **choice.fields(predictions, columns)}


def _guided_maps(maps: Maps, channel_axis: int | None, images: Array) -> dict[str, Array]:
    """One forward pass serves both Grad-CAM's plain gradients and the guided ones."""
    ops, guide = maps.network.framework, _Guide(maps.network.framework)
    with maps.network.in_evaluation_mode():
        with ops.recording() as recording, ops.intercepting(guide):
            inputs = recording.watch(maps.network.tensor(images))
            scores, activations = maps.forward(recording, inputs)
        fields = maps.fields(recording, scores, activations)
        columns = maps.choice.columns(ops.to_numpy(scores))
        detail = guide.gradients(recording, scores, columns, inputs)
    values = fields["values"]
    if channel_axis is not None:
        values = np.expand_dims(values, channel_axis % images.ndim)
    return {**fields, "values": values * detail[..., None, :]}


def _check_guidance(network: Network, choice: ClassChoice, images: Array) -> None:
    scripts = network.framework.scripts
    graphs = (part.inlined_graph for part in scripts if hasattr(part, "inlined_graph"))
    if any(map(_rectifies, graphs)):
        raise TypeError(IN_TORCHSCRIPT.format("Guided backpropagation"))
    # These maps need not add up, so only a gradient that misses most of the change is refused.
    others = images[-1:] if len(images) > 1 else np.flip(images)
    GradientCheck.of(network, choice.fixed, images, tolerated=0.5).check_images(images[0], others)
    if not network.has_rectifier:
        warnings.warn(
            "No ReLU was seen in the model, so guided backpropagation is its plain gradient.",
            stacklevel=4,
        )


def _rectifies(graph: Any) -> bool:
    """Whether a TorchScript graph may hold a ReLU or ReLU6. A bound that is no constant is None."""
    clips = graph.findAllNodes("aten::hardtanh") + graph.findAllNodes("aten::hardtanh_")
    return "aten::relu" in str(graph) or any(not clip.inputsAt(1).toIValue() for clip in clips)


class _Guide:
    """Marks every ReLU and ReLU6, however it is called. `gradients` stops negative ones there."""

    def __init__(self, ops: Framework) -> None:
        self.ops, self._is_guiding = ops, False

    def __call__(self, call: Call) -> Any:
        return call.run_filtered(self._filter) if call.is_rectifier else call.run()

    def gradients(
        self, recording: Recording, scores: Tensor, columns: Array, inputs: Tensor
    ) -> Array:
        """(n, *image_shape, K). Backward passes before this call are plain."""
        self._is_guiding = True
        found = [each for (each,) in gradients(self.ops, recording, scores, columns, [inputs])]
        return self.ops.to_numpy(self.ops.stack(found, -1))

    def _filter(self, gradient: Tensor) -> Tensor:
        return self.ops.relu(gradient) if self._is_guiding else gradient
