"""What a Boltzmann machine needs between its products, which are a dense layer's. `graph.boltzmann` has the formulas.

A stage's `values` are the visible pairs, its `outputs` the hidden pairs, and its `deltas` the hidden states.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from backjit.activations import sigmoid
from backjit.compiler import randomness
from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE, Slice, put_value
from backjit.cuda.kernels.elementwise import random_bits, row_key
from backjit.cuda.kernels.operands import Operands, dense_operands
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.scores import put_marks
from backjit.cuda.kernels.sparse import first_from
from backjit.cuda.kernels.stage import Parameters, Stage, move_on, slice_of
from backjit.cuda.primitives import lift, raw, warp_sum
from backjit.graph.boltzmann import DATA, DREAM, VisibleUnits, draw_binary

uniform = helper(randomness.uniform)


class Places(NamedTuple):
    """A draw's key, and where the optimiser's state has the visible biases and the chains."""

    key: int
    biases: int
    chains: int


def up_operands(kind: int, formula: Any) -> Operands:
    @helper
    def finish(stage: Stage, parameters: Parameters, _: Any, batch: Slice, row: int, unit: int, total: Any) -> None:
        raw(stage.buffers)[stage.layer.outputs + row * stage.layer.output_pitch + unit] = total

    return dense_operands(FORWARD, formula)._replace(finish=finish)


def dream_operands(kind: int, real_and_draw: tuple[Any, Callable[..., Any]]) -> Operands:
    real, formula = real_and_draw
    draw = lift(lambda xp, *values: (formula(xp, *values),), 1)

    @helper
    def finish(
        stage: Stage, parameters: Parameters, places: Places, batch: Slice, row: int, column: int, total: Any
    ) -> None:
        layer = stage.layer
        key = row_key(places.key, batch.steps_done, batch.rows_before + row)
        first = real(uniform(random_bits(key, column)))
        second = real(uniform(random_bits(key, layer.inputs + column)))
        value = draw(total + parameters.optimizer_state[places.biases + column], first, second)[0]
        put_value(raw(stage.buffers), layer.values, layer.input_pitch, layer.inputs, row, column, value)

    return dense_operands(BACKWARD, None)._replace(finish=finish)


def pair_operands(kind: int, rule: Any) -> Operands:
    @helper
    def size(stage: Stage, _: Any, rows: int) -> tuple[int, int, int]:
        return stage.layer.inputs + 1, stage.layer.units, 2 * rows

    return dense_operands(UPDATE, rule)._replace(size=size)


@kernel
def spread(source: Source, threads: int) -> Any:
    """A slice's sparse rows, made dense."""
    real = source.real

    def spread_rows(stage: Stage, job: Job) -> None:
        layer = stage.layer
        batch = slice_of(stage)
        columns = raw(job.inputs.columns)
        for element in range(cuda.grid(1), batch.rows * layer.inputs, cuda.gridsize(1)):
            row = element // layer.inputs
            column = element % layer.inputs
            source_row = job.order[batch.start + row]
            stop = job.inputs.row_starts[source_row + 1]
            entry = first_from(columns, job.inputs.row_starts[source_row], stop, column)
            value = raw(job.inputs.values)[entry] if entry < stop and columns[entry] == column else real(0)
            put_value(raw(stage.buffers), layer.values, layer.input_pitch, layer.inputs, row, column, value)

    return spread_rows, threads


@kernel
def set_states(real: Any, threads: int) -> Any:
    """Recall the hidden states from the chains, or draw them from the totals."""
    draw = lift(lambda xp, total, noise: (draw_binary(xp, total, noise, noise),), 1)

    def set_hidden_states(stage: Stage, state: Any, places: Places, recalls: int, keeps: int) -> None:
        layer = stage.layer
        batch = slice_of(stage)
        buffers = raw(stage.buffers)
        for element in range(cuda.grid(1), batch.rows * layer.units, cuda.gridsize(1)):
            row = element // layer.units
            unit = element % layer.units
            at = row * layer.output_pitch + unit
            in_chains = places.chains + batch.rows_before * layer.units + element
            if recalls:
                buffers[layer.deltas + at] = state[in_chains]
            else:
                key = row_key(places.key, batch.steps_done, batch.rows_before + row)
                buffers[layer.deltas + at] = draw(buffers[layer.outputs + at], real(uniform(random_bits(key, unit))))[0]
            if keeps:
                state[in_chains] = buffers[layer.deltas + at]

    return set_hidden_states, threads


@kernel
def contrast(source: Source, visible: VisibleUnits, lanes: int) -> Any:
    """As the CPU's, with a warp for each row."""
    real = source.real
    influence = lift(lambda xp, *values: (visible.influence(xp, *values),), 1)
    loss = lift(lambda xp, *values: (visible.loss(xp, *values),), 1)
    squash = lift(sigmoid, 2)

    def contrast_rows(
        stage: Stage, job: Job, state: Any, places: Places, picks: int, has_dreams: int, marks: Any
    ) -> None:
        layer = stage.layer
        batch = slice_of(stage)
        buffers = raw(stage.buffers)
        row = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        if cuda.grid(1) == 0:
            move_on(stage)
        if row >= batch.rows:
            return
        weight = job.row_weights[job.order[batch.start + row]] if job.is_weighted else real(1)
        part_of_batch = weight / real(batch.targets)
        first = np.int64(random_bits(row_key(places.key, batch.steps_done, batch.rows_before + row), 0))
        of_data = layer.outputs + (2 * row + DATA) * layer.output_pitch
        of_dream = layer.outputs + (2 * row + DREAM) * layer.output_pitch
        losses = real(0)
        for pick in range(picks):
            picked = (first + pick * layer.inputs // picks) % layer.inputs
            value = buffers[layer.values + (2 * row + DATA) * layer.input_pitch + picked]
            weights = layer.weights + picked * layer.weight_pitch
            total = real(0)
            for unit in range(lane, layer.units, lanes):
                total += influence(buffers[of_data + unit], state[weights + unit], value)[0]
            losses += loss(warp_sum(total) + state[places.biases + picked], value)[0]
        if lane == 0:
            put_marks(marks, batch.start + row, (real(0), losses * real(layer.inputs) / real(picks) * weight))
        if has_dreams:
            for unit in range(lane, layer.units, lanes):
                buffers[of_data + unit] = -part_of_batch * squash(buffers[of_data + unit])[0]
                buffers[of_dream + unit] = part_of_batch * squash(buffers[of_dream + unit])[0]

    return contrast_rows, lanes


@kernel
def visible_gradient(source: Source, threads: int) -> Any:
    """That of the visible biases. A thread takes one input."""
    real = source.real

    def sum_differences(stage: Stage, job: Job, gradient: Any, places: Places) -> None:
        layer = stage.layer
        batch = slice_of(stage)
        buffers = raw(stage.buffers)
        for column in range(cuda.grid(1), layer.inputs, cuda.gridsize(1)):
            total = real(0) if batch.opens else gradient[places.biases + column]
            for row in range(batch.rows):
                weight = job.row_weights[job.order[batch.start + row]] if job.is_weighted else real(1)
                pair = layer.values + 2 * row * layer.input_pitch + column
                difference = buffers[pair + DREAM * layer.input_pitch] - buffers[pair + DATA * layer.input_pitch]
                total += difference * (weight / real(batch.targets))
            gradient[places.biases + column] = total

    return sum_differences, threads
