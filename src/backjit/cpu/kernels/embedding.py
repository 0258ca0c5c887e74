"""An embedding: a first layer whose input at each step is one token. It is stepped as a layer on sparse rows is."""

from typing import Any

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.kernels.sparse import HAS_GRADIENT, SparseLayer, add_row, clear_own_stretches, owns
from backjit.cpu.machine import lanes_of
from backjit.cpu.packing import panel, panel_width
from backjit.cpu.simd.vectors import at, load, pointer, prefetch_at, splat, store

STEPS_AHEAD = 8


@helper
def token_at(task: Task, row: int) -> int:
    return int(pointer(task.job.inputs.values, np.int32)[source_row(task, row)])


@op(SparseLayer)
def forward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        unit = 0
        while unit < layer.units:
            width = panel_width(layer.units - unit, lanes)
            weights = panel(layer.weights, unit, width)
            for row in range(task.first, task.stop):
                token = token_at(task, row)
                upcoming = token_at(task, min(row + STEPS_AHEAD, task.stop - 1))
                for across in range(0, width, lanes):
                    prefetch_at(weights, upcoming, across)
                    store(layer.outputs, row, unit + across, load(weights, token, across))
                    if layer.wants_slopes:
                        store(layer.deltas, row, unit + across, splat(real(1)))
            unit += width

    return kernel


@op(SparseLayer)
def scatter(real: Real) -> Kernel:
    """As `sparse.scatter`."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        marks = pointer(layer.marks, np.uint8)
        unit = 0
        while unit < layer.units:
            width = panel_width(layer.units - unit, lanes)
            gradient = panel(layer.gradient, unit, width)
            if task.slice.opens_batch and not layer.applies:
                clear_own_stretches(task, gradient, layer.depth, width, splat(real(0)), lanes)
            for row in range(task.slice.rows):
                token = token_at(task, row)
                if owns(task, token):
                    marks[token] = HAS_GRADIENT
                    add_row(at(gradient, token, 0), splat(real(1)), at(layer.deltas, row, unit), width, lanes)
            unit += width

    return kernel
