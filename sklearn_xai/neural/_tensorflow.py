"""Which of DeepLIFT's rules stands for each of TensorFlow's operations."""

import re
from collections.abc import Callable
from math import prod
from typing import Any

import tensorflow as tf

from sklearn_xai._models.frameworks.base import Tensor
from sklearn_xai._models.frameworks.graph import GraphCall, as_varying, varies, with_backward
from sklearn_xai._models.network import Network
from sklearn_xai.neural import _rules as rules
from sklearn_xai.neural._tape import Tape

_LINEAR = re.compile(
    "Add(V2|N)?|BiasAdd|Sub|Neg|Sum|Mean|Cumsum|Select(V2)?|Fill|Reshape|Transpose|"
    "ExpandDims|Squeeze|BroadcastTo|Tile|(Strided)?Slice|SplitV?|Pack|Unpack|ConcatV2|ReverseV2|"
    "ReverseSequence|Roll|Gather(V2|Nd)|(Mirror)?Pad(V2)?|AvgPool(3D)?|SpaceTo.*|BatchToSpace.*|"
    "DepthToSpace|Extract(Image|Volume)Patches|Resize(Bilinear|Bicubic|NearestNeighbor)|"
    "ScaleAndTranslate|MatrixBandPart|EnsureShape|CheckNumerics|Snapshot|FusedBatchNorm(V.)?"
)
_PRODUCTS = re.compile("Mul(NoNan)?|(Batch)?MatMul(V.)?|Einsum|(Depthwise)?Conv.*")
_ELEMENTWISE = {
    "Abs", "Asinh", "Atan", "ClipByValue", "Cos", "Cosh", "Elu", "Erf", "Erfc", "Exp", "Expm1",
    "Inv", "LeakyRelu", "Log", "Log1p", "Pow", "Reciprocal", "Relu6", "Rsqrt", "Selu", "Sigmoid",
    "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Square", "Tanh",
}  # fmt: skip


class TensorFlowTape(Tape):
    def _record(self, network: Network) -> Tensor:
        self._unknown: dict[str, None] = {}
        self._last_relu: tuple[Tensor, Tensor] = None, None
        with self.framework.intercepting(self._handle):
            return network(self.root)

    def operations_without_rule(self) -> list[str]:
        return list(self._unknown)

    def _handle(self, call: Any) -> Any:
        if not call.takes_input or _is_linear(call):
            return call.run()
        if (result := self._by_rule(call)) is not None:
            return result
        result = call.run()
        first = result[0] if isinstance(result, list | tuple) else result
        (self._unknown if varies(first) else self.untracked)[call.label] = None
        return result

    def _by_rule(self, call: GraphCall) -> Tensor | None:
        ops, kind, first = self.framework, call.kind, call.input
        if not first.dtype.is_floating:
            return None
        if kind == "Relu":
            return self._rectified(first)
        if kind in ("Softmax", "LogSoftmax"):
            return self._step(lambda x: rules.Softmax(ops, x, -1, kind == "LogSoftmax"), first)
        if _PRODUCTS.fullmatch(kind) and len(call.inputs) == 2:
            return self._product(call.function, *call.inputs)
        if kind in _ELEMENTWISE or kind in ("Maximum", "Minimum"):
            return self._of_each_value(call)
        if kind in ("RealDiv", "DivNoNan"):
            inverse = self._rescaled(lambda x: call.function(tf.ones_like(x), x), call.inputs[1])
            return self._product(tf.multiply, first, inverse) if varies(first) else first * inverse
        if kind == "SquaredDifference":
            return self._rescaled(tf.square, first - call.inputs[1])
        if kind in ("Max", "Min"):
            return self._along_axes(call)
        return self._pooled(call) if kind in ("MaxPool", "MaxPool3D") else None

    def _step(self, make: Callable[..., rules.Step], *inputs: Tensor) -> Tensor:
        """Record a step, and give its output, which goes backwards by the step's rule."""
        self.steps.append(step := make(*map(tf.stop_gradient, inputs)))
        backwards, position = self.backwards, len(self.steps) - 1
        output = with_backward(step.output, inputs, lambda seed: backwards[position]()(seed))
        return as_varying(output)

    def _rectified(self, values: Tensor) -> Tensor:
        output = self._step(lambda x: rules.Rectifier(self.framework, x), values)
        self._last_relu = values, output
        return output

    def _rescaled(self, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        return self._step(lambda x: rules.Elementwise(self.framework, function, x), values)

    def _product(self, function: Callable[..., Tensor], *factors: Tensor) -> Tensor:
        return self._step(lambda *xs: rules.Product(self.framework, function, *xs), *factors)

    def _of_each_value(self, call: GraphCall) -> Tensor | None:
        """A function of one varying argument, or the maximum or minimum of two."""
        inputs = list(call.inputs)
        position, *others = (i for i, each in enumerate(inputs) if varies(each))
        if others and call.kind in ("Maximum", "Minimum"):
            distance = self._rescaled(tf.abs, inputs[0] - inputs[1])
            return (inputs[0] + inputs[1] + (distance if call.kind == "Maximum" else -distance)) / 2
        if others:
            return None
        values, before, after = inputs[position], inputs[:position], inputs[position + 1 :]
        for constant in (*before, *after):
            values = tf.broadcast_to(
                values, tf.broadcast_static_shape(values.shape, constant.shape)
            )
        return self._rescaled(lambda x: call.function(*before, x, *after), values)

    def _along_axes(self, call: GraphCall) -> Tensor:
        values, sign = call.input, 1 if call.kind == "Max" else -1
        axes = sorted(call.inputs[1].numpy().ravel() % values.ndim)
        kept = [axis for axis in range(values.ndim) if axis not in axes]
        shape = [values.shape[axis] for axis in kept]
        lined_up = sign * tf.reshape(tf.transpose(values, kept + axes), (*shape, -1))

        def step(x: Tensor) -> rules.Step:
            positions = tf.argmax(x, -1, tf.int32)[..., None]
            return rules.Maximum(self.framework, x, tf.reduce_max(x, -1, True), positions, 1)

        if call.attributes["keep_dims"]:
            shape = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
        return sign * tf.reshape(self._step(step, lined_up), shape)

    def _pooled(self, call: GraphCall) -> Tensor | None:
        values, options = call.input, call.attributes
        sizes, strides, padding = options["ksize"], options["strides"], options["padding"].decode()
        if not options["data_format"].endswith(b"C") or padding == "EXPLICIT" or sizes[-1] > 1:
            return None

        def pool(planes: Tensor, sizes: list[int], strides: list[int]) -> Tensor:
            def step(x: Tensor) -> rules.Step:
                output, positions = tf.nn.max_pool_with_argmax(x, sizes, strides, padding)
                return rules.Maximum(self.framework, x, output, tf.cast(positions, tf.int32), 3)

            return self._step(step, planes)

        before_relu, after_relu = self._last_relu
        if values.ndim == 4 and values is after_relu:
            # The other order has the same multipliers, and leaves fewer cells to the ReLU.
            return self._rectified(pool(before_relu, sizes[1:3], strides[1:3]))
        if values.ndim == 4:
            return pool(values, sizes[1:3], strides[1:3])
        # Only planes can be pooled with their positions. The depth follows, with the same winners.
        n_rows, depth, *plane = values.shape
        planes = pool(tf.reshape(values, (-1, *plane)), sizes[2:4], strides[2:4])
        stacks = tf.reshape(planes, (n_rows, depth, 1, prod(planes.shape[1:])))
        pooled = pool(stacks, [sizes[1], 1], [strides[1], 1])
        return tf.reshape(pooled, (n_rows, -1, *planes.shape[1:]))


def _is_linear(call: GraphCall) -> bool:
    if call.kind == "Cast":
        return call.attributes["DstT"].is_floating
    if call.kind in ("RealDiv", "DivNoNan"):
        return not varies(call.inputs[1])
    if _PRODUCTS.fullmatch(call.kind):
        return sum(map(varies, call.inputs)) == 1
    return bool(_LINEAR.fullmatch(call.kind))
