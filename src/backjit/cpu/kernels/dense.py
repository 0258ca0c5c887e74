"""A dense layer's three products.

Forward fuses the bias, the activation and its slope. The slope waits in the buffer of deltas, where backward
multiplies it in place, so backward is the same for every activation. Update fuses the optimiser's rule, and the
gradient never reaches memory unless the batch has more slices to come. With `bfloat16`, each product first rounds its
operands to bfloat16.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.kernels.gather import prefetch_next_slice
from backjit.cpu.machine import PREFETCH_ROWS, TILE_ROWS, TILE_VECTORS, lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_width, transpose_panel
from backjit.cpu.simd.bfloat16 import pair_columns, pair_rows, pitch_of
from backjit.cpu.simd.tiles import (
    add_product,
    add_transposed_product,
    finish,
    load_tile,
    reserve,
    state_matrices,
    zero_tile,
)
from backjit.cpu.simd.vectors import Formula, Matrix, at, matrix, splat_row, with_pitch
from backjit.cpu.sizes import parts
from backjit.optimizers import Rule


def times(xp: Math, total: Value, factor: Value) -> Value:
    return total * factor


def unchanged(xp: Math, total: Value) -> Value:
    return total


TIMES = Formula(times)
UNCHANGED = Formula(unchanged)


class Forward(NamedTuple):
    inputs: Matrix  # (rows, depth)
    weights: Matrix  # packed (depth, units)
    outputs: Matrix  # (rows, units)
    slopes: Matrix  # (rows, units)
    depth: int
    units: int
    wants_slopes: int


@op(Forward)
def forward(real: Real, activation: Callable[..., Any], bfloat16: bool) -> Kernel:
    """outputs, slopes = activation(inputs @ weights + biases)"""
    lanes = lanes_of(real)
    activate = Formula(activation)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        column = 0
        inputs = at(layer.inputs, task.first, 0)
        depth = layer.depth
        scratch = matrix(task.scratch, TILE_VECTORS * lanes, real)
        if bfloat16:
            depth = parts(depth, 2)
            inputs = pair_columns(inputs, task.stop - task.first, layer.depth, at(scratch, depth, 0), lanes)
        while column < layer.units and task.first < task.stop:
            width = panel_width(layer.units - column, lanes)
            weights = panel(layer.weights, column, width)
            biases = with_pitch(at(weights, BIAS_ROW, 0), 0)
            # Each tile prefetches its part of the next panel, which another core may have written last.
            upcoming = with_pitch(
                at(weights, layer.depth, 0), parts(width * TILE_ROWS, task.stop - task.first) << bfloat16
            )
            if bfloat16:
                weights = pair_rows(weights, layer.depth, width, with_pitch(scratch, width), real, lanes)
            for row in range(task.first, task.stop, TILE_ROWS):
                outputs = at(layer.outputs, row, column)
                slopes = at(layer.slopes, row, column)
                if layer.wants_slopes:
                    reserve(outputs)
                    reserve(slopes)
                tile = load_tile(biases, width)
                left = at(inputs, row - task.first, 0)
                tile = add_product(tile, task.stop - row, left, weights, depth, upcoming, bfloat16)
                upcoming = at(upcoming, depth, 0)
                if layer.wants_slopes:
                    finish(tile, TILE_ROWS, activate, (), (outputs, slopes))
                else:
                    finish(tile, TILE_ROWS, activate, (), (outputs,))
            column += width

    return kernel


class Backward(NamedTuple):
    deltas: Matrix  # (rows, units)
    weights: Matrix  # packed (inputs, units)
    earlier_deltas: Matrix  # (rows, inputs), holding the slopes of the layer before
    inputs: int
    units: int


@op(Backward)
def backward(real: Real, bfloat16: bool) -> Kernel:
    """earlier_deltas *= deltas @ weights.T

    Each panel of weights.T is made in scratch just before its use. That costs what keeping a transposed copy up to
    date would, without its memory or its traffic between cores.
    """
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        column = 0
        deltas = at(layer.deltas, task.first, 0)
        depth = layer.units
        if bfloat16:
            past_turned = at(matrix(task.scratch, TILE_VECTORS * lanes, real), depth + lanes, 0)
            deltas = pair_columns(deltas, task.stop - task.first, depth, past_turned, lanes)
            depth = parts(depth, 2)
        while column < layer.inputs and task.first < task.stop:
            width = panel_width(layer.inputs - column, lanes)
            turned = matrix(task.scratch, width, real)
            transpose_panel(layer.weights, layer.units, column, width, turned, lanes)
            if bfloat16:
                pair_rows(turned, layer.units, width, turned, real, lanes)
            for row in range(task.first, task.stop, TILE_ROWS):
                left = at(deltas, row - task.first, 0)
                nothing = with_pitch(turned, 0)
                tile = add_product(zero_tile(real, width), TILE_ROWS, left, turned, depth, nothing, bfloat16)
                earlier = (at(layer.earlier_deltas, row, column),)
                finish(tile, TILE_ROWS, TIMES, earlier, earlier)
            column += width

    return kernel


class Update(NamedTuple):
    inputs: Matrix  # (rows, depth)
    ones: Matrix  # the input that a bias is the weight of
    deltas: Matrix  # (rows, units)
    weights: Matrix  # packed (depth, units), and the rest of the optimiser's state at steps of `state_stride`
    gradient: Matrix  # packed; touched only by a batch of several slices, or if the rule is not applied here
    applies: int
    state_stride: int
    depth: int
    units: int
    block: int  # inputs to take at a time, in whole tiles
    row_bytes: int  # of the caller's data, if this layer is to prefetch it; else 0
    in_blocks: int = 0  # whether the task names a block of the slice's rows, as if it were the slice
    rows_each: int = 1  # in the buffers, for each of the slice's rows


@op(Update)
def update(real: Real, rule: Rule, bfloat16: bool) -> Kernel:
    """state = rule(inputs.T @ deltas, state). Tasks share out the tiles, so no sum is split between threads."""
    lanes, step_weights, states, coefficient_count = lanes_of(real), Formula(rule.formula), *rule[1:]

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        applies = task.slice.closes_batch and layer.applies
        table = matrix(task.job.coefficients, coefficient_count, real)
        # Work is measured in columns of tiles. This task's lies from `skip` to `limit`, counted from the next panel.
        work = (parts(layer.depth, TILE_ROWS) + 1) * parts(layer.units, lanes) * lanes
        skip = work * task.share // task.shares
        limit = work * (task.share + 1) // task.shares
        fetched = 0
        first_row = task.first if layer.in_blocks else 0
        count = task.stop - task.first if layer.in_blocks else task.slice.rows * layer.rows_each
        all_deltas = at(layer.deltas, first_row, 0)
        depth = parts(count, 2) if bfloat16 else count
        for top in range(BIAS_ROW, layer.depth, layer.block):
            tiles = parts(min(layer.block, layer.depth - top), TILE_ROWS)
            column = 0
            block = at(layer.inputs, first_row, 0)
            if bfloat16 and skip < tiles * parts(layer.units, lanes) * lanes and limit > 0:
                start = max(0, top)
                past_deltas = at(matrix(task.scratch, TILE_VECTORS * lanes, real), depth, 0)
                breadth = min(top + layer.block, layer.depth) - start
                target = with_pitch(past_deltas, pitch_of(layer.block, lanes))
                block = at(pair_rows(at(block, 0, start), count, breadth, target, real, lanes), 0, -start)
            while column < layer.units:
                width = panel_width(layer.units - column, lanes)
                first = max(0, parts(skip, width))
                stop = min(tiles, parts(limit, width))
                # Side by side, a panel's deltas take the fewest cache lines.
                deltas = matrix(task.scratch, width, real)
                if bfloat16 and first < stop:
                    pair_rows(at(all_deltas, 0, column), count, width, deltas, real, lanes)
                if first < stop and (not bfloat16):
                    for row in range(0, count, TILE_ROWS):
                        tile = load_tile(at(all_deltas, row, column), width)
                        finish(tile, TILE_ROWS, UNCHANGED, (), (at(deltas, row, 0),))
                weights = panel(layer.weights, column, width)
                gradients = panel(layer.gradient, column, width)
                for row in range(top + first * TILE_ROWS, top + stop * TILE_ROWS, TILE_ROWS):
                    inputs, rows = (layer.ones, 1) if row == BIAS_ROW else (at(block, 0, row), layer.depth - row)
                    gradient = at(gradients, row, 0)
                    if layer.row_bytes:
                        fetched = prefetch_next_slice(task, layer.row_bytes, fetched)
                    reserve(at(weights, row, 0))
                    tile = zero_tile(real, width) if task.slice.opens_batch else load_tile(gradient, width)
                    upcoming = at(inputs, PREFETCH_ROWS, 0)
                    tile = add_transposed_product(tile, rows, inputs, deltas, depth, upcoming, bfloat16)
                    if applies:
                        state = state_matrices(at(weights, row, 0), layer.state_stride, states)
                        coefficients = splat_row(table, task.slice.step, coefficient_count)
                        finish(tile, rows, step_weights, (state, coefficients), state)
                    else:
                        finish(tile, rows, UNCHANGED, (), (gradient,))
                skip = skip - tiles * width
                limit = limit - tiles * width
                column = column + width

    return kernel
