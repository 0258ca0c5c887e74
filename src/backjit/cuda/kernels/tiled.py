"""A larger network's step as a chain of launches, which a graph replays: gather, products, loss and predictions.

A launch's arguments never change, so the slice comes from a cursor on the card. The first kernel of a step reads
NEXT and sets NOW; the others read NOW, and one of them sets NEXT. No kernel reads what it writes.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, from_dtype

from backjit.activations import sigmoid
from backjit.cuda.jit import ALIGNED, helper, kernel
from backjit.cuda.kernels.dense import (
    BACKWARD,
    FORWARD,
    UPDATE,
    Addresses,
    comparer,
    finish_backward,
    finish_forward,
    normaliser,
    product_of,
    put_value,
    rule_applier,
    slice_at,
)
from backjit.cuda.kernels.rows import Job, Source, reader
from backjit.cuda.primitives import lift, matrix_unit, raw
from backjit.cuda.tuning import Tile
from backjit.layers.windows import Window
from backjit.losses import Link, Loss
from backjit.optimizers import Rule

NEXT, NOW = range(2)
PADDING = 4
"""Rows of shared memory are this much longer than a tile, to spread a column over the banks."""


class Stage(NamedTuple):
    """What every kernel of a step is given."""

    layer: Addresses
    buffers: Any
    slices: Any
    cursor: Any
    window: Window
    parts: int = 1  # that a product's depth is cut into
    partial: int = 0  # the place in the buffers for their sums


class Parameters(NamedTuple):
    optimizer_state: Any  # (states, state_stride)
    state_stride: int
    gradient: Any  # like the weights; touched only by a batch of several slices, or if products do not apply the rule
    coefficients: Any
    applies: int  # whether a product applies the rule; else it leaves the gradient whole


@kernel
def gather(source: Source, threads: int) -> Any:
    read = reader(source)

    def gather_rows(stage: Stage, job: Job) -> None:
        layer = stage.layer
        batch = slice_at(stage.slices, stage.cursor[NEXT])
        if cuda.grid(1) == 0:
            stage.cursor[NOW] = stage.cursor[NEXT]
        for element in range(cuda.grid(1), batch.rows * layer.inputs, cuda.gridsize(1)):
            row = element // layer.inputs
            column = element % layer.inputs
            value = read(job, job.order[batch.start + row], column, layer.inputs)
            put_value(raw(stage.buffers), layer.values, layer.input_pitch, layer.inputs, row, column, value)

    return gather_rows, threads


class Operands(NamedTuple):
    """A product, as the functions that `multiply` compiles in. A side is read at (depth, row or column)."""

    size: Any  # (stage, the slice's rows) -> rows, columns, depth
    left: Any
    right: Any
    finish: Any


def dense_operands(real: Any, kind: int, formula: Any) -> Operands:
    @helper
    def left(stage: Stage, _: Parameters, k: int, i: int) -> Any:
        at, down, deep = product_of(kind, stage.layer, 0).left
        return raw(stage.buffers)[at + i * down + k * deep]

    @helper
    def right(stage: Stage, parameters: Parameters, k: int, j: int) -> Any:
        at, deep, across = product_of(kind, stage.layer, 0).right
        return raw(stage.buffers if kind == UPDATE else parameters.optimizer_state)[at + k * deep + j * across]

    @helper
    def size(stage: Stage, rows: int) -> tuple[int, int, int]:
        product = product_of(kind, stage.layer, rows)
        return product.rows, product.columns, product.depth

    return Operands(size, left, right, _epilogue(kind, formula))


def _epilogue(kind: int, formula: Any) -> Any:
    if kind == FORWARD:
        activate = lift(formula, 2)
        return helper(
            lambda stage, _, batch, i, j, part, total: finish_forward(
                raw(stage.buffers), stage.layer, i, j, activate(total)
            )
        )
    if kind == BACKWARD:
        return helper(
            lambda stage, _, batch, i, j, part, total: finish_backward(raw(stage.buffers), stage.layer, i, j, total)
        )
    coefficients_at, step_weight = rule_applier(formula)

    @helper
    def finish_update(stage: Stage, parameters: Parameters, batch: Any, i: int, j: int, part: int, total: Any) -> None:
        at = stage.layer.weights + i * stage.layer.weight_pitch + j
        gradient = total if batch.opens else total + parameters.gradient[at]
        if batch.closes and parameters.applies:
            coefficients = coefficients_at(parameters.coefficients, batch.step)
            step_weight(
                raw(parameters.optimizer_state),
                raw(parameters.optimizer_state),
                at,
                parameters.state_stride,
                gradient,
                coefficients,
            )
        else:
            parameters.gradient[at] = gradient

    return finish_update


def _stager(real: Any, read: Any, width: int, depth: int, threads: int, along_depth: bool) -> tuple[Any, Any, int]:
    """Move a (depth, width) piece of one side from global memory to registers, and on to shared memory.

    Neighbouring threads take neighbouring numbers, whichever way the side lies. Past an edge the piece is zero.
    """
    each = width * depth // threads

    @helper
    def place(thread: int, turn: int) -> tuple[int, int]:
        number = thread + turn * threads
        return (number % depth, number // depth) if along_depth else (number // width, number % width)

    @helper
    def fetch(held: Any, stage: Stage, parameters: Parameters, thread: int, first: Any, stop: Any) -> None:
        """`first` and `stop` are pairs of (depth, row or column)."""
        for turn in range(each):
            k, across = place(thread, turn)
            k = first[0] + k
            across = first[1] + across
            held[turn] = read(stage, parameters, k, across) if k < stop[0] and across < stop[1] else real(0)

    @helper
    def put(held: Any, piece: Any, thread: int) -> None:
        for turn in range(each):
            k, across = place(thread, turn)
            piece[k * (width + PADDING) + across] = held[turn]

    return fetch, put, each


def _accumulator(tile: Tile, precision: str | None) -> Any:
    """Add the product of two pieces to a thread's sums, which start at `top` and `left` of the block's tile."""
    down, across = tile.sums
    depth = tile.depth
    left_pitch, right_pitch = (size + PADDING for size in tile.size)

    @helper
    def plainly(sums: Any, lefts: Any, rights: Any, top: int, left: int, lane: int) -> None:
        k = 0
        while k < depth:
            for i in range(down):
                for j in range(across):
                    sums[i, j] += lefts[k * left_pitch + top + i] * rights[k * right_pitch + left + j]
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


def shared_places(tile: Tile) -> tuple[int, ...]:
    """Where the left piece, the right piece and the finished tile each end in shared memory."""
    height, width = tile.size
    return tuple(accumulate([tile.depth * (height + PADDING), tile.depth * (width + PADDING), height * (width + 1)]))


@kernel
def multiply(
    real: Any,
    operands: Callable[..., Operands],
    kind: int,
    formula: Callable[..., Any] | Rule | None,
    tile: Tile,
    precision: str | None,
) -> Any:
    """One of a layer's products, with its epilogue fused. The next pieces are fetched while these are multiplied."""
    height, width = tile.size
    down, across = tile.sums
    depth = tile.depth
    threads = tile.threads
    lanes_down, lanes_across = tile.lanes
    warps_across = tile.warps[1]
    numba_real = from_dtype(real)
    size, read_left, read_right, finish = operands(real, kind, formula)
    fetch_left, put_left, left_each = _stager(real, read_left, height, depth, threads, kind != UPDATE)
    fetch_right, put_right, right_each = _stager(real, read_right, width, depth, threads, kind == BACKWARD)
    accumulate = _accumulator(tile, precision)
    rights_at, totals_at, _ = shared_places(tile)

    def multiply_tiles(stage: Stage, parameters: Parameters) -> None:
        shared = cuda.shared.array(0, numba_real, ALIGNED)
        lefts = raw(shared)
        rights = raw(shared[rights_at:])
        totals = raw(shared[totals_at:])
        held_left = cuda.local.array(left_each, numba_real)
        held_right = cuda.local.array(right_each, numba_real)
        sums = cuda.local.array((down, across), numba_real)
        batch = slice_at(stage.slices, stage.cursor[NOW])
        rows, columns, whole_depth = size(stage, batch.rows)
        blocks_across = (columns + width - 1) // width
        block = cuda.blockIdx.x // stage.parts
        part = cuda.blockIdx.x % stage.parts
        first_row = block // blocks_across * height
        first_column = block % blocks_across * width
        if first_row >= rows:  # a short slice
            return
        start = whole_depth * part // stage.parts
        stop = whole_depth * (part + 1) // stage.parts
        thread = cuda.threadIdx.x & (threads - 1)  # this tells the compiler its range
        warp = thread // (lanes_down * lanes_across)
        lane = thread % (lanes_down * lanes_across)
        top = (warp // warps_across * lanes_down + lane // lanes_across) * down
        left = (warp % warps_across * lanes_across + lane % lanes_across) * across
        for i in range(down):
            for j in range(across):
                sums[i, j] = real(0)

        for k in range(start, stop + depth, depth):
            if k < stop:
                fetch_left(held_left, stage, parameters, thread, (k, first_row), (stop, rows))
                fetch_right(held_right, stage, parameters, thread, (k, first_column), (stop, columns))
            if k > start:
                accumulate(sums, lefts, rights, top, left, lane)
                cuda.syncthreads()
            if k < stop:
                put_left(held_left, lefts, thread)
                put_right(held_right, rights, thread)
                cuda.syncthreads()

        # The sums change hands in shared memory, so that a warp's reads and writes of global memory are contiguous.
        for i in range(down):
            for j in range(across):
                totals[(top + i) * (width + 1) + left + j] = sums[i, j]
        cuda.syncthreads()
        for turn in range(down * across):
            i = (thread + turn * threads) // width
            j = (thread + turn * threads) % width
            if first_row + i < rows and first_column + j < columns:
                finish(stage, parameters, batch, first_row + i, first_column + j, part, totals[i * (width + 1) + j])

    return multiply_tiles, threads


@kernel
def compare(source: Source, loss: Loss, labelled: bool, threads: int) -> Any:
    compare_row = comparer(source.real, loss, labelled)

    def compare_rows(stage: Stage, job: Job, losses: Any) -> None:
        batch = slice_at(stage.slices, stage.cursor[NOW])
        row = cuda.grid(1)
        if row == 0:
            stage.cursor[NEXT] = stage.cursor[NOW] + 1
        if row < batch.rows:
            source_row = job.order[batch.start + row]
            losses[batch.start + row] = compare_row(
                job, raw(stage.buffers), stage.layer, row, source_row, batch.batch_rows
            )

    return compare_rows, threads


@kernel
def write_predictions(real: Any, kind: str, link: Link, threads: int) -> Any:
    """As the CPU's `kernels.outputs`, for the slice's rows only. The "best" class is written as a float."""
    limits = np.finfo(real)
    softmax_shifts = normaliser(real)
    squash = lift(sigmoid, 2)
    exp = lift(lambda xp, x: (xp.exp(x),), 1)
    largest = limits.max
    smallest = limits.tiny
    best = kind == "best"
    values = kind == "values"
    softmax = link == "softmax" and kind == "probabilities"

    def write_outputs(stage: Stage, alarm: Any, results: Any) -> None:
        layer = stage.layer
        buffers = stage.buffers
        row = cuda.grid(1)
        if row == 0:
            stage.cursor[NEXT] = stage.cursor[NOW] + 1
        if row >= slice_at(stage.slices, stage.cursor[NOW]).rows:
            return
        scores = layer.outputs + row * layer.output_pitch
        winner = 0
        top, log_total = softmax_shifts(buffers, scores, layer.units) if softmax else (real(0), real(0))
        for output in range(layer.units):
            score = buffers[scores + output]
            if not abs(score) <= largest:
                alarm[0] = 1
            if best:
                winner = output if score > buffers[scores + winner] else winner
            elif values:
                results[row * layer.units + output] = score
            else:
                pair = 1 if layer.units == 1 else 0
                for side in range(1 + pair):
                    signed = -score if pair > side else score
                    probability = exp(signed - top - log_total)[0] if softmax else squash(signed)[0]
                    results[row * (layer.units + pair) + output + side] = (
                        smallest if probability < smallest else probability
                    )
        if best:
            results[row] = winner

    return write_outputs, threads
