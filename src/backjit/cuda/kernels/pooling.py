"""Pooling, over windows of an image or over all of a sequence's steps. A thread takes one value.

Forward leaves the place of each largest value in `winners`, an int32 for each of its results.
"""

from typing import Any

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import finish_backward, finish_forward
from backjit.cuda.kernels.sparse import first_from
from backjit.cuda.kernels.stage import Stage, slice_of
from backjit.cuda.primitives import raw, shifted
from backjit.layers.windows import Window


def _pooler(real: Any, averages: bool) -> Any:
    @helper
    def pooled(values: Any, rows: int, row_pitch: int, columns: int, column_pitch: int) -> tuple[Any, int]:
        """A window's result, and the place in it of its first largest value. NaN comes through."""
        result = real(0)
        winner = 0
        for row in range(rows):
            for column in range(columns):
                tap = row * columns + column
                value = values[row * row_pitch + column * column_pitch]
                if averages:
                    result += value / real(rows * columns)
                elif tap == 0 or value > result or value != value:
                    result = value
                    winner = tap
        return result, winner

    return pooled


@kernel
def pool(real: Any, averages: bool, threads: int) -> Any:
    pooled = _pooler(real, averages)

    def pool_windows(stage: Stage, window: Window, winners: Any) -> None:
        layer = stage.layer
        line = window.width * window.channels
        for element in range(cuda.grid(1), slice_of(stage).rows * layer.units, cuda.gridsize(1)):
            row, column = divmod(element, layer.units)
            pixel, channel = divmod(column, window.channels)
            y, x = divmod(pixel, window.out_width)
            corner = y * window.down * line + x * window.across * window.channels + channel
            values = shifted(raw(stage.buffers), layer.values + row * layer.input_pitch + corner)
            result, winners[element] = pooled(values, window.rows, line, window.columns, window.channels)
            finish_forward(raw(stage.buffers), layer, row, column, (result, real(1)))

    return pool_windows, threads


@helper
def windows_over(place: int, size: int, stride: int, windows: int) -> tuple[int, int]:
    """Along one axis, the first window that covers a place, and the one after the last."""
    return max(0, place - size + stride) // stride, min(windows, place // stride + 1)


@kernel
def unpool(real: Any, averages: bool, threads: int) -> Any:
    def pass_back(stage: Stage, window: Window, winners: Any) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        for element in range(cuda.grid(1), slice_of(stage).rows * layer.inputs, cuda.gridsize(1)):
            row, column = divmod(element, layer.inputs)
            pixel, channel = divmod(column, window.channels)
            y, x = divmod(pixel, window.width)
            top, bottom = windows_over(y, window.rows, window.down, window.out_height)
            left, right = windows_over(x, window.columns, window.across, window.out_width)
            total = real(0)
            for out_y in range(top, bottom):
                for out_x in range(left, right):
                    unit = (out_y * window.out_width + out_x) * window.channels + channel
                    delta = buffers[layer.deltas + row * layer.output_pitch + unit]
                    tap = (y - out_y * window.down) * window.columns + x - out_x * window.across
                    if averages:
                        total += delta / real(window.rows * window.columns)
                    elif winners[row * layer.units + unit] == tap:
                        total += delta
            finish_backward(buffers, layer, row, column, total)

    return pass_back, threads


@kernel
def pool_steps(real: Any, averages: bool, threads: int) -> Any:
    pooled = _pooler(real, averages)

    def pool_sequences(stage: Stage, offsets: Any, winners: Any) -> None:
        layer = stage.layer
        for element in range(cuda.grid(1), slice_of(stage).rows * layer.units, cuda.gridsize(1)):
            row, channel = divmod(element, layer.units)
            values = shifted(raw(stage.buffers), layer.values + offsets[row] * layer.input_pitch + channel)
            result, winners[element] = pooled(values, offsets[row + 1] - offsets[row], layer.input_pitch, 1, 0)
            finish_forward(raw(stage.buffers), layer, row, channel, (result, real(1)))

    return pool_sequences, threads


@kernel
def unpool_steps(real: Any, averages: bool, threads: int) -> Any:
    def pass_back(stage: Stage, offsets: Any, winners: Any) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        rows = slice_of(stage).rows
        for element in range(cuda.grid(1), offsets[rows] * layer.inputs, cuda.gridsize(1)):
            step, channel = divmod(element, layer.inputs)
            row = first_from(offsets, 0, rows, step + 1) - 1
            delta = buffers[layer.deltas + row * layer.output_pitch + channel]
            if averages:
                delta /= real(offsets[row + 1] - offsets[row])
            elif winners[row * layer.units + channel] != step - offsets[row]:
                delta = real(0)
            finish_backward(buffers, layer, step, channel, delta)

    return pass_back, threads
