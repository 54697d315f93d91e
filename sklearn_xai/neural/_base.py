"""What the explainers of networks share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_xai._explainers.images import ImageExplainer
from sklearn_xai._models.wrappers import FunctionModel, as_model
from sklearn_xai._utils.batches import gather
from sklearn_xai._utils.types import Array

_CUT_OFF = (
    "The model's output has no gradient with respect to {}. Its forward pass must not use "
    "torch.no_grad, detach or NumPy on the way; to freeze layers, set requires_grad=False. "
    "Embeddings pass none either. SHAPExplainer and sklearn_xai.images need no gradients."
)
IN_TORCHSCRIPT = (
    "{} cannot see into TorchScript. Pass the torch.nn.Module as it was before torch.jit.script or "
    "trace, or use GradientSHAPExplainer or sklearn_xai.images, which take TorchScript."
)


class NetworkExplainer(ImageExplainer):
    """An explainer whose model is a `Network`."""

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
            calls_model=self._network.is_on_cpu,
        )
        return gather(blocks, results)


def check_differentiable(output: Tensor, source: str = "its input") -> None:
    if not output.requires_grad:
        raise ValueError(_CUT_OFF.format(source))


def gradients(
    output: Tensor, columns: Array, sources: Sequence[Tensor], name: str = "its input"
) -> Iterator[tuple[Tensor, ...]]:
    """For each of the K `columns` (n, K), the gradients of each row's own column of `output`."""
    check_differentiable(output, name)
    for chosen in torch.tensor(columns, device=output.device).T:
        seed = torch.zeros_like(output).scatter_(1, chosen[:, None], 1)
        found = torch.autograd.grad(output, sources, seed, retain_graph=True, allow_unused=True)
        if any(gradient is None for gradient in found):
            raise ValueError(_CUT_OFF.format(name))
        yield found
