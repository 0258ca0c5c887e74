"""How kernels see the caller's data, and a slice of it."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.primitives import raw

CENTRE_HIGH, CENTRE_LOW, FACTOR = range(3)
"""The rows of a table of scaling. A centre is the sum of two floats, so that float32 loses nothing to a large one."""


class Inputs(NamedTuple):
    """Dense rows have steps, in elements. Sparse ones have `columns` and `row_starts`.

    Sequences are dense steps, and `row_starts` has each one's first.
    """

    values: Any
    first: int
    row_step: int
    column_step: int
    columns: Any
    row_starts: Any
    column_bounds: Any  # they cut the columns into ranges that have about as many entries each
    scaling: Any  # (3, width)


class Job(NamedTuple):
    """A chunk of work. Arrays that it does not use have one element."""

    inputs: Inputs
    labels: Any
    targets: Any  # (rows, outputs)
    row_weights: Any
    is_weighted: int
    order: Any  # which row stands at each place
    alarm: Any  # an int32, set on meeting a number that is not finite
    lengths: Any  # of sequences
    target_starts: Any  # where each sequence's targets start, if each step has one


class Source(NamedTuple):
    """What reading rows is compiled for."""

    real: type[np.floating[Any]]
    values: type[np.number[Any]]
    scaled: bool
    columns: type[np.integer[Any]] | None = None  # for sparse rows

    @property
    def wide(self) -> type[np.floating[Any]]:
        """The type in which rows are centred: float32 only if it holds every value exactly."""
        return np.float32 if self.real is np.float32 and np.can_cast(self.values, np.float32) else np.float64


@helper
def place_of(inputs: Inputs, row: int, column: int) -> int:
    return inputs.first + row * inputs.row_step + column * inputs.column_step


def reader(source: Source) -> Any:
    real = source.real
    wide = source.wide
    scaled = source.scaled
    largest = np.finfo(source.real).max

    @helper
    def read(job: Job, row: int, column: int, width: int) -> Any:
        """One number of a dense row: scaled, converted and checked."""
        value = raw(job.inputs.values)[place_of(job.inputs, row, column)]
        table = raw(job.inputs.scaling)
        if scaled:
            centred = wide(value) - table[CENTRE_HIGH * width + column] - table[CENTRE_LOW * width + column]
            number = real(centred * table[FACTOR * width + column])
        else:
            number = real(value)
        if not abs(number) <= largest:
            job.alarm[0] = 1
        return number

    return read


@kernel
def copy_rows(dtype: type[np.number[Any]], threads: int) -> Any:
    """Some of another library's rows, side by side, for the host to read."""

    def copy(values: Any, first: int, row_step: int, column_step: int, rows: Any, width: int, target: Any) -> None:
        for number in range(cuda.grid(1), target.size, cuda.gridsize(1)):
            target[number] = values[first + rows[number // width] * row_step + number % width * column_step]

    return copy, threads
