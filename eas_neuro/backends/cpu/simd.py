"""Fixed-width integer vectors for Numba, so that a kernel can keep its sums in registers.

They are LLVM's own vector types. LLVM cuts them to the machine's width and picks the instructions,
so nothing here names a CPU. Operators work lane by lane, keep the left side's type and wrap on
overflow; `>>`, `min` and `max` are signed. A scalar on the right is repeated in every lane.
An index counts the entries of a C-contiguous array, whatever its shape, and is not checked.

Numba renews a cached kernel only when the kernel's own file changes. After editing anything that
a kernel takes from another file, delete the `__pycache__` here.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate

from eas_neuro.jit import compiled

# As int32, one register of AVX-512, two of AVX2 or four of Neon. As int16, PAIRS take the same.
LANES = 16
PAIRS = 2 * LANES

# Without Numba's runtime there is no counting of references, and no allocation.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INT32 = ir.IntType(32)

# Calls to these are compiled as the LLVM code that they emit, with their arguments' types known.
_intrinsic: Callable[[Callable], Callable] = extending.intrinsic(prefer_literal=True)


def kernel(function: Callable) -> Callable:
    return compiled(function, **_OPTIONS)


def inlined(function: Callable) -> Callable:
    """A part of a kernel. It may take and give vectors."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(function, **options)


def round_up(count: int, unit: int = LANES) -> int:
    return count + -count % unit


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.llvm = ir.VectorType(ir.IntType(getattr(dtype, "bitwidth", 1)), lanes)
        super().__init__(f"{dtype}x{lanes}")


# A vector exists only inside a kernel, so Python has no class for it. `.lanes` is a constant there.
Vector = Any


@extending.register_model(_VectorType)
class _InRegisters(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


@extending.infer_getattr
class _Attributes(AttributeTemplate):
    key = _VectorType

    def resolve_lanes(self, vector: _VectorType) -> Any:
        return types.literal(vector.lanes)


@extending.lower_getattr(_VectorType, "lanes")
def _lanes(context: Any, _: Any, vector: _VectorType, __: Any) -> Any:
    return context.get_constant(types.intp, vector.lanes)


def _pick(builder: Any, x: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(x, x, ir.Constant(ir.VectorType(_INT32, len(order)), order))


def _convert(context: Any, builder: Any, x: Any, source: Any, target: _VectorType) -> Any:
    if not isinstance(source, _VectorType):
        x = context.cast(builder, x, source, target.dtype)
        first = builder.insert_element(target.llvm(None), x, _INT32(0))
        return _pick(builder, first, [0] * target.lanes)
    if x.type.element.width > target.llvm.element.width:
        return builder.trunc(x, target.llvm)
    extend = builder.sext if getattr(source.dtype, "signed", False) else builder.zext
    return extend(x, target.llvm)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, target: ir.Type) -> Any:
    """Where entry `arguments[1]` of the array `arguments[0]` lies."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index], inbounds=True), target.as_pointer())


@_intrinsic
def zeros(_: Any, dtype: Any, lanes: Any) -> Any:
    result = _VectorType(dtype.instance_type, lanes.literal_value)
    return result(dtype, lanes), lambda *_: result.llvm(None)


@_intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    result = _VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, result.llvm), align=1)

    return result(array, index, lanes), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, x: Any) -> Any:
    """Write the lanes, converted to the array's type."""
    stored = _VectorType(array.dtype, x.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, stored.llvm)
        builder.store(_convert(context, builder, arguments[2], x, stored), address, align=1)

    return types.none(array, index, x), emit


@_intrinsic
def widen(_: Any, x: Any) -> Any:
    """The same numbers as int32."""
    result = _VectorType(types.int32, x.lanes)
    return result(x), lambda context, builder, _, xs: _convert(context, builder, xs[0], x, result)


@_intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    result = chosen if isinstance(chosen, _VectorType) else other

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = _convert(context, builder, arguments[1], chosen, result)
        second = _convert(context, builder, arguments[2], other, result)
        return builder.select(arguments[0], first, second)

    return result(mask, chosen, other), emit


@_intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of a comparison."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@_intrinsic
def unzip(_: Any, x: Any) -> Any:
    """The even lanes and the odd lanes."""
    result = types.UniTuple(_VectorType(x.dtype, x.lanes // 2), 2)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        halves = [_pick(builder, arguments[0], range(first, x.lanes, 2)) for first in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(x), emit


@_intrinsic
def look_up(_: Any, table: Any, indices: Any) -> Any:
    result = _VectorType(table.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data, y = context.make_array(table)(context, builder, arguments[0]).data, result.llvm(None)
        for lane in map(_INT32, range(indices.lanes)):
            entry = builder.load(builder.gep(data, [builder.extract_element(arguments[1], lane)]))
            y = builder.insert_element(y, entry, lane)
        return y

    return result(table, indices), emit


@_intrinsic
def dot_pair(_: Any, array: Any, index: Any, weights: Any) -> Any:
    """Lane i is array[index] * weights[2i] + array[index + 1] * weights[2i + 1].

    It takes int16 and gives int32. On x86 it is one instruction, worth two float multiply-adds.
    """
    result, wide = (
        _VectorType(types.int32, weights.lanes // 2),
        _VectorType(types.int32, weights.lanes),
    )

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.load(_address(context, builder, signature, arguments, _INT32), align=1)
        pairs = builder.bitcast(_convert(context, builder, pair, types.int32, result), weights.llvm)
        products = builder.mul(*(builder.sext(x, wide.llvm) for x in (pairs, arguments[2])))
        return builder.add(*(_pick(builder, products, range(i, wide.lanes, 2)) for i in (0, 1)))

    return result(array, index, weights), emit


def _define(function: Callable, emit: Callable, compares: bool = False) -> None:
    """Let `function` take a vector, and then a vector or an integer."""

    @extending.type_callable(function)
    def _type(_: Any) -> Callable:
        def result(left: Any, right: Any) -> _VectorType | None:
            if not isinstance(left, _VectorType):
                return None
            return _VectorType(types.boolean, left.lanes) if compares else left

        return result

    @extending.lower_builtin(function, _VectorType, _VectorType)
    @extending.lower_builtin(function, _VectorType, types.Integer)
    def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        y = _convert(context, builder, arguments[1], right, left)
        return emit(builder, arguments[0], y, left) if compares else emit(builder, arguments[0], y)


def _comparison(symbol: str) -> Callable:
    def emit(builder: Any, x: Any, y: Any, kind: _VectorType) -> Any:
        return (builder.icmp_signed if kind.dtype.signed else builder.icmp_unsigned)(symbol, x, y)

    return emit


def _choice(symbol: str) -> Callable:
    return lambda builder, x, y: builder.select(builder.icmp_signed(symbol, x, y), x, y)


_define(operator.add, ir.IRBuilder.add)
_define(operator.iadd, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.mul)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.lshift, ir.IRBuilder.shl)
_define(operator.rshift, ir.IRBuilder.ashr)
_define(operator.gt, _comparison(">"), compares=True)
_define(operator.ge, _comparison(">="), compares=True)
_define(operator.ne, _comparison("!="), compares=True)
_define(min, _choice("<"))
_define(max, _choice(">"))
