"""The search for a regression tree's best split, over columns whose values have been put into bins."""

from typing import Any

import numpy as np
from numba import types

from backjit.compiler.compiling import once
from backjit.cpu.jit import compile_kernel
from backjit.cpu.simd.vectors import matrix, pointer

GAIN, COLUMN, BIN = range(3)
"""The numbers of a result."""


def search(
    binned: int,  # uint8 (columns, all_rows), each below `bins`
    columns: int,
    all_rows: int,
    bins: int,
    targets: int,  # float64 (all_rows, 1 + outputs): a row's weight, then its targets times that weight
    outputs: int,
    leaf: int,  # int64 (rows): the rows to split
    rows: int,
    least_weight: float,  # on either side
    scratch: int,  # float64 (bins + 2, 1 + outputs)
    result: int,  # float64 (3): the fall in squared error, or 0 for no split; the column; the last bin on the left
) -> None:
    width = 1 + outputs
    table = matrix(binned, all_rows, np.uint8)
    weighted = matrix(targets, width, np.float64)
    members = pointer(leaf, np.int64)
    sums = matrix(scratch, width, np.float64)
    best = pointer(result, np.float64)
    whole = bins
    left = bins + 1
    best[GAIN] = 0
    for output in range(width):
        sums[whole, output] = 0
        for member in range(rows):
            sums[whole, output] += weighted[members[member], output]
    for column in range(columns):
        for number in range(bins * width):
            sums[0, number] = 0
        for output in range(width):
            sums[left, output] = 0
        for member in range(rows):
            row = members[member]
            own = np.int64(table[column, row])
            for output in range(width):
                sums[own, output] += weighted[row, output]
        for last in range(bins - 1):
            if sums[last, 0] == 0:
                continue
            for output in range(width):
                sums[left, output] += sums[last, output]
            left_weight = sums[left, 0]
            right_weight = sums[whole, 0] - left_weight
            if left_weight < least_weight or right_weight < least_weight:
                continue
            squares = 0.0
            for output in range(1, width):
                excess = sums[left, output] - sums[whole, output] * (left_weight / sums[whole, 0])
                squares += excess * excess
            gain = squares * sums[whole, 0] / (left_weight * right_weight)
            if gain > best[GAIN]:
                best[GAIN] = gain
                best[COLUMN] = column
                best[BIN] = last


@once
def split_searcher() -> Any:
    signature = types.void(*[types.int64] * 8, types.float64, types.int64, types.int64)
    return compile_kernel(search, signature).ctypes
