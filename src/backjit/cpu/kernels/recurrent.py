"""One direction of a recurrent layer, through all the steps of a slice.

Sequences are independent, so a task takes its own through every step with no wait, while U stays in its cache. It sorts
them longest first, so that those still running are the top rows of its blocks in scratch. The gates' sums never leave
those blocks. Forward saves each step's slopes, and backward overwrites them with the deltas of the sums. The gradients
of W and U are then ordinary products over all steps.

Gates lie side by side with no padding, so a gate's last vector reaches into the next gate. What it reads there is
finite, and is masked.
"""

from typing import Any, NamedTuple

import numpy as np

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels.step_products import ADDS, FROM_BIASES, transpose_weights
from backjit.cpu.kernels.timelines import own_sequences
from backjit.cpu.machine import TILE_ROWS, lanes_of
from backjit.cpu.simd.system import call
from backjit.cpu.simd.tiles import finish_vector, state_matrices
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    at,
    load,
    matrix,
    pointer,
    splat,
    store,
    with_pitch,
)
from backjit.layers.cells import Cell, Values

ALONE, FIRST_OF_TWO, SECOND_OF_TWO = range(3)
"""Which direction it is. The second runs backwards in time."""
ROWS_AHEAD = 2 * TILE_ROWS
"""Few sequences take their inputs' product for several steps at once, so that it has about this many rows."""


class Place(NamedTuple):
    start: int
    pitch: int


class Blocks(NamedTuple):
    """In scratch. The first four have a row for each sequence of a group."""

    inputs: Place
    state: Place  # h, and any more at steps of `padded_units`
    inward: Place
    onward: Place
    turned_recurrent: Place  # U.T, packed
    turned_weights: Place
    order: int  # in bytes: int64 (group)
    group: int


class Recurrence(NamedTuple):
    inputs: Matrix  # (steps, depth)
    input_deltas: Matrix
    outputs: Matrix  # (steps or sequences, units), from this direction's first column
    output_deltas: Matrix
    weights: Matrix  # packed (depth, sums)
    recurrent: Matrix  # packed (units, sums)
    previous: Matrix  # (steps, units): h before each step
    saved: Matrix  # (steps, ...): slopes, and then deltas. Those of `onward` start at `onward_column`.
    carried: Matrix  # (sequences, states · padded_units)
    pending: Matrix  # (steps, depth): the first of two directions' gradient in the inputs
    mask: Matrix
    blocks: Blocks
    offsets: int
    product: int  # the address of `step_product`
    depth: int
    units: int
    padded_units: int
    onward_column: int
    direction: int
    gives_steps: int
    wants_slopes: int
    passes_back: int


@helper
def block(task: Task, place: Place, real: Any) -> Any:
    return with_pitch(at(matrix(task.scratch, 0, real), 0, place.start), place.pitch)


@helper
def copy_row(source: Any, target: Any, width: int, lanes: int) -> None:
    column = 0
    while column < width:
        store(target, 0, column, load(source, 0, column))
        column += lanes


@helper
def fill_row(target: Any, vector: Any, width: int, lanes: int) -> None:
    column = 0
    while column < width:
        store(target, 0, column, vector)
        column += lanes


@helper
def sort_longest_first(order: Any, offsets: Any, first: int, count: int) -> None:
    for place in range(count):
        length = offsets[first + place + 1] - offsets[first + place]
        hole = place
        while hole and offsets[order[hole - 1] + 1] - offsets[order[hole - 1]] < length:
            order[hole] = order[hole - 1]
            hole -= 1
        order[hole] = first + place


@helper
def length_of(offsets: Any, sequence: int) -> int:
    return int(offsets[sequence + 1] - offsets[sequence])


@helper
def row_of(layer: Recurrence, offsets: Any, sequence: int, time: int) -> int:
    """In the buffers, of the step that this direction takes at this time."""
    return int(offsets[sequence + 1] - 1 - time if layer.direction == SECOND_OF_TWO else offsets[sequence] + time)


@op(Recurrence)
def forward(real: Real, cell: Cell) -> Kernel:
    lanes = lanes_of(real)
    gates = cell.gates
    states = cell.states
    slopes = cell.slopes
    apart = cell.keeps_sums_apart

    def advance(xp: Math, mask: Value, inward: Values, onward: Values, state: Values) -> Values:
        state, saved = cell.forward(xp, cell.activation, inward, onward if apart else (-0.0,) * gates, state)
        return *(xp.where(mask > 0.0, value, 0.0) for value in state), *saved

    formula = Formula(advance)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        offsets = pointer(layer.offsets, np.int64)
        order = pointer(task.scratch + layer.blocks.order, np.int64)
        inputs = block(task, layer.blocks.inputs, real)
        state = block(task, layer.blocks.state, real)
        all_inward = block(task, layer.blocks.inward, real)
        own_onward = block(task, layer.blocks.onward, real)
        units = layer.units
        sums = gates * units
        zero = splat(real(0))
        first, stop = own_sequences(task, offsets)
        for start in range(first, stop, layer.blocks.group):
            count = min(layer.blocks.group, stop - start)
            sort_longest_first(order, offsets, start, count)
            for place in range(count):
                if task.slice.continues:
                    copy_row(
                        at(layer.carried, order[place], 0), at(state, place, 0), states * layer.padded_units, lanes
                    )
                else:
                    fill_row(at(state, place, 0), zero, states * layer.padded_units, lanes)
                if apart:
                    store(own_onward, place, sums, zero)
            running = count
            ready_from = ready_until = 0  # the steps that `all_inward` holds. No sequence ends inside them.
            for time in range(length_of(offsets, order[0])):
                while length_of(offsets, order[running - 1]) <= time:
                    running -= 1
                if time == ready_until:
                    steps = min(max(1, ROWS_AHEAD // running), length_of(offsets, order[running - 1]) - time)
                    for ahead in range(steps):
                        for place in range(running):
                            row = row_of(layer, offsets, order[place], time + ahead)
                            target = ahead * running + place
                            copy_row(at(layer.inputs, row, 0), at(inputs, target, 0), layer.depth, lanes)
                            store(all_inward, target, sums, zero)
                    call(
                        layer.product,
                        inputs,
                        layer.weights,
                        all_inward,
                        steps * running,
                        layer.depth,
                        sums,
                        FROM_BIASES,
                        0,
                    )
                    ready_from, ready_until = time, time + steps
                inward = at(all_inward, (time - ready_from) * running, 0)
                onward = own_onward if apart else inward
                depth = units if time or task.slice.continues else 0  # a state of zeros adds nothing
                adds = FROM_BIASES if apart else ADDS
                call(layer.product, state, layer.recurrent, onward, running, depth, sums, adds, time)
                for place in range(running):
                    row = row_of(layer, offsets, order[place], time)
                    if layer.wants_slopes:
                        copy_row(at(state, place, 0), at(layer.previous, row, 0), units, lanes)
                    own = state_matrices(at(state, place, 0), layer.padded_units, states)
                    of_inward = state_matrices(at(inward, place, 0), units, gates)
                    reads = of_inward, state_matrices(at(onward, place, 0), units, gates), own
                    saved = state_matrices(
                        at(layer.saved, row if layer.wants_slopes else 0, 0), layer.padded_units, slopes
                    )
                    for column in range(0, units, lanes):
                        mask = load(layer.mask, 0, column)
                        if layer.wants_slopes:
                            finish_vector(mask, column, formula, reads, own + saved)
                        else:
                            finish_vector(mask, column, formula, reads, own)
                    if layer.gives_steps:
                        write_output(layer, row, at(state, place, 0), lanes)
            is_sound = pointer(task.alarm, np.int64)[0] == 0  # a stream's state outlives an input that is refused
            for place in range(count):
                if is_sound:
                    copy_row(
                        at(state, place, 0), at(layer.carried, order[place], 0), states * layer.padded_units, lanes
                    )
                if not layer.gives_steps:
                    write_output(layer, order[place], at(state, place, 0), lanes)

    return kernel


@helper
def write_output(layer: Recurrence, row: int, state: Any, lanes: int) -> None:
    copy_row(state, at(layer.outputs, row, 0), layer.units, lanes)
    if layer.wants_slopes:
        copy_row(layer.mask, at(layer.output_deltas, row, 0), layer.units, lanes)


@helper
def add_output_deltas(layer: Recurrence, row: int, state: Any, lanes: int) -> None:
    """Past its units, a direction may find the other's."""
    for column in range(0, layer.units, lanes):
        incoming = load(layer.output_deltas, row, column) * load(layer.mask, 0, column)
        store(state, 0, column, load(state, 0, column) + incoming)


@helper
def pass_to_inputs(layer: Recurrence, row: int, gradient: Any, lanes: int) -> None:
    for column in range(0, layer.depth, lanes):
        total = load(gradient, 0, column)
        if layer.direction == FIRST_OF_TWO:
            store(layer.pending, row, column, total)
        else:
            if layer.direction == SECOND_OF_TWO:
                total += load(layer.pending, row, column)
            store(layer.input_deltas, row, column, load(layer.input_deltas, row, column) * total)


@op(Recurrence)
def backward(real: Real, cell: Cell) -> Kernel:
    """The blocks hold deltas here: `state` those of the state, `inward` those of both sums, and `inputs` their own."""
    lanes = lanes_of(real)
    gates = cell.gates
    states = cell.states
    slopes = cell.slopes
    apart = cell.keeps_sums_apart

    def retreat(xp: Math, _: Value, saved: Values, deltas: Values) -> Values:
        of_inward, of_onward, of_state = cell.backward(saved, deltas)
        return *of_state, *of_inward, *(of_onward if apart else ())

    formula = Formula(retreat)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        offsets = pointer(layer.offsets, np.int64)
        order = pointer(task.scratch + layer.blocks.order, np.int64)
        inputs = block(task, layer.blocks.inputs, real)
        state = block(task, layer.blocks.state, real)
        inward = block(task, layer.blocks.inward, real)
        onward = at(inward, 0, layer.onward_column)
        turned_recurrent = block(task, layer.blocks.turned_recurrent, real)
        turned_weights = block(task, layer.blocks.turned_weights, real)
        units = layer.units
        sums = gates * units
        zero = splat(real(0))
        first, stop = own_sequences(task, offsets)
        if first < stop:
            transpose_weights(layer.recurrent, units, sums, turned_recurrent, lanes)
            if layer.passes_back:
                transpose_weights(layer.weights, layer.depth, sums, turned_weights, lanes)
        for start in range(first, stop, layer.blocks.group):
            count = min(layer.blocks.group, stop - start)
            sort_longest_first(order, offsets, start, count)
            for place in range(count):
                fill_row(at(state, place, 0), zero, states * layer.padded_units, lanes)
                store(inward, place, sums, zero)
                store(onward, place, sums, zero)
                if not layer.gives_steps:
                    add_output_deltas(layer, order[place], at(state, place, 0), lanes)
            running = 0
            for time in range(length_of(offsets, order[0]) - 1, -1, -1):
                while running < count and length_of(offsets, order[running]) > time:
                    running += 1
                for place in range(running):
                    row = row_of(layer, offsets, order[place], time)
                    if layer.gives_steps:
                        add_output_deltas(layer, row, at(state, place, 0), lanes)
                    own = state_matrices(at(state, place, 0), layer.padded_units, states)
                    reads = state_matrices(at(layer.saved, row, 0), layer.padded_units, slopes), own
                    of_inward = state_matrices(at(inward, place, 0), units, gates)
                    writes = own + of_inward + state_matrices(at(onward, place, 0), units, gates)
                    # The last vector goes first, so that what it spills into the next gate is then written over.
                    for column in range(layer.padded_units - lanes, -1, -lanes):
                        finish_vector(zero, column, formula, reads, writes)
                    copy_row(at(inward, place, 0), at(layer.saved, row, 0), layer.onward_column + sums, lanes)
                    if layer.passes_back:
                        fill_row(at(inputs, place, 0), zero, layer.depth, lanes)
                if time:
                    call(layer.product, onward, turned_recurrent, state, running, sums, units, ADDS, time)
                if layer.passes_back:
                    call(layer.product, inward, turned_weights, inputs, running, sums, layer.depth, ADDS, 0)
                    for place in range(running):
                        pass_to_inputs(layer, row_of(layer, offsets, order[place], time), at(inputs, place, 0), lanes)

    return kernel
