"""Windows that slide along sequences of any lengths, and the moves between a row and its steps."""

from typing import Any, Literal, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels.branches import clear_padding
from backjit.cpu.kernels.timelines import own_sequences
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Matrix, at, matrix, pointer, with_pitch
from backjit.graph import timelines

zeros_before = helper(timelines.zeros_before)


class Slide(NamedTuple):
    inputs: Matrix  # (steps, channels)
    earlier_deltas: Matrix
    outputs: Matrix  # (windows, channels), or (windows, size · channels)
    deltas: Matrix
    offsets: int
    window_offsets: int
    channels: int
    size: int
    stride: int
    dilation: int
    is_causal: int
    wants_slopes: int


@helper
def span_of(slide: Slide, sequence: int) -> tuple[int, int, int]:
    """A sequence's length, its windows, and the zeros before its first step."""
    offsets = pointer(slide.offsets, np.int64)
    window_offsets = pointer(slide.window_offsets, np.int64)
    length = offsets[sequence + 1] - offsets[sequence]
    windows = window_offsets[sequence + 1] - window_offsets[sequence]
    span = (slide.size - 1) * slide.dilation + 1
    return length, windows, zeros_before(length, windows, span, slide.stride, slide.is_causal)


@op(Slide)
def slide_forward(real: Real, gives: Literal["all", "max", "mean"]) -> Kernel:
    gives_all = gives == "all"
    averages = gives == "mean"

    def kernel(arguments: Any, task: Task) -> None:
        slide = arguments[0]
        channels = slide.channels
        offsets = pointer(slide.offsets, np.int64)
        window_offsets = pointer(slide.window_offsets, np.int64)
        first, stop = own_sequences(task, offsets)
        for sequence in range(first, stop):
            length, windows, before = span_of(slide, sequence)
            for window in range(windows):
                row = window_offsets[sequence] + window
                for tap in range(slide.size):
                    step = window * slide.stride - before + tap * slide.dilation
                    values = at(slide.inputs, offsets[sequence] + step, 0)
                    outputs = at(slide.outputs, row, tap * channels if gives_all else 0)
                    if not 0 <= step < length:
                        for channel in range(channels):
                            outputs[0, channel] = 0
                        continue
                    for channel in range(channels):
                        value = values[0, channel] / real(slide.size) if averages else values[0, channel]
                        if tap and averages:
                            value += outputs[0, channel]
                        elif tap and not gives_all and not (value > outputs[0, channel] or value != value):
                            value = outputs[0, channel]
                        outputs[0, channel] = value
                if slide.wants_slopes:
                    for column in range(slide.size * channels if gives_all else channels):
                        slide.deltas[row, column] = 1

    return kernel


@helper
def first_largest(inputs: Any, size: int, channel: int) -> int:
    winner = 0
    for tap in range(1, size):
        if inputs[tap, channel] > inputs[winner, channel]:
            winner = tap
    return winner


@op(Slide)
def slide_backward(real: Real, gives: Literal["all", "max", "mean"]) -> Kernel:
    """Each step adds up what the windows that saw it pass back."""
    lanes = lanes_of(real)
    gives_all = gives == "all"
    averages = gives == "mean"

    def kernel(arguments: Any, task: Task) -> None:
        slide = arguments[0]
        channels = slide.channels
        totals = matrix(task.scratch, 0, real)
        offsets = pointer(slide.offsets, np.int64)
        window_offsets = pointer(slide.window_offsets, np.int64)
        first, stop = own_sequences(task, offsets)
        for sequence in range(first, stop):
            length, windows, before = span_of(slide, sequence)
            for step in range(length):
                row = offsets[sequence] + step
                for channel in range(channels):
                    totals[0, channel] = 0
                for tap in range(slide.size):
                    window, rest = divmod(step + before - tap * slide.dilation, slide.stride)
                    if rest or not 0 <= window < windows:
                        continue
                    deltas = at(slide.deltas, window_offsets[sequence] + window, tap * channels if gives_all else 0)
                    for channel in range(channels):
                        if averages:
                            totals[0, channel] += deltas[0, channel] / real(slide.size)
                        elif gives_all or first_largest(at(slide.inputs, row - tap, 0), slide.size, channel) == tap:
                            totals[0, channel] += deltas[0, channel]
                for channel in range(channels):
                    slide.earlier_deltas[row, channel] *= totals[0, channel]
                clear_padding(slide.earlier_deltas, row, channels, lanes)

    return kernel


class Regroup(NamedTuple):
    rows: Matrix  # (rows, length · channels)
    row_deltas: Matrix
    steps: Matrix  # (rows · length, channels)
    step_deltas: Matrix
    length: int
    channels: int
    splits: int  # whether the rows are the input
    wants_slopes: int


@op(Regroup)
def regroup(real: Real, forward: bool) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        both = arguments[0]
        for row in range(task.first, task.stop):
            whole = (
                with_pitch(at(both.rows, row, 0), both.channels),
                with_pitch(at(both.row_deltas, row, 0), both.channels),
            )
            apart = at(both.steps, row * both.length, 0), at(both.step_deltas, row * both.length, 0)
            inputs, earlier_deltas = whole if both.splits else apart
            outputs, deltas = apart if both.splits else whole
            for step in range(both.length):
                for channel in range(both.channels):
                    if forward:
                        outputs[step, channel] = inputs[step, channel]
                        if both.wants_slopes:
                            deltas[step, channel] = 1
                    else:
                        earlier_deltas[step, channel] *= deltas[step, channel]
                if not forward and not both.splits:
                    clear_padding(earlier_deltas, step, both.channels, lanes)
            if not forward and both.splits:
                clear_padding(both.row_deltas, row, both.length * both.channels, lanes)

    return kernel
