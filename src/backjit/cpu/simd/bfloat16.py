"""Bfloat16: two numbers that are next to each other along a product's depth share one float32's place.

`vdpbf16ps` multiplies such pairs and adds both products to a float32, so a tile needs half the steps. Operands are
rounded into scratch just before their use. Weights, values and sums all stay float32.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from backjit.compiler.formulas import Math
from backjit.compiler.ir import IRFloat, call_llvm
from backjit.cpu.jit import helper
from backjit.cpu.machine import HAS_BFLOAT16
from backjit.cpu.simd.vectors import I64, Formula, Intrinsic, apply, at, element_pointer, load, splat, store, with_pitch
from backjit.cpu.sizes import parts

HALF = 1 << 15
UPPER = -(1 << 16)
PAIR_OF_ONES = 1 + 0x3F80 / 2**23


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = _Bfloat()


def add_pairs(total: IRFloat, first: IRFloat, second: IRFloat) -> IRFloat:
    """The instruction; or else, for the tests, the two multiply-adds that its manual defines it by."""
    builder = total.builder
    if HAS_BFLOAT16:
        halves = (builder.bitcast(side.value, ir.VectorType(BFLOAT, 2 * total.count)) for side in (first, second))
        name = f"x86.avx512bf16.dpbf16ps.{32 * total.count}"
        return IRFloat(builder, call_llvm(builder, name, total.value.type, total.value, *halves))
    for step in (("and_", UPPER), ("shl", 16)):
        total = total + first.on_bits(step) * second.on_bits(step)
    return total


def paired(xp: Math, earlier: IRFloat, later: IRFloat) -> IRFloat:
    return earlier.on_bits(("add", HALF), ("lshr", 16)) | later.on_bits(("add", HALF), ("and_", UPPER))


PAIRED = Formula(paired)


@intrinsic
def _store_halves(_: Any, target: Any, column: Any, vector: Any) -> Intrinsic:
    """Round a vector, and write it as half a vector of pairs."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        rounded = IRFloat(builder, values[2]).on_bits(("add", HALF), ("lshr", 16))
        wide, narrow = (ir.VectorType(ir.IntType(bits), vector.lanes) for bits in (32, 16))
        place = builder.bitcast(element_pointer(builder, values[0], I64(0), values[1]), narrow.as_pointer())
        builder.store(builder.trunc(builder.bitcast(rounded.value, wide), narrow), place, align=1)

    return types.void(target, types.int64, vector), codegen


@helper
def pitch_of(width: int, lanes: int) -> int:
    """An odd number of vectors, as in `memory.pitch_for`."""
    return (parts(width, lanes) | 1) * lanes


@helper
def pair_columns(source: Any, rows: int, depth: int, scratch: Any, lanes: int) -> Any:
    """A left operand of (rows, depth / 2). An odd last number is paired with padding, whose weight is zero."""
    target = with_pitch(scratch, pitch_of(parts(depth, 2), lanes))
    for row in range(rows):
        for column in range(0, depth, lanes):
            _store_halves(at(target, row, 0), column // 2, load(source, row, column))
    return target


@helper
def pair_rows(source: Any, depth: int, width: int, target: Any, real: Any, lanes: int) -> Any:
    """An operand of (depth / 2, width), which may overwrite its source. An odd last row is paired with zeros."""
    for row in range(0, depth, 2):
        column = 0
        while column < width:
            later = load(source, row + 1, column) if row + 1 < depth else splat(real(0))
            store(target, row // 2, column, apply(PAIRED, load(source, row, column), later))
            column += lanes
    return target
