"""Explicit SIMD vectors, for Numba kernels whose rows are too short for an auto-vectorized loop.

Arithmetic is lane by lane, and a float32 operand is broadcast. Arrays must be contiguous float32.
`load_row` and `store_row` access a row of an [n, ROW_WIDTH] array, without a bounds check.
`load_block` and `store_block` access BLOCK_SIZE items of a 1-D array, or fewer at its end.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once
from numba.extending import intrinsic, models, overload, register_model

ROW_WIDTH, BLOCK_SIZE = 8, 16
_INT32 = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"SimdVector({width})")
        self.width = width

    @property
    def llvm_type(self) -> Any:
        return ir.VectorType(ir.FloatType(), self.width)


_ROW_TYPE, _BLOCK_TYPE = _VectorType(ROW_WIDTH), _VectorType(BLOCK_SIZE)
register_model(_VectorType)(
    lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, vector_type.llvm_type)
)


def _emit_broadcast(builder: Any, value: Any, width: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    vector = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, width)(None))


def _call_intrinsic(builder: Any, name: str, return_type: Any, *values: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    function = builder.module.declare_intrinsic(f"llvm.{name}", (), function_type)
    return builder.call(function, values, **options)


def _emit_row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _ROW_TYPE.llvm_type.as_pointer()), [row])


@intrinsic
def load_row(_: Any, array: Any, row: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_row_address(context, builder, signature, arguments), align=4)

    return _ROW_TYPE(array, row), emit_ir


@intrinsic
def store_row(_: Any, array: Any, row: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _emit_row_address(context, builder, signature, arguments)
        builder.store(arguments[2], address, align=4)

    return types.void(array, row, vector), emit_ir


def _emit_block_access(
    context: Any, builder: Any, signature: Any, arguments: Any
) -> tuple[Any, Any, Any]:
    """The block's address, whether all its lanes are in bounds, and a mask of those that are."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    start = arguments[1]
    address = builder.bitcast(builder.gep(array.data, [start]), _BLOCK_TYPE.llvm_type.as_pointer())
    remaining = builder.sub(builder.extract_value(array.shape, 0), start)
    lane_indices = ir.VectorType(_INT32, BLOCK_SIZE)(list(range(BLOCK_SIZE)))
    limits = _emit_broadcast(builder, builder.trunc(remaining, _INT32), BLOCK_SIZE)
    mask = builder.icmp_signed("<", lane_indices, limits)
    return address, builder.icmp_signed(">=", remaining, remaining.type(BLOCK_SIZE)), mask


@intrinsic
def load_block(_: Any, array: Any, start: Any) -> Any:
    """Lanes past the end of `array` are zero."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, is_full, mask = _emit_block_access(context, builder, signature, arguments)
        llvm_type = _BLOCK_TYPE.llvm_type
        result = alloca_once(builder, llvm_type)
        # Some processors have no masked load, and emulate it slowly.
        with builder.if_else(is_full) as (full_branch, partial_branch):
            with full_branch:
                builder.store(builder.load(address, align=4), result)
            with partial_branch:
                name = f"masked.load.v{BLOCK_SIZE}f32.p0"
                operands = address, _INT32(4), mask, llvm_type(None)
                builder.store(_call_intrinsic(builder, name, llvm_type, *operands), result)
        return builder.load(result)

    return _BLOCK_TYPE(array, types.intp), emit_ir


@intrinsic
def store_block(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, is_full, mask = _emit_block_access(context, builder, signature, arguments)
        with builder.if_else(is_full) as (full_branch, partial_branch):
            with full_branch:
                builder.store(arguments[2], address, align=4)
            with partial_branch:
                name = f"masked.store.v{BLOCK_SIZE}f32.p0"
                operands = arguments[2], address, _INT32(4), mask
                _call_intrinsic(builder, name, ir.VoidType(), *operands)

    return types.void(array, types.intp, vector), emit_ir


@intrinsic
def fill_row(_: Any, value: Any) -> Any:
    """A vector with `value` in each of its ROW_WIDTH lanes."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[0], ROW_WIDTH)

    return _ROW_TYPE(types.float32), emit_ir


@intrinsic
def make_zero_block(_: Any) -> Any:
    return _BLOCK_TYPE(), lambda *_: _BLOCK_TYPE.llvm_type(None)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, float_type = f"vector.reduce.fadd.v{vector.width}f32", ir.FloatType()
        return _call_intrinsic(
            builder, name, float_type, float_type(0), *arguments, fastmath=("reassoc", "nsz")
        )

    return types.float32(vector), emit_ir


def _create_unary_operation(name: str) -> Any:
    @intrinsic
    def apply_operation(_: Any, vector: Any) -> Any:
        def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            typed_name = f"{name}.v{vector.width}f32"
            return _call_intrinsic(builder, typed_name, vector.llvm_type, *arguments)

        return vector(vector), emit_ir

    return apply_operation


def _create_binary_operation(emit_operation: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply_operation(_: Any, left: Any, right: Any) -> Any:
        vector_type = left if isinstance(left, _VectorType) else right

        def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = (_emit_broadcast(builder, value, vector_type.width) for value in arguments)
            return emit_operation(builder, *operands)

        operand_types = (
            vector_type if operand == vector_type else types.float32 for operand in (left, right)
        )
        return vector_type(*operand_types), emit_ir

    return apply_operation


def _emit_sign_product(builder: Any, factor: Any, vector: Any) -> Any:
    """`factor * sign(vector)`, where the sign of zero is zero."""
    zero = vector.type(None)
    otherwise = builder.select(builder.fcmp_ordered("<", vector, zero), builder.fneg(factor), zero)
    return builder.select(builder.fcmp_ordered(">", vector, zero), factor, otherwise)


def _register_operators(instruction: str, *python_operators: Any) -> None:
    apply_operation = _create_binary_operation(
        lambda builder, *operands: getattr(builder, instruction)(*operands, flags=("contract",))
    )

    # No annotations: Numba requires the same signature as that of the returned function.
    def select_overload(left, right):  # type: ignore[no-untyped-def]
        has_vector = isinstance(left, _VectorType) or isinstance(right, _VectorType)
        return (lambda left, right: apply_operation(left, right)) if has_vector else None

    for python_operator in python_operators:
        overload(python_operator, jit_options={"forceinline": True})(select_overload)


compute_abs = _create_unary_operation("fabs")
compute_sqrt = _create_unary_operation("sqrt")
multiply_by_sign = _create_binary_operation(_emit_sign_product)
_register_operators("fadd", operator.add, operator.iadd)
_register_operators("fsub", operator.sub, operator.isub)
_register_operators("fmul", operator.mul)
_register_operators("fdiv", operator.truediv)
