"""Fixed-width integer vectors for Numba, so that a kernel can keep its sums in registers.

They are LLVM's own vector types. LLVM cuts them to the machine's width and picks the instructions,
so nothing here names a CPU. Operators work lane by lane, keep the left side's type and wrap on
overflow. A scalar on the right is repeated in every lane. An index counts the entries of a
C-contiguous array, whatever its shape, and is not checked.

Numba renews a cached kernel only when the kernel's own file changes. After editing this file,
delete the `__pycache__` beside it.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

# As int32, one AVX-512 register, two of AVX2 or four of Neon.
LANES = 16

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INT32 = ir.IntType(32)


def kernel(function: Callable) -> Callable:
    """Compile at the first call. A kernel frees the GIL, starts no thread and allocates nothing."""
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return numba.njit(function, nogil=True, **_OPTIONS)


def inlined(function: Callable) -> Callable:
    """A part of a kernel. It may take and give vectors."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def round_up(count: int, unit: int = LANES) -> int:
    return -(-count // unit) * unit


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.llvm = ir.VectorType(ir.IntType(getattr(dtype, "bitwidth", 1)), lanes)
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Vector

    def resolve_lanes(self, vector: Vector) -> Any:
        return types.literal(vector.lanes)


@lower_getattr(Vector, "lanes")
def _lanes(context: Any, _: Any, vector: Vector, __: Any) -> Any:
    return context.get_constant(types.intp, vector.lanes)


def _pick(builder: Any, x: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(x, x, ir.Constant(ir.VectorType(_INT32, len(order)), order))


def _convert(context: Any, builder: Any, x: Any, source: Any, target: Vector) -> Any:
    if not isinstance(source, Vector):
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


@intrinsic(prefer_literal=True)
def zeros(_: Any, dtype: Any, lanes: Any) -> Any:
    result = Vector(dtype.instance_type, lanes.literal_value)
    return result(dtype, lanes), lambda *_: result.llvm(None)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    result = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, result.llvm), align=1)

    return result(array, index, lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, x: Any) -> Any:
    """Write the lanes, converted to the array's type."""
    stored = Vector(array.dtype, x.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, stored.llvm)
        builder.store(_convert(context, builder, arguments[2], x, stored), address, align=1)

    return types.none(array, index, x), emit


@intrinsic
def widen(_: Any, x: Any) -> Any:
    """The same numbers as int32."""
    result = Vector(types.int32, x.lanes)
    return result(x), lambda context, builder, _, xs: _convert(context, builder, xs[0], x, result)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    result = chosen if isinstance(chosen, Vector) else other

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = _convert(context, builder, arguments[1], chosen, result)
        second = _convert(context, builder, arguments[2], other, result)
        return builder.select(arguments[0], first, second)

    return result(mask, chosen, other), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of a comparison."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def unzip(_: Any, x: Any) -> Any:
    """The even lanes and the odd lanes."""
    result = types.UniTuple(Vector(x.dtype, x.lanes // 2), 2)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        halves = [_pick(builder, arguments[0], range(first, x.lanes, 2)) for first in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(x), emit


@intrinsic
def look_up(_: Any, table: Any, indices: Any) -> Any:
    result = Vector(table.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data, y = context.make_array(table)(context, builder, arguments[0]).data, result.llvm(None)
        for lane in map(_INT32, range(indices.lanes)):
            entry = builder.load(builder.gep(data, [builder.extract_element(arguments[1], lane)]))
            y = builder.insert_element(y, entry, lane)
        return y

    return result(table, indices), emit


@intrinsic
def dot_pair(_: Any, array: Any, index: Any, weights: Any) -> Any:
    """Lane i is array[index] * weights[2i] + array[index + 1] * weights[2i + 1], from int16 to int32.

    On x86 this is one instruction, which does twice the work of a float multiply-add.
    """
    result, wide = Vector(types.int32, weights.lanes // 2), Vector(types.int32, weights.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.load(_address(context, builder, signature, arguments, _INT32), align=1)
        pairs = builder.bitcast(_convert(context, builder, pair, types.int32, result), weights.llvm)
        products = builder.mul(*(builder.sext(x, wide.llvm) for x in (pairs, arguments[2])))
        return builder.add(*(_pick(builder, products, range(i, wide.lanes, 2)) for i in (0, 1)))

    return result(array, index, weights), emit


def _define(function: Callable, emit: Callable, compares: bool = False) -> None:
    """Let `function` take a vector, and then a vector or an integer."""

    @type_callable(function)
    def _type(_: Any) -> Callable:
        def result(left: Any, right: Any) -> Vector | None:
            if not isinstance(left, Vector):
                return None
            return Vector(types.boolean, left.lanes) if compares else left

        return result

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Integer)
    def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        return emit(builder, arguments[0], _convert(context, builder, arguments[1], right, left))


for _function, _emit in {
    operator.add: ir.IRBuilder.add,
    operator.iadd: ir.IRBuilder.add,
    operator.sub: ir.IRBuilder.sub,
    operator.mul: ir.IRBuilder.mul,
    operator.and_: ir.IRBuilder.and_,
    operator.lshift: ir.IRBuilder.shl,
    operator.rshift: ir.IRBuilder.ashr,
}.items():
    _define(_function, _emit)
_define(operator.gt, lambda builder, x, y: builder.icmp_signed(">", x, y), compares=True)
_define(operator.ne, lambda builder, x, y: builder.icmp_signed("!=", x, y), compares=True)
_define(min, lambda builder, x, y: builder.select(builder.icmp_signed("<", x, y), x, y))
_define(max, lambda builder, x, y: builder.select(builder.icmp_signed(">", x, y), x, y))
