"""Each row's loss and its slopes, in one pass over the scores. Probabilities and one-hot targets never reach memory."""

from typing import Any, NamedTuple

import numpy as np

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.kernels.transposed import log_softmax, turn
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    apply,
    apply_pair,
    at,
    load,
    matrix,
    pointer,
    splat,
    store,
    transpose,
)
from backjit.losses import Loss


def one_hot(xp: Math, label: Value, output: Value) -> Value:
    return xp.where(xp.abs(label - output) < 0.5, 1.0, 0.0)


ONE_HOT = Formula(one_hot)


class Compare(NamedTuple):
    scores: Matrix  # (rows, outputs)
    deltas: Matrix  # (rows, outputs), holding the last layer's slopes
    losses: Matrix  # (1, rows)
    outputs: int
    number_bits: int  # of the float64 that the loss may take


@op(Compare)
def compare(real: Real, loss: Loss, labelled: bool) -> Kernel:
    """deltas *= the slopes of the batch's loss. Targets are int32 labels if `labelled`, else rows like the scores."""
    lanes = lanes_of(real)
    formula = Formula(loss.formula)
    softmax = loss.link == "softmax"
    takes_number = loss.takes_number

    def kernel(arguments: Any, task: Task) -> None:
        scores, deltas, losses, outputs, number_bits = arguments[0]
        number = splat(real(np.int64(number_bits).view(np.float64)))
        job = task.job
        zero = splat(real(0))
        square = matrix(task.scratch, lanes, real)
        weights = at(square, lanes, 0)
        block = at(square, lanes + 1, 0)
        targets = at(block, outputs + lanes, 0)
        first_class = 1 if outputs == 1 else 0  # a lone output stands for the second of two classes
        for first in range(task.first, task.stop, lanes):
            count = min(lanes, task.stop - first)
            for lane in range(count):
                row = source_row(task, first + lane)
                weights[0, lane] = pointer(job.row_weights, real)[row] if job.row_weights else real(1)
                if labelled:
                    targets[0, lane] = pointer(job.targets, np.int32)[row] - first_class
                else:
                    for output in range(outputs):
                        targets[output, lane] = pointer(job.targets, real)[row * outputs + output]
            turn(at(scores, first, 0), block, outputs, lanes)
            if softmax:
                log_softmax(block, outputs)
            total = zero
            part_of_batch = load(weights, 0, 0) / splat(real(job.step_rows or task.slice.batch_rows))
            for output in range(outputs):
                if labelled:
                    target = apply(ONE_HOT, load(targets, 0, 0), splat(real(output)))
                else:
                    target = load(targets, output, 0)
                if takes_number:
                    value, slope = apply_pair(formula, load(block, output, 0), target, number)
                else:
                    value, slope = apply_pair(formula, load(block, output, 0), target)
                total += value
                store(block, output, 0, slope * part_of_batch)
            for padding in range(outputs, outputs + lanes):
                store(block, padding, 0, zero)
            store(weights, 0, 0, total * load(weights, 0, 0))
            for lane in range(count):  # the other lanes are another task's rows
                losses[0, first + lane] = weights[0, lane]
            for output in range(0, outputs, lanes):
                transpose(at(block, output, 0), square)
                for lane in range(count):
                    store(deltas, first + lane, output, load(deltas, first + lane, output) * load(square, lane, 0))

    return kernel


class Tally(NamedTuple):
    losses: Matrix  # (1, rows)


@op(Tally)
def tally(real: Real) -> Kernel:
    """Add the rows' losses to their epoch's, one by one, so that neither slices nor threads change the sum."""

    def kernel(arguments: Any, task: Task) -> None:
        if task.share == 0:
            losses = arguments[0].losses
            totals = pointer(task.job.results, np.float64)
            total = totals[task.slice.epoch]
            for row in range(task.slice.rows):
                total += losses[0, row]
            totals[task.slice.epoch] = total

    return kernel
