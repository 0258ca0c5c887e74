"""From a row of scores to its loss, or to its predictions. A warp takes each row, with its lanes over the outputs."""

from typing import Any

import numpy as np
from numba import cuda

from backjit.activations import sigmoid
from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import Addresses
from backjit.cuda.kernels.rows import Job, Source
from backjit.cuda.kernels.stage import Stage, move_on, slice_of
from backjit.cuda.primitives import lift, raw, warp_max, warp_sum
from backjit.graph.engines import CORRECT, LOSS, NETWORK_TOTALS
from backjit.losses import Link, Loss

exp = lift(lambda xp, x: (xp.exp(x),), 1)
log = lift(lambda xp, x: (xp.log(x),), 1)


def surveyor(real: Any, softmax: bool, lanes: int) -> Any:
    @helper
    def survey(buffers: Any, scores: int, outputs: int, lane: int) -> tuple[Any, Any, Any]:
        """The first best output, as a float; and what turns scores into log-probabilities, taken off in turn."""
        own_top = real(-np.inf)
        own_best = 0
        for output in range(lane, outputs, lanes):
            if buffers[scores + output] > own_top:
                own_top = buffers[scores + output]
                own_best = output
        top = warp_max(own_top)
        best = -warp_max(-real(own_best if own_top == top else outputs))
        if not softmax:
            return best, real(0), real(0)
        total = real(0)
        for output in range(lane, outputs, lanes):
            total += exp(buffers[scores + output] - top)[0]
        return best, top, log(warp_sum(total))[0]

    return survey


def comparer(real: Any, loss: Loss, labelled: bool, lanes: int) -> Any:
    formula = lift(loss.formula if loss.takes_number else lambda xp, z, target, _: loss.formula(xp, z, target), 2)
    survey = surveyor(real, loss.link == "softmax", lanes)
    threshold = real(loss.threshold)
    multilabel = loss.is_multilabel(labelled)

    @helper
    def compare(job: Job, buffers: Any, last: Addresses, place: Any, targets: int, number: Any, lane: int) -> Any:
        """Multiply a row's deltas by the slopes of the batch's loss. Returns whether it is correct, and its loss.

        `place` is its row in the buffers and in the data. `targets` is the slice's. `number` is the one
        that the loss may take.
        """
        row, source = place
        scores = last.outputs + row * last.output_pitch
        deltas = last.deltas + row * last.output_pitch
        weight = job.row_weights[source] if job.is_weighted else real(1)
        weight = weight if targets else real(0)
        part_of_batch = weight / real(max(1, targets))
        label = job.labels[source] - (last.units == 1) if labelled else 0  # a lone output stands for the second class
        best, top, log_total = survey(buffers, scores, last.units, lane)
        total = real(0)
        miss = real(0)  # above 0 if a yes or no is wrong, or if another output has a higher target than the best
        best_target = real(1)
        if not labelled and best < real(last.units):
            best_target = job.targets[source * last.units + np.int32(best)]
        for output in range(lane, last.units, lanes):
            if labelled:
                target = real(1) if output == label else real(0)
            else:
                target = job.targets[source * last.units + output]
            score = buffers[scores + output]
            if multilabel or last.units == 1:
                is_wrong = (score >= threshold) != (target >= real(0.5))
            else:
                is_wrong = (output == label and real(output) != best) if labelled else target > best_target
            if is_wrong:
                miss = real(1)
            value, slope = formula(score - top - log_total, target, number)
            total += value
            buffers[deltas + output] *= slope * part_of_batch
        return (real(1) - warp_max(miss)) * weight, warp_sum(total) * weight

    return compare


@helper
def put_marks(marks: Any, place: int, correct_and_loss: Any) -> None:
    marks[place * NETWORK_TOTALS + CORRECT] = correct_and_loss[0]
    marks[place * NETWORK_TOTALS + LOSS] = correct_and_loss[1]


@kernel
def compare(source: Source, loss: Loss, labelled: bool, lanes: int) -> Any:
    compare_row = comparer(source.real, loss, labelled, lanes)

    def compare_rows(stage: Stage, job: Job, number: Any, marks: Any) -> None:
        """`marks` is (places, totals): each row's part in them."""
        batch = slice_of(stage)
        row = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        if cuda.grid(1) == 0:
            move_on(stage)
        if row < batch.rows:
            place = row, job.order[batch.start + row]
            found = compare_row(job, raw(stage.buffers), stage.layer, place, batch.targets, number, lane)
            if lane == 0:
                put_marks(marks, batch.start + row, found)

    return compare_rows, lanes


@kernel
def write_predictions(real: Any, kind: str, link: Link, lanes: int) -> Any:
    """As the CPU's `kernels.outputs`, for the slice's rows only. The "best" class is written as a float."""
    largest = np.finfo(real).max
    smallest = np.finfo(real).tiny
    wants_best = kind == "best"
    wants_values = kind == "values"
    softmax = link == "softmax" and kind == "probabilities"
    survey = surveyor(real, softmax, lanes)
    squash = lift(sigmoid, 2)

    def write_outputs(stage: Stage, alarm: Any, results: Any) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        row = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        if cuda.grid(1) == 0:
            move_on(stage)
        if row >= slice_of(stage).rows:
            return
        scores = layer.outputs + row * layer.output_pitch
        best = top = log_total = real(0)
        if wants_best or softmax:
            best, top, log_total = survey(buffers, scores, layer.units, lane)
        if wants_best and lane == 0:
            results[row] = best
        for output in range(lane, layer.units, lanes):
            score = buffers[scores + output]
            if not abs(score) <= largest:
                alarm[0] = 1
            if wants_values:
                results[row * layer.units + output] = score
            elif not wants_best:
                pair = 1 if layer.units == 1 else 0
                for side in range(1 + pair):
                    signed = -score if pair > side else score
                    probability = exp(signed - top - log_total)[0] if softmax else squash(signed)[0]
                    results[row * (layer.units + pair) + output + side] = (
                        smallest if probability < smallest else probability
                    )

    return write_outputs, lanes
