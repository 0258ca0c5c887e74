"""One direction of a recurrent layer. A block takes a sequence through all its steps, and a thread some units.

The products with W, and both gradients, are tiled products over all the steps, before and after these kernels.
"""

from typing import Any, NamedTuple

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import Addresses, finish_forward
from backjit.cuda.kernels.rules import tuple_reader, tuple_writer
from backjit.cuda.kernels.stage import Parameters, Stage, slice_of
from backjit.cuda.primitives import lift, raw, shifted
from backjit.layers.cells import Cell


class Recurrence(NamedTuple):
    inward: Addresses  # of the product with W
    onward: Addresses  # of that with U, whose inputs are h before each step. It has no outputs.
    saved: int  # a place in the buffers: (steps, slopes, units)
    state_deltas: int  # another: (sequences, states, units)
    carried: Any  # (sequences, states, units)
    offsets: Any
    first_column: int  # in the layer's output
    is_reversed: int
    gives_steps: int
    shares_inputs: int  # whether `inward.earlier_deltas` is this direction's own, and must be filled with ones


@helper
def row_at(layer: Recurrence, sequence: int, time: int) -> int:
    return int(layer.offsets[sequence + 1] - 1 - time if layer.is_reversed else layer.offsets[sequence] + time)


def _dotter(real: Any, count: int) -> Any:
    """`dots(values, weights, pitch, depth, stride)` gives the sums of this many columns, which lie `stride` apart."""
    if count == 0:
        return helper(lambda values, weights, pitch, depth, stride: ())
    rest = _dotter(real, count - 1)

    @helper
    def dots(values: Any, weights: Any, pitch: int, depth: int, stride: int) -> Any:
        total = real(0)
        k = 0
        while k < depth:
            total += values[k] * weights[k * pitch]
            k += 1
        return (total,) + rest(values, shifted(weights, stride), pitch, depth, stride)  # noqa: RUF005

    return dots


@kernel
def forward(real: Any, cell: Cell, threads: int) -> Any:
    gates = cell.gates
    states = cell.states
    slopes = cell.slopes
    has_biases = cell.keeps_sums_apart

    def advance(xp: Any, *numbers: Any) -> Any:
        state, saved = cell.forward(
            xp, cell.activation, numbers[:gates], numbers[gates : 2 * gates], numbers[2 * gates :]
        )
        return *state, *saved

    formula = lift(advance, states + slopes)
    dots = _dotter(real, gates)
    read_gates = tuple_reader(gates)
    read_state = tuple_reader(states)
    write_state = tuple_writer(0, states)
    write_slopes = tuple_writer(states, states + slopes)

    def run_forward(stage: Stage, parameters: Parameters, layer: Recurrence, alarm: Any) -> None:
        batch = slice_of(stage)
        sequence = cuda.blockIdx.x
        thread = cuda.threadIdx.x
        if sequence >= batch.rows or alarm[0]:  # a stream's state outlives an input that is refused
            return
        buffers = raw(stage.buffers)
        onward = layer.onward
        units = onward.inputs
        state = shifted(raw(layer.carried), sequence * states * units)
        for unit in range(thread, 0 if batch.continues else units, threads):
            for part in range(states):
                state[part * units + unit] = real(0)
        for time in range(layer.offsets[sequence + 1] - layer.offsets[sequence]):
            row = row_at(layer, sequence, time)
            previous = shifted(buffers, onward.values + row * onward.input_pitch)
            for unit in range(thread, units, threads):
                previous[unit] = state[unit]
            if thread == 0:
                previous[units] = real(1) if has_biases else real(0)
            cuda.syncthreads()
            for unit in range(thread, units, threads):
                of_inputs = read_gates(buffers, layer.inward.outputs + row * layer.inward.output_pitch + unit, units)
                weights = shifted(raw(parameters.optimizer_state), onward.weights + unit)
                of_state = dots(previous, weights, onward.weight_pitch, units + 1, units)
                results = formula(*(of_inputs + of_state + read_state(state, unit, units)))
                write_state(state, unit, units, results)
                write_slopes(buffers, layer.saved + (row * slopes - states) * units + unit, units, results)
                if layer.gives_steps:
                    finish_forward(buffers, stage.layer, row, layer.first_column + unit, (results[0], real(1)))
        for unit in range(thread, 0 if layer.gives_steps else units, threads):
            finish_forward(buffers, stage.layer, sequence, layer.first_column + unit, (state[unit], real(1)))

    return run_forward, threads


@kernel
def backward(real: Any, cell: Cell, threads: int) -> Any:
    gates = cell.gates
    states = cell.states
    slopes = cell.slopes

    def retreat(xp: Any, *numbers: Any) -> Any:
        of_inward, of_onward, of_state = cell.backward(numbers[:slopes], numbers[slopes:])
        return *of_state, *of_inward, *of_onward

    formula = lift(retreat, states + 2 * gates)
    dots = _dotter(real, 1)
    read_slopes = tuple_reader(slopes)
    read_state = tuple_reader(states)
    write_state = tuple_writer(0, states)
    write_inward = tuple_writer(states, states + gates)
    write_onward = tuple_writer(states + gates, states + 2 * gates)

    def run_backward(stage: Stage, parameters: Parameters, layer: Recurrence) -> None:
        sequence = cuda.blockIdx.x
        thread = cuda.threadIdx.x
        if sequence >= slice_of(stage).rows:
            return
        buffers = raw(stage.buffers)
        inward = layer.inward
        onward = layer.onward
        units = onward.inputs
        incoming = shifted(buffers, stage.layer.deltas + layer.first_column)
        state = shifted(buffers, layer.state_deltas + sequence * states * units)
        for unit in range(thread, units, threads):
            state[unit] = real(0) if layer.gives_steps else incoming[sequence * stage.layer.output_pitch + unit]
            for part in range(1, states):
                state[part * units + unit] = real(0)
        for time in range(layer.offsets[sequence + 1] - layer.offsets[sequence] - 1, -1, -1):
            row = row_at(layer, sequence, time)
            onward_deltas = onward.deltas + row * onward.output_pitch
            for unit in range(thread, units, threads):
                if layer.gives_steps:
                    state[unit] += incoming[row * stage.layer.output_pitch + unit]
                saved = read_slopes(buffers, layer.saved + row * slopes * units + unit, units)
                results = formula(*(saved + read_state(state, unit, units)))
                write_state(state, unit, units, results)
                write_inward(buffers, inward.deltas + row * inward.output_pitch + unit - states * units, units, results)
                write_onward(buffers, onward_deltas + unit - (states + gates) * units, units, results)
            for column in range(thread, inward.inputs if layer.shares_inputs else 0, threads):
                buffers[inward.earlier_deltas + row * inward.input_pitch + column] = real(1)
            cuda.syncthreads()
            for unit in range(thread, units, threads):
                weights = shifted(raw(parameters.optimizer_state), onward.weights + unit * onward.weight_pitch)
                state[unit] += dots(shifted(buffers, onward_deltas), weights, 1, gates * units, 0)[0]

    return run_backward, threads
