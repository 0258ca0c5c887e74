"""What a Boltzmann machine does between its products. `graph.boltzmann` has the formulas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backjit.activations import sigmoid, softplus
from backjit.compiler import randomness
from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.kernels.boltzmann_products import columns_in_block, rows_in_block
from backjit.cpu.kernels.elementwise import random_bits, row_key
from backjit.cpu.machine import lanes_of
from backjit.cpu.packing import vector_column
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    add_times,
    apply,
    at,
    lane_sum,
    load,
    matrix,
    pointer,
    splat,
    store,
)
from backjit.cpu.sizes import parts
from backjit.graph.boltzmann import DATA, DREAM, VisibleUnits, draw_gaussian
from backjit.graph.engines import LOSS

uniform = helper(randomness.uniform)


def probability(xp: Math, total: Value) -> Value:
    return sigmoid(xp, total)[0]


def softplus_rise(xp: Math, total: Value, before: Value, after: Value) -> Value:
    return softplus(xp, after * total)[0] - softplus(xp, before * total)[0]


PROBABILITY = Formula(probability)
SOFTPLUS_RISE = Formula(softplus_rise)


@helper
def key_of(task: Task, key: int, row: int) -> np.uint32:
    return row_key(key, task.job.steps_done + task.slice.step, task.slice.rows_before + row)


class Spread(NamedTuple):
    target: Matrix  # (rows, width)
    width: int


@op(Spread)
def spread(real: Real, index: type[np.integer[Any]]) -> Kernel:
    """A slice's sparse rows, made dense. The dreams beside them are dense in any case."""

    def kernel(arguments: Any, task: Task) -> None:
        target, width = arguments[0]
        starts = pointer(task.job.inputs.row_starts, np.int64)
        columns = pointer(task.job.inputs.columns, index)
        values = pointer(task.job.inputs.values, real)
        for row in range(task.first, task.stop):
            for column in range(width):
                target[row, column] = 0
            source = source_row(task, row)
            for entry in range(starts[source], starts[source + 1]):
                target[row, columns[entry]] = values[entry]

    return kernel


class Draw(NamedTuple):
    """A unit is drawn from base + coldness·(total + bias − base). In training the coldness is 1 and the base 0."""

    totals: Matrix  # (rows, width)
    biases: Matrix  # (1, width)
    base: Matrix  # (1, width)
    coldness: Matrix  # a row for each step
    mask: Matrix
    target: Matrix  # (rows, width)
    width: int
    blocks: int  # as in `boltzmann_products`
    key: int


@op(Draw)
def draw(real: Real, formula: Callable[..., Any]) -> Kernel:
    lanes = lanes_of(real)
    draw_unit = Formula(formula)
    count = 2 if formula is draw_gaussian else 1

    def kernel(arguments: Any, task: Task) -> None:
        units = arguments[0]
        noise = matrix(task.scratch, parts(units.width, lanes) * lanes, real)
        coldness = splat(units.coldness[task.slice.step, 0])
        for block in range(units.blocks):
            first, stop = rows_in_block(task, block, units.blocks)
            left, right = columns_in_block(units.width, block, units.blocks, lanes)
            for row in range(first, stop):
                key = key_of(task, units.key, row)
                for number in range(count):
                    for column in range(left, parts(right, lanes) * lanes):
                        noise[number, column] = uniform(random_bits(key, number * units.width + column))
                for column in range(left, right, lanes):
                    base = load(units.base, 0, column)
                    total = load(units.totals, row, column) + load(units.biases, 0, column)
                    total = add_times(base, coldness, total - base)
                    drawn = apply(draw_unit, total, load(noise, 0, column), load(noise, count - 1, column))
                    store(units.target, row, column, drawn * load(units.mask, 0, column))

    return kernel


class Chains(NamedTuple):
    states: Matrix  # (rows, units)
    chains: Matrix  # (the batch's rows, units), with no padding
    units: int
    keeps: int


@op(Chains)
def exchange(real: Real) -> Kernel:
    """Keep the hidden states as the chains', or else recall them from there."""

    def kernel(arguments: Any, task: Task) -> None:
        states, chains, units, keeps = arguments[0]
        chains = at(chains, task.slice.rows_before, 0)
        source, target = (states, chains) if keeps else (chains, states)
        for row in range(task.first, task.stop):
            for unit in range(units):
                target[row, unit] = source[row, unit]

    return kernel


class Contrast(NamedTuple):
    visible: Matrix  # pairs of (rows, inputs)
    hidden: Matrix  # pairs of (rows, units): totals, which become deltas
    weights: Matrix  # packed (inputs, units)
    biases: Matrix  # (1, inputs)
    mask: Matrix  # of the units
    marks: Matrix  # (totals, rows)
    parts_of_batch: Matrix  # (1, rows)
    inputs: int
    units: int
    key: int
    picks: int
    has_dreams: int


@op(Contrast)
def contrast(real: Real, visible: VisibleUnits) -> Kernel:
    """Each row's loss, and its deltas: minus the data's hidden probabilities, and plus the dream's."""
    lanes = lanes_of(real)
    influence = Formula(visible.influence)
    loss = Formula(visible.loss)

    def kernel(arguments: Any, task: Task) -> None:
        machine = arguments[0]
        vectors = parts(machine.units, lanes)
        probe = matrix(task.scratch, 0, real)
        for row in range(task.first, task.stop):
            weight = pointer(task.job.row_weights, real)[source_row(task, row)] if task.job.row_weights else real(1)
            hidden = at(machine.hidden, 2 * row, 0)
            first = np.int64(random_bits(key_of(task, machine.key, row), 0))
            losses = splat(real(0))
            for pick in range(machine.picks):
                picked = (first + pick * machine.inputs // machine.picks) % machine.inputs
                value = splat(machine.visible[2 * row + DATA, picked])
                total = splat(real(0))
                for vector in range(vectors):
                    weights = load(vector_column(machine.weights, vector, vectors, lanes), picked, 0)
                    total += apply(influence, load(hidden, DATA, vector * lanes), weights, value)
                losses += apply(loss, splat(lane_sum(total) + machine.biases[0, picked]), value)
            store(probe, 0, 0, losses)
            machine.marks[LOSS, row] = probe[0, 0] * real(machine.inputs / machine.picks) * weight
            if not machine.has_dreams:
                continue
            part_of_batch = weight / real(task.job.step_rows or task.slice.targets)
            machine.parts_of_batch[0, row] = part_of_batch
            for column in range(0, machine.units, lanes):
                mask = load(machine.mask, 0, column)
                of_data = apply(PROBABILITY, load(hidden, DATA, column)) * mask
                of_dream = apply(PROBABILITY, load(hidden, DREAM, column)) * mask
                store(hidden, DATA, column, of_data * splat(-part_of_batch))
                store(hidden, DREAM, column, of_dream * splat(part_of_batch))

    return kernel


class VisibleGradient(NamedTuple):
    visible: Matrix  # pairs of (rows, inputs)
    parts_of_batch: Matrix  # (1, rows)
    gradient: Matrix  # (1, inputs)
    inputs: int


@op(VisibleGradient)
def visible_gradient(real: Real) -> Kernel:
    """That of the visible biases. Tasks share out the inputs."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        visible, parts_of_batch, gradient, inputs = arguments[0]
        vectors = parts(inputs, lanes)
        for vector in range(vectors * task.share // task.shares, vectors * (task.share + 1) // task.shares):
            column = vector * lanes
            total = splat(real(0)) if task.slice.opens_batch else load(gradient, 0, column)
            for row in range(task.slice.rows):
                difference = load(visible, 2 * row + DREAM, column) - load(visible, 2 * row + DATA, column)
                total = add_times(total, difference, splat(parts_of_batch[0, row]))
            store(gradient, 0, column, total)

    return kernel


class Weigh(NamedTuple):
    visible: Matrix  # (rows, inputs)
    totals: Matrix  # (rows, units)
    biases: Matrix  # (1, inputs)
    base: Matrix  # (1, inputs)
    coldness: Matrix  # a row for each step: its own, and that of the step before
    inputs: int
    units: int


@op(Weigh)
def weigh(real: Real) -> Kernel:
    """Add to each row's float64 result the rise in its log-probability, unnormalised, from one coldness to the next."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        run = arguments[0]
        after = run.coldness[task.slice.step, 0]
        before = run.coldness[task.slice.step, 1]
        for row in range(task.first, task.stop):
            linear = splat(real(0))
            for column in range(0, run.inputs, lanes):
                difference = load(run.biases, 0, column) - load(run.base, 0, column)
                linear = add_times(linear, load(run.visible, row, column), difference)
            rise = linear * splat(after - before)
            for column in range(0, run.units, lanes):
                rise += apply(SOFTPLUS_RISE, load(run.totals, row, column), splat(before), splat(after))
            pointer(task.job.results, np.float64)[task.slice.rows_before + row] += lane_sum(rise)

    return kernel
