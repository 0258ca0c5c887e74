"""Vectors from a row that has no padding, and may be of the other type of float."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from backjit.compiler.ir import I32, broadcast, call_llvm
from backjit.cpu.simd.vectors import I64, Intrinsic, VectorType, element_pointer


def _load_first(builder: ir.IRBuilder, start: ir.Value, kind: ir.VectorType, count: ir.Value) -> ir.Value:
    """Lanes from `count` on are zero, and their memory is not touched."""
    lanes = kind.count
    left = broadcast(builder, builder.trunc(count, I32), lanes)
    mask = builder.icmp_signed("<", ir.VectorType(I32, lanes)(list(range(lanes))), left)
    name = f"masked.load.v{lanes}{kind.element.intrinsic_name}.p0"
    return call_llvm(builder, name, kind, builder.bitcast(start, kind.as_pointer()), I32(1), mask, kind(None))


def _converted(builder: ir.IRBuilder, vector: ir.Value, element: ir.Type) -> ir.Value:
    kind = ir.VectorType(element, vector.type.count)
    if kind == vector.type:
        return vector
    return builder.fpext(vector, kind) if element == ir.DoubleType() else builder.fptrunc(vector, kind)


@intrinsic
def load_part(_: Any, source: Any, column: Any, width: Any, scaling: Any, dtype: Any) -> Intrinsic:
    """A vector of `dtype` from source[0, column:width], padded with zeros.

    `scaling` is None, or a float64 matrix of centres and factors, which are applied before any narrowing.
    """
    result = VectorType(dtype.instance_type)

    def codegen(context: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        def load(matrix: ir.Value, element: ir.Type, row: int) -> ir.Value:
            start = element_pointer(builder, matrix, I64(row), values[1])
            return _load_first(builder, start, ir.VectorType(element, result.lanes), builder.sub(values[2], values[1]))

        vector = load(values[0], context.get_value_type(source.dtype), 0)
        if scaling != types.none:
            centred = builder.fsub(_converted(builder, vector, ir.DoubleType()), load(values[3], ir.DoubleType(), 0))
            vector = builder.fmul(centred, load(values[3], ir.DoubleType(), 1))
        return _converted(builder, vector, result.llvm.element)

    return result(source, types.int64, types.int64, scaling, dtype), codegen
