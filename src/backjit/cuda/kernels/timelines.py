"""Where a slice's steps lie in the buffers.

Each timeline has a table of one slice, whose rows are the steps. Given that, a kernel that knows only rows works on
steps.
"""

from typing import Any, NamedTuple

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.stage import NEXT, NOW, Stage, move_on, slice_of
from backjit.graph import slices, timelines
from backjit.graph.engines import NETWORK_TOTALS
from backjit.graph.timelines import ROWS, Timeline

piece_of = helper(timelines.piece_of)
windows_in = helper(timelines.windows_in)
random_offset = helper(timelines.random_offset)


class Steps(NamedTuple):
    """One timeline's tables, of int64."""

    offsets: Any  # (sequences + 1): each one's first row in the buffers
    sources: Any  # (steps): each step's row in the data, if this timeline is the data's
    places: Any  # (steps): that of its target, if this timeline has those
    slices: Any
    cursor: Any


@kernel
def lay_out(source: Source, threads: int) -> Any:
    """One block."""

    def lay_out_steps(
        stage: Stage, job: Job, timeline: Timeline, steps: Steps, parent_offsets: Any, targets: int
    ) -> None:
        batch = slice_of(stage)
        is_given = timeline.parent == ROWS and not timeline.is_fixed
        if cuda.threadIdx.x == 0:
            total = 0
            for row in range(batch.rows):
                steps.offsets[row] = total
                if is_given:
                    total += piece_of(job.lengths[job.order[batch.start + row]], batch.piece_start, batch.piece_steps)[
                        1
                    ]
                elif timeline.is_fixed:
                    total += timeline.length
                else:
                    length = parent_offsets[row + 1] - parent_offsets[row]
                    total += windows_in(length, timeline.size, timeline.stride, timeline.same)
            steps.offsets[batch.rows] = total
            for field in range(slices.SLICE_FIELDS):
                steps.slices[field] = stage.slices[stage.cursor[NOW] * slices.SLICE_FIELDS + field]
            steps.slices[slices.START] = 0
            steps.slices[slices.ROWS] = total
            steps.slices[slices.ROWS_BEFORE] = random_offset(batch.rows_before, batch.piece_start)
            steps.cursor[NEXT] = 0
            steps.cursor[NOW] = 0
        cuda.syncthreads()
        for row in range(batch.rows if is_given or targets else 0):
            source = job.order[batch.start + row]
            first = piece_of(job.lengths[source], batch.piece_start, batch.piece_steps)[0]
            for step in range(cuda.threadIdx.x, steps.offsets[row + 1] - steps.offsets[row], threads):
                if is_given:
                    steps.sources[steps.offsets[row] + step] = job.inputs.row_starts[source] + first + step
                if targets:
                    steps.places[steps.offsets[row] + step] = job.target_starts[source] + first + step

    return lay_out_steps, threads


@kernel
def end_steps(real: Any, threads: int) -> Any:
    def add_marks(stage: Stage, offsets: Any, step_marks: Any, marks: Any, has_marks: int) -> None:
        """The loss and the predictions moved only their timeline's cursor. A row's marks are the sum of its steps'."""
        batch = slice_of(stage)
        if cuda.grid(1) == 0:
            move_on(stage)
        for element in range(cuda.grid(1), batch.rows * NETWORK_TOTALS * has_marks, cuda.gridsize(1)):
            row, column = divmod(element, NETWORK_TOTALS)
            at = batch.start * NETWORK_TOTALS + element
            total = marks[at] if batch.continues else real(0)
            for step in range(offsets[row], offsets[row + 1]):
                total += step_marks[step * NETWORK_TOTALS + column]
            marks[at] = total

    return add_marks, threads
