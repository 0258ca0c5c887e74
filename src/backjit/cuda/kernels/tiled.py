"""A matrix product in tiles of shared memory and registers, with its epilogue fused.

Where a product has too few tiles to fill the card, its depth is cut into parts too. A second kernel adds their sums in
order, and runs the epilogue.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, from_dtype

from backjit.cuda.jit import ALIGNED, helper, kernel
from backjit.cuda.kernels.dense import BACKWARD, UPDATE
from backjit.cuda.kernels.operands import FILL, OFFSET, PART_FIELDS, Operands, Side, X, Y
from backjit.cuda.kernels.stage import Parameters, Stage, slice_of
from backjit.cuda.primitives import matrix_unit, raw, shifted, vector_reader
from backjit.cuda.tuning import Tile

PADDING = 4
"""Rows of shared memory are this much longer than a tile, to spread a column over the banks."""


class Split(NamedTuple):
    parts: int
    sums: Any  # (parts, rows, columns), if there are several


class Stager(NamedTuple):
    locate: Any
    fetch: Any
    put: Any
    each: int  # the numbers that a thread moves


def _stager(real: Any, side: Side, width: int, depth: int, threads: int, along_depth: bool) -> Stager:
    """Move a (depth, width) piece of one side from global memory to registers, and on to shared memory.

    Neighbouring threads take neighbouring numbers, whichever way the side lies. Past the depth, the right side's piece
    is zero. Past the last line a piece repeats it, and nobody keeps those sums.
    """
    each = width * depth // threads
    line_of = side.line
    term_of = side.term
    limits_of = side.limits

    @helper
    def place(thread: int, turn: int) -> tuple[int, int]:
        number = thread + turn * threads
        return (number % depth, number // depth) if along_depth else (number // width, number % width)

    @helper
    def locate(lines: Any, stage: Stage, geometry: Any, thread: int, first: int, stop: int) -> None:
        for turn in range(each):
            line = line_of(stage, geometry, min(first + place(thread, turn)[1], stop - 1))
            lines[turn, OFFSET], lines[turn, Y], lines[turn, X], lines[turn, FILL] = line

    @helper
    def fetch(held: Any, start: Any, lines: Any, stage: Stage, geometry: Any, thread: int, terms: Any) -> None:
        """`terms` are the piece's first, and the end of the depth."""
        height, breadth = limits_of(geometry)
        for turn in range(each):
            k = np.int32(terms[0] + place(thread, turn)[0])
            term = term_of(stage, geometry, k)
            y = np.uint32(np.int32(lines[turn, Y] + term[Y]))  # a negative one is now too large
            x = np.uint32(np.int32(lines[turn, X] + term[X]))
            held[turn] = real(np.int32(lines[turn, FILL] + term[FILL]))
            if (k < terms[1]) & (y < np.uint32(height)) & (x < np.uint32(breadth)):
                held[turn] = start[np.int32(lines[turn, OFFSET] + term[OFFSET])]

    @helper
    def put(held: Any, piece: Any, thread: int) -> None:
        for turn in range(each):
            k, across = place(thread, turn)
            piece[k * (width + PADDING) + across] = held[turn]

    return Stager(locate, fetch, put, each)


def _accumulator(tile: Tile, precision: str | None) -> Any:
    """Add the product of two pieces to a thread's sums, which start at `top` and `left` of the block's tile."""
    down, across = tile.sums
    depth = tile.depth
    left_pitch, right_pitch = (size + PADDING for size in tile.size)
    read_lefts = vector_reader(down)
    read_rights = vector_reader(across)

    @helper
    def plainly(sums: Any, lefts: Any, rights: Any, top: int, left: int, lane: int) -> None:
        k = 0
        while k < depth:
            column = read_lefts(lefts, k * left_pitch + top)
            row = read_rights(rights, k * right_pitch + left)
            for i in range(down):
                for j in range(across):
                    sums[i, j] += column[i] * row[j]
            k += 1

    if precision is None:
        return plainly
    multiply = matrix_unit(precision)

    @helper
    def fragment(piece: Any, pitch: int, k: int, column: int) -> Any:
        at = k * pitch + column
        return piece[at], piece[at + 4 * pitch], piece[at + 8 * pitch], piece[at + 12 * pitch]

    @helper
    def on_tensor_cores(sums: Any, lefts: Any, rights: Any, top: int, left: int, lane: int) -> None:
        """The unit's rows and columns are renamed, so that a thread ends with the same sums as in `plainly`."""
        g = lane // 4
        t = lane % 4
        supplies = left + (g // 2 - t) * across + g % 2
        for sixteen in range(depth // 16):
            k = 16 * sixteen + t
            for pair_down in range(down // 2):
                for pair_across in range(across // 2):
                    i = 2 * pair_down
                    j = 2 * pair_across
                    before = sums[i, j], sums[i, j + 1], sums[i + 1, j], sums[i + 1, j + 1]
                    upper = fragment(lefts, left_pitch, k, top + i)
                    lower = fragment(lefts, left_pitch, k, top + i + 1)
                    after = multiply(before, upper, lower, fragment(rights, right_pitch, k, supplies + j))
                    sums[i, j], sums[i, j + 1], sums[i + 1, j], sums[i + 1, j + 1] = after

    return on_tensor_cores


def shared_numbers(tile: Tile) -> int:
    """Shared memory holds the two pieces, and at the end the finished tile in their place."""
    height, width = tile.size
    return max(tile.depth * (height + width + 2 * PADDING), height * (width + 1))


@kernel
def multiply(
    real: Any, operands: Callable[..., Operands], kind: int, formula: Any, tile: Tile, precision: str | None
) -> Any:
    """One of a layer's products. The next pieces are fetched while these are multiplied."""
    height, width = tile.size
    down, across = tile.sums
    depth = tile.depth
    threads = tile.threads
    lanes_down, lanes_across = tile.lanes
    warps_across = tile.warps[1]
    numba_real = from_dtype(real)
    size, left_side, right_side, finish = operands(kind, formula)
    left_start = left_side.start
    right_start = right_side.start
    locate_left, fetch_left, put_left, left_each = _stager(real, left_side, height, depth, threads, kind != UPDATE)
    locate_right, fetch_right, put_right, right_each = _stager(
        real, right_side, width, depth, threads, kind == BACKWARD
    )
    accumulate = _accumulator(tile, precision)

    def multiply_tiles(stage: Stage, parameters: Parameters, geometry: Any, split: Split) -> None:
        shared = raw(cuda.shared.array(0, numba_real, ALIGNED))
        rights = shifted(shared, depth * (height + PADDING))
        left_lines = cuda.local.array((left_each, PART_FIELDS), np.int32)
        right_lines = cuda.local.array((right_each, PART_FIELDS), np.int32)
        held_left = cuda.local.array(left_each, numba_real)
        held_right = cuda.local.array(right_each, numba_real)
        sums = cuda.local.array((down, across), numba_real)
        batch = slice_of(stage)
        rows, columns, whole_depth = size(stage, geometry, batch.rows)
        block, part = divmod(np.uint32(cuda.blockIdx.x), np.uint32(split.parts))
        block_down, block_across = divmod(block, np.uint32((columns + width - 1) // width))
        first_row = np.int64(block_down) * height
        first_column = np.int64(block_across) * width
        if first_row >= rows:  # a short slice
            return
        part_depth = np.int64(np.uint32(whole_depth // depth) // np.uint32(split.parts) + 1) * depth
        k = np.int32(min(whole_depth, np.int64(part) * part_depth))
        stop = np.int32(min(whole_depth, k + part_depth))
        thread = cuda.threadIdx.x & (threads - 1)  # this tells the compiler its range
        warp = thread // (lanes_down * lanes_across)
        lane = thread % (lanes_down * lanes_across)
        top = (warp // warps_across * lanes_down + lane // lanes_across) * down
        left = (warp % warps_across * lanes_across + lane % lanes_across) * across
        for i in range(down):
            for j in range(across):
                sums[i, j] = real(0)
        locate_left(left_lines, stage, geometry, thread, first_row, rows)
        locate_right(right_lines, stage, geometry, thread, first_column, columns)
        left_numbers = left_start(stage, parameters)
        right_numbers = right_start(stage, parameters)

        fetch_left(held_left, left_numbers, left_lines, stage, geometry, thread, (k, stop))
        fetch_right(held_right, right_numbers, right_lines, stage, geometry, thread, (k, stop))
        while k < stop:
            put_left(held_left, shared, thread)
            put_right(held_right, rights, thread)
            cuda.syncthreads()
            k = np.int32(k + depth)
            fetch_left(held_left, left_numbers, left_lines, stage, geometry, thread, (k, stop))
            fetch_right(held_right, right_numbers, right_lines, stage, geometry, thread, (k, stop))
            accumulate(sums, shared, rights, top, left, lane)
            cuda.syncthreads()

        # The sums change hands in shared memory, so that a warp's reads and writes of global memory are contiguous.
        for i in range(down):
            for j in range(across):
                shared[(top + i) * (width + 1) + left + j] = sums[i, j]
        cuda.syncthreads()
        for turn in range(down * across):
            i = (thread + turn * threads) // width
            j = (thread + turn * threads) % width
            row = first_row + i
            column = first_column + j
            if row < rows and column < columns:
                total = shared[i * (width + 1) + j]
                if split.parts == 1:
                    finish(stage, parameters, geometry, batch, row, column, total)
                else:
                    raw(split.sums)[(np.int64(part) * rows + row) * columns + column] = total

    return multiply_tiles, threads


@kernel
def add_parts(real: Any, operands: Callable[..., Operands], kind: int, formula: Any, threads: int) -> Any:
    size, _, _, finish = operands(kind, formula)

    def add_in_order(stage: Stage, parameters: Parameters, geometry: Any, split: Split) -> None:
        batch = slice_of(stage)
        rows, columns, _ = size(stage, geometry, batch.rows)
        for element in range(cuda.grid(1), rows * columns, cuda.gridsize(1)):
            total = real(0)
            for part in range(split.parts):
                total += raw(split.sums)[part * rows * columns + element]
            finish(stage, parameters, geometry, batch, element // columns, element % columns, total)

    return add_in_order, threads
