"""Filters of 3 × 3 by Winograd's F(4 × 4, 3 × 3), as Lavin and Gray (2016) give it.

A square of 4 × 4 outputs is Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A, where g is a filter and d the 6 × 6 inputs under the square. That
is 36 multiplies in place of 144. Over channels and filters, each of the 36 points is one matrix product. Backward is
the same convolution, of the deltas with the filters turned over. The filters' gradient is Gᵀ[Σ (A·δ·Aᵀ) ⊙ (Bᵀ·d·B)]G.

Squares are taken in ribbons, each as wide as the image. A group of them, from one image or several, shares a product.
"""

from typing import Any, NamedTuple

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Callee, Kernel, Real, Task, op, own_part
from backjit.cpu.jit import helper
from backjit.cpu.kernels.convolution.blocks import Blocks, block_count, own_items, total_at, work_of
from backjit.cpu.kernels.convolution.lines import move
from backjit.cpu.kernels.dense import UNCHANGED
from backjit.cpu.machine import TILE_ROWS, lanes_of
from backjit.cpu.packing import BIAS_ROW, panel_width, vector_column
from backjit.cpu.simd.squares import transform_square
from backjit.cpu.simd.tiles import add_product, add_transposed_product, finish, load_tile, zero_tile
from backjit.cpu.simd.vectors import Formula, Matrix, at, in_scratch, load, matrix, store, with_pitch
from backjit.cpu.sizes import parts

SIDE = 4
"""Of a square of outputs."""
REACH = 6
"""The side of its inputs, and of its transform."""
POINTS = REACH * REACH
BIAS_POINT = REACH + 1
"""A adds this point to every output as it is, so it can carry the biases."""


def times_b_transposed(xp: Math, a: Value, b: Value, c: Value, d: Value, e: Value, f: Value) -> tuple[Value, ...]:
    even, odd = e - 4.0 * c, d - 4.0 * b
    wide_even, wide_odd = e - c, d - b
    first = 4.0 * a + (e - 5.0 * c)
    last = 4.0 * b + (f - 5.0 * d)
    return first, even + odd, even - odd, wide_even + 2.0 * wide_odd, wide_even - 2.0 * wide_odd, last


def times_g(xp: Math, a: Value, b: Value, c: Value) -> tuple[Value, ...]:
    ends = a + c
    wide_ends = a + 4.0 * c
    near = (ends + b) * (-1 / 6), (ends - b) * (-1 / 6)
    return 0.25 * a, *near, (wide_ends + 2.0 * b) * (1 / 24), (wide_ends - 2.0 * b) * (1 / 24), c


def times_g_transposed(xp: Math, a: Value, b: Value, c: Value, d: Value, e: Value, f: Value) -> tuple[Value, ...]:
    near = b + c
    far = d + e
    return 0.25 * a + (far - 4.0 * near) * (1 / 24), (d - e - 2.0 * (b - c)) * (1 / 12), f + (far - near) * (1 / 6)


def times_a_transposed(xp: Math, a: Value, b: Value, c: Value, d: Value, e: Value, f: Value) -> tuple[Value, ...]:
    even, odd = b + c, b - c
    wide_even, wide_odd = d + e, d - e
    return a + even + wide_even, odd + 2.0 * wide_odd, even + 4.0 * wide_even, f + (odd + 8.0 * wide_odd)


def times_a(xp: Math, a: Value, b: Value, c: Value, d: Value) -> tuple[Value, ...]:
    even, odd = a + c, b + d
    wide_even, wide_odd = a + 4.0 * c, b + 4.0 * d
    return a, even + odd, even - odd, wide_even + 2.0 * wide_odd, wide_even - 2.0 * wide_odd, d


INPUTS_TO_POINTS = Formula(times_b_transposed)
FILTERS_TO_POINTS = Formula(times_g)
DELTAS_TO_POINTS = Formula(times_a)
POINTS_TO_OUTPUTS = Formula(times_a_transposed)
POINTS_TO_FILTERS = Formula(times_g_transposed)


class Filters(NamedTuple):
    source: Matrix  # the packed weights; or for backward, those turned to (filters, depth)
    points: Matrix  # a row for each point, which holds panels of (inputs, outputs); then a row of biases
    inputs: int  # for backward, these are the convolution's filters
    outputs: int
    may_change: int  # between the slices of a run


@op(Filters)
def transform_filters(real: Real, backward: bool) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        filters = arguments[0]
        if not (task.slice.opens_run or filters.may_change):
            return
        step = filters.points.pitch
        first, stop = own_part(task, filters.inputs)
        column = 0
        while column < filters.outputs:
            width = panel_width(filters.outputs - column, lanes)
            for across in range(0, width, lanes):
                if backward:  # the last tap comes first
                    taps = at(filters.source, 0, 8 * filters.outputs + column + across)
                    tap_step = -filters.outputs
                else:
                    taps = vector_column(
                        filters.source, (column + across) // lanes, parts(filters.outputs, lanes), lanes
                    )
                    tap_step = filters.inputs * width
                    if task.share == 0:
                        store(filters.points, POINTS, column + across, load(taps, BIAS_ROW, 0))
                for row in range(first, stop):
                    source = with_pitch(at(taps, row, 0), 3 * tap_step)
                    target = at(filters.points, 0, column * filters.inputs + row * width + across)
                    transform_square(FILTERS_TO_POINTS, source, tap_step, with_pitch(target, REACH * step), step)
            column += width

    return kernel


class Ribbons(NamedTuple):
    each_image: int
    squares: int  # in a ribbon
    in_a_group: int


class Side(NamedTuple):
    """The inputs or the outputs of a group of ribbons. Matrices are in scratch."""

    mover: Callee
    channels: int
    top: int  # the lines of zeros above the image
    lines: Matrix  # one ribbon's
    points: Matrix  # a row for each point, which holds (squares, pitch)
    pitch: int


@helper
def to_points(
    side: Side, ribbons: Ribbons, task: Task, first: int, stop: int, formula: Any, size: int, lanes: int
) -> Any:
    """Read some ribbons, which are numbered through the slice's images, and transform their squares of this size."""
    lines = in_scratch(task.scratch, side.lines)
    points = in_scratch(task.scratch, side.points)
    for ribbon in range(first, stop):
        image, own = divmod(ribbon, ribbons.each_image)
        move(side.mover, image, SIDE * own - side.top, size, lines, lines)
        for square in range(ribbons.squares):
            row = (ribbon - first) * ribbons.squares + square
            channel = 0
            while channel < side.channels:
                source = at(lines, 0, square * SIDE * side.channels + channel)
                target = with_pitch(at(points, 0, row * side.pitch + channel), REACH * points.pitch)
                transform_square(formula, source, side.channels, target, points.pitch)
                channel += lanes
    return points


class Convolve(NamedTuple):
    inputs: Side
    outputs: Side
    ribbons: Ribbons
    filters: Matrix  # as `Filters.points`
    out_height: int
    spare: Matrix  # in scratch


@op(Convolve)
def convolve(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        inputs, outputs, ribbons, filters, out_height, spare = arguments[0]
        sums = in_scratch(task.scratch, outputs.points)
        lines = in_scratch(task.scratch, outputs.lines)
        end = task.stop * ribbons.each_image
        for first in range(task.first * ribbons.each_image, end, ribbons.in_a_group):
            stop = min(end, first + ribbons.in_a_group)
            points = to_points(inputs, ribbons, task, first, stop, INPUTS_TO_POINTS, REACH, lanes)
            squares = (stop - first) * ribbons.squares
            for point in range(POINTS):
                left = with_pitch(at(points, point, 0), inputs.pitch)
                target = with_pitch(at(sums, point, 0), outputs.pitch)
                column = 0
                while column < outputs.channels:
                    width = panel_width(outputs.channels - column, lanes)
                    right = with_pitch(at(filters, point, column * inputs.channels), width)
                    biases = with_pitch(at(filters, POINTS, column), 0)
                    # Each tile prefetches its part of the next panel.
                    upcoming = with_pitch(at(right, inputs.channels, 0), parts(width * TILE_ROWS, squares))
                    for row in range(0, squares, TILE_ROWS):
                        tile = load_tile(biases, width) if point == BIAS_POINT else zero_tile(real, width)
                        tile = add_product(
                            tile, squares - row, at(left, row, 0), right, inputs.channels, upcoming, False
                        )
                        finish(tile, TILE_ROWS, UNCHANGED, (), (at(target, row, column),))
                        upcoming = at(upcoming, inputs.channels, 0)
                    column += width
            for ribbon in range(first, stop):
                for square in range(ribbons.squares):
                    row = (ribbon - first) * ribbons.squares + square
                    for channel in range(0, outputs.pitch, lanes):
                        source = with_pitch(at(sums, 0, row * outputs.pitch + channel), REACH * sums.pitch)
                        target = at(lines, 0, square * SIDE * outputs.pitch + channel)
                        transform_square(POINTS_TO_OUTPUTS, source, sums.pitch, target, outputs.pitch)
                image, own = divmod(ribbon, ribbons.each_image)
                count = min(SIDE, out_height - SIDE * own)
                move(outputs.mover, image, SIDE * own, count, lines, in_scratch(task.scratch, spare))

    return kernel


class Gradient(NamedTuple):
    inputs: Side
    deltas: Side
    ribbons: Ribbons
    blocks: Blocks  # each has (channels, filters) for every point, and then for the biases
    point_pitch: int  # in a block
    gradient: Matrix  # packed (depth, filters)
    ones: Matrix
    mask: Matrix  # (1, filters) of ones, padded with zeros


@op(Gradient)
def sum_blocks(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        inputs, deltas, ribbons = layer.inputs, layer.deltas, layer.ribbons
        for item in own_items(layer.blocks, task):
            work = work_of(layer.blocks, task, item)
            start = work.first * ribbons.each_image
            end = work.stop * ribbons.each_image
            for first in range(start, end, ribbons.in_a_group):
                stop = min(end, first + ribbons.in_a_group)
                of_inputs = to_points(inputs, ribbons, task, first, stop, INPUTS_TO_POINTS, REACH, lanes)
                of_deltas = to_points(deltas, ribbons, task, first, stop, DELTAS_TO_POINTS, SIDE, lanes)
                squares = (stop - first) * ribbons.squares
                opens = work.opens and first == start
                for point in range((POINTS + 1) * work.cut // work.cuts, (POINTS + 1) * (work.cut + 1) // work.cuts):
                    is_biases = point == POINTS
                    left = layer.ones if is_biases else with_pitch(at(of_inputs, point, 0), inputs.pitch)
                    right = with_pitch(at(of_deltas, BIAS_POINT if is_biases else point, 0), deltas.pitch)
                    sums = with_pitch(at(layer.blocks.sums, work.block, point * layer.point_pitch), deltas.pitch)
                    height = 1 if is_biases else inputs.channels
                    upcoming = with_pitch(at(of_deltas, point + 1, 0), lanes)
                    for row in range(0, height, TILE_ROWS):
                        column = 0
                        while column < deltas.channels:
                            width = panel_width(deltas.channels - column, lanes)
                            tile = zero_tile(real, width) if opens else load_tile(at(sums, row, column), width)
                            tile = add_transposed_product(
                                tile, height - row, at(left, 0, row), at(right, 0, column), squares, upcoming, False
                            )
                            finish(tile, TILE_ROWS, UNCHANGED, (), (at(sums, row, column),))
                            upcoming = at(upcoming, squares, 0)
                            column += width

    return kernel


@op(Gradient)
def add_blocks(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        if not task.slice.closes_batch:
            return
        channels = layer.inputs.channels
        pitch = layer.deltas.pitch
        count = block_count(layer.blocks.fewest_images, task.slice.batch_rows)
        totals = matrix(task.scratch, REACH * lanes, real)
        first, stop = own_part(task, channels)
        for channel in range(first, stop):
            for column in range(0, pitch, lanes):
                mask = load(layer.mask, 0, column)
                gradient = vector_column(layer.gradient, column // lanes, pitch // lanes, lanes)
                for point in range(POINTS):
                    total = total_at(layer.blocks, count, point * layer.point_pitch + channel * pitch + column)
                    store(totals, 0, point * lanes, total * mask)
                tap_step = channels * gradient.pitch
                taps = with_pitch(at(gradient, channel, 0), 3 * tap_step)
                transform_square(POINTS_TO_FILTERS, totals, lanes, taps, tap_step)
                if channel == 0:
                    store(
                        gradient, BIAS_ROW, 0, total_at(layer.blocks, count, POINTS * layer.point_pitch + column) * mask
                    )

    return kernel
