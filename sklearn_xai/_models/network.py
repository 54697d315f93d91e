"""A neural network, or a function of tensors, as a function from a batch to columns."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._data.images import from_tensor
from sklearn_xai._data.validation import as_table, check_option
from sklearn_xai._models.frameworks.base import Call, Framework, Tensor
from sklearn_xai._models.frameworks.finding import has_integer_input, likely_frameworks
from sklearn_xai._models.registry import is_from, is_keras
from sklearn_xai._utils.batches import BATCH_CELLS, MAX_BATCH_ROWS, TASK_CELLS, batch_size
from sklearn_xai._utils.private import uncompiled
from sklearn_xai._utils.storage import fields_of
from sklearn_xai._utils.types import Array, Rows

_LINK_SCALES = {
    "softmax": "probability",
    "sigmoid": "probability",
    "log_softmax": "log-probability",
}


@dataclass(frozen=True, eq=False)
class Network:
    """A PyTorch or TensorFlow model, with what is known about its inputs and outputs.

    Calling it gives a tensor (n, n_columns), and needs `in_evaluation_mode`. `predict` enters that
    mode itself. All fields but `framework` are plain data.
    """

    framework: Framework
    link: str | None = None
    """The softmax, sigmoid or log_softmax that the model ends in."""
    response_method: str = "auto"
    is_binary: bool = False
    """Whether the model's one output is given as two columns, the negative class first."""
    n_columns: int = 0
    largest: int = 1
    """The size of the largest activation of one input."""
    has_rectifier: bool = False
    has_embedding: bool = False
    takes_integers: bool = False
    channels_last: bool = False
    chosen_batch_size: int | None = None

    @classmethod
    def of(cls, model: Any, library: str = "torch", like: Any = None, **fields: Any) -> Self:
        """Wrap a model without running it. `fields` may be the `stored_fields` of a probed one."""
        # torch.compile wraps a module in code that hides its layers and operations.
        return cls(_framework(library, uncompiled(model), like), **fields)

    @classmethod
    def probed(cls, model: Any, X: Any, sample: Array, response_method: str) -> Self:
        """Run the model on two inputs, to learn which tensors it takes, and its scale and size."""
        check_option(
            "response_method", response_method, ["auto", "raw", "predict", "predict_proba"]
        )
        pair, errors = sample[[0, -1]], []
        for takes_integers in (False, True) if _are_whole(pair) else (False,):
            for library in likely_frameworks(model):
                network = cls.of(model, library, _like(X, library), takes_integers=takes_integers)
                watcher = _Watcher(network.framework)
                try:
                    with network.in_evaluation_mode(), network.framework.intercepting(watcher):
                        output = network(network.tensor(pair))
                except Exception as error:
                    errors.append(error)
                else:
                    return network._measured(pair, output, watcher, response_method)
        # Prefer an error about the output, which has no note: that try had the right input type.
        raise next((error for error in errors if not hasattr(error, "__notes__")), errors[0])

    def _measured(self, pair: Array, output: Tensor, watcher: "_Watcher", method: str) -> Self:
        expected, link = self.framework.to_numpy(output), watcher.link_of(output)
        if link is None and method == "predict_proba" and _are_probabilities(expected):
            link = "softmax"  # One that is hidden, as in TorchScript or an ensemble's mean.
        network = replace(
            self,
            link=link,
            response_method=method,
            n_columns=output.shape[1],
            largest=max(watcher.largest // 2, pair[0].size),
            has_rectifier=watcher.has_rectifier,
            has_embedding=watcher.has_embedding,
        )
        if pair.ndim == 4 and self.framework.name == "torch" and not is_keras(self.model):
            # Convolutions and pooling are faster in this memory order, but `view` refuses it.
            faster = replace(network, channels_last=True)
            with suppress(RuntimeError):
                if faster._repeats(pair, expected):
                    return faster
        if not network._repeats(pair, expected):
            raise ValueError(
                "The model's output for an input changes between calls, or with the rest of the "
                "batch, so it cannot be explained. Turn off dropout and batch statistics. In "
                "PyTorch, call eval() on the model, and pass training=self.training to functional "
                "calls. In Keras, call no layer with training=True."
            )
        return network

    @property
    def stored_fields(self) -> dict[str, Any]:
        found = {"library": self.framework.name, "like": self.framework.like}
        return found | fields_of(self, "framework")

    @property
    def model(self) -> Any:
        return self.framework.model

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
        return max(float(self.framework.finfo().eps) ** 0.5, 1e-6)

    @property
    def batch_size(self) -> int:
        """A size that keeps a layer's output in the processor's cache, or an accelerator busy."""
        if self.chosen_batch_size:
            return int(self.chosen_batch_size)
        if self.framework.is_on_cpu:
            return min(batch_size(self.largest, TASK_CELLS, least=4), 2048)
        return min(batch_size(self.largest, 4 * BATCH_CELLS, least=4), 2 * MAX_BATCH_ROWS)

    def in_evaluation_mode(self) -> AbstractContextManager[None]:
        return self.framework.in_evaluation_mode()

    def tensor(self, values: Rows) -> Tensor:
        """A batch of floats, in the model's dtype and on its device."""
        values = values.toarray() if sparse.issparse(values) else values
        return self.arranged(self.framework.tensor(values, wide=self.takes_integers))

    def arranged(self, batch: Tensor) -> Tensor:
        return self.framework.arranged(batch, self.channels_last)

    def by_cell(self, attributions: Tensor) -> Tensor:
        """From attributions of this network's inputs to those of the cells of the user's X."""
        return attributions

    def __call__(self, batch: Tensor) -> Tensor:
        framework = self.framework
        if self.link and self.response_method == "raw":
            with framework.intercepting(watcher := _Watcher(framework)):
                output = self._forward(batch)
            output = framework.reshape(watcher.scores, output.shape)
        else:
            output = self._forward(batch)
        if self.response_method == "predict_proba" and self.link in (None, "log_softmax"):
            is_single = output.shape[1] == 1
            output = framework.sigmoid(output) if is_single else framework.softmax(output, 1)
        if self.is_binary:
            output = framework.concatenate([float(self.scale == "probability") - output, output], 1)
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
        self.check_values(values)
        # A model that was not probed is taken to have activations 8 times the size of its input.
        size = (self if self.n_columns else replace(self, largest=8 * prod(shape))).batch_size
        try:
            with self.in_evaluation_mode():
                parts = [self(self.tensor(values[i : i + size])) for i in range(0, n_rows, size)]
        except RuntimeError:
            if self.n_columns or self.takes_integers or not _are_whole(values):
                raise
            with suppress(RuntimeError):  # A model that was not probed may take token ids.
                return replace(self, takes_integers=True).predict(values)
            raise
        return self.framework.to_numpy(self.framework.concatenate(parts, 0))

    def predict_in_bulk(self, X: Any) -> Array:
        """`predict`, for a caller whose many calls repay a slower first one."""
        with self.framework.predicting_in_bulk():
            return self.predict(X)

    def check_values(self, values: Any) -> None:
        if self.takes_integers and not _are_whole(values):
            raise ValueError("The model takes integers, such as token ids, but X holds fractions.")
        if (self.takes_integers or has_integer_input(self.model)) and abs(values).max() > 2**24:
            raise ValueError(
                "X holds an id above 2**24, which would be rounded on its way to the model. Number "
                "the ids from 0, or pass SHAPExplainer a function that takes and returns arrays."
            )

    def _repeats(self, pair: Array, expected: Array) -> bool:
        """Whether an input gets the same output in another batch, and at another position."""
        are_twins = np.array_equal(*pair)
        other = _other_input(pair[0], self.has_embedding) if are_twins else pair[0]
        with self.in_evaluation_mode():
            output = self.framework.to_numpy(self._forward(self.tensor(np.stack([pair[0], other]))))
        again = np.stack([output[0], expected[1]]) if are_twins else output
        tolerance = 3 * self.precision * np.abs(expected).max() + 1e-6
        return np.allclose(again, expected[0], rtol=0, atol=tolerance)

    def _forward(self, batch: Tensor) -> Tensor:
        try:
            output = self.framework.forward(batch, self.takes_integers)
        except Exception as error:
            kind = "an integer" if self.takes_integers else f"a {batch.dtype!r}"
            error.add_note(
                f"The model raised this for {kind} tensor of shape {tuple(batch.shape)}. "
                "X must be a batch, in the layout that the model takes."
            )
            raise
        output = getattr(output, "logits", output)
        if isinstance(output, np.ndarray):
            raise TypeError(
                "The model returned a NumPy array, but must return one tensor. Pass the network "
                "itself, or a function that calls it on tensors, as model(x)."
            )
        if not self.framework.is_tensor(output):
            key = next(iter(output), 0) if isinstance(output, dict) else 0
            raise TypeError(
                f"The model returned a {type(output).__name__}, but must return one tensor. Pass "
                f"a function that picks the output to explain: lambda x: model(x)[{key!r}]."
            )
        n_rows, is_flat = batch.shape[0], sum(size > 1 for size in output.shape[1:]) <= 1
        if not is_flat or (n_rows > 1 and tuple(output.shape[:1]) != (n_rows,)):
            raise ValueError(
                f"The model returned shape {tuple(output.shape)} for {n_rows} inputs. It must "
                "return shape (n,) or (n, n_outputs): pass a function that reduces its output."
            )
        return self.framework.reshape(output, (n_rows, -1))


def _framework(name: str, model: Any, like: Any) -> Framework:
    if name == "torch":
        from sklearn_xai._models.frameworks.pytorch import PyTorch

        return PyTorch(model, like)
    from sklearn_xai._models.frameworks.tensorflow import TensorFlow

    return TensorFlow(model, like)


def _like(X: Any, library: str) -> Any:
    """An empty tensor or array with the dtype and device of X, if X is a tensor of floats."""
    if not is_from(X, library, "Tensor"):
        return None
    if library == "torch":
        return X.new_empty(0) if X.is_floating_point() else None
    return X[:0].numpy() if X.dtype.is_floating else None


def _are_whole(values: Any) -> bool:
    cells = values.data if sparse.issparse(values) else values
    return cells.dtype.kind in "biu" or (cells.dtype.kind == "f" and not (cells % 1).any())


def _other_input(real: Array, may_hold_codes: bool) -> Array:
    """An input that differs from `real`. Codes keep their whole parts, to stay valid indices."""
    return real + np.copysign(0.25, real) if real.ndim == 1 or may_hold_codes else (real + 0.5) / 2


def _are_probabilities(columns: Array) -> bool:
    is_spread = columns.shape[1] > 1 and columns.min() >= 0
    return bool(is_spread and np.allclose(columns.sum(axis=1), 1, rtol=0, atol=1e-5))


class _Watcher:
    """Notes a forward pass's largest tensor, any ReLU or embedding, and its last link."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.largest, self.has_rectifier, self.has_embedding = 0, False, False
        self.scores: Tensor = None
        """What went into the last softmax or sigmoid."""
        self._last: tuple[str, Tensor] | None = None

    def __call__(self, call: Call) -> Any:
        if is_link := call.name in _LINK_SCALES:
            self.scores = self.framework.copy(call.input)
        self.has_rectifier |= call.is_rectifier
        self.has_embedding |= call.indices is not None
        result = call.run()
        self.largest = max(self.largest, call.size_of(result))
        if is_link:
            self._last = call.name, self.framework.copy(result)
        return result

    def link_of(self, output: Tensor) -> str | None:
        """The softmax or sigmoid that made the output, if one did."""
        if self._last is None:
            return None
        name, result = self._last
        found, wanted = (self.framework.as_array(each).ravel() for each in (result, output))
        return name if np.array_equal(found, wanted) else None
