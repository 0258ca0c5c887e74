"""What every kernel in a chain of launches is given, and the first of them, which gathers a slice's rows.

A launch's arguments never change, so that a graph can replay it. The slice therefore comes from a cursor on the card.
The first kernel of a step reads NEXT and sets NOW; the others read NOW, and the loss or the predictions set NEXT. No
kernel reads what it writes.
"""

from typing import Any, NamedTuple

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import Addresses, Slice, put_value, slice_at
from backjit.cuda.kernels.rows import Job, Source, reader
from backjit.cuda.primitives import raw

NEXT, NOW = range(2)


class Stage(NamedTuple):
    layer: Addresses
    buffers: Any
    slices: Any
    cursor: Any


class Parameters(NamedTuple):
    optimizer_state: Any  # (states, state_stride)
    state_stride: int
    gradient: Any  # like the weights; touched only by a batch of several slices, or if products do not apply the rule
    coefficients: Any
    applies: int  # whether a product applies the rule; else it leaves the gradient whole


@helper
def slice_of(stage: Stage) -> Slice:
    return slice_at(stage.slices, stage.cursor[NOW])


@helper
def move_on(stage: Stage) -> None:
    stage.cursor[NEXT] = stage.cursor[NOW] + 1


@kernel
def gather(source: Source, threads: int) -> Any:
    read = reader(source)

    def gather_rows(stage: Stage, job: Job) -> None:
        layer = stage.layer
        batch = slice_at(stage.slices, stage.cursor[NEXT])
        if cuda.grid(1) == 0:
            stage.cursor[NOW] = stage.cursor[NEXT]
        for element in range(cuda.grid(1), batch.rows * layer.inputs, cuda.gridsize(1)):
            row = element // layer.inputs
            column = element % layer.inputs
            value = read(job, job.order[batch.start + row], column, layer.inputs)
            put_value(raw(stage.buffers), layer.values, layer.input_pitch, layer.inputs, row, column, value)

    return gather_rows, threads
