"""Each row's loss and its slopes, in one pass over the scores. Probabilities and one-hot targets never reach memory."""

from typing import Any, NamedTuple

import numpy as np

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.kernels.transposed import MAXIMUM, log_softmax, turn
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
from backjit.graph.engines import CORRECT, LOSS, NETWORK_TOTALS
from backjit.losses import Loss


def one_hot(xp: Math, label: Value, output: Value) -> Value:
    return xp.where(xp.abs(label - output) < 0.5, 1.0, 0.0)


def follow_leader(xp: Math, score: Value, target: Value, top: Value, its_target: Value) -> tuple[Value, Value]:
    """The top score so far, and the target at that output. The first of equal scores wins."""
    return xp.maximum(score, top), xp.where(score > top, target, its_target)


def reaches(xp: Math, value: Value, level: Value) -> Value:
    return xp.where(value >= level, 1.0, 0.0)


def agrees(xp: Math, score: Value, target: Value, threshold: Value) -> Value:
    """1 if the score and the target are both yes, or both no."""
    return 1.0 - xp.abs(reaches(xp, score, threshold) - reaches(xp, target, 0.5))


ONE_HOT = Formula(one_hot)
FOLLOW_LEADER = Formula(follow_leader)
REACHES = Formula(reaches)
AGREES = Formula(agrees)


class Compare(NamedTuple):
    scores: Matrix  # (rows, outputs)
    deltas: Matrix  # (rows, outputs), holding the last layer's slopes
    marks: Matrix  # (totals, rows): each row's part in them
    outputs: int
    number_bits: int  # of the float64 that the loss may take


@op(Compare)
def compare(real: Real, loss: Loss, labelled: bool) -> Kernel:
    """deltas *= the slopes of the batch's loss. Targets are int32 labels if `labelled`, else rows like the scores."""
    lanes = lanes_of(real)
    formula = Formula(loss.formula)
    softmax = loss.link == "softmax"
    takes_number = loss.takes_number
    threshold = loss.threshold
    multilabel = loss.is_multilabel(labelled)

    def kernel(arguments: Any, task: Task) -> None:
        scores, deltas, marks, outputs, number_bits = arguments[0]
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
                if not task.slice.targets:
                    weights[0, lane] = 0
                if labelled:
                    targets[0, lane] = pointer(job.targets, np.int32)[row] - first_class
                else:
                    for output in range(outputs):
                        targets[output, lane] = pointer(job.targets, real)[row * outputs + output]
            turn(at(scores, first, 0), block, outputs, lanes)
            if softmax:
                log_softmax(block, outputs)
            total = zero
            correct = splat(real(1))
            top = splat(real(-np.inf))
            its_target = zero
            top_target = zero
            part_of_batch = load(weights, 0, 0) / splat(real(job.step_rows or task.slice.targets or 1))
            for output in range(outputs):
                if labelled:
                    target = apply(ONE_HOT, load(targets, 0, 0), splat(real(output)))
                else:
                    target = load(targets, output, 0)
                if multilabel or outputs == 1:
                    correct *= apply(AGREES, load(block, output, 0), target, splat(real(threshold)))
                else:
                    top, its_target = apply_pair(FOLLOW_LEADER, load(block, output, 0), target, top, its_target)
                    top_target = apply(MAXIMUM, target, top_target)
                if takes_number:
                    value, slope = apply_pair(formula, load(block, output, 0), target, number)
                else:
                    value, slope = apply_pair(formula, load(block, output, 0), target)
                total += value
                store(block, output, 0, slope * part_of_batch)
            for padding in range(outputs, outputs + lanes):
                store(block, padding, 0, zero)
            store(square, CORRECT, 0, correct * apply(REACHES, its_target, top_target) * load(weights, 0, 0))
            store(square, LOSS, 0, total * load(weights, 0, 0))
            for lane in range(count):  # the other lanes are another task's rows
                marks[CORRECT, first + lane] = square[CORRECT, lane]
                marks[LOSS, first + lane] = square[LOSS, lane]
            for output in range(0, outputs, lanes):
                transpose(at(block, output, 0), square)
                for lane in range(count):
                    store(deltas, first + lane, output, load(deltas, first + lane, output) * load(square, lane, 0))

    return kernel


class Tally(NamedTuple):
    marks: Matrix  # (totals, rows): each row's part in them


@op(Tally)
def tally(real: Real) -> Kernel:
    """Add the rows' marks to their epoch's totals, one by one, so that neither slices nor threads change the sum."""

    def kernel(arguments: Any, task: Task) -> None:
        if task.share == 0:
            marks = arguments[0].marks
            totals = at(matrix(task.job.results, NETWORK_TOTALS, np.float64), task.slice.epoch, 0)
            correct = totals[0, CORRECT]
            loss = totals[0, LOSS]
            for row in range(task.slice.rows):
                correct += marks[CORRECT, row]
                loss += marks[LOSS, row]
            totals[0, CORRECT] = correct
            totals[0, LOSS] = loss

    return kernel
