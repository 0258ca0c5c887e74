"""Embeddings, windows along steps, and the moves between a row and its steps. A thread takes one value."""

from typing import Any, Literal, NamedTuple

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import finish_backward, finish_forward
from backjit.cuda.kernels.sparse import first_from
from backjit.cuda.kernels.stage import Parameters, Stage, slice_of
from backjit.cuda.primitives import raw, shifted
from backjit.graph import timelines

zeros_before = helper(timelines.zeros_before)


@kernel
def embed(real: Any, threads: int) -> Any:
    def look_up(stage: Stage, parameters: Parameters, tokens: Any, sources: Any, gathered: Any) -> None:
        """It leaves the slice's tokens in `gathered`, for the gradient."""
        layer = stage.layer
        for element in range(cuda.grid(1), slice_of(stage).rows * layer.units, cuda.gridsize(1)):
            row, unit = divmod(element, layer.units)
            token = tokens[sources[row]]
            if unit == 0:
                gathered[row] = token
            value = raw(parameters.optimizer_state)[layer.weights + token * layer.weight_pitch + unit]
            finish_forward(raw(stage.buffers), layer, row, unit, (value, real(1)))

    return look_up, threads


class Slide(NamedTuple):
    offsets: Any
    window_offsets: Any
    size: int
    stride: int
    dilation: int
    is_causal: int


@helper
def span_of(slide: Slide, sequence: int) -> tuple[int, int, int]:
    """A sequence's length, its windows, and the zeros before its first step."""
    length = slide.offsets[sequence + 1] - slide.offsets[sequence]
    windows = slide.window_offsets[sequence + 1] - slide.window_offsets[sequence]
    span = (slide.size - 1) * slide.dilation + 1
    return length, windows, zeros_before(length, windows, span, slide.stride, slide.is_causal)


@helper
def first_largest(values: Any, pitch: int, size: int) -> int:
    """NaN comes through."""
    winner = 0
    for tap in range(1, size):
        if values[tap * pitch] > values[winner * pitch] or values[tap * pitch] != values[tap * pitch]:
            winner = tap
    return winner


@kernel
def slide_forward(real: Any, gives: Literal["all", "max", "mean"], threads: int) -> Any:
    gives_all = gives == "all"
    averages = gives == "mean"

    def fill_windows(stage: Stage, slide: Slide) -> None:
        layer = stage.layer
        rows = slice_of(stage).rows
        for element in range(cuda.grid(1), slide.window_offsets[rows] * layer.units, cuda.gridsize(1)):
            row, column = divmod(element, layer.units)
            tap, channel = divmod(column, layer.inputs)
            sequence = first_from(slide.window_offsets, 0, rows, row + 1) - 1
            length, _, before = span_of(slide, sequence)
            step = (row - slide.window_offsets[sequence]) * slide.stride - before + tap * slide.dilation
            values = shifted(
                raw(stage.buffers), layer.values + (slide.offsets[sequence] + step) * layer.input_pitch + channel
            )
            result = real(0)
            if averages:
                for later in range(slide.size):
                    result += values[later * layer.input_pitch] / real(slide.size)
            elif not gives_all:
                result = values[first_largest(values, layer.input_pitch, slide.size) * layer.input_pitch]
            elif 0 <= step < length:
                result = values[0]
            finish_forward(raw(stage.buffers), layer, row, column, (result, real(1)))

    return fill_windows, threads


@kernel
def slide_backward(real: Any, gives: Literal["all", "max", "mean"], threads: int) -> Any:
    gives_all = gives == "all"
    averages = gives == "mean"

    def pass_back(stage: Stage, slide: Slide) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        rows = slice_of(stage).rows
        for element in range(cuda.grid(1), slide.offsets[rows] * layer.inputs, cuda.gridsize(1)):
            row, channel = divmod(element, layer.inputs)
            sequence = first_from(slide.offsets, 0, rows, row + 1) - 1
            _, windows, before = span_of(slide, sequence)
            reach = row - slide.offsets[sequence] + before
            total = real(0)
            for tap in range(slide.size):
                window, rest = divmod(reach - tap * slide.dilation, slide.stride)
                if rest or not 0 <= window < windows:
                    continue
                at = layer.deltas + (slide.window_offsets[sequence] + window) * layer.output_pitch + channel
                values = shifted(buffers, layer.values + (row - tap) * layer.input_pitch + channel)
                if gives_all:
                    total += buffers[at + tap * layer.inputs]
                elif averages:
                    total += buffers[at] / real(slide.size)
                elif first_largest(values, layer.input_pitch, slide.size) == tap:
                    total += buffers[at]
            finish_backward(buffers, layer, row, channel, total)

    return pass_back, threads


@kernel
def regroup(real: Any, forward: bool, threads: int) -> Any:
    def move_values(stage: Stage) -> None:
        """Both sides hold the same values in the same order, in rows of their own widths."""
        layer = stage.layer
        buffers = raw(stage.buffers)
        for element in range(cuda.grid(1), slice_of(stage).rows * layer.inputs, cuda.gridsize(1)):
            row, column = divmod(element, layer.inputs)
            output_row, unit = divmod(element, layer.units)
            if forward:
                value = buffers[layer.values + row * layer.input_pitch + column]
                finish_forward(buffers, layer, output_row, unit, (value, real(1)))
            else:
                finish_backward(
                    buffers, layer, row, column, buffers[layer.deltas + output_row * layer.output_pitch + unit]
                )

    return move_values, threads
