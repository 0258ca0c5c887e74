"""Apply a linear map along both axes of a small square of vectors, without leaving the registers."""

import inspect
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from backjit.compiler.ir import IRFloat
from backjit.cpu.simd.vectors import I64, Intrinsic, VectorType, element_pointer, load_vector, store_vector, trace


@intrinsic
def transform_square(_: Any, formula: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Intrinsic:
    """target = M·source·Mᵀ, where the formula multiplies a column by M. Steps are those from one column to the next."""
    kind = VectorType(source.dtype)
    size = len(inspect.signature(formula.formula.function).parameters) - 1

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        def place(matrix: ir.Value, step: ir.Value, row: int, column: int) -> ir.Value:
            return element_pointer(builder, matrix, I64(row), builder.mul(step, I64(column)))

        def mapped(vectors: Any) -> list[ir.Value]:
            return trace(formula.formula, *(IRFloat(builder, vector) for vector in vectors))

        columns = [
            mapped([load_vector(builder, place(values[1], values[2], row, column), kind) for row in range(size)])
            for column in range(size)
        ]
        for row, vectors in enumerate(zip(*columns, strict=True)):
            for column, vector in enumerate(mapped(vectors)):
                store_vector(builder, place(values[3], values[4], row, column), vector)

    return types.void(formula, source, types.int64, target, types.int64), codegen
