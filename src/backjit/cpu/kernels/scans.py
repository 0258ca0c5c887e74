"""Single passes over an array, which Python calls directly: columns' running statistics, and the largest size."""

from typing import Any

import numpy as np
from numba import types

from backjit.compiler.compiling import once
from backjit.cpu.calls import Real
from backjit.cpu.jit import compile_kernel
from backjit.cpu.simd.vectors import matrix, pointer

CENTRE, FACTOR, SQUARES, WEIGHT = range(4)
"""The rows of a table of statistics. SQUARES sums squared distances from the centre, and WEIGHT the rows' weights."""
ROUNDING = 1e-14
"""A column that varies by less than this share of its centre is constant."""


@once
def absorber(source: type[np.number[Any]], real: Real, centres: bool) -> Any:
    """Add rows to a float64 table of statistics, by Welford's method, which a column far from zero cannot upset.

    The rows' weights are of type `real`. The kernel tells whether the table is still finite.
    """
    size = np.dtype(source).itemsize

    def absorb(
        statistics: int, width: int, values: int, row_stride: int, column_stride: int, weights: int, rows: int
    ) -> bool:
        table = matrix(statistics, width, np.float64)
        step = column_stride // size
        total = table[WEIGHT, 0]
        for number in range(rows):
            weight = float(pointer(weights, real)[number]) if weights else 1.0
            if weight > 0:
                total += weight
                row = pointer(values + number * row_stride, source)
                pull = weight / total if centres else 0.0
                for column in range(width):
                    distance = row[column * step] - table[CENTRE, column]
                    table[CENTRE, column] += pull * distance
                    table[SQUARES, column] += weight * (1 - pull) * distance * distance
        finite = True
        for column in range(width):
            squares = table[SQUARES, column]
            finite &= bool(squares < np.inf)
            table[FACTOR, column] = (
                np.sqrt(total / squares) if squares > total * (ROUNDING * table[CENTRE, column]) ** 2 else 1.0
            )
            table[WEIGHT, column] = total
        return finite

    return compile_kernel(absorb, types.int64(*[types.int64] * 7), source, real, centres).ctypes


@once
def size_finder(real: Real) -> Any:
    """The largest size among some floats, or NaN if there is one: sizes order as their bits do, with NaN on top."""
    integer = np.int32 if real is np.float32 else np.int64
    all_but_sign = integer(np.iinfo(integer).max)

    def largest_size(address: int, count: int) -> float:
        bits = pointer(address, integer)
        highest = integer(0)
        for number in range(count):
            highest = max(highest, integer(bits[number] & all_but_sign))
        return float(integer(highest).view(real))

    return compile_kernel(largest_size, types.float64(types.int64, types.int64), real).ctypes


@once
def soundness_checker(real: Real) -> Any:
    """In one call: whether an array's first `weights` numbers are within a size, and all the rest are finite."""
    largest_finite = np.finfo(real).max

    def is_sound(address: int, weights: int, count: int, most_size: float) -> bool:
        numbers = pointer(address, real)
        limit = real(most_size)
        sound = True
        for number in range(weights):
            sound &= abs(numbers[number]) <= limit
        for number in range(weights, count):
            sound &= abs(numbers[number]) <= largest_finite
        return sound

    return compile_kernel(is_sound, types.int64(types.int64, types.int64, types.int64, types.float64), real).ctypes
