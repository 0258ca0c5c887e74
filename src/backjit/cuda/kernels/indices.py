"""Cheap indices. A GPU's integers have 32 bits, and it has no instruction that divides them."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cuda.jit import helper

MOST_NUMBERS = 2**31 - 1
"""In one tensor's buffer, or one layer's weights."""


class Divisor(NamedTuple):
    """Division as a product and a shift (Granlund and Montgomery, 1994). It is exact for numbers below 2³¹."""

    value: int
    factor: int
    shift: int


def divisor(value: int) -> Divisor:
    shift = 31 + (value - 1).bit_length()
    return Divisor(value, -(-(1 << shift) // value), shift)


@helper
def divide(number: int, by: Divisor) -> tuple[Any, Any]:
    """The quotient and the remainder."""
    wide = np.uint64(np.uint32(number)) * np.uint64(np.uint32(by.factor))
    quotient = np.int32(wide >> np.uint64(by.shift))
    return quotient, np.int32(number - quotient * by.value)
