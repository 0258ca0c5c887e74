"""The strip: a product that skips the zeros of its left operand.

A tile shares each load among several rows, so it cannot skip one row's zeros. A strip is one row of many vectors. It
needs a load for each multiply, which the L1 cache can just supply. Each sum is the same chain as in a tile, less the
terms that add nothing, so the two give the same numbers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from backjit.compiler.ir import IRFloat, broadcast, call_llvm
from backjit.cpu.machine import STRIP_DEPTH, STRIP_VECTORS
from backjit.cpu.simd.tiles import each_case
from backjit.cpu.simd.vectors import I64, Intrinsic, VectorType, element_pointer, load_vector, store_vector


def _non_zeros(builder: ir.IRBuilder, start: ir.Value, depth: ir.Value, kind: VectorType) -> ir.Value:
    """A bit for each of `depth` numbers that is not zero. It reads STRIP_DEPTH of them."""
    whole = ir.VectorType(kind.llvm.element, STRIP_DEPTH)
    numbers = builder.load(builder.bitcast(start, whole.as_pointer()), align=1)
    bits = builder.bitcast(builder.fcmp_unordered("!=", numbers, whole(None)), ir.IntType(STRIP_DEPTH))
    return builder.and_(builder.zext(bits, I64), builder.lshr(I64(-1), builder.sub(I64(64), depth)))


@intrinsic
def count_non_zeros(_: Any, row: Any, depth: Any) -> Intrinsic:
    """Among row[0, :depth], where depth is from 1 to STRIP_DEPTH."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        start = element_pointer(builder, values[0], I64(0), I64(0))
        return call_llvm(builder, "ctpop.i64", I64, _non_zeros(builder, start, values[1], VectorType(row.dtype)))

    return types.int64(row, types.int64), codegen


@intrinsic
def add_strips(_: Any, target: Any, start: Any, left: Any, right: Any, shape: Any) -> Intrinsic:
    """target = start + left @ right, where `shape` is the rows, a depth of 1 to STRIP_DEPTH, and the vectors."""
    kind = VectorType(left.dtype)

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        rows, depth, width = cgutils.unpack_tuple(builder, values[4], 3)

        def place(matrix: ir.Value, row: ir.Value, vector: int) -> ir.Value:
            return element_pointer(builder, matrix, row, I64(vector * kind.lanes))

        upcoming = cgutils.alloca_once_value(builder, _non_zeros(builder, place(values[2], I64(0), 0), depth, kind))
        for vectors in each_case(builder, width, range(1, STRIP_VECTORS + 1)):
            with cgutils.for_range(builder, rows) as row:
                left_over = cgutils.alloca_once_value(builder, builder.load(upcoming))
                # A row's end is hard to predict. So that the next starts at once, its bits are found beforehand.
                following = builder.add(row.index, I64(1))
                following = builder.select(builder.icmp_signed("<", following, rows), following, row.index)
                builder.store(_non_zeros(builder, place(values[2], following, 0), depth, kind), upcoming)
                firsts = (load_vector(builder, place(values[1], row.index, vector), kind) for vector in range(vectors))
                sums = [cgutils.alloca_once_value(builder, first) for first in firsts]
                test, body, after = map(builder.append_basic_block, ("test", "body", "after"))
                builder.branch(test)
                builder.position_at_end(test)
                bits = builder.load(left_over)
                builder.cbranch(builder.icmp_unsigned("!=", bits, I64(0)), body, after)
                builder.position_at_end(body)
                inner = call_llvm(builder, "cttz.i64", I64, bits, cgutils.true_bit)
                builder.store(builder.and_(bits, builder.sub(bits, I64(1))), left_over)
                number = builder.load(element_pointer(builder, values[2], row.index, inner))
                factor = IRFloat(builder, broadcast(builder, number, kind.lanes))
                for vector, total in enumerate(sums):
                    other = IRFloat(builder, load_vector(builder, place(values[3], inner, vector), kind))
                    builder.store((IRFloat(builder, builder.load(total)) + factor * other).value, total)
                builder.branch(test)
                builder.position_at_end(after)
                for vector, total in enumerate(sums):
                    store_vector(builder, place(values[0], row.index, vector), builder.load(total))

    return types.void(target, start, left, right, types.UniTuple(types.int64, 3)), codegen
