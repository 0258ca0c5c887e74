"""A first dense layer on sparse rows."""

from collections.abc import Callable
from typing import Any

from numba import cuda

from backjit.cuda.jit import kernel
from backjit.cuda.kernels.dense import finish_forward, slice_at
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.tiled import NOW, Parameters, Stage
from backjit.cuda.primitives import lift, raw


@kernel
def forward(source: Source, activation: Callable[..., Any], threads: int) -> Any:
    activate = lift(activation, 2)

    def score_sparse_rows(stage: Stage, parameters: Parameters, job: Job) -> None:
        layer = stage.layer
        weights = raw(parameters.optimizer_state)
        batch = slice_at(stage.slices, stage.cursor[NOW])
        values = raw(job.inputs.values)
        columns = raw(job.inputs.columns)
        for element in range(cuda.grid(1), batch.rows * layer.units, cuda.gridsize(1)):
            row = element // layer.units
            unit = element % layer.units
            source_row = job.order[batch.start + row]
            total = weights[layer.weights + layer.inputs * layer.weight_pitch + unit]
            for entry in range(job.inputs.row_starts[source_row], job.inputs.row_starts[source_row + 1]):
                total += values[entry] * weights[layer.weights + columns[entry] * layer.weight_pitch + unit]
            finish_forward(raw(stage.buffers), layer, row, unit, activate(total))

    return score_sparse_rows, threads


@kernel
def gradient(source: Source, threads: int) -> Any:
    """A block owns every so-manyth input, and a thread some units, so no sum needs an atomic."""

    def scatter(stage: Stage, parameters: Parameters, job: Job) -> None:
        layer = stage.layer
        gradient = raw(parameters.gradient)
        batch = slice_at(stage.slices, stage.cursor[NOW])
        values = raw(job.inputs.values)
        columns = raw(job.inputs.columns)
        block = cuda.blockIdx.x
        blocks = cuda.gridDim.x
        for unit in range(cuda.threadIdx.x, layer.units, threads):
            own = layer.weights + unit
            if batch.opens:
                for column in range(block, layer.inputs + 1, blocks):
                    gradient[own + column * layer.weight_pitch] = 0
            for row in range(batch.rows):
                source_row = job.order[batch.start + row]
                delta = stage.buffers[layer.deltas + row * layer.output_pitch + unit]
                for entry in range(job.inputs.row_starts[source_row], job.inputs.row_starts[source_row + 1]):
                    if columns[entry] & (blocks - 1) == block:
                        gradient[own + columns[entry] * layer.weight_pitch] += values[entry] * delta
                if layer.inputs & (blocks - 1) == block:
                    gradient[own + layer.inputs * layer.weight_pitch] += delta

    return scatter, threads
