"""What both regimes do to one number or one row of a dense network: the products' operands, epilogues and the loss.

A layer's weights are (inputs + 1, units) with the biases last, and each buffer of values has a 1 after its last
column, so a bias is one more weight. As on the CPU, forward leaves the activation's slopes in the buffer of deltas,
and backward multiplies them in place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.cuda.jit import helper
from backjit.cuda.kernels.rows import (
    BATCH_ROWS,
    CLOSES,
    OPENS,
    ROWS,
    ROWS_BEFORE,
    SLICE_FIELDS,
    START,
    STEP,
    STEPS_DONE,
    Job,
)
from backjit.cuda.primitives import lift
from backjit.losses import Loss
from backjit.optimizers import Rule

FORWARD, BACKWARD, UPDATE = range(3)
MOST_STATES = 4
LAYER_FIELDS = 10


class Addresses(NamedTuple):
    """A row of a plan's table. Places count elements, in the weights or in the buffers."""

    inputs: int
    units: int
    weights: int
    weight_pitch: int
    values: int  # of its inputs, and `earlier_deltas` has the same pitch
    earlier_deltas: int
    input_pitch: int
    outputs: int
    deltas: int
    output_pitch: int


class Slice(NamedTuple):
    start: int
    rows: int
    batch_rows: int
    step: int
    opens: int
    closes: int
    rows_before: int  # in its batch
    steps_done: int  # in all of training


class Product(NamedTuple):
    """(rows, depth) @ (depth, columns). Each side is a place, and its steps down and across."""

    rows: int
    columns: int
    depth: int
    left: tuple[int, int, int]
    right: tuple[int, int, int]


@helper
def addresses_at(table: Any, number: int) -> Addresses:
    at = number * LAYER_FIELDS
    first = table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4]
    return Addresses(*(first + (table[at + 5], table[at + 6], table[at + 7], table[at + 8], table[at + 9])))  # noqa: RUF005


@helper
def slice_at(table: Any, number: int) -> Slice:
    at = number * SLICE_FIELDS
    return Slice(
        table[at + START],
        table[at + ROWS],
        table[at + BATCH_ROWS],
        table[at + STEP],
        table[at + OPENS],
        table[at + CLOSES],
        table[at + ROWS_BEFORE],
        table[at + STEPS_DONE],
    )


@helper
def product_of(kind: int, layer: Addresses, rows: int) -> Product:
    """The left side lies in the buffers. The right lies in the weights, or for UPDATE in the buffers too."""
    if kind == FORWARD:
        return Product(
            rows,
            layer.units,
            layer.inputs + 1,
            (layer.values, layer.input_pitch, 1),
            (layer.weights, layer.weight_pitch, 1),
        )
    if kind == BACKWARD:
        return Product(
            rows,
            layer.inputs,
            layer.units,
            (layer.deltas, layer.output_pitch, 1),
            (layer.weights, 1, layer.weight_pitch),
        )
    return Product(
        layer.inputs + 1, layer.units, rows, (layer.values, 1, layer.input_pitch), (layer.deltas, layer.output_pitch, 1)
    )


@helper
def put_value(buffers: Any, start: int, pitch: int, width: int, row: int, column: int, value: Any) -> None:
    buffers[start + row * pitch + column] = value
    if column == 0:
        buffers[start + row * pitch + width] = 1


def activator(formulas: tuple[Callable[..., Any], ...]) -> Any:
    """`activate(number, z)` runs the formula of that number."""
    first = lift(formulas[0], 2)
    rest = activator(formulas[1:]) if formulas[1:] else None
    if rest is None:
        return helper(lambda number, z: first(z))
    return helper(lambda number, z: first(z) if number == 0 else rest(number - 1, z))


@helper
def finish_forward(buffers: Any, layer: Addresses, row: int, unit: int, value_and_slope: Any) -> None:
    put_value(buffers, layer.outputs, layer.output_pitch, layer.units, row, unit, value_and_slope[0])
    buffers[layer.deltas + row * layer.output_pitch + unit] = value_and_slope[1]


@helper
def finish_backward(buffers: Any, layer: Addresses, row: int, column: int, total: Any) -> None:
    buffers[layer.earlier_deltas + row * layer.input_pitch + column] *= total


def rule_applier(rule: Rule) -> Any:
    """The rule on one weight. Tuples have fixed lengths in a kernel, so the formula is given the part that it uses."""
    states = rule.states
    count = rule.coefficients

    def padded(xp: Any, gradient: Any, *rest: Any) -> tuple[Any, ...]:
        state = rule.formula(xp, gradient, rest[:states], rest[MOST_STATES : MOST_STATES + count])
        return (*state, *rest[states:MOST_STATES])

    formula = lift(padded, MOST_STATES)

    @helper
    def coefficients_at(table: Any, step: int) -> Any:
        at = step * count
        last = count - 1
        first = table[at], table[at + min(1, last)], table[at + min(2, last)]
        return first + (table[at + min(3, last)], table[at + min(4, last)], table[at + min(5, last)])  # noqa: RUF005

    @helper
    def step_weight(weights: Any, others: Any, at: int, state_stride: int, gradient: Any, c: Any) -> None:
        """The rest of the optimiser's state is in `others`, at steps of `state_stride`."""
        weight = weights[at]
        second = others[at + state_stride] if states > 1 else weight
        third = others[at + 2 * state_stride] if states > 2 else weight
        fourth = others[at + 3 * state_stride] if states > 3 else weight
        new = formula(gradient, weight, second, third, fourth, c[0], c[1], c[2], c[3], c[4], c[5])
        weights[at] = new[0]
        if states > 1:
            others[at + state_stride] = new[1]
        if states > 2:
            others[at + 2 * state_stride] = new[2]
        if states > 3:
            others[at + 3 * state_stride] = new[3]

    return coefficients_at, step_weight


def normaliser(real: Any) -> Any:
    exp = lift(lambda xp, x: (xp.exp(x),), 1)
    log = lift(lambda xp, x: (xp.log(x),), 1)

    @helper
    def softmax_shifts(buffers: Any, scores: int, outputs: int) -> tuple[Any, Any]:
        """What turns a row's scores into log-probabilities, taken off one after the other."""
        top = buffers[scores]
        total = real(0)
        for output in range(1, outputs):
            top = buffers[scores + output] if buffers[scores + output] > top else top
        for output in range(outputs):
            total += exp(buffers[scores + output] - top)[0]
        return top, log(total)[0]

    return softmax_shifts


def comparer(real: Any, loss: Loss, labelled: bool) -> Any:
    formula = lift(loss.formula, 2)
    softmax = loss.link == "softmax"
    softmax_shifts = normaliser(real)

    @helper
    def compare(job: Job, buffers: Any, last: Addresses, row: int, source: int, batch_rows: int) -> Any:
        """A row's loss. Its deltas are multiplied by the slopes of the batch's loss."""
        scores = last.outputs + row * last.output_pitch
        deltas = last.deltas + row * last.output_pitch
        weight = job.row_weights[source] if job.is_weighted else real(1)
        top, log_total = softmax_shifts(buffers, scores, last.units) if softmax else (real(0), real(0))
        total = real(0)
        part_of_batch = weight / real(batch_rows)
        label = job.labels[source] - (last.units == 1) if labelled else 0  # a lone output stands for the second class
        for output in range(last.units):
            target = (
                (real(1) if output == label else real(0)) if labelled else job.targets[source * last.units + output]
            )
            value, slope = formula(buffers[scores + output] - top - log_total, target)
            total += value
            buffers[deltas + output] *= slope * part_of_batch
        return total * weight

    return compare
