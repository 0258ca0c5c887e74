"""The CPU's `formulas.Math`: elementary functions on vectors, without branches.

In float32 and float64 alike, `exp`, `expm1`, `log`, `log1p` and `tanh` are within 4 ULP. `erfc` is within
16 + x² ULP. Results below the smallest normal number are zero, and NaN comes through.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from backjit.compiler import series
from backjit.compiler.ir import IRFloat, maximum, where

# ln 2 in two parts. The first has so few digits that its product with an exponent is exact.
LN2_HIGH = 0.693359375
LN2_LOW = -2.1219444005469058e-4

# By bits of precision: the terms that bring each series under half an ULP.
EXP_TERMS = {32: 7, 64: 13}
LOG_TERMS = {32: 5, 64: 11}


def abs(x: IRFloat) -> IRFloat:
    return x.llvm("fabs")


def sqrt(x: IRFloat) -> IRFloat:
    return x.llvm("sqrt")


def _by_libm(name: str) -> Callable[[IRFloat], IRFloat]:
    """Lane by lane, and so several times slower. Only users' own formulas call these."""
    return lambda x: x.llvm(name)


atan, cos, sin = map(_by_libm, ("atan", "cos", "sin"))


def _split_exponential(x: IRFloat) -> tuple[IRFloat, IRFloat]:
    """2ⁿ and eʳ − 1, where x = n·ln 2 + r and r is as small as can be."""
    bias = x.format.maxexp - 1
    digits = x.format.nmant
    # At these ends the exponent's field is all zeros or all ones, so 2ⁿ is 0 or ∞.
    lowest = -bias * math.log(2)
    highest = (bias + 1) * math.log(2)
    x = maximum(where(x > highest, highest, x), lowest)
    # So large a number has no room for a fraction: adding it rounds n, and leaves n + bias in the last bits.
    rounder = 1.5 * 2**digits + bias
    rounded = x * (1 / math.log(2)) + rounder
    n = rounded - rounder
    r = x - n * LN2_HIGH - n * LN2_LOW
    taylor = [1 / math.factorial(k) for k in range(2, EXP_TERMS[x.format.bits] + 1)]
    return rounded.on_bits(("shl", digits)), r + (r * r) * series.polynomial(r, taylor)


def exp(x: IRFloat) -> IRFloat:
    power, rest = _split_exponential(x)
    return power * (1.0 + rest)


def expm1(x: IRFloat) -> IRFloat:
    power, rest = _split_exponential(x)
    return where(power > float(x.format.max), power, (power - 1.0) + power * rest)


def log(x: IRFloat) -> IRFloat:
    """n·ln 2 + 2·artanh((m − 1)/(m + 1)), where x = m·2ⁿ and m is between √½ and √2."""
    bias = x.format.maxexp - 1
    digits = x.format.nmant

    def bits(number: float) -> int:
        return int(np.array(number, x.format.dtype).view(f"i{x.format.bits // 8}"))

    shifted = x.on_bits(("add", bits(1.0) - bits(math.sqrt(0.5))))
    n = shifted.on_bits(("lshr", digits), ("or_", bits(2.0**digits))) - (2.0**digits + bias)
    m = shifted.on_bits(("and_", 2**digits - 1), ("add", bits(math.sqrt(0.5))))
    s = (m - 1.0) / (m + 1.0)
    terms = [2 / (2 * k + 1) for k in range(LOG_TERMS[x.format.bits])]
    result = n * LN2_LOW + s * series.polynomial(s * s, terms) + n * LN2_HIGH
    return where(x > 0.0, where(x > float(x.format.max), x, result), where(x >= 0.0, -math.inf, math.nan))


def log1p(x: IRFloat) -> IRFloat:
    """The second term gives back what rounding 1 + x lost."""
    rounded = 1.0 + x
    lost = x - (rounded - 1.0)
    return log(rounded) + where(abs(lost) > 0.0, lost / rounded, 0.0)


def tanh(x: IRFloat) -> IRFloat:
    shrink = expm1(-2.0 * abs(x))
    return (shrink / (2.0 + shrink)).llvm("copysign", x)


def erfc(x: IRFloat) -> IRFloat:
    result: IRFloat = series.erfc(SimpleNamespace(abs=abs, exp=exp, where=where), x, x.format.bits)
    return result
