"""The register tile: the one piece of a matrix product that LLVM does not find by itself.

A tile holds TILE_ROWS rows of sums, each from 1 to TILE_VECTORS vectors wide. A kernel makes one, adds a product to
it, and finishes it through a formula, so that the sums never reach memory. Every sum is one chain of multiply-adds
in the order of the inner index: its bits do not depend on how the product is cut into tiles.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from backjit.compiler.ir import IRFloat, broadcast
from backjit.cpu.machine import CACHE_LINE, DOTS_AT_ONCE, LONGEST_IN_REGISTERS, ROW_CHAINS, TILE_ROWS, TILE_VECTORS
from backjit.cpu.simd.bfloat16 import add_pairs
from backjit.cpu.simd.vectors import (
    I64,
    Formula,
    Intrinsic,
    MatrixType,
    VectorType,
    element_pointer,
    load_vector,
    prefetch_line,
    store_vector,
    sum_of_lanes,
    trace,
)

type Index = int | ir.Value


class TileType(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.vector = VectorType(dtype)
        super().__init__(f"Tile({dtype})")


@register_model(TileType)
class TileModel(models.StructModel):
    def __init__(self, manager: Any, kind: TileType) -> None:
        sums = types.UniTuple(types.UniTuple(kind.vector, TILE_VECTORS), TILE_ROWS)
        super().__init__(manager, kind, [("sums", sums), ("columns", types.int64)])


def each_case(builder: ir.IRBuilder, chooser: ir.Value, cases: range) -> Iterator[int]:
    """Write the loop's body once for each case, and let `chooser` pick one at run time."""
    after = builder.append_basic_block("after")
    switch = builder.switch(chooser, after)
    for case in cases:
        block = builder.append_basic_block(f"case{case}")
        switch.add_case(I64(case), block)
        builder.position_at_end(block)
        yield case
        builder.branch(after)
    builder.position_at_end(after)


class Registers:
    """A tile while an intrinsic works on it. LLVM turns these stack slots into registers."""

    def __init__(self, builder: ir.IRBuilder, kind: TileType, tile: ir.Value) -> None:
        self.builder = builder
        self.vector = kind.vector
        self.memory = cgutils.alloca_once_value(builder, tile)
        self.columns = builder.extract_value(tile, 1)

    def slot(self, row: Index, vector: Index) -> ir.Value:
        return cgutils.gep_inbounds(self.builder, self.memory, 0, 0, row, vector)

    def get(self, row: Index, vector: Index) -> IRFloat:
        return IRFloat(self.builder, self.builder.load(self.slot(row, vector)))

    def place(self, matrix: ir.Value, row: Index, vector: Index) -> ir.Value:
        row, vector = (I64(index) if isinstance(index, int) else index for index in (row, vector))
        return element_pointer(self.builder, matrix, row, self.builder.mul(vector, I64(self.vector.lanes)))

    def read(self, matrix: ir.Value, row: Index, vector: Index) -> IRFloat:
        return IRFloat(self.builder, load_vector(self.builder, self.place(matrix, row, vector), self.vector))

    def each_width(self) -> Iterator[int]:
        """Write the loop's body once for each width in vectors, and let the tile's own width choose at run time."""
        lanes = self.vector.lanes
        for columns in each_case(self.builder, self.columns, range(TILE_VECTORS * lanes, 0, -lanes)):
            yield columns // lanes
            for row, unused in product(
                range(TILE_ROWS), range(columns // lanes, TILE_VECTORS)
            ):  # frees their registers
                self.builder.store(self.vector.llvm(ir.Undefined), self.slot(row, unused))

    def each_sum(self, rows: ir.Value) -> Iterator[tuple[int, int]]:
        """Write the loop's body for each row and vector, and skip it at run time for those that are not in use."""
        for vector in range(TILE_VECTORS):
            with self.builder.if_then(self.builder.icmp_signed(">", self.columns, I64(vector * self.vector.lanes))):
                for row in range(TILE_ROWS):
                    with self.builder.if_then(self.builder.icmp_signed(">", rows, I64(row)), likely=True):
                        yield row, vector

    def loop_over_sums(self, rows: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """The same with real loops, which keep the tile on the stack and leave the registers to their body."""
        builder = self.builder
        rows = builder.select(builder.icmp_signed("<", rows, I64(TILE_ROWS)), rows, I64(TILE_ROWS))
        vectors = builder.udiv(self.columns, I64(self.vector.lanes))
        with cgutils.for_range(builder, vectors) as vector, cgutils.for_range(builder, rows) as row:
            yield row.index, vector.index


@intrinsic
def zero_tile(_: Any, dtype: Any, columns: Any) -> Intrinsic:
    """A tile of zeros. `columns` is a whole number of vectors."""
    result = TileType(dtype.instance_type)

    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        return builder.insert_value(context.get_constant_null(result), values[1], 1)

    return result(dtype, types.int64), codegen


@intrinsic
def load_tile(_: Any, source: Any, columns: Any) -> Intrinsic:
    """A tile that starts from the corner of a matrix."""
    result = TileType(source.dtype)

    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        tile = Registers(builder, result, builder.insert_value(context.get_constant_null(result), values[1], 1))
        for row, vector in tile.each_sum(I64(TILE_ROWS)):
            builder.store(tile.read(values[0], row, vector).value, tile.slot(row, vector))
        return builder.load(tile.memory)

    return result(source, types.int64), codegen


def _forbid_unrolling(builder: ir.IRBuilder, last_block: ir.Block) -> None:
    """For Zen 4, LLVM would unroll a product's loop, and two steps at once can need more registers than there are."""
    hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    loop.operands = loop, hint  # a loop's node must name itself first
    last_block.terminator.set_metadata("llvm.loop", loop)


def _multiply(
    tile: Registers,
    vectors: int,
    operands: Any,
    depth: ir.Value,
    upcoming: Any = None,
    bfloat16: bool = False,
    transposed: bool = False,
    rows: int = TILE_ROWS,
) -> None:
    builder = tile.builder
    (left, right) = operands
    with cgutils.for_range(builder, depth) as inner:
        right_row = [tile.read(right, inner.index, vector) for vector in range(vectors)]
        if upcoming is not None:
            prefetch_line(builder, element_pointer(builder, upcoming, inner.index, I64(0)))
        for row in range(rows):
            index = (inner.index, I64(row)) if transposed else (I64(row), inner.index)
            number = builder.load(element_pointer(builder, left, *index))
            factor = IRFloat(builder, broadcast(builder, number, tile.vector.lanes))
            for vector, other in enumerate(right_row):
                total = tile.get(row, vector)
                total = add_pairs(total, factor, other) if bfloat16 else total + factor * other
                builder.store(total.value, tile.slot(row, vector))
        last_block = builder.block
    _forbid_unrolling(builder, last_block)


def _product_adder(transposed: bool) -> Any:
    def typer(
        _: Any, sums: Any, rows: Any, left: Any, right: Any, depth: Any, upcoming: Any, bfloat16: Any
    ) -> Intrinsic:
        def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
            tile = Registers(builder, sums, values[0])
            (count, *operands, steps, ahead, _) = values[1:]
            for is_lone in each_case(builder, builder.zext(builder.icmp_signed("==", count, I64(1)), I64), range(2)):
                height = 1 if is_lone else TILE_ROWS
                for vectors in tile.each_width():
                    _multiply(tile, vectors, operands, steps, ahead, bfloat16.literal_value, transposed, height)
            return builder.load(tile.memory)

        return sums(sums, types.int64, left, right, types.int64, upcoming, bfloat16), codegen

    return intrinsic(prefer_literal=True)(typer)


add_product = _product_adder(transposed=False)
"""`add_product(tile, rows, left, right, depth, upcoming, bfloat16)`.

It gives tile + left[:rows, :depth] @ right[:depth, :columns].
It works on all TILE_ROWS unless `rows` is 1, as for a single prediction or the gradient of the biases.
On its way it prefetches upcoming[:depth, 0], one number for each step, and it never reads them.
`bfloat16` is a constant that says whether the operands hold `simd.bfloat16`.
"""
add_transposed_product = _product_adder(transposed=True)
"""The same, with left[:depth, :rows].T"""


@intrinsic
def add_short_product(_: Any, sums: Any, rows: Any, left: Any, right: Any, depth: Any, upcoming: Any) -> Intrinsic:
    """`add_product`, with a loop for each number of rows, so that it works on no more than it must."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        tile = Registers(builder, sums, values[0])
        for height in each_case(builder, values[1], range(1, TILE_ROWS + 1)):
            for vectors in tile.each_width():
                _multiply(tile, vectors, values[2:4], values[4], values[5], rows=height)
        return builder.load(tile.memory)

    return sums(sums, types.int64, left, right, types.int64, upcoming), codegen


@intrinsic
def row_product(_: Any, row: Any, right: Any, biases: Any, depth: Any, columns: Any, results: Any) -> Intrinsic:
    """results[0, :columns] = biases[0] + row[0, :depth] @ right[:depth, :columns], each in ROW_CHAINS partial sums."""
    kind = VectorType(row.dtype)

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        def place(matrix: ir.Value, inner: ir.Value, vector: int) -> ir.Value:
            return element_pointer(builder, matrix, inner, I64(vector * kind.lanes))

        def add(sums: list[ir.Value], right: ir.Value, inner: ir.Value) -> None:
            number = builder.load(element_pointer(builder, values[0], I64(0), inner))
            factor = IRFloat(builder, broadcast(builder, number, kind.lanes))
            for vector, total in enumerate(sums):
                other = IRFloat(builder, load_vector(builder, place(right, inner, vector), kind))
                builder.store((IRFloat(builder, builder.load(total)) + factor * other).value, total)

        rounds = builder.udiv(values[3], I64(ROW_CHAINS))
        for width in each_case(builder, values[4], range(TILE_VECTORS * kind.lanes, 0, -kind.lanes)):
            right = builder.insert_value(values[1], I64(width), 1)  # a panel's pitch is its width
            vectors = range(width // kind.lanes)
            chains = [[cgutils.alloca_once_value(builder, kind.llvm(None)) for _ in vectors] for _ in range(ROW_CHAINS)]
            for vector, total in enumerate(chains[0]):
                builder.store(load_vector(builder, place(values[2], I64(0), vector), kind), total)
            with cgutils.for_range(builder, rounds) as loop:
                for chain, sums in enumerate(chains):
                    add(sums, right, builder.add(builder.mul(loop.index, I64(ROW_CHAINS)), I64(chain)))
                last_block = builder.block
            _forbid_unrolling(builder, last_block)
            for chain, sums in enumerate(chains[:-1]):
                inner = builder.add(builder.mul(rounds, I64(ROW_CHAINS)), I64(chain))
                with builder.if_then(builder.icmp_signed("<", inner, values[3])):
                    add(sums, right, inner)
            for vector in vectors:
                totals = [builder.load(sums[vector]) for sums in chains]
                while len(totals) > 1:
                    totals = [builder.fadd(*totals[pair : pair + 2]) for pair in range(0, len(totals), 2)]
                store_vector(builder, place(values[5], I64(0), vector), totals[0])

    return types.void(row, right, biases, types.int64, types.int64, results), codegen


@intrinsic
def reserve(_: Any, target: Any) -> Intrinsic:
    """Ask to own the cache lines under a tile. Another core may have read them, and then a store would wait."""
    step = 8 * CACHE_LINE // target.dtype.bitwidth

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        for row, column in product(range(TILE_ROWS), range(0, TILE_VECTORS * VectorType(target.dtype).lanes, step)):
            prefetch_line(builder, element_pointer(builder, values[0], I64(row), I64(column)), to_write=True)

    return types.void(target), codegen


def _instructions(formula: Formula, vector: VectorType, reads: Any) -> int:
    """A formula's length, found by writing it into a function that is thrown away."""
    block = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trial").append_basic_block()
    anything = IRFloat(ir.IRBuilder(block), vector.llvm(ir.Undefined))

    def stand_in(kind: Any) -> Any:
        return tuple(map(stand_in, kind)) if isinstance(kind, types.BaseTuple) else anything

    trace(formula, anything, *stand_in(reads))
    return len(block.instructions)


def _run_in_place(formula: Formula, first: IRFloat, kind: VectorType, place: Any, kinds: Any, values: Any) -> ir.Value:
    """Write one vector's reads, formula and writes. `kinds` and `values` describe the pair (reads, writes)."""
    builder = first.builder

    def operand(operand_kind: Any, value: ir.Value) -> Any:
        if isinstance(operand_kind, types.BaseTuple):
            return tuple(map(operand, operand_kind, cgutils.unpack_tuple(builder, value, len(operand_kind))))
        return IRFloat(
            builder, load_vector(builder, place(value), kind) if isinstance(operand_kind, MatrixType) else value
        )

    results = trace(formula, first, *operand(kinds[0], values[0]))
    for target, result in zip(cgutils.unpack_tuple(builder, values[1], len(kinds[1])), results, strict=False):
        store_vector(builder, place(target), result)
    return results[0]


@intrinsic
def finish_vector(_: Any, vector: Any, column: Any, formula: Any, reads: Any, writes: Any) -> Intrinsic:
    """`finish` for the one vector at this column of the first row. It also returns the formula's first result."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        place = partial(element_pointer, builder, row=I64(0), column=values[1])
        return _run_in_place(formula.formula, IRFloat(builder, values[0]), vector, place, (reads, writes), values[3:])

    return vector(vector, types.int64, formula, reads, writes), codegen


@intrinsic
def finish(_: Any, sums: Any, rows: Any, formula: Any, reads: Any, writes: Any) -> Intrinsic:
    """writes = formula(tile, *reads), for each number in the tile's first `rows` rows.

    `reads` holds matrices, read at the number's own place, vectors, and tuples of either. `writes` holds a matrix
    for each of the formula's results, or for the first few.
    """

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        tile = Registers(builder, sums, values[0])

        short = _instructions(formula.formula, sums.vector, reads) <= LONGEST_IN_REGISTERS
        for row, vector in tile.each_sum(values[1]) if short else tile.loop_over_sums(values[1]):
            place = partial(tile.place, row=row, vector=vector)
            _run_in_place(formula.formula, tile.get(row, vector), sums.vector, place, (reads, writes), values[3:])

    return types.void(sums, types.int64, formula, reads, writes), codegen


@intrinsic(prefer_literal=True)
def state_matrices(_: Any, first: Any, stride: Any, count: Any) -> Intrinsic:
    """A tuple of `count` matrices of one pitch, each `stride` elements after the last. `count` is a constant."""
    result = types.UniTuple(first, count.literal_value)

    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        starts = (
            element_pointer(builder, values[0], I64(0), builder.mul(values[1], I64(i))) for i in range(len(result))
        )
        return context.make_tuple(builder, result, [builder.insert_value(values[0], start, 0) for start in starts])

    return result(first, types.int64, count), codegen


@intrinsic
def dots(_: Any, row: Any, others: Any, count: Any, length: Any, results: Any, upcoming: Any) -> Intrinsic:
    """results[0, :count] = others[:count, :length] @ row[0, :length], in one pass over the row.

    `count` is at most DOTS_AT_ONCE, and changes no bit. Rows are read in whole vectors, so their padding must multiply
    to zero. Step i prefetches upcoming[i, 0].
    """
    kind = VectorType(row.dtype)

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        vectors = builder.udiv(builder.add(values[3], I64(kind.lanes - 1)), I64(kind.lanes))

        def read(matrix: ir.Value, row: int, vector: ir.Value) -> IRFloat:
            start = element_pointer(builder, matrix, I64(row), builder.mul(vector, I64(kind.lanes)))
            return IRFloat(builder, load_vector(builder, start, kind))

        for number in each_case(builder, values[2], range(1, DOTS_AT_ONCE + 1)):
            sums = [cgutils.alloca_once_value(builder, kind.llvm(None)) for _ in range(number)]
            with cgutils.for_range(builder, vectors) as vector:
                prefetch_line(builder, element_pointer(builder, values[5], vector.index, I64(0)))
                factor = read(values[0], 0, vector.index)
                for other, total in enumerate(sums):
                    added = IRFloat(builder, builder.load(total)) + factor * read(values[1], other, vector.index)
                    builder.store(added.value, total)
                last_block = builder.block
            _forbid_unrolling(builder, last_block)
            for other, total in enumerate(sums):
                result = element_pointer(builder, values[4], I64(0), I64(other))
                builder.store(sum_of_lanes(builder, builder.load(total)), result)

    return types.void(row, others, types.int64, types.int64, results, upcoming), codegen
