"""Running a traced TensorFlow graph one operation at a time, so that handlers can step in.

TensorFlow has no way to intercept a model's operations, short of changing its global registry of
gradients. So the model is traced once, and its graph is replayed eagerly. Loops, branches and
inner functions are followed, which makes a recurrent layer a plain sequence of operations. Only
what the output depends on is run, so no variable is ever assigned to.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from inspect import signature
from typing import Any

import tensorflow as tf

from sklearn_xai._models.frameworks.base import Backward, Call, Tensor
from sklearn_xai._utils.private import inner_graph

_NAMES = {"LogSoftmax": "log_softmax", "Relu": "relu", "Sigmoid": "sigmoid", "Softmax": "softmax"}
_OF_SHAPE_ONLY = {"OnesLike", "Rank", "Shape", "ShapeN", "Size", "ZerosLike"}
_JUMPS = (
    "Ceil", "EagerPyFunc", "FakeQuant", "Floor", "Mod", "PyFunc", "Rint", "Round", "Sign",
    "Truncate",
)  # fmt: skip
_INNER_GRAPHS = {
    "If": ("then_branch", "else_branch"),
    "PartitionedCall": ("f",),
    "While": ("cond", "body"),
}
_INPUT_GRADIENTS = {
    "Conv2D": "Conv2DBackpropInput",
    "Conv3D": "Conv3DBackpropInputV2",
    "DepthwiseConv2dNative": "DepthwiseConv2dNativeBackpropInput",
}

handlers: ContextVar[tuple[Callable[[Call], Any], ...]] = ContextVar("handlers", default=())
hooks: ContextVar[tuple[Callable[[Any, Tensor], Any], ...]] = ContextVar("hooks", default=())


@contextmanager
def added_to(stack: ContextVar[Any], item: Any) -> Iterator[None]:
    token = stack.set((*stack.get(), item))
    try:
        yield
    finally:
        stack.reset(token)


def _is_marked(value: Any) -> bool:
    return getattr(value, "depends_on_input", False)


def varies(tensor: Tensor) -> bool:
    """Whether a tensor holds floats that depend on the model's input."""
    return _is_marked(tensor) and tensor.dtype.is_floating


def as_varying(tensor: Tensor) -> Tensor:
    """Mark a tensor as depending on the model's input."""
    tensor.depends_on_input = True
    return tensor


def with_backward(output: Tensor, inputs: Sequence[Tensor], backward: Backward) -> Tensor:
    """Return `output`, with `backward` as its custom gradient with respect to `inputs`."""

    def function(*_: Tensor) -> tuple[Tensor, Backward]:
        return output, lambda gradient: backward(tf.convert_to_tensor(gradient))

    return tf.custom_gradient(function)(*inputs)


@dataclass(eq=False)
class GraphCall(Call):
    kind: str
    """TensorFlow's name for the operation, such as "MatMul"."""
    function: Callable[..., Any]
    inputs: Sequence[Tensor]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    layer: str | None = None
    waiting: tuple[Callable[[Call], Any], ...] = ()
    """The handlers that have not seen the call yet, the innermost last."""

    def __post_init__(self) -> None:
        self.name = _NAMES.get(self.kind, self.kind)
        self.takes_input = any(map(varies, self.inputs))

    @property
    def label(self) -> str:
        return self.kind if self.layer is None else f"{self.kind} in the layer {self.layer!r}"

    def run(self) -> Any:
        if self.waiting:
            handler, self.waiting = self.waiting[-1], self.waiting[:-1]
            result = handler(self)
        else:
            result = self.function(*self.inputs)
        if any(map(_is_marked, self.inputs)):
            for part in _parts(result):
                as_varying(part)
        return result

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def is_rectifier(self) -> bool:
        return self.kind in ("Relu", "Relu6")

    def run_filtered(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        output = self.run()
        return with_backward(output, [output], lambda gradient: [change(gradient)])

    def size_of(self, result: Any) -> int:
        return max(
            (part.shape.num_elements() for part in _parts(result) if varies(part)), default=0
        )

    def jump(self, result: Any) -> str | None:
        is_discrete = not all(part.dtype.is_floating for part in _parts(result))
        jumps = self.takes_input and (is_discrete or self.kind.startswith(_JUMPS))
        return self.label if jumps else None

    @property
    def indices(self) -> Tensor | None:
        if self.kind == "OneHot":
            is_plain = (
                self.attributes["axis"] in (-1, len(self.input.shape)) and self._dtype.is_floating
            )
            return self.input if is_plain else None
        if self.kind not in ("GatherV2", "ResourceGather") or varies(self.input):
            return None
        is_along_rows = self.kind == "ResourceGather" or int(self.inputs[2]) == 0
        is_plain = is_along_rows and not self.attributes["batch_dims"] and self._dtype.is_floating
        return self.inputs[1] if is_plain else None

    def look_up(self, indices: Tensor) -> Tensor:
        inputs = list(self.inputs)
        inputs[0 if self.kind == "OneHot" else 1] = indices
        return self.function(*inputs)

    def result_for(self, vectors: Tensor) -> Tensor:
        return as_varying(tf.cast(vectors, self._dtype))

    @property
    def _dtype(self) -> Any:
        """The dtype of the vectors that a lookup gives."""
        if self.kind == "OneHot":
            return self.inputs[2].dtype  # Its inputs are the indices, the depth and the two values.
        return self.attributes.get("dtype") or self.input.dtype


class Program:
    """A graph, as a function from its inputs to a list of `outputs`."""

    def __init__(
        self,
        graph: Any,
        outputs: Sequence[Any],
        layer_of: Callable[[Any], str | None],
        layers_ending: Mapping[Any, list[Any]],
        needs_xla: bool = False,
    ) -> None:
        """`layer_of` names an operation's layer. `layers_ending` has the layers by output name."""
        self.inputs = [tensor.name for tensor in graph.inputs]
        self.outputs = [tensor.name for tensor in outputs]
        self.steps: list[tuple[Callable[..., Any], list[str], list[str], list[str]]] = []
        """For each operation: its function, inputs, outputs, and the inputs to free after it."""
        self.layers_ending = layers_ending
        needed = set(self.outputs)
        for operation in reversed(_in_order(graph)):
            sources = [tensor.name for tensor in operation.inputs]
            targets = [tensor.name for tensor in operation.outputs]
            if needed.isdisjoint(targets) or operation.type == "Placeholder":
                continue
            last_uses = list(set(sources) - needed)
            needed.update(sources)
            function = _prepared(operation, layer_of(operation), needs_xla)
            self.steps.append((function, sources, targets, last_uses))
        self.steps.reverse()

    def __call__(self, *inputs: Any) -> list[Any]:
        values, active_hooks = dict(zip(self.inputs, inputs, strict=True)), hooks.get()
        for function, sources, targets, last_uses in self.steps:
            results = _parts(function(*[values[name] for name in sources]))
            values.update(zip(targets, results, strict=True))
            for name in last_uses:
                del values[name]
            for hook in active_hooks:
                for name in targets:
                    for layer in self.layers_ending.get(name, ()):
                        if (replacement := hook(layer, values[name])) is not None:
                            values[name] = as_varying(replacement)
        return [values[name] for name in self.outputs]


def _in_order(graph: Any) -> list[Any]:
    """The operations, each after its inputs. A graph that was loaded may list them otherwise."""
    ordered: dict[Any, None] = {}
    pending = graph.get_operations()[::-1]
    while pending:
        missing = [tensor.op for tensor in pending[-1].inputs if tensor.op not in ordered]
        pending += missing
        if not missing:
            ordered[pending.pop()] = None
    return list(ordered)


def _prepared(operation: Any, layer: str | None, needs_xla: bool) -> Callable[..., Any]:
    """The function that does an operation's work on eager tensors."""
    kind = operation.type
    if kind == "Const":
        array, dtype = tf.make_ndarray(operation.get_attr("value")), operation.outputs[0].dtype
        value = tf.constant(array, dtype)
        return lambda: value if tf.executing_eagerly() else tf.constant(array, dtype)
    # These change nothing but gradients, and an explanation needs the true ones.
    if kind in ("Identity", "IdentityN", "PreventGradient", "StopGradient"):
        return lambda *inputs: inputs
    if kind in _ON_LISTS:
        return _ON_LISTS[kind]
    if (flow := kind.removeprefix("Stateless").removeprefix("Stateful")) in _INNER_GRAPHS:
        return _control_flow(operation, flow, layer)

    attributes = {each.name: operation.get_attr(each.name) for each in operation.op_def.attr}
    if kind == "Squeeze":  # The one attribute that `tf.raw_ops` renames.
        attributes["axis"] = attributes["squeeze_dims"]
    function = _raw_function(operation, attributes)
    if kind in _INPUT_GRADIENTS:
        function = _convolution(kind, function, attributes, needs_xla)

    def call(*inputs: Tensor) -> Any:
        if kind in _OF_SHAPE_ONLY or not any(map(_is_marked, inputs)):
            return function(*inputs)
        return GraphCall(kind, function, inputs, attributes, layer, handlers.get()).run()

    return call


def _raw_function(operation: Any, attributes: Mapping[str, Any]) -> Callable[..., Any]:
    """The operation's function in `tf.raw_ops`, with its inputs in one flat list."""
    function = _with_attributes(operation.type, attributes)
    places: dict[str, int | slice] = {}
    start = 0
    for name, argument in zip(
        _parameters(operation.type), operation.op_def.input_arg, strict=False
    ):
        count = None
        if argument.number_attr:
            count = attributes[argument.number_attr]
        elif argument.type_list_attr:
            count = len(attributes[argument.type_list_attr])
        places[name] = start if count is None else slice(start, start + count)
        start += 1 if count is None else count
    return lambda *inputs: function(**{name: inputs[place] for name, place in places.items()})


def _with_attributes(kind: str, attributes: Mapping[str, Any]) -> Callable[..., Any]:
    options = {name: attributes[name] for name in _parameters(kind) if name in attributes}
    return partial(getattr(tf.raw_ops, kind), **options)


@cache
def _parameters(kind: str) -> tuple[str, ...]:
    return tuple(signature(getattr(tf.raw_ops, kind)).parameters)


def _convolution(
    kind: str, forward: Callable[..., Tensor], attributes: Mapping[str, Any], needs_xla: bool
) -> Callable[..., Tensor]:
    """A convolution that skips its kernel's gradient, which would double the work in eager mode."""
    transpose = _with_attributes(_INPUT_GRADIENTS[kind], attributes)

    def backward(shape: list[int], kernel: Tensor, gradient: Tensor) -> list[Tensor]:
        return [transpose(input_sizes=shape, filter=kernel, out_backprop=gradient)]

    if needs_xla:  # Keras asks for it where the processor has no kernel, as for groups.
        forward, backward = _compiled(forward), _compiled(backward)

    def convolve(values: Tensor, kernel: Tensor) -> Tensor:
        if varies(kernel) or not (needs_xla or tf.executing_eagerly()):
            return forward(values, kernel)
        output = forward(tf.stop_gradient(values), kernel)
        return with_backward(output, [values], partial(backward, values.shape.as_list(), kernel))

    return convolve


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled with XLA. Calling a `tf.function` directly would log warnings about retracing."""
    compiled = tf.function(function, autograph=False, jit_compile=True)
    return lambda *arguments: compiled.get_concrete_function(*arguments)(*arguments)


def _control_flow(operation: Any, flow: str, layer: str | None) -> Callable[..., list[Any]]:
    programs = []
    for attribute in _INNER_GRAPHS[flow]:
        graph = inner_graph(operation, attribute)
        needs_xla = "_XlaMustCompile" in operation.node_def.attr
        programs.append(Program(graph, graph.outputs, lambda _: layer, {}, needs_xla))

    def branch(condition: Tensor, *inputs: Any) -> list[Any]:
        return programs[0 if condition else 1](*inputs)

    def loop(*state: Any) -> list[Any]:
        while programs[0](*state)[0]:
            state = tuple(programs[1](*state))
        return list(state)

    if flow == "PartitionedCall":
        return programs[0]
    return branch if flow == "If" else loop


def _parts(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else [result]


# A loop keeps its steps in a list of tensors. Here that is a dict by position, whose items keep
# their own gradients and marks.
def _unstacked(tensor: Tensor, _: Tensor) -> dict[int, Tensor]:
    return dict(enumerate(GraphCall("Unpack", tf.unstack, [tensor]).run()))


def _stacked(items: dict[int, Tensor], _: Tensor) -> Tensor:
    inputs = [items[position] for position in sorted(items)]
    return GraphCall("Pack", lambda *parts: tf.stack(parts), inputs).run()


_ON_LISTS: dict[str, Callable[..., Any]] = {
    "TensorListFromTensor": _unstacked,
    "TensorListGetItem": lambda items, position, _: items[int(position)],
    "TensorListLength": lambda items: tf.constant(len(items)),
    "TensorListReserve": lambda *_: {},
    "TensorListSetItem": lambda items, position, item: {**items, int(position): item},
    "TensorListStack": _stacked,
}
