"""Batch and layer normalisation.

A sum down a column belongs to one task, so batch norm takes a phase to itself, in which tasks share out the columns.
With x̂ = (x − mean)/σ and d = scale·delta, both have the slope (d − mean(d) − x̂·mean(d·x̂))/σ.
"""

from typing import Any, NamedTuple

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Formula, Matrix, add_times, apply, lane_sum, load, splat, store
from backjit.cpu.sizes import parts
from backjit.graph.step import Mode

SCALE, SHIFT = MEAN, VARIANCE = EPS, MOMENTUM = range(2)
PREDICT = int(Mode.PREDICT)
TRAIN = int(Mode.TRAIN)


def inverse_root(xp: Math, x: Value) -> Value:
    return 1.0 / xp.sqrt(x)


INVERSE_ROOT = Formula(inverse_root)


class Norm(NamedTuple):
    inputs: Matrix  # (rows, width), as are the next four
    standardised: Matrix
    outputs: Matrix
    deltas: Matrix  # forward fills it with slopes of 1
    earlier_deltas: Matrix
    weights: Matrix  # (2, width): SCALE and SHIFT
    gradient: Matrix  # the same
    running: Matrix  # (2, width): MEAN and VARIANCE
    inverses: Matrix  # 1/σ: (1, width) for batch norm, and (rows, lanes) for layer norm
    mask: Matrix  # (1, width) of ones, padded with zeros
    settings: Matrix  # (1, 2): EPS and MOMENTUM
    width: int
    mode: int
    wants_slopes: int


@helper
def own_columns(task: Task, width: int, lanes: int) -> range:
    vectors = parts(width, lanes)
    return range(vectors * task.share // task.shares * lanes, vectors * (task.share + 1) // task.shares * lanes, lanes)


@helper
def write_outputs(norm: Norm, row: int, column: int, standardised: Any) -> None:
    store(
        norm.outputs,
        row,
        column,
        add_times(load(norm.weights, SHIFT, column), standardised, load(norm.weights, SCALE, column)),
    )
    if norm.wants_slopes:
        store(norm.standardised, row, column, standardised)
        store(norm.deltas, row, column, load(norm.mask, 0, column))


@helper
def column_sums(norm: Norm, column: int, rows: int, of_deltas: Any, of_products: Any) -> tuple[Any, Any]:
    """These sums, carried on over delta and delta·x̂."""
    for row in range(rows):
        delta = load(norm.deltas, row, column)
        of_deltas = of_deltas + delta
        of_products = add_times(of_products, delta, load(norm.standardised, row, column))
    return of_deltas, of_products


@op(Norm)
def batch_forward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        rows = task.slice.rows
        pull = splat(norm.settings[0, MOMENTUM])
        count = splat(real(rows))
        for column in own_columns(task, norm.width, lanes):
            mean = load(norm.running, MEAN, column)
            variance = load(norm.running, VARIANCE, column)
            if norm.mode != PREDICT and rows > 1:
                first = load(norm.inputs, 0, column)
                total = splat(real(0))
                squares = splat(real(0))
                for row in range(rows):  # distances from the first row, so that a large mean loses nothing
                    total += load(norm.inputs, row, column) - first
                batch_mean = first + total / count
                for row in range(rows):
                    distance = load(norm.inputs, row, column) - batch_mean
                    squares = add_times(squares, distance, distance)
                if norm.mode == TRAIN:
                    store(norm.running, MEAN, column, add_times(mean, pull, batch_mean - mean))
                    store(
                        norm.running,
                        VARIANCE,
                        column,
                        add_times(variance, pull, squares / splat(real(rows - 1)) - variance),
                    )
                mean = batch_mean
                variance = squares / count
            inverse = apply(INVERSE_ROOT, variance + splat(norm.settings[0, EPS]))
            store(norm.inverses, 0, column, inverse)
            for row in range(rows):
                write_outputs(norm, row, column, (load(norm.inputs, row, column) - mean) * inverse)

    return kernel


@op(Norm)
def batch_backward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        rows = task.slice.rows
        measured_rows = rows if norm.mode != PREDICT and rows > 1 else 0  # else the statistics were the running ones
        zero = splat(real(0))
        for column in own_columns(task, norm.width, lanes):
            of_deltas, of_products = column_sums(norm, column, measured_rows, zero, zero)
            mean_delta = of_deltas / splat(real(rows))
            mean_product = of_products / splat(real(rows))
            factor = load(norm.weights, SCALE, column) * load(norm.inverses, 0, column)
            for row in range(rows):
                slope = (
                    load(norm.deltas, row, column) - mean_delta - load(norm.standardised, row, column) * mean_product
                )
                store(norm.earlier_deltas, row, column, load(norm.earlier_deltas, row, column) * factor * slope)

    return kernel


@op(Norm)
def layer_forward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        for row in range(task.first, task.stop):
            first = splat(norm.inputs[row, 0])
            total = splat(real(0))
            squares = splat(real(0))
            for column in range(0, norm.width, lanes):
                total = add_times(total, load(norm.inputs, row, column) - first, load(norm.mask, 0, column))
            mean = first + splat(lane_sum(total) / real(norm.width))
            for column in range(0, norm.width, lanes):
                distance = (load(norm.inputs, row, column) - mean) * load(norm.mask, 0, column)
                squares = add_times(squares, distance, distance)
            inverse = apply(INVERSE_ROOT, splat(lane_sum(squares) / real(norm.width) + norm.settings[0, EPS]))
            store(norm.inverses, row, 0, inverse)
            for column in range(0, norm.width, lanes):
                write_outputs(norm, row, column, (load(norm.inputs, row, column) - mean) * inverse)

    return kernel


@op(Norm)
def layer_backward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        for row in range(task.first, task.stop):
            of_deltas = splat(real(0))
            of_products = splat(real(0))
            for column in range(0, norm.width, lanes):
                delta = load(norm.deltas, row, column) * load(norm.weights, SCALE, column)
                of_deltas = of_deltas + delta
                of_products = add_times(of_products, delta, load(norm.standardised, row, column))
            mean_delta = splat(lane_sum(of_deltas) / real(norm.width))
            mean_product = splat(lane_sum(of_products) / real(norm.width))
            for column in range(0, norm.width, lanes):
                delta = load(norm.deltas, row, column) * load(norm.weights, SCALE, column)
                slope = (delta - mean_delta - load(norm.standardised, row, column) * mean_product) * load(
                    norm.inverses, row, 0
                )
                store(
                    norm.earlier_deltas,
                    row,
                    column,
                    load(norm.earlier_deltas, row, column) * slope * load(norm.mask, 0, column),
                )

    return kernel


@op(Norm)
def gradient(real: Real) -> Kernel:
    """Of the scale and the shift, for either kind."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        zero = splat(real(0))
        for column in own_columns(task, norm.width, lanes):
            so_far = (
                (zero, zero)
                if task.slice.opens_batch
                else (load(norm.gradient, SHIFT, column), load(norm.gradient, SCALE, column))
            )
            of_deltas, of_products = column_sums(norm, column, task.slice.rows, so_far[0], so_far[1])
            store(norm.gradient, SHIFT, column, of_deltas)
            store(norm.gradient, SCALE, column, of_products)

    return kernel
