"""A first dense layer on sparse rows. It makes the sums that dense rows would, in the same order, less the zeros."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.machine import lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_width
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    add_times,
    apply_pair,
    at,
    load,
    pointer,
    prefetch_at,
    splat,
    store,
)

STRETCH = 512
ENTRIES_AHEAD = 12
HAS_GRADIENT = 1
"""The mark of an input that this batch has had."""


class SparseLayer(NamedTuple):
    weights: Matrix  # packed (depth, units), and the rest of the optimiser's state at steps of `state_stride`
    outputs: Matrix  # (rows, units)
    deltas: Matrix  # (rows, units)
    gradient: Matrix  # packed
    marks: int  # uint8 (depth): HAS_GRADIENT, and those of `sparse_steps`
    applies: int
    state_stride: int
    depth: int
    units: int
    wants_slopes: int


@op(SparseLayer)
def forward(real: Real, index: type[np.integer[Any]], activation: Callable[..., Any]) -> Kernel:
    lanes = lanes_of(real)
    activate = Formula(activation)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        inputs = task.job.inputs
        starts = pointer(inputs.row_starts, np.int64)
        columns = pointer(inputs.columns, index)
        values = pointer(inputs.values, real)
        unit = 0
        while unit < layer.units:  # a panel at a time, so that the common inputs' weights stay in the cache
            width = panel_width(layer.units - unit, lanes)
            weights = panel(layer.weights, unit, width)
            # A panel is up to three vectors wide. Past its width, these repeat its first.
            b = lanes if width > lanes else 0
            c = 2 * lanes if width > 2 * lanes else 0
            for row in range(task.first, task.stop):
                start = starts[source_row(task, row)]
                stop = starts[source_row(task, row) + 1]
                following = source_row(task, min(row + 1, task.stop - 1))
                to_next = starts[following] - start
                last_of_next = max(0, starts[following + 1] - 1)
                sum_a = load(weights, BIAS_ROW, 0)
                sum_b = load(weights, BIAS_ROW, b)
                sum_c = load(weights, BIAS_ROW, c)
                for entry in range(start, stop):
                    upcoming = columns[min(entry + to_next, last_of_next)]
                    prefetch_at(weights, upcoming, 0)
                    prefetch_at(weights, upcoming, c)
                    value = splat(values[entry])
                    own = at(weights, columns[entry], 0)
                    sum_a = add_times(sum_a, value, load(own, 0, 0))
                    sum_b = add_times(sum_b, value, load(own, 0, b))
                    sum_c = add_times(sum_c, value, load(own, 0, c))
                outputs = at(layer.outputs, row, unit)
                store(outputs, 0, c, sum_c)
                store(outputs, 0, b, sum_b)
                store(outputs, 0, 0, sum_a)
                for across in range(0, width, lanes):
                    value, slope = apply_pair(activate, load(outputs, 0, across))
                    store(outputs, 0, across, value)
                    if layer.wants_slopes:
                        store(layer.deltas, row, unit + across, slope)
            unit += width

    return kernel


@helper
def own_stretches(task: Task, depth: int) -> range:
    """Tasks take stretches of the inputs in turn, since the common ones tend to lie together. The bias is input −1."""
    return range(task.share * STRETCH - 1, depth, task.shares * STRETCH)


@helper
def owns(task: Task, number: int) -> bool:
    """Whether an input is in one of this task's stretches."""
    return (number + 1) // STRETCH % task.shares == task.share


@helper
def weight_row(weights: Any, number: int) -> Any:
    return at(weights, BIAS_ROW if number < 0 else number, 0)


@helper
def clear_own_stretches(task: Task, gradient: Any, depth: int, width: int, zero: Any, lanes: int) -> None:
    for first in own_stretches(task, depth):
        for number in range(first, min(depth, first + STRETCH)):
            for across in range(0, width, lanes):
                store(weight_row(gradient, number), 0, across, zero)


@helper
def add_row(target: Any, factor: Any, source: Any, width: int, lanes: int) -> None:
    across = 0
    while across < width:
        store(target, 0, across, add_times(load(target, 0, across), factor, load(source, 0, across)))
        across += lanes


@op(SparseLayer)
def scatter(real: Real, index: type[np.integer[Any]]) -> Kernel:
    """gradient += rows.T @ deltas. Where a step follows, it has left the gradient zero; else this clears it."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        inputs = task.job.inputs
        starts = pointer(inputs.row_starts, np.int64)
        columns = pointer(inputs.columns, index)
        values = pointer(inputs.values, real)
        marks = pointer(layer.marks, np.uint8)
        unit = 0
        while unit < layer.units:
            width = panel_width(layer.units - unit, lanes)
            gradient = panel(layer.gradient, unit, width)
            if task.slice.opens_batch and (not layer.applies):
                clear_own_stretches(task, gradient, layer.depth, width, splat(real(0)), lanes)
            for row in range(task.slice.rows):
                deltas = at(layer.deltas, row, unit)
                end = starts[source_row(task, row) + 1]
                for entry in range(starts[source_row(task, row)], end):
                    prefetch_at(gradient, columns[min(entry + ENTRIES_AHEAD, end - 1)], 0)
                    if owns(task, columns[entry]):
                        marks[columns[entry]] = HAS_GRADIENT
                        add_row(at(gradient, columns[entry], 0), splat(values[entry]), deltas, width, lanes)
                if task.share == 0:
                    add_row(weight_row(gradient, -1), splat(real(1)), deltas, width, lanes)
            unit += width

    return kernel
