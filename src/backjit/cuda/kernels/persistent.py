"""A small network's whole mini-batch loop in one block, thousands of steps a launch. A grid holds independent nets.

Values and deltas never leave shared memory. Nor do the weights, or the rest of the optimiser's state if that fits too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, from_dtype

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import (
    BACKWARD,
    FORWARD,
    UPDATE,
    Addresses,
    activator,
    addresses_at,
    finish_backward,
    finish_forward,
    product_of,
    put_value,
    slice_at,
)
from backjit.cuda.kernels.rows import Inputs, Job, Source, reader
from backjit.cuda.kernels.rules import rule_applier
from backjit.cuda.kernels.scores import comparer, put_marks
from backjit.cuda.primitives import raw
from backjit.losses import Loss
from backjit.optimizers import Rule

DOWN = 4
ACROSS = 2
"""A thread's sums. Threads that are side by side take columns that are, so that shared memory has no conflicts."""
LINES = DOWN + ACROSS
TERMS = 8
"""A thread adds this many terms of its sums at a time, so that they share the work of moving on."""


class Nets(NamedTuple):
    """Nets of one shape. Each has its own part of every array but the tables."""

    layers: Any
    activations: Any  # each layer's, as a number among the kernel's
    slices: Any
    optimizer_state: Any  # (nets, states, state_stride)
    state_stride: int
    coefficients: Any  # (nets, steps, coefficients)
    steps: int
    loss_number: Any
    marks: Any  # (nets, places, totals), in the job's order
    places: int
    strides: tuple[int, int, int, int]  # from net to net in the job's scaling, labels, targets and row weights


def multiplier(real: Any, kind: int, finish: Any, threads: int) -> Any:
    @helper
    def add_term(shared: Any, sums: Any, lines: Any, left: int, right: int) -> None:
        for i in range(DOWN):
            for j in range(ACROSS):
                sums[i, j] += shared[lines[i] + left] * shared[lines[DOWN + j] + right]

    @helper
    def move_on(lines: Any, left: int, right: int) -> None:
        for line in range(LINES):
            lines[line] += left if line < DOWN else right

    @helper
    def sum_at(sums: Any, row: int, column: int) -> Any:
        """A long `finish` leaves its loop rolled. To index the sums there would move them out of the registers."""
        total = sums[0, 0]
        for i in range(DOWN):
            for j in range(ACROSS):
                total = sums[i, j] if i * ACROSS + j <= row * ACROSS + column else total
        return total

    @helper
    def multiply(shared: Any, registers: Any, layer: Addresses, rows: int, thread: int, context: Any) -> None:
        """This thread's patches of one of a layer's products. `finish` gets each sum, and the context."""
        sums, lines = registers
        product = product_of(kind, layer, rows)
        left_at, left_down, left_deep = product.left
        right_at, right_deep, right_across = product.right
        spread = (product.columns + ACROSS - 1) // ACROSS
        for patch in range(thread, (product.rows + DOWN - 1) // DOWN * spread, threads):
            top: Any = np.int64(np.uint32(patch) // np.uint32(spread)) * DOWN
            first = patch - top // DOWN * spread
            for i in range(DOWN):
                for j in range(ACROSS):
                    sums[i, j] = real(0)
            # Past an edge it repeats the last row or column, and nobody keeps the result.
            for i in range(DOWN):
                lines[i] = left_at + min(top + i, product.rows - 1) * left_down
            for j in range(ACROSS):
                lines[DOWN + j] = right_at + min(first + j * spread, product.columns - 1) * right_across
            terms_left = np.int32(product.depth)
            while terms_left >= TERMS:
                term = 0
                while term < TERMS:
                    add_term(shared, sums, lines, term * left_deep, term * right_deep)
                    term += 1
                move_on(lines, TERMS * left_deep, TERMS * right_deep)
                terms_left = np.int32(terms_left - TERMS)
            while terms_left > 0:
                add_term(shared, sums, lines, 0, 0)
                move_on(lines, left_deep, right_deep)
                terms_left = np.int32(terms_left - 1)
            for i in range(DOWN):
                for j in range(ACROSS):
                    if top + i < product.rows and first + j * spread < product.columns:
                        finish(shared, layer, top + i, first + j * spread, sum_at(sums, i, j), context)

    return multiply


@helper
def without_units(layer: Addresses) -> Addresses:
    return Addresses(layer.inputs, 0, *layer[2:])


@helper
def _job_of(job: Job, net: int, strides: tuple[int, int, int, int]) -> Job:
    values, first, row_step, column_step, columns, row_starts, column_bounds, scaling = job.inputs
    inputs = Inputs(
        values, first, row_step, column_step, columns, row_starts, column_bounds, scaling[net * strides[0] :]
    )
    labels = job.labels[net * strides[1] :]
    targets = job.targets[net * strides[2] :]
    weights = job.row_weights[net * strides[3] :]
    return Job(inputs, labels, targets, weights, job.is_weighted, job.order, job.alarm, job.lengths, job.target_starts)


@kernel
def train(
    source: Source,
    activations: tuple[Callable[..., Any], ...],
    loss: Loss,
    labelled: bool,
    rule: Rule,
    resident: int,
    lanes: int,
    threads: int,
) -> Any:
    """`resident` arrays of the optimiser's state lie in shared memory, before the buffers: one, or all."""
    real = source.real
    numba_real = from_dtype(source.real)
    states = rule.states
    read = reader(source)
    activate = activator(activations)
    compare = comparer(real, loss, labelled, lanes)
    coefficients_at, step_weight = rule_applier(rule)

    @helper
    def step_in_place(shared: Any, layer: Addresses, i: int, j: int, gradient: Any, context: Any) -> None:
        others, state_stride, coefficients = context
        step_weight(shared, others, layer.weights + i * layer.weight_pitch + j, state_stride, gradient, coefficients)

    activated = helper(lambda shared, layer, i, j, z, number: finish_forward(shared, layer, i, j, activate(number, z)))
    passed_back = helper(lambda shared, layer, i, j, total, _: finish_backward(shared, layer, i, j, total))
    forward = multiplier(real, FORWARD, activated, threads)
    backward = multiplier(real, BACKWARD, passed_back, threads)
    update = multiplier(real, UPDATE, step_in_place, threads)

    def steps(shared_job: Job, nets: Nets, first_slice: int, stop_slice: int) -> None:
        shared = raw(cuda.shared.array(0, numba_real))
        sums = cuda.local.array((DOWN, ACROSS), numba_real)
        lines = cuda.local.array(LINES, np.int32)  # where each row and column of a patch has its next term
        registers = sums, lines
        net = cuda.blockIdx.x
        thread = cuda.threadIdx.x
        depth = nets.activations.size
        job = _job_of(shared_job, net, nets.strides)
        optimizer_state = raw(nets.optimizer_state[net * states * nets.state_stride :])
        others = shared if resident > 1 else optimizer_state
        for number in range(thread, resident * nets.state_stride, threads):
            shared[number] = optimizer_state[number]
        for number in range(first_slice, stop_slice):
            batch = slice_at(nets.slices, number)
            layer = addresses_at(nets.layers, 0)
            start = net * nets.places + batch.start
            for element in range(thread, batch.rows * layer.inputs, threads):
                row = element // layer.inputs
                column = element % layer.inputs
                value = read(job, job.order[start + row], column, layer.inputs)
                put_value(shared, layer.values, layer.input_pitch, layer.inputs, row, column, value)
            cuda.syncthreads()

            for level in range(depth):
                layer = addresses_at(nets.layers, level)
                forward(shared, registers, layer, batch.rows, thread, nets.activations[level])
                cuda.syncthreads()

            for first_row in range(0, batch.rows, threads // lanes):
                row = first_row + thread // lanes
                scores = layer if row < batch.rows else without_units(layer)  # every warp must take part in the sums
                place = row, job.order[start + min(row, batch.rows - 1)]
                found = compare(job, shared, scores, place, batch.rows, nets.loss_number, thread % lanes)
                if row < batch.rows and thread % lanes == 0:
                    put_marks(nets.marks, start + row, found)
            cuda.syncthreads()

            coefficients = coefficients_at(nets.coefficients, net * nets.steps + batch.step)
            for level in range(depth - 1, -1, -1):
                layer = addresses_at(nets.layers, level)
                if level:
                    backward(shared, registers, layer, batch.rows, thread, 0)
                    cuda.syncthreads()  # now these weights may change, alongside the next layer's backward pass
                update(shared, registers, layer, batch.rows, thread, (others, nets.state_stride, coefficients))
            cuda.syncthreads()
        for number in range(thread, resident * nets.state_stride, threads):
            optimizer_state[number] = shared[number]

    return steps, threads
