"""Layers that work on each value alone. They change the layer before's values and slopes in place.

Since slopes wait in the buffer of deltas, that is all their part in the backward pass too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backjit.compiler import randomness
from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Formula, Matrix, apply_pair, load, store

_ = helper(randomness.scramble)
row_key = helper(randomness.row_key)
random_bits = helper(randomness.random_bits)


class InPlace(NamedTuple):
    values: Matrix  # (rows, width)
    slopes: Matrix  # (rows, width)
    width: int
    wants_slopes: int
    key: int = 0  # dropout's
    threshold: int = 0


@op(InPlace)
def activate(real: Real, activation: Callable[..., Any]) -> Kernel:
    lanes = lanes_of(real)
    formula = Formula(activation)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        for row in range(task.first, task.stop):
            for column in range(0, layer.width, lanes):
                value, slope = apply_pair(formula, load(layer.values, row, column))
                store(layer.values, row, column, value)
                if layer.wants_slopes:
                    store(layer.slopes, row, column, slope * load(layer.slopes, row, column))
            for padding in range(layer.width, layer.width + -layer.width % lanes):  # nothing else resets the input's
                layer.values[row, padding] = 0

    return kernel


@op(InPlace)
def drop(real: Real) -> Kernel:
    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        threshold = np.uint32(layer.threshold)
        growth = real(2**32 / (2**32 - layer.threshold))
        for row in range(task.first, task.stop):
            key = row_key(layer.key, task.job.steps_done + task.slice.step, task.slice.rows_before + row)
            for column in range(layer.width):
                factor = real(0) if random_bits(key, column) < threshold else growth
                layer.values[row, column] *= factor
                if layer.wants_slopes:
                    layer.slopes[row, column] *= factor

    return kernel
