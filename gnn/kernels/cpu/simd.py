"""A float vector type for numba, which LLVM lowers to native registers (AVX2, AVX-512 or NEON).

numba's loop vectoriser cannot keep a tile of accumulators in registers across a loop; with this type a kernel can.
No operation checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Callable[..., Any] = extending.intrinsic  # numba's type hints count the typing context as an argument.

LANES = 16
STRIP = 4 * LANES if binding.get_host_cpu_features().get("avx512f") else LANES
"""The width of a tile of a matrix product. AVX-512 needs a wider tile to saturate its FMA units."""
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES // 2)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)


class VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(name=f"nodelore.Vector{lanes}")
        self.lanes = lanes

    @property
    def llvm_type(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType(), self.lanes)


vector, strip = VectorType(LANES), VectorType(STRIP)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


def _define_instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns `emit_ir(builder, *operands)` into a numba intrinsic with `signature`."""

    def define_intrinsic(emit_ir: Callable[..., Any]) -> Any:
        definition = signature, lambda context, builder, _, operands: emit_ir(builder, *operands)
        typers = (
            lambda _: definition,
            lambda _, a: definition,
            lambda _, a, b: definition,
            lambda _, a, b, c: definition,
        )
        return intrinsic(typers[len(signature.args)])

    return define_intrinsic


def _broadcast_value(builder: Any, value: Any, value_type: ir.VectorType) -> Any:
    first_lane = builder.insert_element(value_type(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), value_type.count)(None))


def _call_intrinsic(builder: Any, name: str, return_type: Any, operands: list[Any], **options: Any) -> Any:
    value_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), operands, **options)


def _compute_address(context: Any, builder: Any, value_type: Any, operands: Any, pointee_type: Any = _FLOATS) -> Any:
    matrix, row, column = operands[:3]
    array = context.make_array(value_type)(context, builder, matrix)
    row_start = cgutils.pointer_add(builder, array.data, builder.mul(row, builder.extract_value(array.strides, 0)))
    return builder.bitcast(builder.gep(row_start, [column]), pointee_type.as_pointer())


def _build_load_emitter(matrix: Any, value_type: VectorType) -> Callable[..., Any]:
    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load(
            _compute_address(context, builder, matrix, operands, value_type.llvm_type),
            align=4,
            typ=value_type.llvm_type,
        )

    return emit_ir


@intrinsic
def load_vector(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Load LANES contiguous floats of `matrix` at (`row`, `column`). `_` is the typing context."""
    return vector(matrix, types.intp, types.intp), _build_load_emitter(matrix, vector)


@intrinsic
def load_vector_like(_: Any, matrix: Any, row: Any, column: Any, prototype: Any) -> Any:
    """Load a vector of the type of `prototype` from `matrix` at (`row`, `column`). `_` is the typing context."""
    return prototype(matrix, types.intp, types.intp, prototype), _build_load_emitter(matrix, prototype)


@intrinsic
def store_vector(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Store the vector `value` in `matrix` at (`row`, `column`). `_` is the typing context."""

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        builder.store(operands[3], _compute_address(context, builder, matrix, operands, value.llvm_type), align=4)

    return types.void(matrix, types.intp, types.intp, value), emit_ir


@intrinsic
def add_scaled(_: Any, sums: Any, factor: Any, value: Any) -> Any:
    """Return `sums` + `factor` * `value`, for a scalar `factor`. `_` is the typing context."""

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        factors = _broadcast_value(builder, operands[1], sums.llvm_type)
        return _call_intrinsic(
            builder, f"llvm.fmuladd.v{sums.lanes}f32", sums.llvm_type, [factors, operands[2], operands[0]]
        )

    return sums(sums, types.float32, sums), emit_ir


@intrinsic
def prefetch_vector(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Prefetch `matrix` at (`row`, `column`), which may be out of bounds. `_` is the typing context."""

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        address = builder.bitcast(_compute_address(context, builder, matrix, operands), cgutils.voidptr_t)
        read, keep, data = map(ir.IntType(32), (0, 3, 1))
        _call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, keep, data])

    return types.void(matrix, types.intp, types.intp), emit_ir


@_define_instruction(strip())
def create_zero_strip(builder: Any) -> Any:
    return strip.llvm_type(None)


@_define_instruction(vector(types.float32))
def broadcast_scalar(builder: Any, value: Any) -> Any:
    """Copy the float `value` to every lane. The decorator supplies the IR `builder`."""
    return _broadcast_value(builder, value, _FLOATS)


@_define_instruction(vector(vector, vector, vector))
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a` * `b` + `c` with `builder`."""
    return _call_intrinsic(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, [a, b, c])


@_define_instruction(types.float32(vector))
def sum_lanes(builder: Any, value: Any) -> Any:
    """Emit the sum of the lanes of `value`, in any order, with `builder`."""
    zero = ir.FloatType()(-0.0)
    return _call_intrinsic(
        builder, f"llvm.vector.reduce.fadd.v{LANES}f32", zero.type, [zero, value], fastmath=("reassoc",)
    )


@_define_instruction(types.uint16(vector))
def mask_positive(builder: Any, value: Any) -> Any:
    """Emit `value` > 0, as one bit per lane, with `builder`."""
    return builder.bitcast(builder.fcmp_ordered(">", value, _FLOATS(None)), ir.IntType(LANES))


@_define_instruction(vector(types.uint16, vector, vector))
def select_lanes(builder: Any, bits: Any, true_value: Any, false_value: Any) -> Any:
    """Emit `true_value` in the lanes that are set in `bits` and `false_value` in the others, with `builder`."""
    return builder.select(builder.bitcast(bits, _MASK), true_value, false_value)


@_define_instruction(types.uint16(types.uint32, types.uint32, types.uint16))
def draw_keep_mask(builder: Any, key: Any, column: Any, threshold: Any) -> Any:
    """Emit a hash of `key` and `column` with `builder`: a bit per lane, set with probability 1 - `threshold` / 2^16."""

    def repeat_word(value: int) -> Any:
        return _WORDS([value] * _WORDS.count)

    counters = builder.add(_broadcast_value(builder, column, _WORDS), _WORDS(list(range(_WORDS.count))))
    state = builder.add(builder.mul(counters, repeat_word(0x9E3779B9)), _broadcast_value(builder, key, _WORDS))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):  # MurmurHash3's finaliser
        state = builder.mul(builder.xor(state, builder.lshr(state, repeat_word(shift))), repeat_word(factor))
    draws = builder.bitcast(state, _HALF_WORDS)
    keep_mask = builder.icmp_unsigned(">=", draws, _broadcast_value(builder, threshold, _HALF_WORDS))
    return builder.bitcast(keep_mask, ir.IntType(LANES))


def _define_operator(symbol: Callable[..., Any], opcode: str) -> None:
    apply = _define_instruction(vector(vector, vector))(lambda builder, a, b: getattr(builder, opcode)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.mul, "fmul")
