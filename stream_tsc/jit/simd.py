"""Explicit SIMD vectors for Numba kernels.

These are LLVM vector types, which LLVM splits across the target's registers, so one kernel serves
AVX-512, AVX2 and NEON. Kernels use raw pointers: there are no bounds checks, and the caller must
keep the arrays alive.

Numba's cache does not track this file. Delete the `__pycache__` directories after editing it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

CACHE_LINE_BYTES = 64

_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)

Pointer = Any
# A signature and a code generator, or None if the argument types are unsupported.
type IntrinsicDefinition = tuple[Any, Callable[..., Any]] | None


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _select_lanes(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    order = ir.Constant(ir.VectorType(_I32, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, order)


def _broadcast_scalar(builder: Any, scalar: Any, width: int) -> Any:
    zeros = ir.Constant(ir.VectorType(scalar.type, width), None)
    return _select_lanes(builder, builder.insert_element(zeros, scalar, _I32(0)), [0] * width)


def _call_intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    llvm_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, llvm_type, name), args)


@intrinsic
def get_pointer(typing_context: Any, array: Any) -> IntrinsicDefinition:
    """Return a pointer to the first element of a C-contiguous `array`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return (types.CPointer(array.dtype)(array), emit_ir) if array.layout == "C" else None


@intrinsic
def align_pointer(typing_context: Any, pointer: Any) -> IntrinsicDefinition:
    """Round `pointer` up to a cache line boundary. The allocation needs one extra line."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        padded_address = builder.add(builder.ptrtoint(args[0], _I64), _I64(CACHE_LINE_BYTES - 1))
        return builder.inttoptr(builder.and_(padded_address, _I64(-CACHE_LINE_BYTES)), args[0].type)

    return pointer(pointer), emit_ir


@intrinsic
def offset_pointer(typing_context: Any, pointer: Any, elements: Any) -> IntrinsicDefinition:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), emit_ir


@intrinsic
def cast_pointer_to_int(typing_context: Any, pointer: Any) -> IntrinsicDefinition:
    return types.int64(pointer), lambda context, builder, _, args: builder.ptrtoint(args[0], _I64)


@intrinsic
def cast_int_to_float_pointer(typing_context: Any, integer: Any) -> IntrinsicDefinition:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(types.int64), emit_ir


@intrinsic
def prefetch(typing_context: Any, pointer: Any) -> IntrinsicDefinition:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte_pointer = builder.bitcast(args[0], ir.IntType(8).as_pointer())
        read_access, max_locality, data_cache = _I32(0), _I32(3), _I32(1)
        _call_intrinsic(
            builder,
            "llvm.prefetch.p0",
            ir.VoidType(),
            byte_pointer,
            read_access,
            max_locality,
            data_cache,
        )

    return types.void(pointer), emit_ir


@intrinsic(prefer_literal=True)
def load(typing_context: Any, pointer: Any, index: Any, width: Any) -> IntrinsicDefinition:
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = Vector(pointer.dtype, width.literal_value)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm_type = context.get_value_type(vector)
        source = builder.bitcast(builder.gep(args[0], [args[1]]), llvm_type.as_pointer())
        return builder.load(source, align=4)

    return vector(pointer, types.int64, width), emit_ir


@intrinsic
def store(typing_context: Any, pointer: Any, index: Any, vector: Any) -> IntrinsicDefinition:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = builder.bitcast(builder.gep(args[0], [args[1]]), args[2].type.as_pointer())
        builder.store(args[2], target, align=4)

    signature = types.void(pointer, types.int64, vector)
    return (signature, emit_ir) if vector.dtype == pointer.dtype else None


@intrinsic(prefer_literal=True)
def splat(typing_context: Any, scalar: Any, width: Any) -> IntrinsicDefinition:
    if not isinstance(width, types.IntegerLiteral):
        return None

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast_scalar(builder, args[0], width.literal_value)

    return Vector(scalar, width.literal_value)(scalar, width), emit_ir


@intrinsic
def multiply_add(typing_context: Any, left: Any, right: Any, addend: Any) -> IntrinsicDefinition:
    """Return `left * right + addend`, fused if the CPU supports FMA."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_intrinsic(builder, f"llvm.fmuladd.v{left.width}f32", args[0].type, *args)

    return left(left, left, left), emit_ir


@intrinsic
def compute_sqrt(typing_context: Any, vector: Any) -> IntrinsicDefinition:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_intrinsic(builder, f"llvm.sqrt.v{vector.width}f32", args[0].type, *args)

    return vector(vector), emit_ir


def _make_compare_select(symbol: str) -> Any:
    @intrinsic
    def compare_and_select(typing_context: Any, left: Any, right: Any) -> IntrinsicDefinition:
        def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.select(builder.fcmp_ordered(symbol, *args), *args)

        return left(left, left), emit_ir

    return compare_and_select


maximum, minimum = _make_compare_select(">"), _make_compare_select("<")


@intrinsic
def reduce_max(typing_context: Any, vector: Any) -> IntrinsicDefinition:
    """Return the maximum over the lanes. The width must be a power of two."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        maxima, half = args[0], vector.width
        while half := half // 2:
            low, high = (
                _select_lanes(builder, maxima, range(first, first + half)) for first in (0, half)
            )
            maxima = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(maxima, _I32(0))

    return vector.dtype(vector), emit_ir


@intrinsic
def mask_tail(typing_context: Any, vector: Any, count: Any, fill_value: Any) -> IntrinsicDefinition:
    """Keep the first `count` lanes, and set the others to `fill_value`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(_I32, vector.width), list(range(vector.width)))
        mask = builder.icmp_signed("<", lanes, _broadcast_scalar(builder, args[1], vector.width))
        return builder.select(mask, args[0], _broadcast_scalar(builder, args[2], vector.width))

    return vector(vector, types.int32, vector.dtype), emit_ir


@intrinsic
def count_above_by_sign(
    typing_context: Any, counts: Any, values: Any, threshold: Any
) -> IntrinsicDefinition:
    """`count_above` for 16-bit `counts`, using the sign bit. `threshold` must not be -0.0."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, width = args[0], counts.width
        differences = builder.fsub(_broadcast_scalar(builder, args[2], values.width), args[1])
        halves = builder.bitcast(differences, ir.VectorType(_I16, 2 * values.width))
        for first in range(0, values.width, width):
            upper = _select_lanes(builder, halves, range(2 * first + 1, 2 * (first + width), 2))
            total = builder.add(
                total, builder.lshr(upper, _broadcast_scalar(builder, _I16(15), width))
            )
        return total

    return counts(counts, values, types.float32), emit_ir


@intrinsic
def count_above(
    typing_context: Any, counts: Any, values: Any, threshold: Any
) -> IntrinsicDefinition:
    """Add `values[i] > threshold` to lane `i % counts.width` of float or int32 `counts`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = counts.width
        # A single wide comparison would make LLVM pack the mask into bytes and unpack it.
        thresholds, negated = (
            _broadcast_scalar(builder, args[2], width),
            _broadcast_scalar(builder, _I32(0), width),
        )
        for first in range(0, values.width, width):
            part = _select_lanes(builder, args[1], range(first, first + width))
            above = builder.fcmp_ordered(">", part, thresholds)
            negated = builder.add(negated, builder.sext(above, negated.type))
        if isinstance(counts.dtype, types.Float):
            return builder.fsub(args[0], builder.sitofp(negated, args[0].type))
        return builder.sub(args[0], negated)

    return counts(counts, values, types.float32), emit_ir


@intrinsic
def accumulate_max(typing_context: Any, maxima: Any, values: Any) -> IntrinsicDefinition:
    """Update lane `i % maxima.width` of `maxima` with `values[i]`, keeping the maximum."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for first in range(0, values.width, maxima.width):
            part = _select_lanes(builder, args[1], range(first, first + maxima.width))
            result = builder.select(builder.fcmp_ordered(">", result, part), result, part)
        return result

    return maxima(maxima, values), emit_ir


@intrinsic
def interleave_int16(typing_context: Any, left: Any, right: Any) -> IntrinsicDefinition:
    """Interleave the lanes of `left` and `right` as int16. Values must fit 16 bits."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if left.dtype.bitwidth == 32:
            high_halves = builder.shl(args[1], _broadcast_scalar(builder, _I32(16), left.width))
            return builder.bitcast(
                builder.or_(args[0], high_halves), ir.VectorType(_I16, 2 * left.width)
            )
        lanes = [lane + side * left.width for lane in range(left.width) for side in (0, 1)]
        return builder.shuffle_vector(*args, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))

    return Vector(types.int16, 2 * left.width)(left, left), emit_ir


@intrinsic
def multiply_add_pairs(typing_context: Any, pairs: Any, packed_weights: Any) -> IntrinsicDefinition:
    """Multiply int16 lane pairs by the halves of int32 `packed_weights`, and add (pmaddwd)."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(_I32, pairs.width)
        weights = builder.bitcast(
            _broadcast_scalar(builder, args[1], pairs.width // 2), args[0].type
        )
        products = builder.mul(builder.sext(args[0], wide), builder.sext(weights, wide))
        even, odd = (
            _select_lanes(builder, products, range(first, pairs.width, 2)) for first in (0, 1)
        )
        return builder.add(even, odd)

    return Vector(types.int32, pairs.width // 2)(pairs, types.int32), emit_ir


@intrinsic
def convert_lanes(typing_context: Any, vector: Any, numpy_type: Any) -> IntrinsicDefinition:
    """Convert integer lanes to `numpy_type`, a float or a wider integer type."""
    result = Vector(numpy_type.instance_type, vector.width)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        widen = builder.sext if vector.dtype.signed else builder.zext
        if isinstance(result.dtype, types.Integer):
            return widen(args[0], context.get_value_type(result))
        integers = widen(args[0], ir.VectorType(_I32, vector.width))
        return builder.sitofp(integers, context.get_value_type(result))

    return result(vector, numpy_type), emit_ir


@intrinsic
def bitcast_lanes(typing_context: Any, vector: Any, numpy_type: Any) -> IntrinsicDefinition:
    """Reinterpret the bits of `vector` as lanes of `numpy_type`."""
    dtype = numpy_type.instance_type
    result = Vector(dtype, vector.width * vector.dtype.bitwidth // dtype.bitwidth)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, numpy_type), emit_ir


def _make_comparison(symbol: str) -> Any:
    @intrinsic
    def compare_lanes(typing_context: Any, left: Any, right: Any) -> IntrinsicDefinition:
        def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            is_float = isinstance(left.dtype, types.Float)
            return (builder.fcmp_ordered if is_float else builder.icmp_signed)(symbol, *args)

        return Vector(types.boolean, left.width)(left, left), emit_ir

    return compare_lanes


greater, equal = _make_comparison(">"), _make_comparison("==")


def _make_min_max(name: str) -> Any:
    @intrinsic
    def select_extremum(typing_context: Any, left: Any, right: Any) -> IntrinsicDefinition:
        def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            call = _call_intrinsic(builder, f"llvm.{name}.v{left.width}f32", args[0].type, *args)
            call.fastmath.add("nnan")
            return call

        return left(left, left), emit_ir

    return select_extremum


# Operands must not be NaN. Unlike `maximum`, these stay one instruction after bitwise operations.
max_no_nan, min_no_nan = _make_min_max("maxnum"), _make_min_max("minnum")


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> IntrinsicDefinition:
    return if_true(mask, if_true, if_true), lambda context, builder, _, args: builder.select(*args)


def _overload_operator(
    symbol: Callable[..., Any], float_instruction: str, integer_instruction: str
) -> None:
    @intrinsic
    def apply_operator(typing_context: Any, left: Any, right: Any) -> IntrinsicDefinition:
        name = float_instruction if isinstance(left.dtype, types.Float) else integer_instruction
        return left(left, right), lambda context, builder, _, args: getattr(builder, name)(*args)

    @overload(symbol)
    def resolve_overload(left, right):  # type: ignore[no-untyped-def]  # must match the lambda's signature
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply_operator(left, right)


_overload_operator(operator.add, "fadd", "add")
_overload_operator(operator.sub, "fsub", "sub")
_overload_operator(operator.mul, "fmul", "mul")
_overload_operator(operator.truediv, "fdiv", "sdiv")
_overload_operator(operator.and_, "and_", "and_")
_overload_operator(operator.or_, "or_", "or_")
_overload_operator(operator.lshift, "shl", "shl")
