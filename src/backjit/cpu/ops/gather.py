"""Read the caller's rows into a buffer. The shuffle, the conversion and the check for NaN are one pass."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from backjit.cpu.vectors import Matrix, pointer, prefetch


class Gather(NamedTuple):
    target: Matrix  # (rows, width)
    width: int


@op(Gather)
def gather(real: Real, source: type[np.number[Any]]) -> Kernel:
    """One op serves every layout of a dtype, since strides are data."""
    size, largest = np.dtype(source).itemsize, np.finfo(real).max

    def kernel(arguments: Any, task: Task) -> None:
        target, width = arguments[0]
        job, finite = task.job, True
        lead = 1 + PREFETCH_BYTES // (width * size + CACHE_LINE)
        for row in range(task.first - lead, task.stop):
            if row + lead < task.stop and job.column_stride == size:
                ahead = job.inputs + source_row(task, row + lead) * job.row_stride
                for line in range(ahead & -CACHE_LINE, ahead + width * size, CACHE_LINE):
                    prefetch(line)
            if row >= task.first:
                values, step = pointer(job.inputs + source_row(task, row) * job.row_stride, source), job.column_stride // size
                for column in range(width):  # LLVM adds a vectorised copy of this loop for a step of 1
                    value = real(values[column * step])
                    target[row, column] = value
                    finite &= abs(value) <= largest
        if not finite:
            pointer(task.alarm, np.int64)[0] = 1

    return kernel
