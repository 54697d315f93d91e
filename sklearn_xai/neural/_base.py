"""What the explainers of networks share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._explainers.images import ImageExplainer
from sklearn_xai._models.frameworks.base import Framework, Recording, Tensor
from sklearn_xai._models.frameworks.finding import check_one_input
from sklearn_xai._models.wrappers import FunctionModel, as_model, unwrap_frozen
from sklearn_xai._utils.batches import gather
from sklearn_xai._utils.types import Array

CUT_OFF = (
    "The model's output has no gradient with respect to {}. Its forward pass must not go through "
    "NumPy, integers, torch.no_grad or detach. If a Keras Input has an integer dtype, such as "
    "uint8 for images, build the model with a float one. To freeze layers in PyTorch, set "
    "requires_grad=False. SHAPExplainer and sklearn_xai.images need no gradients."
)
IN_TORCHSCRIPT = (
    "{} cannot see into TorchScript. Pass the torch.nn.Module as it was before torch.jit.script or "
    "trace, or use GradientSHAPExplainer or sklearn_xai.images, which take TorchScript."
)


class NetworkExplainer(ImageExplainer):
    """An explainer whose model is a `Network`."""

    def _checked_for_fit(self, X: Any) -> Array:
        check_one_input(unwrap_frozen(self.estimator), X)
        return super()._checked_for_fit(X)

    def _load_model(self, X: Any, images: Array, y: Any, params: dict[str, Any]) -> list[Any]:
        self._load_network(X, images, y)
        return self._network.labels

    def _ask_model(self, method: str, X: Any, *args: Any, **params: Any) -> Any:
        check_is_fitted(self)
        if not isinstance(as_model(self.estimator_), FunctionModel):
            return super()._ask_model(method, X, *args, **params)
        plain = replace(self._network, response_method="auto", is_binary=False)
        predictions = plain.predict(self._model_input(X))
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def _in_batches(
        self, work: Callable[[Array], dict[str, Array]], images: Array
    ) -> dict[str, Any]:
        """Join the fields that `work` gives for each batch of images."""
        workers = self._workers
        blocks = workers.blocks(len(images), self._network.batch_size)
        results = workers.map(
            work,
            (images[block] for block in blocks),
            len(blocks),
            label=self._method,
            calls_model=self._network.framework.is_on_cpu,
        )
        return gather(blocks, results)


def backward(
    recording: Recording, output: Tensor, seed: Tensor, sources: Sequence[Tensor], name: str
) -> list[Tensor]:
    """The gradients of sum(seed × output), or an error that calls the sources by `name`."""
    found = recording.backward(output, seed, sources)
    if any(gradient is None for gradient in found):
        raise ValueError(CUT_OFF.format(name))
    return found


def gradients(
    ops: Framework,
    recording: Recording,
    output: Tensor,
    columns: Array,
    sources: Sequence[Tensor],
    name: str = "its input",
) -> Iterator[list[Tensor]]:
    """For each of the K `columns` (n, K), the gradients of each row's own column of `output`."""
    for seed in seeds(columns, output.shape[1]):
        yield backward(recording, output, ops.tensor(seed, like=output), sources, name)


def seeds(columns: Array, n_columns: int) -> Iterator[Array]:
    """For each of the K `columns` (n, K), a matrix that marks each row's own column."""
    return (chosen[:, None] == np.arange(n_columns) for chosen in columns.T)
