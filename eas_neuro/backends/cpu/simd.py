"""Fixed-width vectors for Numba, so that a kernel can keep its sums in registers.

They are LLVM's own vector types, and LLVM cuts them to the machine's width. Only `dot` and
`set_bits` name an instruction, where the machine has it. Operators work lane by lane, keep the left
side's type and wrap on overflow; `>>` is signed. A scalar on the right is repeated in every lane.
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
from numba.core import cgutils, codegen
from numba.core.typing.templates import AttributeTemplate

from eas_neuro.jit import compiled

_CHOSEN = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")

# The bytes of a register, and its lanes as int32. Registers narrower than AVX2's go in pairs.
BYTES = 64 if "+avx512bw" in _FEATURES else 32
LANES = BYTES // 4
DOTS_BYTES = ("+avx512vnni" if BYTES == 64 else "+avxvnni") in _FEATURES
COMPRESSES = "+avx512vbmi2" in _FEATURES

# Without Numba's runtime there is no counting of references, and no allocation.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

# Calls to these are compiled as the LLVM code that they emit, with their arguments' types known.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic(prefer_literal=True)


def kernel(function: Callable) -> Callable:
    """Compile a kernel that Python calls."""
    return compiled(function, no_cfunc_wrapper=True, **OPTIONS)


def inlined(function: Callable) -> Callable:
    """Compile a function into the kernels that call it. It may take and give vectors."""
    alone = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    options: dict[str, Any] = OPTIONS | alone
    return numba.njit(function, **options)


def round_up(count: int, unit: int = LANES) -> int:
    return count + -count % unit


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes, self.real = dtype, lanes, dtype == types.float32
        element = ir.FloatType() if self.real else ir.IntType(getattr(dtype, "bitwidth", 1))
        self.llvm = ir.VectorType(element, lanes)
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
    if source.real != target.real:
        return (builder.sitofp if target.real else builder.fptosi)(x, target.llvm)
    if x.type == target.llvm:
        return x
    if x.type.element.width > target.llvm.element.width:
        return builder.trunc(x, target.llvm)
    extend = builder.sext if getattr(source.dtype, "signed", False) else builder.zext
    return extend(x, target.llvm)


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def address(context: Any, builder: Any, signature: Any, arguments: Any, target: ir.Type) -> Any:
    """Where entry `arguments[1]` of the array `arguments[0]` lies."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index], inbounds=True), target.as_pointer())


@intrinsic
def get(_: Any, array: Any, index: Any) -> Any:
    """array[index], without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry = context.get_value_type(array.dtype)
        return builder.load(address(context, builder, signature, arguments, entry))

    return array.dtype(array, index), emit


@intrinsic
def put(_: Any, array: Any, index: Any, x: Any) -> Any:
    """array[index] = x, without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        entry = context.cast(builder, arguments[2], x, array.dtype)
        builder.store(entry, address(context, builder, signature, arguments, entry.type))

    return types.none(array, index, x), emit


@intrinsic
def offset(_: Any, array: Any, index: Any) -> Any:
    """The array as if it began at this entry, which may lie outside it. Its shape stays."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        moved = context.make_array(array)(context, builder, arguments[0])
        moved.data = builder.gep(moved.data, [arguments[1]])
        return moved._getvalue()

    return array(array, types.intp), emit


@intrinsic
def load_word(_: Any, array: Any, index: Any) -> Any:
    """The eight bytes from this entry on, as one integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments, _INT64), align=1)

    return types.int64(array, index), emit


@intrinsic
def zeros(_: Any, dtype: Any, lanes: Any) -> Any:
    result = _VectorType(dtype.instance_type, lanes.literal_value)
    return result(dtype, lanes), lambda *_: result.llvm(None)


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    result = _VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments, result.llvm), align=1)

    return result(array, index, lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Begin to bring an entry's line into the second level of the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, signature, arguments, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, *map(_INT32, (0, 2, 1)))

    return types.none(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, x: Any) -> Any:
    """Write the lanes, converted to the array's type."""
    stored = _VectorType(array.dtype, x.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, signature, arguments, stored.llvm)
        builder.store(_convert(context, builder, arguments[2], x, stored), place, align=1)

    return types.none(array, index, x), emit


@intrinsic
def store_first(_: Any, array: Any, index: Any, x: Any, count: Any) -> Any:
    """Write as `store` does, but no more than `count` lanes."""
    stored = _VectorType(array.dtype, x.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = address(context, builder, signature, arguments, stored.llvm)
        y = _convert(context, builder, arguments[2], x, stored)
        some = context.cast(builder, arguments[3], count, types.int64)
        with builder.if_else(builder.icmp_signed(">=", some, _INT64(x.lanes))) as (whole, part):
            with whole:
                builder.store(y, place, align=1)
            with part:
                (_store_masked if BYTES == 64 else _store_copied)(builder, y, place, some)

    return types.none(array, index, x, count), emit


def _store_masked(builder: Any, x: Any, place: Any, count: Any) -> None:
    lanes, name = x.type.count, x.type.element.intrinsic_name
    bits = builder.trunc(builder.sub(builder.shl(_INT64(1), count), _INT64(1)), ir.IntType(lanes))
    mask = builder.bitcast(bits, _VectorType(types.boolean, lanes).llvm)
    _call(builder, f"llvm.masked.store.v{lanes}{name}.p0", ir.VoidType(), x, place, _INT32(1), mask)


def _store_copied(builder: Any, x: Any, place: Any, count: Any) -> None:
    """Without AVX-512, a masked store would be a branch for each lane."""
    first = cgutils.alloca_once_value(builder, x)
    target, source = (builder.bitcast(p, x.type.element.as_pointer()) for p in (place, first))
    cgutils.raw_memcpy(builder, target, source, count, getattr(x.type.element, "width", 32) // 8)


@intrinsic
def convert(_: Any, x: Any, dtype: Any) -> Any:
    """The same numbers in another type."""
    result = _VectorType(dtype.instance_type, x.lanes)
    return result(x, dtype), lambda c, builder, _, xs: _convert(c, builder, xs[0], x, result)


@intrinsic
def reinterpret(_: Any, x: Any, dtype: Any) -> Any:
    """The same bits in another type of the same size."""
    result = _VectorType(dtype.instance_type, x.lanes)
    return result(x, dtype), lambda _, builder, __, xs: builder.bitcast(xs[0], result.llvm)


@intrinsic
def lane(_: Any, x: Any, index: Any) -> Any:
    return x.dtype(x, types.intp), lambda _, builder, __, xs: builder.extract_element(*xs)


@intrinsic
def rint(_: Any, x: Any) -> Any:
    """The nearest whole numbers, with ties to even."""
    name = f"llvm.rint.v{x.lanes}f32"
    return x(x), lambda _, builder, __, xs: _call(builder, name, x.llvm, xs[0])


@intrinsic
def add_saturating(_: Any, x: Any, y: Any) -> Any:
    """x + y, held within their signed type. Unlike plain additions, LLVM never regroups it."""
    name = f"llvm.sadd.sat.v{x.lanes}i{x.dtype.bitwidth}"
    return x(x, x), lambda _, builder, __, xs: _call(builder, name, x.llvm, *xs)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    result = chosen if isinstance(chosen, _VectorType) else other

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = _convert(context, builder, arguments[1], chosen, result)
        second = _convert(context, builder, arguments[2], other, result)
        return builder.select(arguments[0], first, second)

    return result(mask, chosen, other), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of a comparison."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), _INT64)

    return types.int64(mask), emit


@intrinsic
def count_bits(_: Any, x: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, xs: builder.ctpop(xs[0])


@intrinsic
def lowest_bit(_: Any, x: Any) -> Any:
    """The place of the lowest set bit, or 64."""
    return types.int64(types.int64), lambda _, b, __, xs: b.cttz(xs[0], cgutils.false_bit)


@intrinsic
def set_bits(_: Any, x: Any) -> Any:
    """The places of the set bits, in the first lanes of two halves. It needs `COMPRESSES`."""
    places, result = _VectorType(types.uint8, 64), types.UniTuple(_VectorType(types.uint8, 32), 2)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        mask = builder.bitcast(arguments[0], _VectorType(types.boolean, 64).llvm)
        every = places.llvm(list(range(64)))
        y = _call(builder, "llvm.x86.avx512.mask.compress.v64i8", places.llvm, every, every, mask)
        halves = [_pick(builder, y, range(first, first + 32)) for first in (0, 32)]
        return context.make_tuple(builder, result, halves)

    return result(types.int64), emit


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    result = _VectorType(even.dtype, 2 * even.lanes)
    order = [lane // 2 + lane % 2 * even.lanes for lane in range(result.lanes)]
    chosen = _VectorType(types.int32, result.lanes).llvm(order)
    return result(even, odd), lambda _, builder, __, xs: builder.shuffle_vector(*xs, chosen)


@intrinsic
def look_up(_: Any, table: Any, indices: Any) -> Any:
    result = _VectorType(table.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data, y = context.make_array(table)(context, builder, arguments[0]).data, result.llvm(None)
        for lane in map(_INT32, range(indices.lanes)):
            entry = builder.load(builder.gep(data, [builder.extract_element(arguments[1], lane)]))
            y = builder.insert_element(y, entry, lane)
        return y

    return result(table, indices), emit


@intrinsic
def dot(_: Any, array: Any, index: Any, tap: Any, weights: Any, row: Any, sums: Any) -> Any:
    """Add to each lane of `sums` the dot product of four bytes of `array` and four of `weights`.

    The same bytes of `array`, at `index + tap`, serve every lane. `weights` has a row of
    `sums.lanes` words for each `row`. A word is four int8 against uint8, which needs `DOTS_BYTES`;
    two int16; or one float32, and then `sums` holds the bits of floats.
    """
    entries = _VectorType(weights.dtype, sums.lanes * 32 // weights.dtype.bitwidth)
    multiply = {types.int8: _dot_bytes, types.int16: _dot_pairs, types.float32: _dot_floats}

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = address(context, builder, signature, arguments, context.get_value_type(array.dtype))
        word = builder.bitcast(builder.gep(start, [arguments[2]]), _INT32.as_pointer())
        x = _convert(context, builder, builder.load(word, align=1), types.int32, sums)
        rows = context.make_array(weights)(context, builder, arguments[3]).data
        w = builder.gep(builder.bitcast(rows, entries.llvm.as_pointer()), [arguments[4]])
        factors = builder.bitcast(x, entries.llvm), builder.load(w, align=1)
        return multiply[weights.dtype](builder, arguments[5], *factors)

    return sums(array, index, types.intp, weights, types.intp, sums), emit


@intrinsic
def dot_pairs(_: Any, words: Any, word: Any, sums: Any) -> Any:
    """Add to each lane of `sums` the dot product of its own word and `word`, as pairs of int16."""
    halves = _VectorType(types.int16, 2 * sums.lanes).llvm

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        repeated = _convert(context, builder, arguments[1], word, sums)
        factors = (builder.bitcast(x, halves) for x in (arguments[0], repeated))
        return _dot_pairs(builder, arguments[2], *factors)

    return sums(words, word, sums), emit


def _dot_bytes(builder: Any, sums: Any, x: Any, w: Any) -> Any:
    name, parts = f"llvm.x86.avx512.vpdpbusd.{8 * BYTES}", []
    for first in range(0, sums.type.count, LANES):
        lanes = range(first, first + LANES)
        operands = [_pick(builder, builder.bitcast(v, sums.type), lanes) for v in (sums, x, w)]
        parts.append(_call(builder, name, operands[0].type, *operands))
    whole = sums.type(list(range(sums.type.count)))
    return builder.shuffle_vector(parts[0], parts[-1], whole)


def _dot_pairs(builder: Any, sums: Any, x: Any, w: Any) -> Any:
    """Add dot products of pairs of int16. LLVM turns this pattern into one instruction on x86."""
    wide = ir.VectorType(_INT32, x.type.count)
    products = builder.mul(builder.sext(x, wide), builder.sext(w, wide))
    pairs = (_pick(builder, products, range(first, wide.count, 2)) for first in (0, 1))
    return builder.add(sums, builder.add(*pairs))


def _dot_floats(builder: Any, sums: Any, x: Any, w: Any) -> Any:
    name = f"llvm.fmuladd.v{x.type.count}f32"
    total = _call(builder, name, x.type, x, w, builder.bitcast(sums, x.type))
    return builder.bitcast(total, sums.type)


def _define(function: Callable, emit: Callable, compares: bool = False) -> None:
    """Let `function` take a vector, and then a vector or a number."""

    @extending.type_callable(function)
    def _type(_: Any) -> Callable:
        def result(left: Any, right: Any) -> _VectorType | None:
            if not isinstance(left, _VectorType):
                return None
            return _VectorType(types.boolean, left.lanes) if compares else left

        return result

    @extending.lower_builtin(function, _VectorType, _VectorType)
    @extending.lower_builtin(function, _VectorType, types.Number)
    @extending.lower_builtin(function, _VectorType, types.Boolean)
    def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        y = _convert(context, builder, arguments[1], right, left)
        return emit(builder, arguments[0], y, left)


def _instruction(name: str, for_floats: str = "") -> Callable:
    return lambda builder, x, y, kind: getattr(builder, for_floats if kind.real else name)(x, y)


def _comparison(symbol: str) -> Callable:
    def emit(builder: Any, x: Any, y: Any, kind: _VectorType) -> Any:
        if kind.real:
            return builder.fcmp_ordered(symbol, x, y)
        return (builder.icmp_signed if kind.dtype.signed else builder.icmp_unsigned)(symbol, x, y)

    return emit


def _choice(symbol: str) -> Callable:
    """Make the code for min or max. Where the left side is NaN, it gives the right side."""
    holds = _comparison(symbol)
    return lambda builder, x, y, kind: builder.select(holds(builder, x, y, kind), x, y)


_define(operator.add, _instruction("add", "fadd"))
_define(operator.iadd, _instruction("add", "fadd"))
_define(operator.sub, _instruction("sub", "fsub"))
_define(operator.mul, _instruction("mul", "fmul"))
_define(operator.truediv, _instruction("sdiv", "fdiv"))  # Integers round towards zero.
_define(operator.and_, _instruction("and_"))
_define(operator.or_, _instruction("or_"))
_define(operator.xor, _instruction("xor"))
_define(operator.lshift, _instruction("shl"))
_define(operator.rshift, _instruction("ashr"))
_define(operator.gt, _comparison(">"), compares=True)
_define(operator.eq, _comparison("=="), compares=True)
_define(operator.ne, _comparison("!="), compares=True)
_define(min, _choice("<"))
_define(max, _choice(">"))
