"""A first dense layer on sparse rows."""

from collections.abc import Callable
from typing import Any

from numba import cuda, int64

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import finish_forward
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.stage import Parameters, Stage, slice_of
from backjit.cuda.primitives import lift, raw, shifted


@kernel
def forward(source: Source, activation: Callable[..., Any], threads: int) -> Any:
    activate = lift(activation, 2)

    def score_sparse_rows(stage: Stage, parameters: Parameters, job: Job) -> None:
        layer = stage.layer
        weights = raw(parameters.optimizer_state)
        batch = slice_of(stage)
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
def clear_gradient(real: Any, threads: int) -> Any:
    def clear(stage: Stage, parameters: Parameters, start: int, stop: int) -> None:
        if slice_of(stage).opens:
            for at in range(start + cuda.grid(1), stop, cuda.gridsize(1)):
                raw(parameters.gradient)[at] = real(0)

    return clear, threads


@helper
def first_from(columns: Any, start: int, stop: int, column: int) -> int:
    """A row's first entry in this column or a later one, by bisection."""
    while start < stop:
        middle = (start + stop) >> 1
        if columns[middle] < column:
            start = middle + 1
        else:
            stop = middle
    return start


@kernel
def gradient(source: Source, threads: int) -> Any:
    """A block owns a range of the inputs, and a thread some units, so no sum needs an atomic.

    Each thread first finds the range in one of the rows, so that the block looks at no entry but its own. One more
    block has the biases.
    """

    def scatter(stage: Stage, parameters: Parameters, job: Job) -> None:
        found = raw(cuda.shared.array(0, int64))  # (threads, 2): the first entry in the range, and the end
        layer = stage.layer
        batch = slice_of(stage)
        gradient = shifted(raw(parameters.gradient), layer.weights)
        deltas = shifted(raw(stage.buffers), layer.deltas)
        values = raw(job.inputs.values)
        columns = raw(job.inputs.columns)
        bounds = job.inputs.column_bounds
        block = cuda.blockIdx.x
        thread = cuda.threadIdx.x
        if block == bounds.size - 1:
            for unit in range(thread, layer.units, threads):
                total = gradient[layer.inputs * layer.weight_pitch + unit]
                for row in range(batch.rows):
                    total += deltas[row * layer.output_pitch + unit]
                gradient[layer.inputs * layer.weight_pitch + unit] = total
            return
        for first in range(0, batch.rows, threads):
            if first + thread < batch.rows:
                source_row = job.order[batch.start + first + thread]
                end = job.inputs.row_starts[source_row + 1]
                start = first_from(columns, job.inputs.row_starts[source_row], end, bounds[block])
                found[2 * thread] = start
                found[2 * thread + 1] = first_from(columns, start, end, bounds[block + 1])
            cuda.syncthreads()
            for unit in range(thread, layer.units, threads):
                for row in range(min(threads, batch.rows - first)):
                    entry = found[2 * row]
                    while entry < found[2 * row + 1]:
                        delta = deltas[(first + row) * layer.output_pitch + unit]
                        gradient[columns[entry] * layer.weight_pitch + unit] += values[entry] * delta
                        entry += 1
            cuda.syncthreads()

    return scatter, threads
