"""A small network's whole mini-batch loop in one block, thousands of steps a launch. A grid holds independent nets.

Values and deltas never leave shared memory. The weights stay there too if they fit, and the optimiser's state if
that fits as well.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda, from_dtype

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import (
    BACKWARD,
    FORWARD,
    UPDATE,
    Product,
    activator,
    addresses_at,
    comparer,
    finish_backward,
    finish_forward,
    product_of,
    put_value,
    rule_applier,
    slice_at,
)
from backjit.cuda.kernels.rows import Inputs, Job, Source, reader
from backjit.cuda.primitives import raw
from backjit.losses import Loss
from backjit.optimizers import Rule

DOWN = 4
ACROSS = 2
"""A thread's sums. Threads that are side by side take columns that are, so that shared memory has no conflicts."""


class Nets(NamedTuple):
    """Nets of one shape. Each has its own part of every array but the tables."""

    layers: Any
    activations: Any  # each layer's, as a number among the kernel's
    slices: Any
    optimizer_state: Any  # (nets, states, state_stride)
    state_stride: int
    coefficients: Any  # (nets, steps, coefficients)
    steps: int
    losses: Any  # (nets, places), like the job's order
    places: int
    strides: tuple[int, int, int, int]  # from net to net in the job's scaling, labels, targets and row weights


def multiplier(real: Any) -> Any:
    @helper
    def multiply(left: Any, right: Any, product: Product, patch: int, sums: Any) -> tuple[int, int, int]:
        """One patch of a product. Returns its first row and column, and the step between its columns."""
        spread = (product.columns + ACROSS - 1) // ACROSS
        top = patch // spread * DOWN
        first = patch % spread
        for i in range(DOWN):
            for j in range(ACROSS):
                sums[i, j] = real(0)
        left_at, left_down, left_deep = product.left
        right_at, right_deep, right_across = product.right
        k = 0
        while k < product.depth:
            for i in range(DOWN):  # past an edge it repeats the last row or column, and nobody keeps the result
                factor = left[left_at + min(top + i, product.rows - 1) * left_down]
                for j in range(ACROSS):
                    sums[i, j] += factor * right[right_at + min(first + j * spread, product.columns - 1) * right_across]
            left_at = left_at + left_deep
            right_at = right_at + right_deep
            k = k + 1
        return top, first, spread

    return multiply


@helper
def patches_in(product: Product) -> int:
    return (product.rows + DOWN - 1) // DOWN * ((product.columns + ACROSS - 1) // ACROSS)


@helper
def _job_of(job: Job, net: int, strides: tuple[int, int, int, int]) -> Job:
    values, first, row_step, column_step, columns, row_starts, scaling = job.inputs
    inputs = Inputs(values, first, row_step, column_step, columns, row_starts, scaling[net * strides[0] :])
    labels = job.labels[net * strides[1] :]
    targets = job.targets[net * strides[2] :]
    weights = job.row_weights[net * strides[3] :]
    return Job(inputs, labels, targets, weights, job.is_weighted, job.order, job.alarm)


@kernel
def train(
    source: Source,
    activations: tuple[Callable[..., Any], ...],
    loss: Loss,
    labelled: bool,
    rule: Rule,
    resident: int,
    threads: int,
) -> Any:
    """`resident` arrays of the optimiser's state lie in shared memory, before the buffers: none, one, or all."""
    real = source.real
    numba_real = from_dtype(source.real)
    states = rule.states
    read = reader(source)
    activate = activator(activations)
    compare = comparer(real, loss, labelled)
    multiply = multiplier(real)
    (coefficients_at, step_weight) = rule_applier(rule)

    def steps(shared_job: Job, nets: Nets, first_slice: int, stop_slice: int) -> None:
        shared = raw(cuda.shared.array(0, numba_real))
        sums = cuda.local.array((DOWN, ACROSS), numba_real)
        net = cuda.blockIdx.x
        thread = cuda.threadIdx.x
        depth = nets.activations.size
        job = _job_of(shared_job, net, nets.strides)
        optimizer_state = raw(nets.optimizer_state[net * states * nets.state_stride :])
        weights = shared if resident else optimizer_state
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
                product = product_of(FORWARD, layer, batch.rows)
                for patch in range(thread, patches_in(product), threads):
                    top, first, spread = multiply(shared, weights, product, patch, sums)
                    for i in range(DOWN):
                        for j in range(ACROSS):
                            if top + i < product.rows and first + j * spread < product.columns:
                                result = activate(nets.activations[level], sums[i, j])
                                finish_forward(shared, layer, top + i, first + j * spread, result)
                cuda.syncthreads()

            for row in range(thread, batch.rows, threads):
                nets.losses[start + row] = compare(job, shared, layer, row, job.order[start + row], batch.rows)
            cuda.syncthreads()

            coefficients = coefficients_at(nets.coefficients, net * nets.steps + batch.step)
            for level in range(depth - 1, -1, -1):
                layer = addresses_at(nets.layers, level)
                if level:
                    product = product_of(BACKWARD, layer, batch.rows)
                    for patch in range(thread, patches_in(product), threads):
                        top, first, spread = multiply(shared, weights, product, patch, sums)
                        for i in range(DOWN):
                            for j in range(ACROSS):
                                if top + i < product.rows and first + j * spread < product.columns:
                                    finish_backward(shared, layer, top + i, first + j * spread, sums[i, j])
                    cuda.syncthreads()  # now these weights may change, alongside the next layer's backward pass
                product = product_of(UPDATE, layer, batch.rows)
                for patch in range(thread, patches_in(product), threads):
                    top, first, spread = multiply(shared, shared, product, patch, sums)
                    for i in range(DOWN):
                        for j in range(ACROSS):
                            if top + i < product.rows and first + j * spread < product.columns:
                                at = layer.weights + (top + i) * layer.weight_pitch + first + j * spread
                                step_weight(weights, others, at, nets.state_stride, sums[i, j], coefficients)
            cuda.syncthreads()
        for number in range(thread, resident * nets.state_stride, threads):
            optimizer_state[number] = shared[number]

    return steps, threads
