"""The two backward products of `patches`, in strips that skip zeros.

After a max pool of 2 × 2, three quarters of a convolution's deltas are zero, and ReLU adds more.
"""

from typing import Any

from backjit.cpu.calls import Kernel, Real, Task, op, own_part
from backjit.cpu.kernels.convolution.blocks import block_count, own_items, total_at, work_of
from backjit.cpu.kernels.convolution.lines import fill
from backjit.cpu.kernels.convolution.patches import (
    Backward,
    Gradient,
    add_patches,
    end_backward,
    patches_and_ones,
    read_both,
    start_backward,
)
from backjit.cpu.kernels.skipping import part_of
from backjit.cpu.machine import STRIP_DEPTH, STRIP_VECTORS, lanes_of
from backjit.cpu.packing import BIAS_ROW, vector_column
from backjit.cpu.simd.strips import add_strips
from backjit.cpu.simd.vectors import at, in_scratch, load, splat, store, transpose, with_pitch
from backjit.cpu.sizes import parts


@op(Backward)
def backward(real: Real) -> Kernel:
    """A strip is part of one pixel's patch."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        patches = layer.patches
        target = in_scratch(task.scratch, patches.matrix)
        zeros = with_pitch(in_scratch(task.scratch, layer.spare), 0)
        all_vectors = parts(patches.runs * patches.run_length, lanes)
        groups = parts(all_vectors, STRIP_VECTORS)
        for image in range(task.first, task.stop):
            deltas = start_backward(layer, task, image, splat(real(0)), lanes)
            fill(zeros, 0, STRIP_VECTORS * lanes, splat(real(0)), lanes)
            for first in range(0, patches.pixels, patches.band):
                count = min(patches.band, patches.pixels - first)
                for group in range(groups):
                    vector, vectors = part_of(all_vectors, group, groups)
                    sums = at(target, 0, vector * lanes)
                    for top in range(0, layer.filters, STRIP_DEPTH):
                        shape = count, min(STRIP_DEPTH, layer.filters - top), vectors
                        right = at(layer.turned, top, vector * lanes)
                        add_strips(sums, sums if top else zeros, at(deltas, first, top), right, shape)
                add_patches(patches, task, first, count, lanes)
            end_backward(layer, task, image)

    return kernel


@op(Gradient)
def sum_blocks(real: Real) -> Kernel:
    """A strip is part of one filter's gradient, so the blocks are turned. A band has at most STRIP_DEPTH pixels."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        patches = layer.patches
        zeros = with_pitch(in_scratch(task.scratch, layer.spare), 0)
        turned = with_pitch(at(zeros, 0, STRIP_VECTORS * lanes), STRIP_DEPTH)
        all_vectors = parts(patches.runs * patches.run_length + 1, lanes)
        groups = parts(all_vectors, STRIP_VECTORS)
        fill(zeros, 0, STRIP_VECTORS * lanes, splat(real(0)), lanes)
        for item in own_items(layer.blocks, task):
            work = work_of(layer.blocks, task, item)
            top, filters = part_of(layer.filters, work.cut, work.cuts)
            block = at(with_pitch(at(layer.blocks.sums, work.block, 0), layer.block_pitch), top, 0)
            for image in range(work.first, work.stop):
                deltas = read_both(layer, task, image)
                for first in range(0, patches.pixels, patches.band):
                    count = min(patches.band, patches.pixels - first)
                    right = patches_and_ones(patches, task, first, count, lanes)
                    for pixel in range(0, count, lanes):
                        for unit in range(0, filters, lanes):
                            transpose(at(deltas, first + pixel, top + unit), at(turned, unit, pixel))
                    opens = work.opens and image == work.first and first == 0
                    for group in range(groups):
                        vector, vectors = part_of(all_vectors, group, groups)
                        sums = at(block, 0, vector * lanes)
                        shape = filters, count, vectors
                        add_strips(sums, zeros if opens else sums, turned, at(right, 0, vector * lanes), shape)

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
        square = with_pitch(in_scratch(task.scratch, layer.spare), lanes)
        turned = at(square, lanes, 0)
        vectors = parts(layer.filters, lanes)
        first, stop = own_part(task, parts(depth + 1, lanes))
        for top in range(first * lanes, stop * lanes, lanes):
            for vector in range(vectors):
                for lane in range(lanes):  # no strip writes the rows past the last filter, so they are zeros
                    store(
                        square,
                        lane,
                        0,
                        total_at(layer.blocks, count, (vector * lanes + lane) * layer.block_pitch + top),
                    )
                transpose(square, turned)
                gradient = vector_column(layer.gradient, vector, vectors, lanes)
                for row in range(top, min(top + lanes, depth + 1)):
                    store(gradient, row if row < depth else BIAS_ROW, 0, load(turned, row - top, 0))

    return kernel
