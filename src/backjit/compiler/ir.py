"""The values on which devices run a formula: arithmetic on them writes LLVM instructions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from llvmlite import ir
from numba.core import cgutils

I32 = ir.IntType(32)


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic `llvm.<name>`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
    """Pick lanes from two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(picks))


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    """A vector with `scalar` in every lane."""
    vector = builder.insert_element(ir.VectorType(scalar.type, count)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, vector, vector, [0] * count)


@dataclass(eq=False)
class IRFloat:
    """A vector of floats in a kernel that is being compiled, or for a GPU's thread a single float.

    No instruction carries a fast-math flag, and a product fuses with the sum that takes it here, not at LLVM's
    discretion. So a formula gives the same bits in every place where it is inlined.
    """

    builder: ir.IRBuilder
    value: ir.Value
    factors: tuple[IRFloat, IRFloat] | None = None

    @property
    def format(self) -> np.finfo[np.floating]:
        return np.finfo(
            np.float32 if getattr(self.value.type, "element", self.value.type) == ir.FloatType() else np.float64
        )

    @property
    def count(self) -> int:
        """Of lanes; 0 for a single float."""
        return int(getattr(self.value.type, "count", 0))

    def like(self, other: IRFloat | float) -> IRFloat:
        """`other` as a vector of this one's type."""
        if isinstance(other, IRFloat):
            return other
        rounded = float(self.format.dtype.type(other))
        return IRFloat(self.builder, self.value.type([rounded] * self.count if self.count else rounded))

    def llvm(self, name: str, *others: IRFloat) -> IRFloat:
        """An elementwise LLVM intrinsic of this vector and `others`."""
        overload = f"{name}.{f'v{self.count}' if self.count else ''}f{self.format.bits}"
        values = (lanes.value for lanes in (self, *others))
        return IRFloat(self.builder, call_llvm(self.builder, overload, self.value.type, *values))

    def __add__(self, other: IRFloat | float) -> IRFloat:
        other = self.like(other)
        for product, rest in ((other, self), (self, other)):
            if product.factors:
                return product.factors[0].llvm("fmuladd", product.factors[1], rest)
        return IRFloat(self.builder, self.builder.fadd(self.value, other.value))

    def __mul__(self, other: IRFloat | float) -> IRFloat:
        other = self.like(other)
        return IRFloat(self.builder, self.builder.fmul(self.value, other.value), factors=(self, other))

    def __neg__(self) -> IRFloat:
        factors = self.factors and (-self.factors[0], self.factors[1])
        return IRFloat(self.builder, self.builder.fsub(self.like(-0.0).value, self.value), factors)  # NVVM has no fneg

    def __truediv__(self, other: IRFloat | float) -> IRFloat:
        return IRFloat(self.builder, self.builder.fdiv(self.value, self.like(other).value))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: IRFloat | float) -> IRFloat:
        return self + -other

    def __rsub__(self, other: float) -> IRFloat:
        return -self + other

    def __rtruediv__(self, other: float) -> IRFloat:
        return self.like(other) / self

    def __lt__(self, other: IRFloat | float) -> Mask:
        return self.compare("<", other)

    def __le__(self, other: IRFloat | float) -> Mask:
        return self.compare("<=", other)

    def __gt__(self, other: IRFloat | float) -> Mask:
        return self.compare(">", other)

    def __ge__(self, other: IRFloat | float) -> Mask:
        return self.compare(">=", other)

    def compare(self, relation: str, other: IRFloat | float) -> Mask:
        """Where the relation holds. It holds for no NaN."""
        return Mask(self, self.builder.fcmp_ordered(relation, self.value, self.like(other).value))

    def __or__(self, other: IRFloat) -> IRFloat:
        """The union of their bits. Unlike a sum, it takes one cycle."""
        return self.on_bits(("or_", other))

    def on_bits(self, *steps: tuple[str, int | IRFloat]) -> IRFloat:
        """Treat each float as an integer, and apply these instructions, each with its operand."""
        integers = ir.VectorType(ir.IntType(self.format.bits), self.count)
        bits = self.builder.bitcast(self.value, integers)
        for instruction, operand in steps:
            if isinstance(operand, IRFloat):
                other = self.builder.bitcast(operand.value, integers)
            else:
                other = integers([operand] * integers.count)
            bits = getattr(self.builder, instruction)(bits, other)
        return IRFloat(self.builder, self.builder.bitcast(bits, self.value.type))


@dataclass(eq=False)
class Mask:
    """The lanes in which a comparison held."""

    compared: IRFloat
    value: ir.Value

    def select(self, yes: IRFloat | float, no: IRFloat | float) -> IRFloat:
        builder = self.compared.builder
        like = self.compared.like
        return IRFloat(builder, builder.select(self.value, like(yes).value, like(no).value))


def where(condition: Mask, yes: IRFloat | float, no: IRFloat | float) -> IRFloat:
    return condition.select(yes, no)


def maximum(x: IRFloat, floor: IRFloat | float) -> IRFloat:
    return where(x < floor, floor, x)
