"""Write a layer's outputs to the caller's array: as they are, as probabilities, or as the number of the best class."""

from typing import Any, NamedTuple

import numpy as np

from backjit.activations import sigmoid
from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op, result_row
from backjit.cpu.kernels.transposed import EXP, MAXIMUM, log_softmax, turn
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Formula, Matrix, apply, apply_pair, at, load, matrix, pointer, splat, store
from backjit.losses import Link


def keep_better(xp: Math, score: Value, number: Value, top: Value, best: Value) -> tuple[Value, Value]:
    """The first of equal scores wins. NaN and infinity make the number NaN."""
    return xp.maximum(score, top), xp.where(score > top, number, best) + 0.0 * score


KEEP_BETTER = Formula(keep_better)
SIGMOID = Formula(sigmoid)


class Scores(NamedTuple):
    scores: Matrix  # (rows, outputs)
    outputs: int


@op(Scores)
def write_values(real: Real) -> Kernel:
    largest = np.finfo(real).max

    def kernel(arguments: Any, task: Task) -> None:
        scores, outputs = arguments[0]
        results = matrix(task.job.results, outputs, real)
        finite = True
        for row in range(task.first, task.stop):
            place = result_row(task, row)
            for output in range(outputs):
                results[place, output] = scores[row, output]
                finite &= abs(scores[row, output]) <= largest
        if not finite:
            pointer(task.alarm, np.int64)[0] = 1

    return kernel


@op(Scores)
def write_best(real: Real) -> Kernel:
    """Results are int64."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        scores, outputs = arguments[0]
        block = matrix(task.scratch, lanes, real)
        results = pointer(task.job.results, np.int64)
        for first in range(task.first, task.stop, lanes):
            turn(at(scores, first, 0), block, outputs, lanes)
            top = load(block, 0, 0)
            best = splat(real(0))
            for output in range(outputs):
                top, best = apply_pair(KEEP_BETTER, load(block, output, 0), splat(real(output)), top, best)
            store(block, 0, 0, best)
            for lane in range(min(lanes, task.stop - first)):
                if block[0, lane] >= 0:
                    results[result_row(task, first + lane)] = np.int64(block[0, lane])
                else:
                    pointer(task.alarm, np.int64)[0] = 1

    return kernel


@op(Scores)
def write_probabilities(real: Real, link: Link) -> Kernel:
    """A lone output gives two columns. No probability is below the smallest normal number, so all have a logarithm."""
    lanes = lanes_of(real)
    softmax = link == "softmax"
    smallest = np.finfo(real).tiny

    def kernel(arguments: Any, task: Task) -> None:
        scores, outputs = arguments[0]
        block = matrix(task.scratch, lanes, real)
        columns = max(outputs, 2)
        results = matrix(task.job.results, columns, real)
        for first in range(task.first, task.stop, lanes):
            turn(at(scores, first, 0), block, outputs, lanes)
            if softmax:
                log_softmax(block, outputs)
            elif outputs == 1:
                store(block, 1, 0, load(block, 0, 0))
                store(block, 0, 0, splat(real(0)) - load(block, 0, 0))
            for column in range(columns):
                score = load(block, column, 0)
                probability = apply(EXP, score) if softmax else apply_pair(SIGMOID, score)[0]
                store(block, column, 0, apply(MAXIMUM, probability, splat(smallest)))
            valid = True
            for lane in range(min(lanes, task.stop - first)):
                place = result_row(task, first + lane)
                for column in range(columns):
                    results[place, column] = block[column, lane]
                    valid &= block[column, lane] > 0
            if not valid:
                pointer(task.alarm, np.int64)[0] = 1

    return kernel
