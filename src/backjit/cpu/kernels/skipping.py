"""A dense layer's three products, in strips that skip the zeros which ReLU leaves in values and in deltas.

Each op first looks at a few rows. If too few of their numbers are zero, it hands its task to its twin in `dense`, which
gives the same numbers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels import dense
from backjit.cpu.kernels.gather import prefetch_next_slice
from backjit.cpu.machine import (
    BLOCK_COST,
    MOST_STRIPS,
    PREFETCH_ROWS,
    STRIP_DENSITY,
    STRIP_DEPTH,
    STRIP_VECTORS,
    TILE_ROWS,
    TILE_VECTORS,
    lanes_of,
)
from backjit.cpu.packing import BIAS_ROW, vector_column
from backjit.cpu.simd.strips import add_strips, count_non_zeros
from backjit.cpu.simd.system import call
from backjit.cpu.simd.tiles import finish_vector, state_matrices
from backjit.cpu.simd.vectors import (
    Formula,
    apply_pair,
    at,
    load,
    matrix,
    prefetch_at,
    prefetch_to_write,
    splat,
    splat_row,
    store,
    transpose,
    with_pitch,
)
from backjit.cpu.sizes import parts
from backjit.optimizers import Rule

INPUTS_TO_SHARE = 2 * STRIP_VECTORS
"""Tasks share out a gradient's inputs while each gets this many vectors of them, and else its units."""


def scratch_numbers(slice_rows: int, lanes: int) -> int:
    """A block of the right operand, the sums, and turned deltas."""
    rows = max(slice_rows, MOST_STRIPS) + 2 * lanes
    return (STRIP_DEPTH + 1 + rows) * STRIP_VECTORS * lanes + (MOST_STRIPS + lanes) * (rows + 2 * STRIP_DEPTH)


@helper
def is_worth_it(numbers: Any, rows: int, width: int, strips: int) -> bool:
    seen = found = 0
    for row in range(min(rows, TILE_ROWS)):
        for column in range(row * STRIP_DEPTH % width // STRIP_DEPTH * STRIP_DEPTH, width, TILE_ROWS * STRIP_DEPTH):
            depth = min(STRIP_DEPTH, width - column)
            seen = seen + depth
            found = found + count_non_zeros(at(numbers, row, column), depth)
    return found * strips < (STRIP_DENSITY * strips - BLOCK_COST) * seen


@helper
def part_of(count: int, part: int, among: int) -> tuple[int, int]:
    """Where one of some even parts starts, and its length."""
    start = count * part // among
    return start, count * (part + 1) // among - start


@helper
def copy_vectors(source: Any, target: Any, vectors: int, lanes: int) -> None:
    column = 0
    while column < vectors * lanes:
        store(target, 0, column, load(source, 0, column))
        prefetch_at(source, PREFETCH_ROWS, column)
        column += lanes


class Forward(NamedTuple):
    layer: dense.Forward
    twin: int


@op(Forward)
def forward(real: Real, activation: Callable[..., Any]) -> Kernel:
    lanes = lanes_of(real)
    activate = Formula(activation)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0].layer
        rows = task.stop - task.first
        inputs = at(layer.inputs, task.first, 0)
        all_vectors = parts(layer.units, lanes)
        if not is_worth_it(inputs, rows, layer.depth, rows):
            call(arguments[0].twin, arguments, task)
            return
        biases = matrix(task.scratch, STRIP_VECTORS * lanes, real)
        block = at(biases, 1, 0)
        sums = at(biases, 1 + STRIP_DEPTH, 0)
        groups = parts(all_vectors, STRIP_VECTORS)
        for group in range(groups):
            first, vectors = part_of(all_vectors, group, groups)
            for top in range(0, layer.depth, STRIP_DEPTH):
                depth = min(STRIP_DEPTH, layer.depth - top)
                for vector in range(vectors):
                    weights = vector_column(layer.weights, first + vector, all_vectors, lanes)
                    store(biases, 0, vector * lanes, load(weights, BIAS_ROW, 0))
                    for inner in range(depth):
                        store(block, inner, vector * lanes, load(weights, top + inner, 0))
                # Between strips it asks for the next block, which another core may have written.
                wraps = top + depth == layer.depth
                start = sums if top else with_pitch(biases, 0)
                for vector in range(vectors):
                    upcoming = vector_column(
                        layer.weights, min(first + vector + wraps * vectors, all_vectors - 1), all_vectors, lanes
                    )
                    for quarter in range(4):
                        row, count = part_of(rows, 4 * vector + quarter, 4 * vectors)
                        for inner in range(quarter * STRIP_DEPTH // 4, (quarter + 1) * STRIP_DEPTH // 4):
                            prefetch_at(upcoming, inner + (0 if wraps else top + depth), 0)
                        add_strips(
                            at(sums, row, 0), at(start, row, 0), at(inputs, row, top), block, (count, depth, vectors)
                        )
            for row in range(rows):
                for vector in range(vectors):
                    value, slope = apply_pair(activate, load(sums, row, vector * lanes))
                    store(layer.outputs, task.first + row, (first + vector) * lanes, value)
                    if layer.wants_slopes:
                        prefetch_to_write(layer.slopes, task.first + row + TILE_ROWS, (first + vector) * lanes)
                        prefetch_to_write(layer.outputs, task.first + row + TILE_ROWS, (first + vector) * lanes)
                        store(layer.slopes, task.first + row, (first + vector) * lanes, slope)

    return kernel


class Backward(NamedTuple):
    layer: dense.Backward
    twin: int


@op(Backward)
def backward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0].layer
        rows = task.stop - task.first
        deltas = at(layer.deltas, task.first, 0)
        all_vectors = parts(layer.inputs, lanes)
        if not is_worth_it(deltas, rows, layer.units, rows):
            call(arguments[0].twin, arguments, task)
            return
        zeros = matrix(task.scratch, STRIP_VECTORS * lanes, real)
        block = at(zeros, 1, 0)
        sums = at(zeros, 1 + STRIP_DEPTH, 0)
        groups = parts(all_vectors, STRIP_VECTORS)
        for vector in range(STRIP_VECTORS):
            store(zeros, 0, vector * lanes, splat(real(0)))
        for group in range(groups):
            first, vectors = part_of(all_vectors, group, groups)
            for top in range(0, layer.units, STRIP_DEPTH):
                depth = min(STRIP_DEPTH, layer.units - top)
                for inner in range(0, depth, lanes):
                    weights = vector_column(layer.weights, (top + inner) // lanes, parts(layer.units, lanes), lanes)
                    for vector in range(vectors):
                        transpose(at(weights, (first + vector) * lanes, 0), at(block, inner, vector * lanes))
                add_strips(
                    sums, sums if top else with_pitch(zeros, 0), at(deltas, 0, top), block, (rows, depth, vectors)
                )
            for row in range(rows):
                earlier = at(layer.earlier_deltas, task.first + row, first * lanes)
                for vector in range(vectors):
                    store(
                        earlier, 0, vector * lanes, load(sums, row, vector * lanes) * load(earlier, 0, vector * lanes)
                    )

    return kernel


class Update(NamedTuple):
    layer: dense.Update
    twin: int


@op(Update)
def update(real: Real, rule: Rule) -> Kernel:
    """A strip is one unit's gradient, since even a first layer's deltas have zeros. So deltas and sums are turned."""
    lanes, step_weights, states, coefficient_count = lanes_of(real), Formula(rule.formula), *rule[1:]

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0].layer
        rows = task.slice.rows
        input_vectors = parts(layer.depth, lanes)
        unit_vectors = parts(layer.units, lanes)
        cuts = max(1, min(task.shares, input_vectors // INPUTS_TO_SHARE))
        while task.shares % cuts:
            cuts -= 1
        if not is_worth_it(layer.deltas, rows, layer.units, min(rows, layer.units * cuts // task.shares)):
            call(arguments[0].twin, arguments, task)
            return
        first_input, own_inputs = part_of(input_vectors, task.share % cuts, cuts)
        first_unit, own_units = part_of(unit_vectors, task.share // cuts, task.shares // cuts)
        applies = task.slice.closes_batch and layer.applies
        fetched = 0
        table = matrix(task.job.coefficients, coefficient_count, real)
        zeros = matrix(task.scratch, STRIP_VECTORS * lanes, real)
        block = at(zeros, 1, 0)
        sums = at(zeros, 1 + STRIP_DEPTH, 0)
        square = with_pitch(block, lanes)
        turned = with_pitch(at(sums, MOST_STRIPS, 0), (parts(rows, 2 * lanes) | 1) * 2 * lanes)
        for vector in range(STRIP_VECTORS):
            store(zeros, 0, vector * lanes, splat(real(0)))
        chunks = parts(own_units * lanes, MOST_STRIPS)
        groups = parts(own_inputs, STRIP_VECTORS)
        for chunk in range(chunks):
            unit, units = part_of(own_units, chunk, chunks)
            unit += first_unit
            for row in range(0, rows, lanes):
                for across in range(units):
                    if across % 2 == 0:  # another core may have written them
                        for down in range(lanes):
                            prefetch_at(layer.deltas, row + 2 * lanes + down, (unit + across) * lanes)
                    transpose(at(layer.deltas, row, (unit + across) * lanes), at(turned, across * lanes, row))
            for group in range(-1 if first_input == 0 else 0, groups):  # the biases are a group of one input
                first, vectors = part_of(own_inputs, group, groups)
                top = (first_input + first) * lanes
                count = vectors * lanes
                top, count = (BIAS_ROW, 1) if group < 0 else (top, min(count, layer.depth - top))
                if group >= 0 and not task.slice.opens_batch:
                    for across in range(units):
                        gradient = vector_column(layer.gradient, unit + across, unit_vectors, lanes)
                        for down in range(0, count, lanes):
                            transpose(at(gradient, top + down, 0), at(sums, across * lanes, down))
                if group >= 0:
                    for row in range(0, rows, STRIP_DEPTH):
                        start = sums if row or not task.slice.opens_batch else with_pitch(zeros, 0)
                        shape = units * lanes, min(STRIP_DEPTH, rows - row), vectors
                        for inner in range(shape[1]):
                            copy_vectors(at(layer.inputs, row + inner, top), at(block, inner, 0), vectors, lanes)
                        add_strips(sums, start, at(turned, 0, row), block, shape)
                for across in range(units):
                    weights = at(vector_column(layer.weights, unit + across, unit_vectors, lanes), top, 0)
                    gradient = at(vector_column(layer.gradient, unit + across, unit_vectors, lanes), top, 0)
                    wraps, ahead = divmod(across + TILE_VECTORS, units)
                    upcoming = at(
                        vector_column(layer.weights, unit + ahead, unit_vectors, lanes), max(0, top + wraps * count), 0
                    )
                    if layer.row_bytes:
                        fetched = prefetch_next_slice(task, layer.row_bytes, fetched)
                    for down in range(0, count, lanes):
                        if group < 0:
                            total = splat(real(0)) if task.slice.opens_batch else load(gradient, 0, 0)
                            for row in range(rows):
                                total += load(layer.deltas, row, (unit + across) * lanes)
                            store(square, 0, 0, total)
                        else:
                            transpose(at(sums, across * lanes, down), square)
                        if applies:
                            coefficients = splat_row(table, task.slice.step, coefficient_count)
                            for lane in range(min(lanes, count - down)):
                                prefetch_to_write(upcoming, down + lane, 0)
                                for state_stride in range(1, states):
                                    prefetch_at(upcoming, down + lane, state_stride * layer.state_stride)
                                state = state_matrices(at(weights, down + lane, 0), layer.state_stride, states)
                                finish_vector(load(square, lane, 0), 0, step_weights, (state, coefficients), state)
                        else:
                            for lane in range(min(lanes, count - down)):
                                store(gradient, down + lane, 0, load(square, lane, 0))

    return kernel
