"""A Boltzmann machine's three products. Most of its units are 0, so each goes in strips where that pays.

The inputs are cut into blocks by their number alone, and tasks share out blocks before rows. So in all three products a
core meets the same weights, which never leave its cache. Each block has its own part of the hidden totals, and the
parts are added in order, so threads change no bit.
"""

from typing import Any, NamedTuple

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels import skipping
from backjit.cpu.kernels.dense import UNCHANGED
from backjit.cpu.kernels.gather import prefetch_next_slice
from backjit.cpu.kernels.skipping import is_worth_it, part_of
from backjit.cpu.machine import STRIP_DEPTH, STRIP_VECTORS, TILE_ROWS, lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_width, transpose_panel, vector_column
from backjit.cpu.simd.strips import add_strips
from backjit.cpu.simd.system import call
from backjit.cpu.simd.tiles import add_product, finish, finish_vector, state_matrices, zero_tile
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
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

GROUP = max(1, STRIP_VECTORS)
ROWS_AHEAD = 2
STRIPS = 100
"""Tiles prepare their weights too, so even a few strips pay as well as this many of a dense layer's."""


def scratch_numbers(slice_rows: int, lanes: int) -> int:
    """Zeros, a block of the right operand, the sums, and turned inputs."""
    rows = 2 * slice_rows + STRIP_DEPTH + 2 * lanes
    return (1 + rows + lanes) * GROUP * lanes + (lanes + 1) * rows


@helper
def rows_in_block(task: Task, block: int, blocks: int) -> tuple[int, int]:
    """This task's first and stop rows in a block. With one block, they are the task's own."""
    tiles = parts(task.slice.rows, TILE_ROWS)
    first = parts(blocks * tiles * task.share, task.shares) - block * tiles
    stop = parts(blocks * tiles * (task.share + 1), task.shares) - block * tiles
    return max(0, first) * TILE_ROWS, min(task.slice.rows, stop * TILE_ROWS)


@helper
def columns_in_block(width: int, block: int, blocks: int, lanes: int) -> tuple[int, int]:
    """Its first and stop columns."""
    first, vectors = part_of(parts(width, lanes), block, blocks)
    return first * lanes, min(width, (first + vectors) * lanes)


@helper
def strip_scratch(task: Task, real: Any, lanes: int) -> tuple[Any, Any]:
    """A row of zeros that repeats, and the matrix after it."""
    zeros = matrix(task.scratch, GROUP * lanes, real)
    for vector in range(GROUP):
        store(zeros, 0, vector * lanes, splat(real(0)))
    return with_pitch(zeros, 0), at(zeros, 1, 0)


class Product(NamedTuple):
    visible: Matrix  # (rows, inputs)
    hidden: Matrix  # (rows, units)
    weights: Matrix  # packed (inputs, units)
    inputs: int
    units: int
    blocks: int
    block_stride: int  # from one block's part of the hidden totals to the next
    rows_each: int  # in the buffers, for each of the slice's rows
    may_skip: int


@op(Product)
def up(real: Real) -> Kernel:
    """Each block's part of visible @ weights."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        product = arguments[0]
        all_vectors = parts(product.units, lanes)
        for block in range(product.blocks):
            first, stop = rows_in_block(task, block, product.blocks)
            if first >= stop:
                continue
            left, right = columns_in_block(product.inputs, block, product.blocks, lanes)
            rows = (stop - first) * product.rows_each
            visible = at(product.visible, first * product.rows_each, left)
            hidden = at(product.hidden, first * product.rows_each, block * product.block_stride)
            if product.may_skip and is_worth_it(visible, rows, right - left, STRIPS):
                zeros, copy = strip_scratch(task, real, lanes)
                groups = parts(all_vectors, GROUP)
                chunks = parts(right - left, STRIP_DEPTH)
                for group in range(groups):
                    first_vector, vectors = part_of(all_vectors, group, groups)
                    sums = at(hidden, 0, first_vector * lanes)
                    for chunk in range(chunks):
                        top, depth = part_of(right - left, chunk, chunks)
                        for vector in range(vectors):
                            weights = vector_column(product.weights, first_vector + vector, all_vectors, lanes)
                            for inner in range(depth):
                                if vector * lanes <= STRIP_DEPTH and inner < rows and not group:
                                    prefetch_at(visible, inner, top + depth + vector * lanes)  # the next chunk
                                store(copy, inner, vector * lanes, load(weights, left + top + inner, 0))
                        add_strips(sums, sums if chunk else zeros, at(visible, 0, top), copy, (rows, depth, vectors))
                continue
            unit = 0
            while unit < product.units:
                width = panel_width(product.units - unit, lanes)
                weights = at(panel(product.weights, unit, width), left, 0)
                for row in range(0, rows, TILE_ROWS):
                    tile = zero_tile(real, width)
                    nothing = with_pitch(weights, 0)
                    tile = add_product(tile, rows - row, at(visible, row, 0), weights, right - left, nothing, False)
                    finish(tile, rows - row, UNCHANGED, (), (at(hidden, row, unit),))
                unit += width

    return kernel


@op(Product)
def add_blocks(real: Real) -> Kernel:
    """The first block's part of the hidden totals gains the others, and the biases."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        product = arguments[0]
        vectors = parts(product.units, lanes)
        biases = matrix(task.scratch, 0, real)
        for vector in range(vectors):
            store(biases, 0, vector * lanes, load(vector_column(product.weights, vector, vectors, lanes), BIAS_ROW, 0))
        for row in range(task.first * product.rows_each, task.stop * product.rows_each):
            for column in range(0, product.units, lanes):
                total = load(biases, 0, column)
                for block in range(product.blocks):
                    part = at(product.hidden, row, block * product.block_stride + column)
                    prefetch_to_write(part, ROWS_AHEAD, 0)  # another core may have written it
                    total += load(part, 0, 0)
                store(product.hidden, row, column, total)

    return kernel


@op(Product)
def down(real: Real) -> Kernel:
    """visible = hidden @ weights.T"""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        product = arguments[0]
        unit_vectors = parts(product.units, lanes)
        for block in range(product.blocks):
            first, stop = rows_in_block(task, block, product.blocks)
            if first >= stop:
                continue
            left, right = columns_in_block(product.inputs, block, product.blocks, lanes)
            rows = stop - first
            hidden = at(product.hidden, first, 0)
            if product.may_skip and is_worth_it(hidden, rows, product.units, STRIPS):
                zeros, turned = strip_scratch(task, real, lanes)
                all_vectors = parts(right - left, lanes)
                groups = parts(all_vectors, GROUP)
                for group in range(groups):
                    first_vector, vectors = part_of(all_vectors, group, groups)
                    column = left + first_vector * lanes
                    sums = at(product.visible, first, column)
                    for top in range(0, product.units, STRIP_DEPTH):
                        depth = min(STRIP_DEPTH, product.units - top)
                        for inner in range(0, depth, lanes):
                            weights = vector_column(product.weights, (top + inner) // lanes, unit_vectors, lanes)
                            for across in range(0, vectors * lanes, lanes):
                                transpose(at(weights, column + across, 0), at(turned, inner, across))
                        add_strips(sums, sums if top else zeros, at(hidden, 0, top), turned, (rows, depth, vectors))
                continue
            while left < right:
                width = panel_width(right - left, lanes)
                turned = matrix(task.scratch, width, real)
                transpose_panel(product.weights, product.units, left, width, turned, lanes)
                for row in range(0, rows, TILE_ROWS):
                    tile = zero_tile(real, width)
                    nothing = with_pitch(turned, 0)
                    tile = add_product(tile, rows - row, at(hidden, row, 0), turned, product.units, nothing, False)
                    finish(tile, rows - row, UNCHANGED, (), (at(product.visible, first + row, left),))
                left += width

    return kernel


@op(skipping.Update)
def update(real: Real, rule: Rule) -> Kernel:
    """As a dense layer's, which is its twin. But a strip is one input's gradient, since the zeros are the inputs'."""
    lanes, step_weights, states, coefficient_count = lanes_of(real), Formula(rule.formula), *rule[1:]

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0].layer
        rows = task.slice.rows * layer.rows_each
        if not is_worth_it(layer.inputs, rows, layer.depth, STRIPS):
            call(arguments[0].twin, arguments, task)
            return
        applies = task.slice.closes_batch and layer.applies
        coefficients = splat_row(
            matrix(task.job.coefficients if applies else task.scratch, coefficient_count, real),
            task.slice.step if applies else 0,
            coefficient_count,
        )
        zeros, sums = strip_scratch(task, real, lanes)
        deltas = at(sums, lanes, 0)
        turned = with_pitch(at(deltas, rows, 0), parts(rows, lanes) * lanes)
        left, right = columns_in_block(layer.depth, task.share, task.shares, lanes)
        all_vectors = parts(layer.units, lanes)
        groups = parts(all_vectors, GROUP)
        fetched = 0
        for group in range(groups):
            first_vector, vectors = part_of(all_vectors, group, groups)
            for row in range(rows):
                for vector in range(vectors):
                    prefetch_at(layer.deltas, row + 2 * ROWS_AHEAD, (first_vector + vector) * lanes)
                    store(deltas, row, vector * lanes, load(layer.deltas, row, (first_vector + vector) * lanes))
            for column in range(left if task.share else -lanes, right, lanes):  # the biases come before the first input
                top, count = (BIAS_ROW, 1) if column < 0 else (column, min(lanes, right - column))
                for row in range(0, rows, lanes):
                    if column < 0:
                        store(turned, 0, row, splat(real(1)))
                    else:
                        transpose(at(layer.inputs, row, column), at(turned, 0, row))
                if not task.slice.opens_batch:
                    for vector in range(vectors):
                        gradient = vector_column(layer.gradient, first_vector + vector, all_vectors, lanes)
                        for inner in range(count):
                            store(sums, inner, vector * lanes, load(gradient, top + inner, 0))
                for row in range(0, rows, STRIP_DEPTH):
                    start = sums if row or not task.slice.opens_batch else zeros
                    shape = count, min(STRIP_DEPTH, rows - row), vectors
                    add_strips(sums, start, at(turned, 0, row), at(deltas, row, 0), shape)
                if layer.row_bytes:
                    fetched = prefetch_next_slice(task, layer.row_bytes, fetched)
                for vector in range(vectors):
                    if applies:
                        weights = vector_column(layer.weights, first_vector + vector, all_vectors, lanes)
                        for inner in range(count):
                            state = state_matrices(at(weights, top + inner, 0), layer.state_stride, states)
                            total = load(sums, inner, vector * lanes)
                            finish_vector(total, 0, step_weights, (state, coefficients), state)
                    else:
                        gradient = vector_column(layer.gradient, first_vector + vector, all_vectors, lanes)
                        for inner in range(count):
                            store(gradient, top + inner, 0, load(sums, inner, vector * lanes))

    return kernel
