"""The kernels of a chain that are not tiled products: elementwise layers, norms, and a first layer on sparse rows.

They do what the CPU's ops of the same names do. A thread takes one value, or one row or column where there is a sum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from backjit import randomness
from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import finish_forward, slice_at
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.tiled import NOW, Parameters, Stage
from backjit.cuda.primitives import lift, raw
from backjit.network import Mode

_ = helper(randomness.scramble)
row_key = helper(randomness.row_key)
is_dropped = helper(randomness.is_dropped)
ANSWERING, LEARNING = int(Mode.ANSWERING), int(Mode.LEARNING)


class InPlace(NamedTuple):
    """Places in the buffers."""

    values: int
    slopes: int
    pitch: int
    width: int
    wants_slopes: int
    key: int  # dropout's
    threshold: int
    growth: Any


class Norm(NamedTuple):
    standardised: int  # a place in the buffers, with the outputs' pitch
    inverses: int  # another: 1/σ for each row or column
    running: int  # a place in the weights
    eps: Any
    momentum: Any
    mode: int


@kernel
def elementwise(real: Any, activation: Callable[..., Any] | None, threads: int) -> Any:
    """Dropout, if there is no activation."""
    drops, activate = activation is None, lift(activation or (lambda xp, z: (z, z)), 2)

    def change_in_place(stage: Stage, layer: InPlace) -> None:
        buffers, batch = raw(stage.buffers), slice_at(stage.slices, stage.cursor[NOW])
        for element in range(cuda.grid(1), batch.rows * layer.width, cuda.gridsize(1)):
            row, column = element // layer.width, element % layer.width
            at = row * layer.pitch + column
            if drops:
                key = row_key(layer.key, batch.steps_done, batch.rows_before + row)
                slope = real(0) if is_dropped(key, column, np.uint32(layer.threshold)) else layer.growth
                buffers[layer.values + at] *= slope
            else:
                buffers[layer.values + at], slope = activate(buffers[layer.values + at])
            if layer.wants_slopes:
                buffers[layer.slopes + at] *= slope

    return change_in_place, threads


@helper
def cell(by_column: bool, line: int, along: int) -> tuple[int, int]:
    """A norm's sums run along a line, which is a column for batch norm and a row for layer norm."""
    return (along, line) if by_column else (line, along)


@kernel
def normalise(real: Any, by_column: bool, threads: int) -> Any:
    inverse_root = lift(lambda xp, x: (1.0 / xp.sqrt(x),), 1)

    def normalise_lines(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        weights = raw(parameters.planes)
        line = cuda.grid(1)
        lines, length = cell(by_column, slice_at(stage.slices, stage.cursor[NOW]).rows, layer.units)
        if line >= lines:
            return
        start, step = (
            (layer.values + line, layer.input_pitch) if by_column else (layer.values + line * layer.input_pitch, 1)
        )
        mean_at, variance_at = norm.running + line, norm.running + layer.weight_pitch + line
        if by_column and (norm.mode == ANSWERING or length == 1):
            mean, variance = weights[mean_at], weights[variance_at]
        else:
            total, squares = real(0), real(0)
            for along in range(length):
                total += buffers[start + along * step] - buffers[start]
            mean = buffers[start] + total / real(length)
            for along in range(length):
                squares += (buffers[start + along * step] - mean) * (buffers[start + along * step] - mean)
            variance = squares / real(length)
            if by_column and norm.mode == LEARNING:
                weights[mean_at] += norm.momentum * (mean - weights[mean_at])
                weights[variance_at] += norm.momentum * (squares / real(length - 1) - weights[variance_at])
        buffers[norm.inverses + line] = inverse = inverse_root(variance + norm.eps)[0]
        for along in range(length):
            row, column = cell(by_column, line, along)
            standardised, scale = (buffers[start + along * step] - mean) * inverse, layer.weights + column
            buffers[norm.standardised + row * layer.output_pitch + column] = standardised
            finish_forward(
                buffers,
                layer,
                row,
                column,
                (standardised * weights[scale] + weights[scale + layer.weight_pitch], real(1)),
            )

    return normalise_lines, threads


@kernel
def norm_backward(real: Any, by_column: bool, threads: int) -> Any:
    def pass_back(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        weights = raw(parameters.planes)
        line = cuda.grid(1)
        lines, length = cell(by_column, slice_at(stage.slices, stage.cursor[NOW]).rows, layer.units)
        if line >= lines:
            return
        of_deltas, of_products = real(0), real(0)
        for along in range(0 if by_column and length == 1 else length):
            row, column = cell(by_column, line, along)
            at = row * layer.output_pitch + column
            delta = buffers[layer.deltas + at] * weights[layer.weights + column]
            of_deltas, of_products = of_deltas + delta, of_products + delta * buffers[norm.standardised + at]
        for along in range(length):
            row, column = cell(by_column, line, along)
            at = row * layer.output_pitch + column
            delta = buffers[layer.deltas + at] * weights[layer.weights + column]
            slope = delta - (of_deltas + buffers[norm.standardised + at] * of_products) / real(length)
            buffers[layer.earlier_deltas + row * layer.input_pitch + column] *= slope * buffers[norm.inverses + line]

    return pass_back, threads


@kernel
def norm_gradient(real: Any, threads: int) -> Any:
    def sum_columns(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        gradient = raw(parameters.gradient)
        column = cuda.grid(1)
        batch, scale = slice_at(stage.slices, stage.cursor[NOW]), layer.weights + column
        if column < layer.units:
            of_scale, of_shift = (
                (real(0), real(0)) if batch.opens else (gradient[scale], gradient[scale + layer.weight_pitch])
            )
            for row in range(batch.rows):
                at = row * layer.output_pitch + column
                of_scale += buffers[layer.deltas + at] * buffers[norm.standardised + at]
                of_shift += buffers[layer.deltas + at]
            gradient[scale], gradient[scale + layer.weight_pitch] = of_scale, of_shift

    return sum_columns, threads


@kernel
def sparse_forward(source: Source, activation: Callable[..., Any], threads: int) -> Any:
    activate = lift(activation, 2)

    def score_sparse_rows(stage: Stage, parameters: Parameters, job: Job) -> None:
        layer = stage.layer
        weights = raw(parameters.planes)
        batch = slice_at(stage.slices, stage.cursor[NOW])
        values, columns = raw(job.inputs.values), raw(job.inputs.columns)
        for element in range(cuda.grid(1), batch.rows * layer.units, cuda.gridsize(1)):
            row, unit = element // layer.units, element % layer.units
            source_row = job.order[batch.start + row]
            total = weights[layer.weights + layer.inputs * layer.weight_pitch + unit]
            for entry in range(job.inputs.row_starts[source_row], job.inputs.row_starts[source_row + 1]):
                total += values[entry] * weights[layer.weights + columns[entry] * layer.weight_pitch + unit]
            finish_forward(raw(stage.buffers), layer, row, unit, activate(total))

    return score_sparse_rows, threads


@kernel
def sparse_gradient(source: Source, threads: int) -> Any:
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
            for column in range(block, layer.inputs + 1 if batch.opens else 0, blocks):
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
