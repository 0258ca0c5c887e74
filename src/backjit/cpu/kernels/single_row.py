"""A dense layer at a batch size of 1, where time goes to moving the weights and not to arithmetic.

Each weight is loaded once a step: the update for one row waits for the next row's forward pass, and is fused with it.
Whatever still waits at the end of a run is applied then, to the same bits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.kernels.gather import prefetch_next_slice
from backjit.cpu.machine import lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_width
from backjit.cpu.simd.tiles import finish_vector, state_matrices
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    add_times,
    apply_pair,
    at,
    load,
    matrix,
    splat,
    splat_row,
    store,
    transpose,
)
from backjit.optimizers import Rule

NOW = 0
BEFORE = 1
"""The rows of a buffer of inputs: this step's, and those of the step whose update is waiting."""


class Advance(NamedTuple):
    inputs: Matrix  # (2, depth)
    weights: Matrix  # packed (depth, units), and the rest of the optimiser's state at steps of `state_stride`
    outputs: Matrix  # (1, units)
    deltas: Matrix  # (1, units): the waiting update's deltas go in, and this step's slopes come out
    state_stride: int
    depth: int
    units: int
    shared: int  # whether tasks share the panels out; else the first takes all
    flushes: int  # whether this call only applies this step's own update, and only at the end of a run
    row_bytes: int  # of the caller's data, if this layer is to prefetch it; else 0


@op(Advance)
def advance(real: Real, activation: Callable[..., Any], rule: Rule) -> Kernel:
    """state = rule(inputs[BEFORE].T @ deltas, state);  outputs, deltas = activation(inputs[NOW] @ weights + biases)"""
    lanes = lanes_of(real)
    activate = Formula(activation)
    step_weights = Formula(rule.formula)
    states = rule.states
    coefficient_count = rule.coefficients

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        if layer.flushes and not task.slice.closes_run:
            return
        waiting = layer.flushes or not task.slice.opens_run
        table = matrix(task.job.coefficients, coefficient_count, real)
        coefficients = splat_row(table, max(0, task.slice.step - 1 + layer.flushes), coefficient_count)
        column = 0
        fetched = 0
        one = splat(real(1))
        while column < layer.units:
            width = panel_width(layer.units - column, lanes)
            middle = min(column + width // 2, layer.units - 1)
            if task.share == (middle * task.shares // layer.units if layer.shared else 0):
                if layer.row_bytes:
                    for _ in range(2):
                        fetched = prefetch_next_slice(task, layer.row_bytes, fetched)
                weights = panel(layer.weights, column, width)
                # A panel is up to three vectors wide. Past its width, these repeat its first.
                b = lanes if width > lanes else 0
                c = 2 * lanes if width > 2 * lanes else 0
                deltas = at(layer.deltas, 0, column)
                delta_a = load(deltas, 0, 0)
                delta_b = load(deltas, 0, b)
                delta_c = load(deltas, 0, c)
                sum_a = sum_b = sum_c = splat(real(0))
                for k in range(-1, layer.depth):  # the bias comes first, as the weight of a constant 1
                    row = at(weights, BIAS_ROW if k < 0 else k, 0)
                    now = one if k < 0 else splat(layer.inputs[NOW, k])
                    if waiting:
                        before = one if k < 0 else splat(layer.inputs[BEFORE, k])
                        state = state_matrices(row, layer.state_stride, states)
                        reads = (state, coefficients)
                        stepped = finish_vector(before * delta_a, 0, step_weights, reads, state)
                        sum_a = add_times(sum_a, now, stepped)
                        if b:
                            stepped = finish_vector(before * delta_b, lanes, step_weights, reads, state)
                            sum_b = add_times(sum_b, now, stepped)
                        if c:
                            stepped = finish_vector(before * delta_c, 2 * lanes, step_weights, reads, state)
                            sum_c = add_times(sum_c, now, stepped)
                    else:
                        sum_a = add_times(sum_a, now, load(row, 0, 0))
                        sum_b = add_times(sum_b, now, load(row, 0, b))
                        sum_c = add_times(sum_c, now, load(row, 0, c))
                outputs = at(layer.outputs, 0, column)
                store(outputs, 0, c, sum_c)
                store(outputs, 0, b, sum_b)
                store(outputs, 0, 0, sum_a)
                for across in range(0, width, lanes):
                    value, slope = apply_pair(activate, load(outputs, 0, across))
                    store(outputs, 0, across, value)
                    store(deltas, 0, across, slope)
            column += width

    return kernel


class Retreat(NamedTuple):
    deltas: Matrix  # (1, units)
    weights: Matrix  # packed (depth, units)
    earlier_deltas: Matrix  # (1, depth), holding the slopes of the layer before
    inputs: Matrix  # (2, depth)
    depth: int
    units: int
    passes_back: int  # not from the first layer


@op(Retreat)
def retreat(real: Real) -> Kernel:
    """earlier_deltas *= deltas @ weights.T;  inputs[BEFORE] = inputs[NOW]. The first task does it all."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        if task.share:
            return
        for k in range(0, layer.depth, lanes):
            store(layer.inputs, BEFORE, k, load(layer.inputs, NOW, k))
        if not layer.passes_back:
            return
        square = matrix(task.scratch, lanes, real)
        turned = at(square, lanes, 0)
        for top in range(0, layer.depth, lanes):
            # Row i of the square gathers weight row i's products, and turning it sums every row's lanes at once.
            for down in range(lanes):
                store(square, down, 0, splat(real(0)))
            column = 0
            while column < layer.units:
                width = panel_width(layer.units - column, lanes)
                weights = at(panel(layer.weights, column, width), top, 0)
                for across in range(0, width, lanes):
                    delta = load(layer.deltas, 0, column + across)
                    for down in range(lanes):
                        store(square, down, 0, add_times(load(square, down, 0), delta, load(weights, down, across)))
                column += width
            transpose(square, turned)
            total = load(turned, 0, 0)
            for down in range(1, lanes):
                total += load(turned, down, 0)
            store(layer.earlier_deltas, 0, top, total * load(layer.earlier_deltas, 0, top))

    return kernel
