"""The contract between plans, the runner and ops.

An op is `kernel(arguments, task)`. Its arguments are a named tuple that a plan fixes once: buffers and sizes. Its
task comes from the runner: the caller's data, the slice of a batch that is in the buffers, and this task's share.
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from backjit.compiler.compiling import once
from backjit.cpu.jit import compile_kernel, helper
from backjit.cpu.machine import TILE_ROWS
from backjit.cpu.simd.vectors import Matrix, MatrixType, pointer

type Real = type[np.floating[Any]]
type Kernel = Callable[[Any, "Task"], None]


class Inputs(NamedTuple):
    """The caller's rows. Dense ones have strides, in bytes. Sparse ones have three arrays, as `SparseRows` does.

    Sequences are dense steps, and `row_starts` has each one's first.
    """

    values: int
    row_stride: int = 0
    column_stride: int = 0
    columns: int = 0
    row_starts: int = 0


class Job(NamedTuple):
    """What changes from one call of a plan to the next. Arrays are addresses, and 0 if absent."""

    rows: int  # in one epoch
    batch_size: int
    inputs: Inputs
    results: int  # predictions, a row for each row; or float64 totals for each epoch
    order: int = 0  # int64 (epochs, rows): which rows to take; absent, they come as they lie
    places: int = 0  # int64: where each row's prediction goes; absent, they go in order
    targets: int = 0
    row_weights: int = 0
    step_rows: int = 0  # if the batch is one rank's part of a step: the targets that the step's mean is over
    steps_done: int = 0  # before this job
    coefficients: int = 0  # the optimiser's, a row for each step
    slices: int = 0  # for sequences: a table of `graph.slices`
    lengths: int = 0  # int64, of the sequences
    target_starts: int = 0  # int64: where each sequence's targets or results start, if each step has one


class Slice(NamedTuple):
    """A batch, or as much of one as the buffers hold."""

    epoch: int
    step: int
    start: int  # its place in the job's order
    rows: int
    batch_rows: int
    rows_before: int  # in its batch
    opens_batch: int
    closes_batch: int
    opens_run: int  # Python may have changed or read anything just before this slice
    closes_run: int  # and may do so just after
    targets: int  # this and the rest are as in `graph.slices`
    piece_start: int
    piece_steps: int
    continues: int


class Task(NamedTuple):
    """One share of the work on a slice."""

    job: Job
    slice: Slice
    share: int
    shares: int
    first: int  # this task's rows of the buffers, for ops that are split by rows
    stop: int
    scratch: int  # memory of this thread's own, which any op may overwrite
    alarm: int  # an int64 that an op sets on meeting a number that is not finite


class Call(NamedTuple):
    """A row of a plan."""

    op: Any
    arguments: tuple[Any, ...]
    rows_together: int = TILE_ROWS  # a task's first row must be a multiple of this
    takes_task: bool = True  # else it is for an entry's script alone, and its work is an int that it ignores


class Callee(NamedTuple):
    """The addresses by which one op calls another."""

    op: int
    arguments: int


def call_from_python(callee: Callee) -> None:
    """For an op whose work is one int, which it ignores."""
    ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(callee.op)(callee.arguments, 0)


@helper
def own_part(task: Task, count: int) -> tuple[int, int]:
    """The first and the stop of a task's even share of so many things."""
    return count * task.share // task.shares, count * (task.share + 1) // task.shares


@helper
def source_row(task: Task, row: int) -> int:
    """Which of the caller's rows a row of the buffers holds."""
    if task.job.order:
        return int(pointer(task.job.order, np.int64)[task.slice.start + row])
    return task.slice.start + row - task.slice.epoch * task.job.rows


@helper
def result_row(task: Task, row: int) -> int:
    """Which row of the caller's results a row of the buffers gives."""
    return int(pointer(task.job.places, np.int64)[row]) if task.job.places else task.slice.start + row


def numba_type(fields: Any, real: Real | None = None) -> Any:
    """The type under which kernels see a named tuple of integers, matrices and such tuples."""
    if fields is int:
        return types.int64
    if fields is Matrix:
        return MatrixType(numba.from_dtype(real))
    return types.BaseTuple.from_types([numba_type(field, real) for field in fields.__annotations__.values()], fields)


def words(fields: tuple[Any, ...]) -> list[int]:
    """Such a tuple as it lies in memory."""
    flat: list[int] = []
    for field in fields:
        if type(field) is Matrix:
            flat += field
        else:
            flat += words(field) if isinstance(field, tuple) else (field,)
    return flat


def op(
    arguments: type, work: type = Task, result: Any = types.void
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `factory(real, *constants) -> kernel` into a function that returns the compiled op.

    One that only other ops call may take some other `work` in place of a task, and have a `result`.
    """

    def decorate(factory: Callable[..., Kernel]) -> Callable[..., Any]:
        @once
        @wraps(factory)
        def compiled(real: Real, *constants: object) -> Any:
            signature = result(types.CPointer(numba_type(arguments, real)), numba_type(work, real))
            return compile_kernel(factory(real, *constants), signature, real, *constants)

        return compiled

    return decorate
