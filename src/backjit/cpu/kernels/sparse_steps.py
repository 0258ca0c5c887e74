"""The optimiser's step on a layer of which each batch has only a few inputs: sparse rows, or an embedding.

The other inputs have a gradient of zero, but a rule with momentum goes on moving their weights. To visit them all at
every step would be bound by memory. So an input whose state is at rest is left alone. On sparse rows, a moving one also
waits, and takes the steps that it has missed just before a batch or Python reads it. The bits are a dense layer's.
"""

from typing import Any, NamedTuple

import numpy as np

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.kernels.sparse import HAS_GRADIENT, STRETCH, SparseLayer, own_stretches, owns, weight_row
from backjit.cpu.machine import lanes_of
from backjit.cpu.packing import panel, panel_width
from backjit.cpu.simd.tiles import finish_vector, state_matrices
from backjit.cpu.simd.vectors import (
    Formula,
    apply,
    lane_sum,
    load,
    matrix,
    pointer,
    prefetch_to_write,
    splat,
    splat_row,
    store,
)
from backjit.optimizers import Rule

MOVING = 2
"""The mark of an input whose weights or state a gradient of zero may change."""
WANTED = 4
"""The mark of an input that the next batch reads."""
INPUTS_AHEAD = 8
SCRATCH_BYTES = 8 * (STRETCH + 1)


class SparseStep(NamedTuple):
    layer: SparseLayer
    stepped_to: int  # int64 (depth): of a moving input, the first step of this job that it has not taken
    postpones: int  # `mark_wanted` runs before each step. Without it, every moving input takes every step at once.


@op(SparseLayer)
def mark_wanted(real: Real, index: type[np.integer[Any]]) -> Kernel:
    def kernel(arguments: Any, task: Task) -> None:
        if task.slice.closes_run or not task.slice.closes_batch:
            return
        job = task.job
        starts = pointer(job.inputs.row_starts, np.int64)
        columns = pointer(job.inputs.columns, index)
        marks = pointer(arguments[0].marks, np.uint8)
        left_in_epoch = job.rows - (task.slice.start + task.slice.rows) % job.rows
        for row in range(min(job.batch_size, left_in_epoch)):
            source = source_row(task, task.slice.rows + row)
            for entry in range(starts[source], starts[source + 1]):
                if owns(task, columns[entry]):
                    marks[columns[entry]] |= WANTED

    return kernel


@helper
def any_marked(address: int, count: int, mark: int) -> bool:
    """Among these bytes. With no early exit, the loop becomes vector instructions."""
    marks = pointer(address, np.uint8)
    found = np.uint8(0)
    for place in range(count):
        found = np.uint8(found | marks[place])
    return bool(found & mark)


def magnitude(xp: Math, number: Value) -> Value:
    return xp.abs(number)


MAGNITUDE = Formula(magnitude)


@helper
def remembers_anything(layer: SparseLayer, number: int, states: int, zero: Any, lanes: int) -> bool:
    """Whether any of the optimiser's state for this input, apart from the weights, is not zero."""
    total = zero
    unit = 0
    while unit < layer.units:
        width = panel_width(layer.units - unit, lanes)
        for state in range(1, states):
            for across in range(0, width, lanes):
                total += apply(
                    MAGNITUDE, load(panel(layer.weights, unit, width), number, state * layer.state_stride + across)
                )
        unit += width
    return bool(lane_sum(total) != 0)


@helper
def list_due(task: Task, marks: Any, first: int, stop: int, settles: bool, due: Any) -> int:
    """Put in `due` the inputs of a stretch that must step now, and count them. No branch can be mispredicted."""
    closes = task.slice.closes_batch != 0
    due[0] = -1
    count = int(closes and first < 0)
    for number in range(max(0, first), stop):
        mark = marks[number]
        due[count] = number
        count += (closes & (mark & HAS_GRADIENT != 0)) | (mark == MOVING | WANTED) | (settles & (mark == MOVING))
    return count


@op(SparseStep)
def step(real: Real, rule: Rule) -> Kernel:
    lanes, step_weights, states, coefficient_count = lanes_of(real), Formula(rule.formula), *rule[1:]
    coasts = rule.coasts
    rests = rule.rests

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0].layer
        zero = splat(real(0))
        marks = pointer(layer.marks, np.uint8)
        stepped_to = pointer(arguments[0].stepped_to, np.int64)
        due = pointer(task.scratch, np.int64)
        table = matrix(task.job.coefficients, coefficient_count, real)
        settles = bool(task.slice.closes_run or not arguments[0].postpones)
        steps_over = task.slice.step + task.slice.closes_batch
        for first in own_stretches(task, layer.depth):
            stop = min(layer.depth, first + STRETCH)
            if coasts and task.slice.opens_run and task.slice.step == 0:  # Python may have replaced the state
                for number in range(max(0, first), stop):
                    stepped_to[number] = 0
                    if marks[number] & MOVING or not rests or remembers_anything(layer, number, states, zero, lanes):
                        marks[number] |= MOVING
            urgent = HAS_GRADIENT | WANTED | (MOVING if settles else 0)
            if first >= 0 and not any_marked(layer.marks + first, stop - first, urgent):
                continue
            count = list_due(task, marks, first, stop, settles, due)
            unit = 0
            while unit < layer.units:
                width = panel_width(layer.units - unit, lanes)
                weights = panel(layer.weights, unit, width)
                gradients = panel(layer.gradient, unit, width)
                for place in range(count):
                    number = due[place]
                    upcoming = weight_row(weights, due[min(place + INPUTS_AHEAD, count - 1)])
                    for across in range(0, width, lanes):
                        for state in range(states):
                            prefetch_to_write(upcoming, 0, state * layer.state_stride + across)
                    own = state_matrices(weight_row(weights, number), layer.state_stride, states)
                    gradient = weight_row(gradients, number)
                    has_gradient = number < 0 or marks[number] & HAS_GRADIENT != 0
                    for missed in range(task.slice.step if has_gradient else stepped_to[number], steps_over):
                        coefficients = splat_row(table, missed, coefficient_count)
                        across = 0
                        while across < width:
                            total = zero
                            if has_gradient:
                                total = load(gradient, 0, across)
                                store(gradient, 0, across, zero)
                            finish_vector(total, across, step_weights, (own, coefficients), own)
                            across += lanes
                unit += width
            for place in range(count):
                if due[place] >= 0:
                    marks[due[place]] = MOVING if coasts else 0
                    stepped_to[due[place]] = steps_over

    return kernel
