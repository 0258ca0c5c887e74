"""Read the caller's rows into a buffer. The shuffle, the conversion and the check for NaN are one pass."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.machine import CACHE_LINE, PREFETCH_BURST, PREFETCH_BYTES
from backjit.cpu.vectors import Matrix, pointer, prefetch, prefetch_to_write


class Gather(NamedTuple):
    target: Matrix  # (rows, width)
    width: int


@op(Gather)
def gather(real: Real, source: type[np.number[Any]]) -> Kernel:
    """One op serves every layout of a dtype, since strides are data."""
    per_line = CACHE_LINE // np.dtype(real).itemsize
    size, largest = np.dtype(source).itemsize, float(np.finfo(real).max)

    def kernel(arguments: Any, task: Task) -> None:
        target, width = arguments[0]
        job, finite = task.job, True
        lead = 1 + PREFETCH_BYTES // (width * size + CACHE_LINE)
        for row in range(task.first - lead, task.stop):
            if row + lead < task.stop and job.column_stride == size:
                ahead = job.inputs + source_row(task, row + lead) * job.row_stride
                for line in range(ahead & -CACHE_LINE, ahead + width * size, CACHE_LINE):
                    prefetch(line)
                for column in range(0, width, per_line):
                    prefetch_to_write(target, row + lead, column)
            if row >= task.first:
                values, step = (
                    pointer(job.inputs + source_row(task, row) * job.row_stride, source),
                    job.column_stride // size,
                )
                for column in range(width):  # LLVM adds a vectorised copy of this loop for a step of 1
                    value = real(values[column * step])
                    target[row, column] = value
                    finite &= bool(abs(value) <= real(largest))
        if not finite:
            pointer(task.alarm, np.int64)[0] = 1

    return kernel


@helper
def prefetch_next_slice(task: Task, row_bytes: int, fetched: int) -> int:
    """Ask for a few more lines of the rows that this task gathers next, and return the bytes asked for so far.

    Called between tiles, it hides the wait for memory behind arithmetic.
    """
    job, row = task.job, task.first + fetched // row_bytes
    if row >= task.stop or task.start + task.rows + row >= (task.epoch + 1) * job.rows:
        return fetched
    start, size = fetched % row_bytes, min(PREFETCH_BURST, row_bytes - fetched % row_bytes)
    ahead = job.inputs + source_row(task, task.rows + row) * job.row_stride + start
    for line in range(ahead & -CACHE_LINE, ahead + size, CACHE_LINE):
        prefetch(line)
    return fetched + size
