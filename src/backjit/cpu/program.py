"""A plan made ready to run: its table of calls in memory, and the Python side of the runner."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Call, Inputs, Job, words
from backjit.cpu.machine import MOST_THREADS, TASK_ROWS
from backjit.cpu.memory import ALIGNMENT, address, allocate
from backjit.cpu.runner import Run, compiled_work, slices_in_epoch
from backjit.cpu.simd.system import yield_address
from backjit.cpu.sizes import padded, parts
from backjit.cpu.thread_pool import POOL
from backjit.cpu.thread_tuner import SECONDS_PER_MULTIPLY, ThreadTuner
from backjit.errors import NotFiniteError
from backjit.utils.limits import default_threads

JOB_WORDS = len(Inputs._fields) + len(Job._fields) - 1
STEPS_DONE, COEFFICIENTS = (
    Job._fields.index(name) + len(Inputs._fields) - 1 for name in ("steps_done", "coefficients")
)
RUN = struct.Struct(f"{JOB_WORDS + len(Run._fields) - 1}q")
FIRST_WORKER = None
"""ctypes passes this as a word of zeros, and sooner than it would pass 0."""
WORTH_THREADS = 1e-4
"""In seconds."""
TUNING_LIFE = 0.1
"""After a pause of this many seconds, what the clock said about the threads may no longer hold."""


class Plan(NamedTuple):
    """What is done to each slice of a batch."""

    phases: Sequence[Sequence[Call]]
    slice_rows: int
    scratch_bytes: int
    multiplies: int  # for each row
    buffers: object  # kept alive for as long as calls point into them
    task_rows: int = TASK_ROWS
    most_threads: int = MOST_THREADS


@cache
def _entry() -> tuple[Any, int]:
    """The runner takes a reference to a run, and a worker's number. To declare those types would slow each call."""
    return ctypes.CFUNCTYPE(None)(compiled_work().address), yield_address()


class Program:
    """Runs one job at a time. `threads` is an exact count, or None to let the clock choose."""

    def __init__(self, plan: Plan, threads: int | None) -> None:
        self._plan = plan
        self._threads = threads
        self._tuner: ThreadTuner | None = None
        self._last_run = 0.0
        most = min(threads or MOST_THREADS, plan.most_threads)
        calls = [call for phase in plan.phases for call in phase]
        arguments = [words(call.arguments) for call in calls]
        starts = list(accumulate(map(len, plan.phases), initial=0))
        together = [max(call.rows_together for call in phase) for phase in plan.phases]
        places = list(accumulate(map(len, arguments), initial=len(starts) + len(together) + 2 * len(calls)))
        self._table = np.empty(places[-1], np.int64)
        table = address(self._table)
        rows = [
            word for call, place in zip(calls, places, strict=False) for word in (call.op.address, table + 8 * place)
        ]
        self._table[:] = starts + together + rows + [word for fields in arguments for word in fields]
        self._scratch = allocate((most, padded(plan.scratch_bytes, ALIGNMENT)), np.uint8)
        self._counters = allocate((2 + most + parts(plan.slice_rows, plan.task_rows), ALIGNMENT // 8), np.int64)
        self._work, yield_core = _entry()
        self._fixed = (
            plan.slice_rows,
            len(plan.phases),
            table,
            table + 8 * len(starts),
            table + 8 * (len(starts) + len(together)),
            address(self._scratch),
            self._scratch.shape[1],
            yield_core,
        )
        self._run = ctypes.create_string_buffer(RUN.size)

    def run(self, job: Job, epochs: int = 1, slices: int = 0) -> None:
        for _ in self.runs(job, epochs, slices):
            pass

    def is_short(self, rows: int) -> bool:
        """Whether a job of so many rows is over before a second thread has woken."""
        return rows * self._plan.multiplies * SECONDS_PER_MULTIPLY < WORTH_THREADS

    def pin(self, job: Job) -> Callable[..., bool]:
        """A short job that will be run again and again, with all the work of starting it done now.

        The function may take the steps done and the coefficients' address, and tells whether every number was finite.
        """
        slices = slices_in_epoch(job.rows, job.batch_size, self._plan.slice_rows)
        run = (ctypes.c_int64 * (RUN.size // 8))(*words(job), 0, slices, 1, 1, *self._fixed, address(self._counters))
        start = ctypes.byref(run)
        counters = self._counters.data.cast("B")
        zeros = bytes(len(counters))
        alarm = self._counters[0].data

        def run_again(steps_done: int = 0, coefficients: int = 0) -> bool:
            if coefficients:
                run[STEPS_DONE] = steps_done
                run[COEFFICIENTS] = coefficients
            counters[:] = zeros
            self._work(start, FIRST_WORKER)  # this also keeps the buffers alive
            return not alarm[0]

        return run_again

    def runs(self, job: Job, epochs: int, slices: int = 0) -> Iterator[float]:
        """Do a job, and give the fraction of it that is done about every 100 ms. `slices` are those of its table."""
        plan = self._plan
        rows = min(job.batch_size, plan.slice_rows)
        all_rows = slices * rows or epochs * job.rows
        slices = slices or epochs * slices_in_epoch(job.rows, job.batch_size, plan.slice_rows)
        done = 0
        if self._threads in (None, 1) and self.is_short(all_rows):
            self._run_slices(job, 0, slices, rows, 1)
            yield 1.0
            return
        most = min(self._threads or default_threads(), len(self._scratch))
        if self._tuner is None or self._tuner.most != most or perf_counter() - self._last_run > TUNING_LIFE:
            self._tuner = ThreadTuner(most if self._threads else 1, most, rows * plan.multiplies)
        while done < slices:
            threads, count = self._tuner.next_run()
            stop = min(slices, done + count)
            seconds = self._run_slices(job, done, stop, rows, threads)
            self._tuner.record(threads, (stop - done) * all_rows / (slices * rows), seconds)
            done = stop
            self._last_run = perf_counter()
            yield done / slices

    def _run_slices(self, job: Job, first: int, stop: int, rows: int, workers: int) -> float:
        """Returns the seconds taken."""
        shares = padded(parts(rows, self._plan.task_rows), workers)
        run = self._run
        counters = self._counters
        if workers > 1:
            # A thread that comes after the end reads these two, and nothing else. So nobody need wait for it.
            run = ctypes.create_string_buffer(RUN.size)
            counters = allocate(counters.shape, np.int64)
        else:
            counters.fill(0)
        fields = job[0], job[1], *job.inputs, *job[3:], first, stop, workers, shares, *self._fixed, address(counters)
        RUN.pack_into(run, 0, *fields)
        start = perf_counter()
        try:
            if workers > 1:
                POOL.ask(partial(_help, self._work, run, counters), workers, MOST_THREADS)
        finally:  # once others may have begun, the caller's arrays must stay until the run has ended
            self._work(ctypes.byref(run), FIRST_WORKER)
        if counters[0, 0]:
            raise NotFiniteError
        return perf_counter() - start


def _help(work: Callable[..., None], run: Any, counters: object, worker: int) -> None:
    """Its arguments keep the run and its counters alive."""
    work(ctypes.byref(run), ctypes.c_int64(worker))
