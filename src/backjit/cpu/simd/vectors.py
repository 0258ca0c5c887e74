"""Vectors and matrices as Numba types, so that kernels can be written with them.

A matrix is an address and a pitch, with no shape and no checks: whoever plans a kernel answers for its indices.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
    typeof_impl,
)

from backjit.compiler.ir import I32, IRFloat, broadcast, call_llvm, shuffle
from backjit.cpu.machine import UNIT
from backjit.cpu.simd import elementary

I64 = ir.IntType(64)
type Codegen = Callable[[Any, ir.IRBuilder, Any, tuple[ir.Value, ...]], ir.Value]
type Intrinsic = tuple[Any, Codegen]


class Matrix(NamedTuple):
    """How a plan passes a matrix. `pitch` is the number of elements from one row to the next."""

    address: int
    pitch: int


@dataclass(frozen=True)
class Formula:
    """A formula as a constant that a kernel may close over. Unlike an intrinsic, it lets the kernel be cached."""

    function: Callable[..., Any]


class MatrixType(types.Type):
    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        super().__init__(f"Matrix({dtype})")


class VectorType(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = 8 * UNIT.vector_bytes // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype == types.float32 else ir.DoubleType(), self.lanes)
        super().__init__(f"Vector({dtype})")


class FormulaType(types.Dummy):
    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        super().__init__("Formula")

    @property
    def key(self) -> Formula:
        return self.formula


@register_model(MatrixType)
class MatrixModel(models.StructModel):
    def __init__(self, manager: Any, kind: MatrixType) -> None:
        super().__init__(manager, kind, [("start", types.CPointer(kind.dtype)), ("pitch", types.int64)])


make_attribute_wrapper(MatrixType, "pitch", "pitch")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
register_model(FormulaType)(models.OpaqueModel)
typeof_impl.register(Formula)(lambda formula, _: FormulaType(formula))


def to_pointer(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    """Every address becomes a pointer here.

    In a helper, LLVM may take either term of `address + offset` for the pointer. If the helper is then inlined where
    the offset is 0, it sees a null pointer, and would delete the code as unreachable.
    """
    set.add(builder.function.attributes, "null_pointer_is_valid")  # llvmlite's own list lacks it
    return builder.inttoptr(address, kind)


def element_pointer(builder: ir.IRBuilder, matrix: ir.Value, row: ir.Value, column: ir.Value) -> ir.Value:
    start, pitch = cgutils.unpack_tuple(builder, matrix, 2)
    return builder.gep(builder.gep(start, [builder.mul(row, pitch)]), [column])


def load_vector(builder: ir.IRBuilder, pointer: ir.Value, kind: VectorType) -> ir.Value:
    return builder.load(builder.bitcast(pointer, kind.llvm.as_pointer()), align=1)


def store_vector(builder: ir.IRBuilder, pointer: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def trace(formula: Formula, *arguments: Any) -> list[ir.Value]:
    """Write a formula's instructions, and return its results. The first argument is a vector."""
    results = formula.function(elementary, *arguments)
    return [arguments[0].like(result).value for result in (results if isinstance(results, tuple) else (results,))]


# Matrices: `m[row, column]` reads and writes one number.


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Intrinsic:
    """An address as a pointer to `dtype`."""
    result = types.CPointer(dtype.instance_type)
    return result(types.int64, dtype), lambda c, builder, _, values: to_pointer(
        builder, values[0], c.get_value_type(result)
    )


@intrinsic
def matrix(_: Any, address: Any, pitch: Any, dtype: Any) -> Intrinsic:
    """The matrix of `dtype` at an address."""
    result = MatrixType(dtype.instance_type)

    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        start = to_pointer(builder, values[0], context.get_data_type(result.dtype).as_pointer())
        return cgutils.make_anonymous_struct(builder, [start, values[1]])

    return result(types.int64, types.int64, dtype), codegen


@intrinsic
def in_scratch(_: Any, scratch: Any, planned: Any) -> Intrinsic:
    """A matrix whose address was planned from the start of scratch, in the scratch that is at this address."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        offset = builder.extract_value(values[1], 0)
        start = to_pointer(builder, builder.add(values[0], builder.ptrtoint(offset, I64)), offset.type)
        return builder.insert_value(values[1], start, 0)

    return planned(types.int64, planned), codegen


@intrinsic
def at(_: Any, source: Any, row: Any, column: Any) -> Intrinsic:
    """The part of a matrix that starts at this row and column."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        return builder.insert_value(values[0], element_pointer(builder, *values), 0)

    return source(source, types.int64, types.int64), codegen


@intrinsic
def with_pitch(_: Any, source: Any, pitch: Any) -> Intrinsic:
    """The same memory, cut into rows of another length. A pitch of 0 repeats the first row."""
    return source(source, types.int64), lambda _, builder, __, values: builder.insert_value(*values, 1)


INDEX = types.UniTuple(types.int64, 2)


@type_callable(operator.getitem)
def _type_read(_: Any) -> Callable[..., Any]:
    return lambda source, index: source.dtype(source, INDEX) if isinstance(source, MatrixType) else None


@type_callable(operator.setitem)
def _type_write(_: Any) -> Callable[..., Any]:
    return lambda to, index, value: types.void(to, INDEX, to.dtype) if isinstance(to, MatrixType) else None


@lower_builtin(operator.getitem, MatrixType, INDEX)
def _read(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
    return builder.load(element_pointer(builder, values[0], *cgutils.unpack_tuple(builder, values[1])))


@lower_builtin(operator.setitem, MatrixType, INDEX, types.Number)
def _write(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
    builder.store(values[2], element_pointer(builder, values[0], *cgutils.unpack_tuple(builder, values[1])))


# Vectors: + − * / | work on two of them, and any formula through `apply`.


@intrinsic
def load(_: Any, source: Any, row: Any, column: Any) -> Intrinsic:
    """The vector that starts at this row and column."""
    result = VectorType(source.dtype)

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        return load_vector(builder, element_pointer(builder, *values), result)

    return result(source, types.int64, types.int64), codegen


@intrinsic
def store(_: Any, target: Any, row: Any, column: Any, vector: Any) -> Intrinsic:
    """Write a vector, starting at this row and column."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        store_vector(builder, element_pointer(builder, *values[:3]), values[3])

    return types.void(target, types.int64, types.int64, VectorType(target.dtype)), codegen


@intrinsic
def splat(_: Any, number: Any) -> Intrinsic:
    """A vector with this float in every lane."""
    result = VectorType(number)
    return result(number), lambda _, builder, __, values: broadcast(builder, values[0], result.lanes)


@intrinsic(prefer_literal=True)
def splat_row(_: Any, source: Any, row: Any, count: Any) -> Intrinsic:
    """A tuple of vectors, one for each of a row's first `count` numbers. `count` is a constant."""
    result = types.UniTuple(VectorType(source.dtype), count.literal_value)

    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        numbers = (builder.load(element_pointer(builder, values[0], values[1], I64(i))) for i in range(len(result)))
        return context.make_tuple(builder, result, [broadcast(builder, x, result.dtype.lanes) for x in numbers])

    return result(source, types.int64, count), codegen


def _applier(count: int) -> Any:
    def typer(_: Any, formula: Any, *vectors: Any) -> Intrinsic:
        result = vectors[0] if count == 1 else types.UniTuple(vectors[0], count)

        def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
            results = trace(formula.formula, *(IRFloat(builder, v) for v in cgutils.unpack_tuple(builder, values[1])))
            return results[0] if count == 1 else context.make_tuple(builder, result, results)

        return result(formula, types.StarArgTuple.from_types(vectors)), codegen

    return intrinsic(typer)


apply = _applier(1)
"""`apply(formula, *vectors)` runs a formula that has one result."""
apply_pair = _applier(2)
"""`apply_pair(formula, *vectors)` runs a formula that has two."""


def _define_operator(operation: Callable[[Any, Any], Any], *spellings: Callable[[Any, Any], Any]) -> None:
    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        return operation(IRFloat(builder, values[0]), IRFloat(builder, values[1])).value

    for spelling in (operation, *spellings):
        type_callable(spelling)(lambda _: lambda a, b: a if isinstance(a, VectorType) and a == b else None)
        lower_builtin(spelling, VectorType, VectorType)(codegen)


_define_operator(operator.add, operator.iadd)
_define_operator(operator.sub, operator.isub)
_define_operator(operator.mul, operator.imul)
_define_operator(operator.truediv)
_define_operator(operator.or_, operator.ior)


@intrinsic
def add_times(_: Any, total: Any, first: Any, second: Any) -> Intrinsic:
    """total + first·second, as one multiply-add."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        total, first, second = (IRFloat(builder, value) for value in values)
        return (total + first * second).value

    return total(total, total, total), codegen


def sum_of_lanes(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Added half onto half."""
    while half := vector.type.count // 2:
        vector = builder.fadd(*(shuffle(builder, vector, vector, list(range(i, i + half))) for i in (0, half)))
    return builder.extract_element(vector, I32(0))


@intrinsic
def lane_sum(_: Any, vector: Any) -> Intrinsic:
    return vector.dtype(vector), lambda _, builder, __, values: sum_of_lanes(builder, values[0])


@intrinsic
def transpose(_: Any, source: Any, target: Any) -> Intrinsic:
    """Copy a square of lanes × lanes numbers, turning its rows into columns."""
    kind = VectorType(source.dtype)
    lanes = kind.lanes
    short = 128 // source.dtype.bitwidth

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        # Shuffles are cheapest inside 128 bits, so the loads move whole blocks of that size into place.
        piece = ir.VectorType(kind.llvm.element, short)
        zips = [
            [i - i % short + start + i % short // 2 + i % 2 * lanes for i in range(lanes)] for start in (0, short // 2)
        ]
        for column in range(0, lanes, short):
            rows = []
            for row in range(short):
                starts = (element_pointer(builder, values[0], I64(i), I64(column)) for i in range(row, lanes, short))
                parts = [builder.load(builder.bitcast(start, piece.as_pointer()), align=1) for start in starts]
                while len(parts) > 1:
                    both = list(range(2 * parts[0].type.count))
                    parts = [shuffle(builder, parts[i], parts[i + 1], both) for i in range(0, len(parts), 2)]
                rows += parts
            for _ in range(short.bit_length() - 1):
                rows = [shuffle(builder, rows[i], rows[i + short // 2], z) for i in range(short // 2) for z in zips]
            for i, vector in enumerate(rows):
                store_vector(builder, element_pointer(builder, values[1], I64(column + i), I64(0)), vector)

    return types.void(source, target), codegen


def prefetch_line(builder: ir.IRBuilder, where: ir.Value, to_write: bool = False) -> None:
    keep_close = I32(3)
    is_data = I32(1)
    raw = builder.bitcast(where, cgutils.voidptr_t)
    call_llvm(builder, "prefetch.p0", ir.VoidType(), raw, I32(int(to_write)), keep_close, is_data)


@intrinsic
def prefetch(_: Any, address: Any) -> Intrinsic:
    """Ask for the cache line at an address. Any address is safe."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        prefetch_line(builder, to_pointer(builder, values[0], cgutils.voidptr_t))

    return types.void(types.int64), codegen


def _prefetcher(to_write: bool) -> Any:
    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        prefetch_line(builder, element_pointer(builder, *values), to_write)

    return intrinsic(lambda _, source, row, column: (types.void(source, types.int64, types.int64), codegen))


prefetch_at = _prefetcher(to_write=False)
"""`prefetch_at(matrix, row, column)` asks for the cache line there. Any place is safe."""
prefetch_to_write = _prefetcher(to_write=True)
"""The same, but it takes the line from any other core that has it."""
