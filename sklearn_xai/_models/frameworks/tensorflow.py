"""Keras models on the TensorFlow backend, and functions of TensorFlow's tensors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from math import prod
from threading import RLock, get_ident
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

from sklearn_xai._models.frameworks import graph
from sklearn_xai._models.frameworks.base import Call, Framework, Recording, Tensor
from sklearn_xai._models.frameworks.finding import compute_dtypes, layer_names
from sklearn_xai._models.registry import is_keras
from sklearn_xai._utils.types import Array

_tracing = RLock()
_in_bulk: ContextVar[tuple[bool, ...]] = ContextVar("in_bulk", default=())


class _Tape(Recording):
    def __enter__(self) -> Recording:
        self._tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
        self._tape.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._tape.__exit__(*error)

    def watch(self, tensor: Tensor) -> Tensor:
        self._tape.watch(tensor := tf.identity(tensor))
        return tensor

    def backward(self, output: Tensor, seed: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
        found = self._tape.gradient(output, list(sources), tf.cast(seed, output.dtype))
        return [None if each is None else tf.convert_to_tensor(each) for each in found]


class TensorFlow(Framework):
    name = "tensorflow"
    recording = _Tape

    concatenate = staticmethod(tf.concat)
    copy = staticmethod(lambda tensor: tensor)  # Nothing can overwrite it.
    detach = staticmethod(tf.stop_gradient)
    exp = staticmethod(tf.exp)
    expm1 = staticmethod(tf.math.expm1)
    maximum = staticmethod(tf.maximum)
    ones_like = staticmethod(tf.ones_like)
    relu = staticmethod(tf.nn.relu)
    reshape = staticmethod(tf.reshape)
    stack = staticmethod(tf.stack)
    sum = staticmethod(tf.reduce_sum)
    where = staticmethod(tf.where)
    log_softmax = staticmethod(tf.nn.log_softmax)

    def __init__(self, model: Any, like: Any) -> None:
        super().__init__(model, like)
        self._traces: dict[tuple[Any, ...], Callable[[Tensor], Any]] = {}
        self._optimised: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._layers = layer_names(model)
        dtypes = list(map(tf.as_dtype, compute_dtypes(model)))
        dtypes = dtypes or [tf.float32 if like is None else tf.as_dtype(like.dtype)]
        self._dtype = tf.float64 if tf.float64 in dtypes else tf.float32
        floats = [dtype for dtype in dtypes if dtype.is_floating]
        self._narrowest = min(floats, key=lambda dtype: dtype.size, default=self._dtype)

    @property
    def is_on_cpu(self) -> bool:
        return not tf.config.get_visible_devices("GPU")

    def predicting_in_bulk(self) -> AbstractContextManager[None]:
        return graph.added_to(_in_bulk, True)

    def forward(self, batch: Tensor, as_integers: bool) -> Any:
        batch = graph.as_varying(tf.cast(batch, tf.int32) if as_integers else tf.identity(batch))
        any_size, this_size = ((batch.dtype, n, *batch.shape[1:]) for n in (None, batch.shape[0]))
        if any_size not in self._traces and this_size not in self._traces:
            with _tracing, tf.init_scope():
                with suppress(Exception):
                    self._traces[any_size] = self._trace(*any_size, autograph=False)
                if any_size not in self._traces:
                    # Custom code may need the batch's size, and a function may branch on a tensor.
                    self._traces[this_size] = self._trace(*this_size, autograph=True)
        return (self._traces.get(any_size) or self._traces[this_size])(batch)

    def run_optimised(self, function: Callable[..., Any], fixed: Any, *tensors: Tensor) -> Any:
        key = function, fixed, *(tuple(tensor.shape) for tensor in tensors)
        with _tracing:
            if key not in self._optimised:
                # In a graph, TensorFlow fuses layers and has faster kernels for pooling.
                self._optimised[key] = eager = partial(function, fixed)
                with suppress(Exception):  # Replaying a loop or a branch needs the tensors' values.
                    traced = tf.function(eager, autograph=False)
                    self._optimised[key] = traced.get_concrete_function(*tensors)
        return self._optimised[key](*tensors)

    def intercepting(self, handler: Callable[[Call], Any]) -> AbstractContextManager[Any]:
        return graph.added_to(graph.handlers, handler)

    def hooking(self, layers: Sequence[Any], hook: Any) -> AbstractContextManager[Any]:
        wanted = set(layers)
        return graph.added_to(
            graph.hooks, lambda layer, output: hook(layer, output) if layer in wanted else None
        )

    def is_tensor(self, value: Any) -> bool:
        return tf.is_tensor(value)

    def tensor(self, values: Array, like: Tensor | None = None, wide: bool = False) -> Tensor:
        dtype = self._dtype if like is None else like.dtype
        return tf.constant(np.asarray(values, dtype.as_numpy_dtype))

    def as_array(self, tensor: Tensor) -> Array:
        return np.asarray(tensor).astype(np.float64)

    def finfo(self, tensor: Tensor | None = None) -> Any:
        return ml_dtypes.finfo((self._narrowest if tensor is None else tensor.dtype).as_numpy_dtype)

    def finite(self, tensor: Tensor, fill: float) -> Tensor:
        if not fill:  # Selecting is several times slower.
            return tf.math.multiply_no_nan(tensor, tf.cast(tf.math.is_finite(tensor), tensor.dtype))
        return tf.where(tf.math.is_finite(tensor), tensor, tf.constant(fill, tensor.dtype))

    def repeat(self, tensor: Tensor, axis: int, n_parts: int, like: Tensor) -> Tensor:
        if tensor.shape[axis] == 1:
            return tensor
        rows = tf.reshape(tensor, (prod(tensor.shape[:axis]) * n_parts, -1))
        # Gathering whole rows is several times faster than broadcasting.
        order = np.arange(len(rows)).repeat(like.shape[axis] // tensor.shape[axis])
        return tf.reshape(tf.gather(rows, order), like.shape)

    def gather(self, values: Tensor, positions: Tensor) -> Tensor:
        if not self.is_on_cpu:
            return tf.gather(values, positions, batch_dims=values.ndim - 1)
        places = _flat_positions(positions, values.shape[:-1], values.shape[-1])
        return tf.constant(np.asarray(values).take(places))  # Several times faster than tf.gather.

    def scatter(self, values: Tensor, positions: Tensor | Array, size: int) -> Tensor:
        shape = tuple(values.shape[:-1])
        places = _flat_positions(positions, shape, size)
        sums = tf.math.unsorted_segment_sum(values, places, prod(shape) * size)
        return tf.reshape(sums, (*shape, size))

    @staticmethod
    def moveaxis(tensor: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(len(tensor.shape)))
        order.insert(destination % len(tensor.shape), order.pop(source))
        return tf.transpose(tensor, order)

    # These two may end a network, so handlers must see them as they see the model's operations.
    @staticmethod
    def sigmoid(tensor: Tensor) -> Tensor:
        return _as_last_operation("Sigmoid", tf.sigmoid, tensor)

    @staticmethod
    def softmax(tensor: Tensor, axis: int) -> Tensor:
        return _as_last_operation("Softmax", partial(tf.nn.softmax, axis=axis), tensor)

    def _trace(self, dtype: Any, *shape: int | None, autograph: bool) -> Callable[[Tensor], Any]:
        """The model as a function that replays its graph."""
        model = self.model
        inputs = getattr(model, "input", None) if is_keras(model) else None

        def call(batch: Tensor) -> Any:
            # A Keras model's only input may have been declared in a dict or a list.
            batch = tf.nest.map_structure(lambda _: batch, inputs)
            output = model(batch, training=False) if is_keras(model) else model(batch)
            return getattr(output, "logits", output)

        with _noting_calls(self._layers) as calls:
            function = tf.function(call, autograph=autograph)
            traced = function.get_concrete_function(tf.TensorSpec(shape, dtype))
        operations = traced.graph.get_operations()
        owners: dict[Any, str] = {}
        endings = defaultdict(list)
        for layer, start, stop, output in calls:  # An inner layer ends before its model.
            if getattr(output, "graph", None) is traced.graph:
                for operation in operations[start:stop]:
                    owners.setdefault(operation, self._layers[layer])
                if output.dtype.is_floating:
                    endings[output.name].append(layer)
        program = graph.Program(traced.graph, traced.outputs, owners.get, dict(endings))
        assigns = any(operation.type.startswith("Assign") for operation in operations)

        def replay(batch: Tensor) -> Any:
            if not tf.is_tensor(traced.structured_outputs):
                return traced.structured_outputs  # It is refused, by its type.
            if _in_bulk.get() and not (assigns or graph.handlers.get()):
                return traced(batch)
            return program(batch, *traced.captured_inputs)[0]

        return replay


def _flat_positions(positions: Tensor | Array, shape: Sequence[int], size: int) -> Tensor:
    """From positions along the last axis of a tensor (*shape, size) to those in all its cells."""
    return tf.add(positions, size * np.arange(prod(shape)).reshape(*shape, 1))


def _as_last_operation(kind: str, function: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    inputs = [graph.as_varying(tensor)]
    return graph.GraphCall(kind, function, inputs, waiting=graph.handlers.get()).run()


@contextmanager
def _noting_calls(layers: Any) -> Iterator[list[tuple[Any, int, int, Tensor]]]:
    """Collect each call's layer, its range of operations and its output, while a graph is traced.

    Keras has no hooks, so each layer's `call` is wrapped for this block. The wrapper changes no
    result, and ignores other threads.
    """
    calls, thread = [], get_ident()

    def noted(layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if get_ident() != thread:
                return call(*args, **kwargs)
            current = tf.compat.v1.get_default_graph()
            start, result = len(current.get_operations()), call(*args, **kwargs)
            output = next(iter(tf.nest.flatten(result)), None)
            calls.append((layer, start, len(current.get_operations()), output))
            return result

        return wrapper

    own = {layer: vars(layer).get("call") for layer in layers}
    try:
        for layer in layers:
            vars(layer)["call"] = noted(layer, layer.call)
        yield calls
    finally:
        for layer, call in own.items():
            vars(layer).pop("call", None)
            if call is not None:
                vars(layer)["call"] = call
