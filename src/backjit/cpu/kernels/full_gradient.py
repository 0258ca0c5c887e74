"""Steps that need the whole gradient first: add the penalties, measure the norm, and apply the rule.

The parameters are one flat array here. It is cut into blocks by its size alone, and the blocks' sums are added in
order, so threads change no bit.
"""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.tiles import finish_vector, state_matrices
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    add_times,
    apply,
    apply_pair,
    lane_sum,
    load,
    matrix,
    splat,
    splat_row,
    store,
)
from backjit.cpu.sizes import parts
from backjit.graph.descent import clip_factor, penalty
from backjit.graph.engines import LOSS, NETWORK_TOTALS
from backjit.optimizers import Rule

BLOCK = 2048
CLIP_NORM = 2
PENALTY, SQUARES = range(2)
PENALISE = Formula(penalty)
CLIP_FACTOR = Formula(clip_factor)


class FullGradient(NamedTuple):
    weights: Matrix  # (1, size), and the rest of the optimiser's state at steps of `state_stride`
    gradient: Matrix  # (1, size)
    penalised: Matrix  # (1, size): 1 for a weight that penalties apply to, else 0
    settings: Matrix  # (1, 3): l1, l2 and clip_norm
    sums: int  # float64 (blocks, 2): PENALTY and SQUARES
    state_stride: int
    start: int
    stop: int
    penalises: int
    clips: int
    l2_per_row: int
    loss_divisor: int


@helper
def own_blocks(task: Task, whole: FullGradient) -> range:
    """None until the batch's gradient is complete."""
    blocks = parts(whole.stop - whole.start, BLOCK) if task.slice.closes_batch else 0
    return range(blocks * task.share // task.shares, blocks * (task.share + 1) // task.shares)


@helper
def total_of(whole: FullGradient, column: int) -> float:
    sums = matrix(whole.sums, 2, np.float64)
    total = 0.0
    for block in range(parts(whole.stop - whole.start, BLOCK)):
        total += sums[block, column]
    return total


@op(FullGradient)
def measure(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        whole = arguments[0]
        sums = matrix(whole.sums, 2, np.float64)
        (l1, l2) = splat_row(whole.settings, 0, 2)
        if whole.l2_per_row:
            l2 = l2 / splat(real(task.slice.batch_rows))
        for block in own_blocks(task, whole):
            penalties = splat(real(0))
            squares = splat(real(0))
            start = whole.start + block * BLOCK
            for at in range(start, min(whole.stop, start + BLOCK), lanes):
                gradient = load(whole.gradient, 0, at)
                if whole.penalises:
                    value, slope = apply_pair(
                        PENALISE, load(whole.weights, 0, at) * load(whole.penalised, 0, at), l1, l2
                    )
                    penalties = penalties + value
                    gradient = gradient + slope
                    store(whole.gradient, 0, at, gradient)
                squares = add_times(squares, gradient, gradient)
            sums[block, PENALTY] = lane_sum(penalties)
            sums[block, SQUARES] = lane_sum(squares)

    return kernel


@op(FullGradient)
def tally(real: Real) -> Kernel:
    """Each of the batch's rows bears the penalty."""

    def kernel(arguments: Any, task: Task) -> None:
        if task.share == 0 and task.slice.closes_batch:
            matrix(task.job.results, NETWORK_TOTALS, np.float64)[task.slice.epoch, LOSS] += (
                total_of(arguments[0], PENALTY) * task.slice.targets * arguments[0].loss_divisor
            )

    return kernel


@op(FullGradient)
def step(real: Real, rule: Rule) -> Kernel:
    lanes, step_weights, states, coefficient_count = lanes_of(real), Formula(rule.formula), *rule[1:]

    def kernel(arguments: Any, task: Task) -> None:
        whole = arguments[0]
        factor = splat(real(1))
        if whole.clips and task.slice.closes_batch:
            factor = apply(CLIP_FACTOR, splat(real(total_of(whole, SQUARES))), splat(whole.settings[0, CLIP_NORM]))
        table = matrix(task.job.coefficients, coefficient_count, real)
        state = state_matrices(whole.weights, whole.state_stride, states)
        reads = (state, splat_row(table, task.slice.step, coefficient_count))
        for block in own_blocks(task, whole):
            start = whole.start + block * BLOCK
            for at in range(start, min(whole.stop, start + BLOCK), lanes):
                finish_vector(factor * load(whole.gradient, 0, at), at, step_weights, reads, state)

    return kernel
