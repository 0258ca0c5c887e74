"""All that kernels need beyond Numba's CUDA Python: formulas, pointers, sums over a warp, prefetches and tensor cores.

`simulated.py` has the same functions for the simulator.
"""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from backjit.compiler.ir import I32, IRFloat, maximum, where

F32 = ir.FloatType()


def _libdevice(name: str) -> Callable[[IRFloat], IRFloat]:
    def call(x: IRFloat) -> IRFloat:
        kind = ir.FunctionType(x.value.type, [x.value.type])
        symbol = f"__nv_{name}{'f' if x.format.bits == 32 else ''}"
        return IRFloat(
            x.builder, x.builder.call(cgutils.get_or_insert_function(x.builder.module, kind, symbol), [x.value])
        )

    return call


MATH = SimpleNamespace(
    abs=_libdevice("fabs"),
    maximum=maximum,
    where=where,
    **{
        name: _libdevice(name)
        for name in ("atan", "cos", "erfc", "exp", "expm1", "log", "log1p", "sin", "sqrt", "tanh")
    },
)


def _assemble(builder: ir.IRBuilder, result: ir.Type, text: str, constraints: str, *operands: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(ir.InlineAsm(kind, text, constraints, side_effect=True), operands)


def lift(formula: Callable[..., Any], results: int) -> Any:
    """A formula as a function of floats that returns a tuple. Its Python constants take the floats' precision."""

    def typer(_: Any, *numbers: Any) -> Any:
        result = types.UniTuple(numbers[0], results)

        def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
            traced = [IRFloat(builder, value) for value in cgutils.unpack_tuple(builder, values[0])]
            return context.make_tuple(builder, result, [traced[0].like(x).value for x in formula(MATH, *traced)])

        return result(types.StarArgTuple.from_types([numbers[0]] * len(numbers))), codegen

    return intrinsic(typer)


@intrinsic
def raw(_: Any, array: Any) -> Any:
    """A flat array as a pointer. Indexing it spends no instructions on the case of a negative index."""
    result = types.CPointer(array.dtype)
    return result(
        array
    ), lambda context, builder, _, values: context.make_array(array)(context, builder, values[0]).data


@intrinsic
def shifted(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer to this many elements further on."""
    return pointer(pointer, types.int64), lambda _, builder, __, values: builder.gep(values[0], [values[1]])


def vector_reader(count: int) -> Any:
    """`read(pointer, index)` gives this many aligned neighbours as a tuple, in loads of up to 16 bytes."""

    def typer(_: Any, pointer: Any, index: Any) -> Any:
        result = types.UniTuple(pointer.dtype, count)

        def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
            kind = ir.VectorType(context.get_data_type(pointer.dtype), count)
            start = builder.bitcast(builder.gep(values[0], [values[1]]), kind.as_pointer())
            vector = builder.load(start, align=min(16, count * pointer.dtype.bitwidth // 8))
            return context.make_tuple(builder, result, [builder.extract_element(vector, I32(i)) for i in range(count)])

        return result(pointer, types.int64), codegen

    return intrinsic(typer)


def _warp_reducer(combine: Callable[[IRFloat, IRFloat], IRFloat]) -> Any:
    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        total = IRFloat(builder, values[0])
        words = ir.VectorType(I32, total.format.bits // 32)
        for distance in (16, 8, 4, 2, 1):
            other = builder.bitcast(total.value, words)
            for word in map(I32, range(words.count)):
                text = f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;"
                swapped = _assemble(builder, I32, text, "=r,r", builder.extract_element(other, word))
                other = builder.insert_element(other, swapped, word)
            total = combine(total, IRFloat(builder, builder.bitcast(other, values[0].type)))
        return total.value

    return intrinsic(lambda _, number: (number(number), codegen))


warp_sum = _warp_reducer(operator.add)
"""The sum of a float over the warp, to the same bits in each of its threads."""
warp_max = _warp_reducer(maximum)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of an element of a flat array in global memory."""

    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        _assemble(builder, ir.VoidType(), "prefetch.L1 [$0];", "l", builder.ptrtoint(element, ir.IntType(64)))

    return types.void(array, types.int64), codegen


def matrix_unit(precision: str) -> Any:
    """`multiply(sums, upper, lower, right)` adds a warp's 16 × 16 by 16 × 8 product to its sums, on tensor cores.

    Each argument is four float32s. With lane = 4·g + t, and k = t, t + 4, t + 8, t + 12, they are
    sums[g or g + 8, 2·t or 2·t + 1], left[g, k], left[g + 8, k] and right[k, g].
    """
    four = types.UniTuple(types.float32, 4)
    fragment = ir.LiteralStructType([F32] * 4)

    def codegen(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        sums, upper, lower, right = (cgutils.unpack_tuple(builder, value, 4) for value in values)

        def convert(text: str, *numbers: ir.Value) -> ir.Value:
            kind = ir.FunctionType(I32, [F32] * len(numbers))
            return builder.call(ir.InlineAsm(kind, text, "=r" + ",f" * len(numbers)), numbers)

        def multiply(shape: str, kind: str, upper: list[Any], lower: list[Any], right: list[Any]) -> list[ir.Value]:
            text = f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 "
            text += "{$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
            operands = upper[0], lower[0], upper[1], lower[1], *right, *sums
            result = _assemble(builder, fragment, text, ",".join(["=f"] * 4 + ["r"] * 6 + ["f"] * 4), *operands)
            return [builder.extract_value(result, i) for i in range(4)]

        if precision == "tf32":
            for half in (slice(0, 2), slice(2, 4)):
                rounded = (
                    [convert("cvt.rna.tf32.f32 $0, $1;", x) for x in part[half]] for part in (upper, lower, right)
                )
                sums = multiply("m16n8k8", "tf32", *rounded)
        else:  # the instruction numbers k another way, which is harmless since both sides do
            packed = (
                [convert("cvt.rn.bf16x2.f32 $0, $1, $2;", *part[i : i + 2]) for i in (0, 2)]
                for part in (upper, lower, right)
            )
            sums = multiply("m16n8k16", "bf16", *packed)
        return context.make_tuple(builder, four, sums)

    return intrinsic(lambda _, sums, upper, lower, right: (four(four, four, four, four), codegen))
