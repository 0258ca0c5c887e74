"""A convolution as a dense layer's products, on a matrix that has a row for the patch under each output pixel.

That matrix is made for one band of pixels at a time, so it stays in the cache. With `bfloat16`, each product first
rounds its operands.
"""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Callee, Kernel, Real, Task, op, own_part
from backjit.cpu.jit import helper
from backjit.cpu.kernels.convolution.blocks import Blocks, block_count, own_items, total_at, work_of
from backjit.cpu.kernels.convolution.lines import fill, move
from backjit.cpu.kernels.dense import UNCHANGED
from backjit.cpu.machine import TILE_ROWS, lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_width, transpose_panel, vector_column
from backjit.cpu.simd.bfloat16 import pair_columns, pair_rows
from backjit.cpu.simd.tiles import add_product, add_transposed_product, finish, load_tile, zero_tile
from backjit.cpu.simd.vectors import Matrix, at, in_scratch, load, pointer, splat, store, with_pitch
from backjit.cpu.sizes import parts


class Patches(NamedTuple):
    """Where the patches lie in a copy of the padded image. Each is some runs of numbers. Matrices are in scratch."""

    padded: Matrix  # (lines, line)
    lines: int
    top: int  # the lines of zeros that come first
    corners: int  # int64 (pixels): where each patch starts
    pixels: int
    run_starts: int  # int64 (runs): from the corner
    runs: int
    run_length: int
    matrix: Matrix  # (band, depth + 1)
    band: int


@helper
def copy_patches(patches: Patches, task: Task, first: int, count: int, lanes: int) -> Any:
    """A run's last vector reaches into the next run, which is written after it."""
    padded = in_scratch(task.scratch, patches.padded)
    target = in_scratch(task.scratch, patches.matrix)
    corners = pointer(patches.corners + 8 * first, np.int64)
    for run in range(patches.runs):
        source = at(padded, 0, pointer(patches.run_starts, np.int64)[run])
        for place in range(0, patches.run_length, lanes):
            for pixel in range(count):
                store(target, pixel, run * patches.run_length + place, load(source, 0, corners[pixel] + place))
    return target


class Forward(NamedTuple):
    read_inputs: Callee
    write_outputs: Callee
    patches: Patches
    weights: Matrix  # packed (depth, filters)
    paired_weights: Matrix  # for bfloat16
    filters: int
    out_height: int
    sums: Matrix  # in scratch, as are the rest: (pixels, filters)
    spare: Matrix


@op(Forward)
def pair_weights(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        depth = layer.patches.runs * layer.patches.run_length
        first, stop = own_part(task, parts(depth, 2))
        column = 0
        while column < layer.filters:
            width = panel_width(layer.filters - column, lanes)
            source = at(panel(layer.weights, column, width), 2 * first, 0)
            target = at(panel(layer.paired_weights, column, width), first, 0)
            pair_rows(source, min(depth, 2 * stop) - 2 * first, width, target, real, lanes)
            column += width

    return kernel


@op(Forward)
def forward(real: Real, bfloat16: bool) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        patches = layer.patches
        depth = patches.runs * patches.run_length
        sums = in_scratch(task.scratch, layer.sums)
        spare = in_scratch(task.scratch, layer.spare)
        for image in range(task.first, task.stop):
            move(layer.read_inputs, image, -patches.top, patches.lines, in_scratch(task.scratch, patches.padded), spare)
            for first in range(0, patches.pixels, patches.band):
                count = min(patches.band, patches.pixels - first)
                left = copy_patches(patches, task, first, count, lanes)
                if bfloat16:
                    left = pair_columns(left, count, depth, spare, lanes)
                column = 0
                while column < layer.filters:
                    width = panel_width(layer.filters - column, lanes)
                    weights = panel(layer.weights, column, width)
                    biases = with_pitch(at(weights, BIAS_ROW, 0), 0)
                    right = panel(layer.paired_weights, column, width) if bfloat16 else weights
                    steps = parts(depth, 2) if bfloat16 else depth
                    for row in range(0, count, TILE_ROWS):
                        tile = load_tile(biases, width)
                        tile = add_product(tile, TILE_ROWS, at(left, row, 0), right, steps, biases, bfloat16)
                        finish(tile, TILE_ROWS, UNCHANGED, (), (at(sums, first + row, column),))
                    column += width
            by_lines = with_pitch(sums, patches.pixels // layer.out_height * sums.pitch)
            move(layer.write_outputs, image, 0, layer.out_height, by_lines, spare)

    return kernel


class Turn(NamedTuple):
    weights: Matrix  # packed (depth, filters)
    turned: Matrix  # (filters, depth)
    depth: int
    filters: int


@op(Turn)
def turn_weights(real: Real, bfloat16: bool) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        first, stop = own_part(task, parts(layer.depth, lanes))
        width = (stop - first) * lanes
        own = at(layer.turned, 0, first * lanes)
        transpose_panel(layer.weights, layer.filters, first * lanes, width, own, lanes)
        if bfloat16:
            pair_rows(own, layer.filters, width, own, real, lanes)

    return kernel


class Backward(NamedTuple):
    read_deltas: Callee
    multiply_deltas: Callee
    patches: Patches  # each run is one pixel, which has whole vectors in `padded`
    turned: Matrix  # (filters, depth)
    filters: int
    out_height: int
    height: int
    inside: int  # where the image starts in `padded`
    deltas: Matrix  # in scratch, as is the next: (pixels, filters)
    spare: Matrix


@helper
def start_backward(layer: Backward, task: Task, image: int, zero: Any, lanes: int) -> Any:
    """Clear the padded image, and return the deltas."""
    patches = layer.patches
    deltas = in_scratch(task.scratch, layer.deltas)
    by_lines = with_pitch(deltas, patches.pixels // layer.out_height * deltas.pitch)
    move(layer.read_deltas, image, 0, layer.out_height, by_lines, deltas)
    fill(in_scratch(task.scratch, patches.padded), 0, patches.lines * patches.padded.pitch, zero, lanes)
    return deltas


@helper
def add_patches(patches: Patches, task: Task, first: int, count: int, lanes: int) -> None:
    """The reverse of `copy_patches`."""
    source = in_scratch(task.scratch, patches.matrix)
    corners = pointer(patches.corners + 8 * first, np.int64)
    for run in range(patches.runs):
        target = at(in_scratch(task.scratch, patches.padded), 0, pointer(patches.run_starts, np.int64)[run])
        for pixel in range(count):
            place = 0
            while place < patches.run_length:
                own = load(source, pixel, run * patches.run_length + place)
                store(target, 0, corners[pixel] + place, load(target, 0, corners[pixel] + place) + own)
                place += lanes


@helper
def end_backward(layer: Backward, task: Task, image: int) -> None:
    inside = at(in_scratch(task.scratch, layer.patches.padded), 0, layer.inside)
    move(layer.multiply_deltas, image, 0, layer.height, inside, in_scratch(task.scratch, layer.spare))


@op(Backward)
def backward(real: Real, bfloat16: bool) -> Kernel:
    """deltas @ weights.T is the gradient in each patch, and each pixel adds up its part of those that cover it."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        patches = layer.patches
        depth = patches.runs * patches.run_length
        target = in_scratch(task.scratch, patches.matrix)
        steps = parts(layer.filters, 2) if bfloat16 else layer.filters
        for image in range(task.first, task.stop):
            deltas = start_backward(layer, task, image, splat(real(0)), lanes)
            for first in range(0, patches.pixels, patches.band):
                count = min(patches.band, patches.pixels - first)
                left = at(deltas, first, 0)
                if bfloat16:
                    left = pair_columns(left, count, layer.filters, in_scratch(task.scratch, layer.spare), lanes)
                column = 0
                while column < depth:
                    width = panel_width(depth - column, lanes)
                    right = at(layer.turned, 0, column)
                    upcoming = at(right, 0, width)
                    for row in range(0, count, TILE_ROWS):
                        tile = zero_tile(real, width)
                        tile = add_product(tile, TILE_ROWS, at(left, row, 0), right, steps, upcoming, bfloat16)
                        finish(tile, TILE_ROWS, UNCHANGED, (), (at(target, row, column),))
                    column += width
                add_patches(patches, task, first, count, lanes)
            end_backward(layer, task, image)

    return kernel


class Gradient(NamedTuple):
    read_inputs: Callee
    read_deltas: Callee
    patches: Patches
    blocks: Blocks  # each is (depth + 1, filters), with the biases' last
    block_pitch: int
    gradient: Matrix  # packed (depth, filters)
    mask: Matrix  # (1, filters) of ones, padded with zeros
    filters: int
    out_height: int
    deltas: Matrix  # in scratch, as is the next: (pixels, filters)
    spare: Matrix


@helper
def read_both(layer: Gradient, task: Task, image: int) -> Any:
    """Copy an image's inputs and deltas, and return the deltas."""
    patches = layer.patches
    deltas = in_scratch(task.scratch, layer.deltas)
    by_lines = with_pitch(deltas, patches.pixels // layer.out_height * deltas.pitch)
    move(layer.read_inputs, image, -patches.top, patches.lines, in_scratch(task.scratch, patches.padded), deltas)
    move(layer.read_deltas, image, 0, layer.out_height, by_lines, deltas)
    return deltas


@helper
def patches_and_ones(patches: Patches, task: Task, first: int, count: int, lanes: int) -> Any:
    """A bias is the weight of a constant 1."""
    target = copy_patches(patches, task, first, count, lanes)
    for pixel in range(count):
        target[pixel, patches.runs * patches.run_length] = 1
    return target


@op(Gradient)
def sum_blocks(real: Real, bfloat16: bool) -> Kernel:
    """Each block's patches.T @ deltas."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        patches = layer.patches
        height = patches.runs * patches.run_length + 1
        tiles = parts(height, TILE_ROWS)
        for item in own_items(layer.blocks, task):
            work = work_of(layer.blocks, task, item)
            sums = with_pitch(at(layer.blocks.sums, work.block, 0), layer.block_pitch)
            for image in range(work.first, work.stop):
                deltas = read_both(layer, task, image)
                for first in range(0, patches.pixels, patches.band):
                    count = min(patches.band, patches.pixels - first)
                    left = patches_and_ones(patches, task, first, count, lanes)
                    right = at(deltas, first, 0)
                    if bfloat16:
                        paired = with_pitch(in_scratch(task.scratch, layer.spare), layer.block_pitch)
                        left = pair_rows(left, count, height, left, real, lanes)
                        right = pair_rows(right, count, layer.filters, paired, real, lanes)
                        count = parts(count, 2)
                    opens = work.opens and image == work.first and first == 0
                    column = 0
                    while column < layer.filters:
                        width = panel_width(layer.filters - column, lanes)
                        for number in range(tiles * work.cut // work.cuts, tiles * (work.cut + 1) // work.cuts):
                            row = number * TILE_ROWS
                            tile = zero_tile(real, width) if opens else load_tile(at(sums, row, column), width)
                            upcoming = at(left, 0, row + 4 * TILE_ROWS)
                            tile = add_transposed_product(
                                tile, height - row, at(left, 0, row), at(right, 0, column), count, upcoming, bfloat16
                            )
                            finish(tile, TILE_ROWS, UNCHANGED, (), (at(sums, row, column),))
                        column += width

    return kernel


@op(Gradient)
def add_blocks(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        if not task.slice.closes_batch:
            return
        depth = layer.patches.runs * layer.patches.run_length
        count = block_count(layer.blocks.fewest_images, task.slice.batch_rows)
        vectors = parts(layer.filters, lanes)
        first, stop = own_part(task, depth + 1)
        for row in range(first, stop):
            for vector in range(vectors):
                total = total_at(layer.blocks, count, row * layer.block_pitch + vector * lanes)
                gradient = vector_column(layer.gradient, vector, vectors, lanes)
                store(gradient, row if row < depth else BIAS_ROW, 0, total * load(layer.mask, 0, vector * lanes))

    return kernel
