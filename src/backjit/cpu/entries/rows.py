"""Reading a request's raw row and its target, as `Model.update` and `Model.predict` would."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.entries.requests import Operand, get
from backjit.cpu.jit import helper
from backjit.cpu.kernels.scans import CENTRE, FACTOR
from backjit.cpu.simd.partial_rows import load_part
from backjit.cpu.simd.system import call_for_result, keep_rolled
from backjit.cpu.simd.vectors import Matrix, lane_sum, matrix, pointer, splat, store


class Reader(NamedTuple):
    row: Matrix  # (1, width), padded
    width: int
    scaling: int  # as in `kernels.scans`, or 0


@helper
def read_row(reader: Any, x: Operand, real: Any, lanes: int) -> bool:
    """Whether every number is finite."""
    row, width, scaling_address = reader
    scaling = matrix(scaling_address, width, np.float64)
    if x.stride != (8 if x.is_double else 4):
        total = real(0)
        for column in range(width):
            keep_rolled()
            value = get(x, column)
            row[0, column] = (value - scaling[CENTRE, column]) * scaling[FACTOR, column] if scaling_address else value
            total += row[0, column] - row[0, column]
        return bool(total == 0)
    if x.is_double:
        return _read_vectors(reader, matrix(x.address, 0, np.float64), scaling, real, lanes)
    return _read_vectors(reader, matrix(x.address, 0, np.float32), scaling, real, lanes)


@helper
def _read_vectors(reader: Reader, x: Any, scaling: Any, real: Any, lanes: int) -> bool:
    zero_if_finite = splat(real(0))
    column = 0
    while column < reader.width:
        keep_rolled()
        vector = (
            load_part(x, column, reader.width, scaling, real)
            if reader.scaling
            else load_part(x, column, reader.width, None, real)
        )
        store(reader.row, 0, column, vector)
        zero_if_finite += vector - vector
        column += lanes
    return bool(lane_sum(zero_if_finite) == 0)


@helper
def in_raw_units(reader: Reader, column: int, slope: Any) -> Any:
    """From a derivative in the scaled input."""
    return slope * (matrix(reader.scaling, reader.width, np.float64)[FACTOR, column] if reader.scaling else 1.0)


class Settling(NamedTuple):
    """A stream's scaling goes on learning from its first rows."""

    rows_left: int  # the address of an int64
    absorb: int  # that of `kernels.scans.absorber`, for float64
    raw: int  # float64 (width + 1): room for a row and its weight


@helper
def learn_and_read_row(reader: Reader, settling: Settling, x: Operand, weight: float, real: Any, lanes: int) -> bool:
    rows_left = pointer(settling.rows_left, np.int64)
    if rows_left[0] > 0:
        raw = pointer(settling.raw, np.float64)
        squares = 0.0
        for column in range(reader.width):
            keep_rolled()
            raw[column] = get(x, column)
            squares += raw[column] ** 2
        if not squares < np.inf:
            return False
        raw[reader.width] = weight
        call_for_result(
            settling.absorb, reader.scaling, reader.width, settling.raw, 0, 8, settling.raw + 8 * reader.width, 1
        )
        rows_left[0] -= 1
    return read_row(reader, x, real, lanes)


class Classes(NamedTuple):
    table: int  # float64 (3, number): the labels in order, the weight of a row that has each, and its class's number
    number: int


@helper
def find_class(classes: Classes, label: float) -> tuple[int, float]:
    """Its number, and its rows' weight, which is negative if it is unknown. Counting needs no branch on the label."""
    table = matrix(classes.table, classes.number, np.float64)
    place = 0
    for number in range(classes.number - 1):
        keep_rolled()
        place += table[0, number] < label
    return int(table[2, place]), table[1, place] if table[0, place] == label else -1.0
