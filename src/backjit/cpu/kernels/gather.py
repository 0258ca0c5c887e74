"""Read the caller's rows into a buffer. The shuffle, the scaling, the conversion and the check for NaN are one pass."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.machine import CACHE_LINE, PREFETCH_BURST, PREFETCH_BYTES, lanes_of
from backjit.cpu.simd.vectors import Matrix, at, load, matrix, pointer, prefetch, prefetch_to_write, splat, store


class Gather(NamedTuple):
    target: Matrix  # (rows, width)
    width: int
    scaling: int  # float64 (2, width): each column's centre and factor
    copy_rows: int  # as in `own_rows`


@helper
def own_rows(task: Task, buffer: Any, copy_rows: int) -> tuple[Any, int, int]:
    """The buffer that a task gathers into, and its first and stop rows.

    With `copy_rows`, each task gathers the whole slice into a copy of its own, that many rows after the last task's.
    Tasks that all read every row then fetch none from another core.
    """
    if copy_rows:
        return at(buffer, task.share * copy_rows, 0), 0, task.slice.rows
    return buffer, task.first, task.stop


@helper
def row_address(task: Task, row: int) -> int:
    """Where the caller keeps a row of this slice or, past its end, of the next."""
    return task.job.inputs.values + source_row(task, row) * task.job.inputs.row_stride


@helper
def rows_to_come(task: Task) -> int:
    """How many rows of this epoch follow this slice."""
    return (task.slice.epoch + 1) * task.job.rows - task.slice.start - task.slice.rows


@helper
def prefetch_bytes(start: int, size: int) -> None:
    line = start & -CACHE_LINE
    while line < start + size:
        prefetch(line)
        line += CACHE_LINE


@helper
def prefetch_label(task: Task, row: int) -> None:
    """Harmless where the targets are not labels."""
    if task.job.targets:
        prefetch(task.job.targets + 4 * source_row(task, row))


@op(Gather)
def gather(real: Real, source: type[np.number[Any]], scaled: bool) -> Kernel:
    """One op serves every layout of a dtype, since strides are data. Centring is in float64, before any narrowing."""
    size = np.dtype(source).itemsize
    per_line = CACHE_LINE // np.dtype(real).itemsize
    lanes = lanes_of(real)
    largest = np.finfo(real).max
    copies = source is real and not scaled

    def kernel(arguments: Any, task: Task) -> None:
        buffer, width, scaling_address, copy_rows = arguments[0]
        target, first, stop = own_rows(task, buffer, copy_rows)
        scaling = matrix(scaling_address, width, np.float64)
        step = task.job.inputs.column_stride // size
        lead = 1 + PREFETCH_BYTES // (width * (size if step == 1 else CACHE_LINE) + CACHE_LINE)
        finite = True
        zero_if_finite = splat(real(0))
        for row in range(first - lead, stop):
            if row + lead < stop and step == 1:  # row by row, since the processor drops a burst of prefetches
                prefetch_bytes(row_address(task, row + lead), width * size)
                prefetch_label(task, row + lead)
                column = 0
                while column < width and task.shares > 1 and not copy_rows:
                    prefetch_to_write(target, row + lead, column)
                    column += per_line
            elif row + lead < stop and task.job.order:  # by columns, each number has a cache line to itself
                for column in range(width):
                    prefetch(row_address(task, row + lead) + column * task.job.inputs.column_stride)
            if row < first:
                continue
            if copies and step == 1 and width >= lanes:
                whole = matrix(row_address(task, row), 0, real)
                column = 0
                last = load(whole, 0, width - lanes)  # it overlaps the vector before, and so needs no mask
                zero_if_finite |= last - last
                while column < width - lanes:
                    vector = load(whole, 0, column)
                    store(target, row, column, vector)
                    zero_if_finite |= vector - vector
                    column += lanes
                store(target, row, width - lanes, last)
            else:
                values = pointer(row_address(task, row), source)
                for column in range(width):  # LLVM adds a vectorised copy of this loop for a step of 1
                    value = values[column * step]
                    narrowed = real((value - scaling[0, column]) * scaling[1, column] if scaled else value)
                    target[row, column] = narrowed
                    finite &= bool(abs(narrowed) <= largest)
        probe = matrix(task.scratch, 0, real)
        store(probe, 0, 0, zero_if_finite)
        for lane in range(lanes):
            finite &= probe[0, lane] == 0
        if not finite:
            pointer(task.alarm, np.int64)[0] = 1

    return kernel


@helper
def prefetch_next_slice(task: Task, row_bytes: int, fetched: int) -> int:
    """Ask for a few more lines of the rows that this task gathers next, and return the bytes asked for so far.

    Called between tiles, it hides the wait for memory behind arithmetic.
    """
    row = task.first + fetched // row_bytes
    start = fetched % row_bytes
    if row >= min(task.stop, rows_to_come(task)):
        return fetched
    size = min(PREFETCH_BURST, row_bytes - start)
    prefetch_bytes(row_address(task, task.slice.rows + row) + start, size)
    return fetched + size
