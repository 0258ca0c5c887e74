"""The mini-batch loop: it walks a plan's table for many steps without returning to Python, on one thread or many.

Each slice of a batch goes through the plan's phases in turn, and each phase is cut into tasks. Threads claim tasks
and wait only for tasks that are under way, never for each other to arrive. So any thread may be late, or never come.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from backjit.compiler.compiling import once
from backjit.cpu.calls import Job, Slice, Task, numba_type
from backjit.cpu.jit import compile_kernel, helper
from backjit.cpu.memory import ALIGNMENT
from backjit.cpu.simd.system import FLUSH_DENORMALS, atomic_add, atomic_max, atomic_read, call, relax, swap_float_mode
from backjit.cpu.simd.vectors import pointer
from backjit.cpu.sizes import parts
from backjit.graph import slices

SPINS_BEFORE_HELPING = 50
"""Looking at every other thread's claim at once would move threads² cache lines in each phase."""
SPINS_BEFORE_YIELDING = 200


class Run(NamedTuple):
    """A stretch of a job. Arrays are addresses."""

    job: Job
    first_slice: int
    stop_slice: int
    workers: int
    shares: int  # tasks in each phase
    slice_rows: int
    phases: int
    phase_starts: int  # int64 (phases + 1): where each phase's calls start
    rows_together: int  # int64 (phases): each task's first row is a multiple of this
    calls: int  # int64 (calls, 2): an op's address and that of its arguments
    scratch: int
    scratch_bytes: int  # for each worker
    yield_core: int
    counters: int  # zeroed int64s, ALIGNMENT bytes apart: the alarm, the tasks done, and a claim for each share


@helper
def slices_in_epoch(rows: int, batch_size: int, slice_rows: int) -> int:
    return rows // batch_size * parts(batch_size, slice_rows) + parts(rows % batch_size, slice_rows)


@helper
def slice_at(run: Run, number: int) -> Slice:
    job = run.job
    opens_run = int(number == run.first_slice)
    closes_run = int(number == run.stop_slice - 1)
    if job.slices:
        given = pointer(job.slices + 8 * number * slices.SLICE_FIELDS, np.int64)
        return Slice(
            epoch=given[slices.START] // job.rows,
            step=given[slices.STEP],
            start=given[slices.START],
            rows=given[slices.ROWS],
            batch_rows=given[slices.BATCH_ROWS],
            rows_before=given[slices.ROWS_BEFORE],
            opens_batch=given[slices.OPENS],
            closes_batch=given[slices.CLOSES],
            opens_run=opens_run,
            closes_run=closes_run,
            targets=given[slices.TARGETS],
            piece_start=given[slices.PIECE_START],
            piece_steps=given[slices.PIECE_STEPS],
            continues=given[slices.CONTINUES],
        )
    epoch, in_epoch = divmod(number, slices_in_epoch(job.rows, job.batch_size, run.slice_rows))
    batch, in_batch = divmod(in_epoch, parts(job.batch_size, run.slice_rows))
    batch_rows = min(job.batch_size, job.rows - batch * job.batch_size)
    before = in_batch * run.slice_rows
    rows = min(run.slice_rows, batch_rows - before)
    return Slice(
        epoch=epoch,
        step=epoch * parts(job.rows, job.batch_size) + batch,
        start=epoch * job.rows + batch * job.batch_size + before,
        rows=rows,
        batch_rows=batch_rows,
        rows_before=before,
        opens_batch=int(before == 0),
        closes_batch=int(before + rows == batch_rows),
        opens_run=opens_run,
        closes_run=closes_run,
        targets=batch_rows,
        piece_start=0,
        piece_steps=slices.WHOLE,
        continues=0,
    )


def work(runs: Any, worker: int) -> None:
    run = runs[0]
    calls = pointer(run.calls, np.int64)
    phase_starts = pointer(run.phase_starts, np.int64)
    shares = run.shares
    alarm = run.counters
    done = run.counters + ALIGNMENT
    claims = run.counters + 2 * ALIGNMENT
    scratch = run.scratch + worker * run.scratch_bytes
    own_share = worker * shares // run.workers
    own_shares = max(1, shares // run.workers)
    callers_mode = swap_float_mode(FLUSH_DENORMALS)
    turn = 0
    for number in range(run.first_slice, run.stop_slice):
        current = slice_at(run, number)
        for phase in range(run.phases):
            turn += 1
            together = pointer(run.rows_together, np.int64)[phase]
            groups = parts(current.rows, together)
            # Its own shares first, since their data is in this core's cache. Then any that nobody has come for.
            first_offset = 0
            stop_offset = own_shares
            while first_offset < shares:
                finished = 0
                for offset in range(first_offset, stop_offset):
                    share = (own_share + offset) % shares
                    claim = claims + share * ALIGNMENT
                    if atomic_read(claim) < turn and atomic_max(claim, turn) < turn:
                        first = parts(groups * share, shares) * together
                        stop = min(current.rows, parts(groups * (share + 1), shares) * together)
                        task = Task(run.job, current, share, shares, first, stop, scratch, alarm)
                        for row in range(phase_starts[phase], phase_starts[phase + 1]):
                            call(calls[2 * row], calls[2 * row + 1], task)
                        finished += 1
                if finished:
                    atomic_add(done, finished)
                first_offset = stop_offset
                stop_offset = shares
                spins = 0
                while atomic_read(done) < turn * shares and (first_offset == shares or spins < SPINS_BEFORE_HELPING):
                    spins += 1
                    relax()
                    if spins > SPINS_BEFORE_YIELDING:  # whoever has the task may be waiting for this core
                        call(run.yield_core)
                if atomic_read(done) >= turn * shares:
                    break
    swap_float_mode(callers_mode)


@once
def compiled_work() -> Any:
    return compile_kernel(work, types.void(types.CPointer(numba_type(Run)), types.int64))
