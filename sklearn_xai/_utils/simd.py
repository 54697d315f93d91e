"""Vectors of numbers for kernels whose sums should stay in registers.

LLVM maps a vector of any width onto what the processor has, so nothing here is tied to one.
Vectors of float64 add, subtract, multiply and divide with each other and with numbers. Vectors of
unsigned integers add, multiply and have `&` and `|`. A condition on the lanes is an int64 with a
bit for each. Offsets count the elements of a C-contiguous array, whatever its shape, and are
checked when numba checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, register_model, type_callable

from sklearn_xai._utils.types import Array

NARROW = 8
WIDE = 32
"""Four independent AVX-512 registers, which hide the latency of a chain of products."""
WORD = 64
"""The most lanes that one condition covers."""

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _intrinsic(prefer_literal=True)
_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, lanes: int, dtype: Any = types.float64) -> None:
        self.lanes, self.dtype = lanes, dtype
        super().__init__(f"Vector({lanes}, {dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line, so that a vector never straddles two."""
    n_bytes = np.dtype(dtype).itemsize
    for size in shape:
        n_bytes *= int(size)
    buffer = np.zeros(n_bytes + 64, dtype=np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def padded(count: int, lanes: int) -> int:
    return -(-count // lanes) * lanes


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    assert kind.layout == "C"
    if lanes > 1:
        # This function is vectorised by hand. To unroll and vectorise it again would gain nothing,
        # and take half of LLVM's time.
        builder.function.attributes.add("optsize")
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, offset.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(order))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * lanes)


def _condition(builder: Any, word: Any, lanes: int) -> Any:
    bits = builder.trunc(word, ir.IntType(lanes))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))


def _word(builder: Any, condition: Any) -> Any:
    return builder.zext(builder.bitcast(condition, ir.IntType(condition.type.count)), _INT64)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """A vector as it is, and a number in every lane."""
    if isinstance(kind, Vector):
        return value
    return _splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


@intrinsic
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    """A number in every lane. An unsigned integer keeps its type, and all else becomes float64."""
    dtype = value if value in types.unsigned_domain else types.float64

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _splat(builder, arguments[0], lanes.literal_value)

    return Vector(lanes.literal_value, dtype)(dtype, lanes), build


@intrinsic
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments[0], arguments[1], lanes.literal_value)
        return builder.load(address, align=array.dtype.bitwidth // 8)

    return Vector(lanes.literal_value, array.dtype)(array, types.intp, lanes), build


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index that `array[offset]` costs."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_address(context, builder, array, arguments[0], arguments[1], 1))
        return builder.extract_element(vector, _INT32(0))

    return array.dtype(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, position, value = arguments
        address = _address(context, builder, array, data, position, vector.lanes)
        builder.store(value, address, array.dtype.bitwidth // 8)

    return types.none(array, types.intp, vector), build


@intrinsic
def add_to(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, position, value = arguments
        address = _address(context, builder, array, data, position, vector.lanes)
        total = builder.fadd(builder.load(address, align=8), value, flags=["contract"])
        builder.store(total, address, 8)

    return types.none(array, types.intp, vector), build


@intrinsic
def where(typing: Any, word: Any, chosen: Any, others: Any) -> Any:
    """The lanes of the vector `chosen` whose bits are set, and elsewhere a vector or a number."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest = _as_vector(context, builder, arguments[2], others, chosen)
        return builder.select(_condition(builder, arguments[0], chosen.lanes), arguments[1], rest)

    return chosen(types.int64, chosen, others), build


@intrinsic
def rectify(typing: Any, vector: Any) -> Any:
    """The positive lanes as they are, and zero for the others."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = arguments[0].type(None)
        return builder.select(builder.fcmp_ordered(">", arguments[0], zeros), arguments[0], zeros)

    return vector(vector), build


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        while (half := value.type.count // 2) > 0:
            parts = (list(range(start, start + half)) for start in (0, half))
            value = builder.fadd(*(_shuffle(builder, value, value, part) for part in parts))
        return builder.extract_element(value, _INT32(0))

    return types.float64(vector), build


@intrinsic
def load_columns(typing: Any, array: Any, offset: Any, rows: Any, first: Any) -> Any:
    """Load the 8 × 8 block with rows at `offset + rows[first + i]`, and return its columns."""
    result = types.UniTuple(Vector(NARROW), NARROW)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, base, starts, position = arguments
        vectors = []
        for lane in range(NARROW):
            at = _address(context, builder, rows, starts, builder.add(position, base.type(lane)), 1)
            start = builder.zext(builder.load(builder.bitcast(at, _INT32.as_pointer())), base.type)
            address = _address(context, builder, array, data, builder.add(base, start), NARROW)
            vectors.append(builder.load(address, align=8))
        for step in (1, 2, 4):  # Swap the off-diagonal blocks of this size.
            low = [i if i & step == 0 else NARROW + i - step for i in range(NARROW)]
            for i in (i for i in range(NARROW) if i & step == 0):
                a, b = vectors[i], vectors[i + step]
                vectors[i] = _shuffle(builder, a, b, low)
                vectors[i + step] = _shuffle(builder, a, b, [lane + step for lane in low])
        return context.make_tuple(builder, result, vectors)

    return result(array, types.intp, rows, types.intp), build


@intrinsic
def bits_above(typing: Any, vector: Any, threshold: Any, without_nan: Any) -> Any:
    """A bit for each lane that is above a threshold, and for each NaN unless `without_nan`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        thresholds = _splat(builder, arguments[1], vector.lanes)
        words = (
            _word(builder, compare(">", arguments[0], thresholds))
            for compare in (builder.fcmp_ordered, builder.fcmp_unordered)
        )
        return builder.select(arguments[2], *words)

    return types.int64(vector, types.float64, types.boolean), build


@intrinsic
def nonzero_bits(typing: Any, vector: Any) -> Any:
    """A bit for each lane of integers that is not zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _word(builder, builder.icmp_unsigned("!=", arguments[0], arguments[0].type(None)))

    return types.int64(vector), build


@intrinsic
def unpack_bits(typing: Any, word: Any, lanes: Any) -> Any:
    """The lowest bits of a word, as 0.0 and 1.0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_DOUBLE, lanes.literal_value)
        condition = _condition(builder, arguments[0], vector.count)
        return builder.select(condition, vector([1.0] * vector.count), vector(None))

    return Vector(lanes.literal_value)(types.int64, lanes), build


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for an element's cache line. This is a hint, so the offset need not exist."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.none(array, types.intp), build


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, words: builder.ctpop(words[0])


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), build


def _define(function: Any, of_floats: str | None, of_integers: str | None) -> None:
    """Give vectors an operator, by the names of the instructions in llvmlite."""

    @type_callable(function)
    def infer(typing: Any) -> Any:
        return lambda left, right: next((x for x in (left, right) if isinstance(x, Vector)), None)

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (
            _as_vector(context, builder, value, kind, signature.return_type)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        if signature.return_type.dtype == types.float64:
            return getattr(builder, str(of_floats))(*operands, flags=["contract"])
        return getattr(builder, str(of_integers))(*operands)


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", None)
_define(operator.and_, None, "and_")
_define(operator.or_, None, "or_")
