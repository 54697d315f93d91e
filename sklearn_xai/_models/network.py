"""A PyTorch model, or a function of tensors, as a function from a batch to columns."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sklearn_xai._data.images import from_tensor
from sklearn_xai._data.validation import as_table, check_option
from sklearn_xai._models.evaluation_mode import in_evaluation_mode
from sklearn_xai._models.registry import is_keras
from sklearn_xai._utils.batches import BATCH_CELLS, MAX_BATCH_ROWS, TASK_CELLS, batch_size
from sklearn_xai._utils.private import is_view, uncompiled
from sklearn_xai._utils.types import Array, Rows

_LINK_SCALES = {
    "softmax": "probability",
    "sigmoid": "probability",
    "log_softmax": "log-probability",
}


@dataclass(frozen=True, eq=False)
class Network:
    """Calling it gives a tensor (n, n_columns), and needs `in_evaluation_mode`.

    `predict` enters that mode itself. All fields but `model` are plain data, and are stored.
    """

    model: Any
    like: Tensor
    """Has the dtype and device of the inputs, for a model that has no weights to tell them."""
    link: str | None = None
    """The softmax, sigmoid or log_softmax that the model ends in."""
    response_method: str = "auto"
    is_binary: bool = False
    """Whether the model's one output is given as two columns, the negative class first."""
    n_columns: int = 0
    largest: int = 1
    """The size of the largest activation of one input."""
    has_rectifier: bool = False
    channels_last: bool = False
    chosen_batch_size: int | None = None

    @classmethod
    def bare(cls, model: Any, X: Any = None) -> Self:
        """The model as it is, not yet tried."""
        is_module = isinstance(model, torch.nn.Module)
        if is_keras(model) and not is_module:
            raise TypeError(
                "This method needs PyTorch's gradients. Set KERAS_BACKEND=torch before importing "
                "Keras, or use sklearn_xai.images, which works with every backend."
            )
        if isinstance(model, type) or not callable(model):
            raise TypeError(
                "estimator must be a torch.nn.Module, a Keras model on the torch backend or a "
                f"function of tensors; got {type(model).__name__}. For other models, use "
                "SHAPExplainer or sklearn_xai.images."
            )
        is_float_tensor = isinstance(X, Tensor) and X.is_floating_point()
        # torch.compile wraps a module in code that hides its layers and operations.
        model = uncompiled(model)
        return cls(model, X.new_empty(0) if is_float_tensor else torch.empty(0))

    def tried_on(self, sample: Array, response_method: str) -> Self:
        """Learn the model's scale and size."""
        check_option(
            "response_method", response_method, ["auto", "raw", "predict", "predict_proba"]
        )
        pair = sample[[0, -1]]
        with self.in_evaluation_mode(), torch.no_grad(), _Watcher() as watcher:
            output = self(self.tensor(pair))
        expected, link = to_numpy(output), watcher.link_of(output)[0]
        if link is None and response_method == "predict_proba" and _are_probabilities(expected):
            link = "softmax"  # One that is hidden, as in TorchScript or an ensemble's mean.
        network = replace(
            self,
            link=link,
            response_method=response_method,
            n_columns=output.shape[1],
            largest=max(watcher.largest // 2, pair[0].size),
            has_rectifier=watcher.has_rectifier,
        )
        if pair.ndim == 4 and not is_keras(self.model):
            # Convolutions and pooling are faster in this memory order, but `view` refuses it.
            faster = replace(network, channels_last=True)
            with suppress(RuntimeError):
                if faster._repeats(pair, expected):
                    return faster
        if not network._repeats(pair, expected):
            raise ValueError(
                "The model's output for an input changes between calls, or with the rest of the "
                "batch, so it cannot be explained. Turn off dropout and batch statistics: pass "
                "training=self.training to functional calls, and call eval() on a model that is "
                "inside a function."
            )
        return network

    @property
    def module(self) -> torch.nn.Module | None:
        owner = getattr(self.model, "__self__", self.model)
        return owner if isinstance(owner, torch.nn.Module) else None

    @property
    def scale(self) -> str:
        if self.response_method == "predict_proba":
            return "probability"
        if self.link is None:
            return "model output"
        return "logit" if self.response_method == "raw" else _LINK_SCALES[self.link]

    @property
    def is_distribution(self) -> bool:
        """Whether the columns are known to be the probabilities of classes, or their logarithms."""
        if self.link is None:
            return self.response_method == "predict_proba"
        return self.link != "sigmoid" and self.response_method != "raw"

    @property
    def labels(self) -> list[Any]:
        return list(range(self.n_columns)) if self.n_columns > 1 else ["prediction"]

    @property
    def precision(self) -> float:
        """The relative difference that rounding in all layers may cause."""
        return max(torch.finfo(self._weight().dtype).eps ** 0.5, 1e-6)

    @property
    def is_on_cpu(self) -> bool:
        return self._weight().device.type == "cpu"

    @property
    def batch_size(self) -> int:
        """Keeps a layer's output in the processor's cache, or an accelerator busy."""
        if self.chosen_batch_size:
            return int(self.chosen_batch_size)
        if self.is_on_cpu:
            return min(batch_size(self.largest, TASK_CELLS, least=4), 2048)
        return min(batch_size(self.largest, 4 * BATCH_CELLS, least=4), 2 * MAX_BATCH_ROWS)

    @property
    def scripts(self) -> list[torch.jit.ScriptModule]:
        """The parts in TorchScript, whose layers and operations cannot be seen as they run."""
        parts = self.module.modules() if self.module is not None else ()
        return [part for part in parts if isinstance(part, torch.jit.ScriptModule)]

    def in_evaluation_mode(self) -> AbstractContextManager[None]:
        return in_evaluation_mode(self.module)

    def tensor(self, values: Rows) -> Tensor:
        """A copy, in the model's dtype and on its device."""
        weight = self._weight()
        values = values.toarray() if sparse.issparse(values) else values
        staged = np.array(values, np.float64 if weight.dtype == torch.float64 else np.float32)
        return self.arranged(torch.from_numpy(staged).to(weight.device, weight.dtype))

    def arranged(self, batch: Tensor) -> Tensor:
        order = torch.channels_last if self.channels_last else torch.contiguous_format
        return batch.contiguous(memory_format=order)

    def __call__(self, batch: Tensor) -> Tensor:
        if batch.requires_grad:
            batch = batch.clone()  # The model may work on it in place.
        if self.link and self.response_method == "raw":
            with _Watcher() as watcher:
                output = self._forward(batch)
            output = watcher.link_of(output)[1]
        else:
            output = self._forward(batch)
        if self.response_method == "predict_proba" and self.link in (None, "log_softmax"):
            output = output.sigmoid() if output.shape[1] == 1 else output.softmax(1)
        if self.is_binary:
            output = torch.cat([float(self.scale == "probability") - output, output], dim=1)
        return output

    def predict(self, X: Any) -> Array:
        """The columns as float64, for an array, a tensor, a sparse matrix or a numeric frame."""
        X = from_tensor(X)
        if sparse.issparse(X):
            values = as_table(X).native  # Only a batch at a time is made dense.
        else:
            values = as_table(X).to_numpy() if np.ndim(X) == 2 else np.asarray(X)
        n_rows, *shape = values.shape
        if not n_rows:
            raise ValueError("X has 0 sample(s), but a prediction needs at least one.")
        # A model that was not tried is taken to have activations 8 times the size of its input.
        size = (self if self.n_columns else replace(self, largest=8 * prod(shape))).batch_size
        with self.in_evaluation_mode(), torch.no_grad():
            starts = range(0, n_rows, size)
            return to_numpy(torch.cat([self(self.tensor(values[i : i + size])) for i in starts]))

    def _repeats(self, pair: Array, expected: Array) -> bool:
        """Whether the model's own output for an input is the same in other company and place."""
        are_twins = np.array_equal(*pair)
        other = _made_up(pair[0]) if are_twins else pair[0]
        with self.in_evaluation_mode(), torch.no_grad():
            output = self._forward(self.tensor(np.stack([pair[0], other])))
        again = np.stack([to_numpy(output[0]), expected[1]]) if are_twins else to_numpy(output)
        tolerance = 3 * self.precision * np.abs(expected).max() + 1e-6
        return np.allclose(again, expected[0], rtol=0, atol=tolerance)

    def _weight(self) -> Tensor:
        weights = self.module.parameters() if self.module is not None else ()
        return next((weight for weight in weights if weight.is_floating_point()), self.like)

    def _forward(self, batch: Tensor) -> Tensor:
        try:
            output = (
                self.model(batch, training=False) if is_keras(self.model) else self.model(batch)
            )
        except Exception as error:
            error.add_note(
                f"The model raised this for a {batch.dtype} tensor of shape {tuple(batch.shape)}. "
                "X must be a batch, in the layout that the model takes."
            )
            raise
        output = getattr(output, "logits", output)
        if not isinstance(output, Tensor):
            raise TypeError(
                f"The model returned a {type(output).__name__}, but must return one tensor. Wrap "
                "it in a module that picks the output to explain."
            )
        is_flat = sum(size > 1 for size in output.shape[1:]) <= 1
        if not is_flat or (len(batch) > 1 and output.shape[:1] != batch.shape[:1]):
            raise ValueError(
                f"The model returned shape {tuple(output.shape)} for {len(batch)} inputs. It must "
                "return shape (n,) or (n, n_outputs): wrap it in a module that reduces its output."
            )
        return output.reshape(len(batch), -1)


def to_numpy(values: Tensor) -> Array:
    """What a model or its gradient gave, as float64 and checked to be finite."""
    array = values.detach().cpu().double().numpy()
    if not np.isfinite(array.sum()):
        raise ValueError(
            "The model's output or its gradient is NaN or infinite. It must be finite for X, for "
            "the background and for inputs between them."
        )
    return array


def operation_name(function: Any) -> str:
    """One name for `torch.relu`, `F.relu`, `Tensor.relu` and `Tensor.relu_`."""
    name = getattr(function, "__name__", "")
    return (function.__self__.__name__ if name == "__get__" else name).strip("_")


def is_rectifier(name: str, kwargs: dict[str, Any]) -> bool:
    """Whether an operation is a ReLU or a ReLU6, which `nn.ReLU6` calls as a `hardtanh`."""
    return name in ("relu", "relu6") or (name == "hardtanh" and kwargs.get("min_val") == 0)


def _made_up(real: Array) -> Array:
    """Another input. A row's codes keep their whole parts, which an embedding may look up."""
    return real + np.copysign(0.25, real) if real.ndim == 1 else (real + 0.5) / 2


def _are_probabilities(columns: Array) -> bool:
    is_spread = columns.shape[1] > 1 and columns.min() >= 0
    return bool(is_spread and np.allclose(columns.sum(axis=1), 1, rtol=0, atol=1e-5))


class _Watcher(TorchFunctionMode):
    """Notes the largest tensor of a forward pass, any ReLU, and its last softmax or sigmoid."""

    def __init__(self) -> None:
        super().__init__()
        self.largest, self.has_rectifier = 0, False
        self._last: tuple[str, Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, operation_name(func)
        scores = (args[0] if args else kwargs["input"]).clone() if name in _LINK_SCALES else None
        self.has_rectifier |= is_rectifier(name, kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.ndim and not is_view(result):
            self.largest = max(self.largest, result.numel())
        if scores is not None:
            self._last = name, scores, result.detach().clone()
        return result

    def link_of(self, output: Tensor) -> tuple[str | None, Tensor]:
        """The function that made the output, and what went into it."""
        if self._last is not None:
            name, scores, result = self._last
            if torch.equal(result.flatten(), output.flatten()):
                return name, scores.reshape(output.shape)
        return None, output
