"""Where a slice's steps lie in the buffers, and how ops that know only rows are run on them."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Job, Kernel, Real, Slice, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.machine import STEP_BLOCK, TILE_ROWS
from backjit.cpu.simd.system import call
from backjit.cpu.simd.vectors import pointer
from backjit.cpu.sizes import parts
from backjit.graph import timelines
from backjit.graph.timelines import Timeline

piece_of = helper(timelines.piece_of)
windows_in = helper(timelines.windows_in)
random_offset = helper(timelines.random_offset)

BY_ROWS, IN_BLOCKS, WHOLE = range(3)
"""How ops are given steps: each task its own; or each task all, a block at a time; or each task all at once."""


class Layout(NamedTuple):
    """One timeline's tables, as addresses of int64s."""

    offsets: int  # (sequences + 1): each one's first row in the buffers
    parent_offsets: int  # or 0
    sources: int  # (steps): each step's row in the data, if this timeline is the data's; else 0
    places: int  # (steps): that of its target or its result, if this timeline has those; else 0
    timeline: Timeline


@op(Layout)
def lay_out(real: Real) -> Kernel:
    def kernel(arguments: Any, task: Task) -> None:
        if task.share:
            return
        layout = arguments[0]
        timeline = layout.timeline
        job = task.job
        offsets = pointer(layout.offsets, np.int64)
        total = 0
        for row in range(task.slice.rows):
            source = source_row(task, row)
            first = 0
            if layout.parent_offsets:
                parent = pointer(layout.parent_offsets, np.int64)
                count = windows_in(parent[row + 1] - parent[row], timeline.size, timeline.stride, timeline.same)
            elif timeline.is_fixed:
                count = timeline.length
            else:
                first, count = piece_of(
                    pointer(job.lengths, np.int64)[source], task.slice.piece_start, task.slice.piece_steps
                )
            if layout.sources:
                start = pointer(job.inputs.row_starts, np.int64)[source] + first
                for step in range(count):
                    pointer(layout.sources, np.int64)[total + step] = start + step
            if layout.places:
                start = (task.slice.start + row) * count
                if job.target_starts:
                    start = pointer(job.target_starts, np.int64)[source] + first
                for step in range(count):
                    pointer(layout.places, np.int64)[total + step] = start + step
            total += count
            offsets[row + 1] = total

    return kernel


class OnSteps(NamedTuple):
    offsets: int
    order: int  # the timeline's `sources` or `places`, for ops that read or write the caller's arrays
    manner: int
    calls: int  # int64 (call_count, 2): an op's address and that of its arguments
    call_count: int


@op(OnSteps)
def on_steps(real: Real) -> Kernel:
    """Run ops as if each step were a row of the slice. All take one block of steps while it is in the cache."""

    def kernel(arguments: Any, task: Task) -> None:
        offsets, order, manner, table, count = arguments[0]
        calls = pointer(table, np.int64)
        job = Job(*(task.job[:4] + (order, order) + task.job[6:]))  # noqa: RUF005
        own = task.slice
        steps = pointer(offsets, np.int64)[own.rows]
        first = 0
        end = steps
        if manner == BY_ROWS:
            tiles = parts(steps, TILE_ROWS)
            first = parts(tiles * task.share, task.shares) * TILE_ROWS
            end = min(steps, parts(tiles * (task.share + 1), task.shares) * TILE_ROWS)
        while True:  # even no steps make a block, since a gradient must be cleared and a rule applied
            stop = end if manner == WHOLE else min(end, first + STEP_BLOCK)
            of_steps = Slice(
                epoch=own.epoch,
                step=own.step,
                start=0,
                rows=steps,
                batch_rows=own.batch_rows,
                rows_before=random_offset(own.rows_before, own.piece_start),
                opens_batch=own.opens_batch if first == 0 else 0,
                closes_batch=own.closes_batch if stop == end else 0,
                opens_run=own.opens_run,
                closes_run=own.closes_run,
                targets=own.targets,
                piece_start=own.piece_start,
                piece_steps=own.piece_steps,
                continues=own.continues,
            )
            block = Task(job, of_steps, task.share, task.shares, first, stop, task.scratch, task.alarm)
            for number in range(count):
                call(calls[2 * number], calls[2 * number + 1], block)
            if stop >= end:
                return
            first = stop

    return kernel


@helper
def own_sequences(task: Task, offsets: Any) -> tuple[int, int]:
    """A task's first and stop sequence. Tasks get about as many steps each, and an empty sequence counts as one."""
    rows = task.slice.rows
    work = offsets[rows] + rows
    first = 0
    stop = 0
    for row in range(rows):
        middle = offsets[row] + offsets[row + 1] + 2 * row + 1
        first += middle * task.shares < 2 * work * task.share
        stop += middle * task.shares < 2 * work * (task.share + 1)
    return first, stop
