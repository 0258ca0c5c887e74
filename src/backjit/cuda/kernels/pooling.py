"""Pooling. A thread takes one value."""

from typing import Any

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import finish_backward, finish_forward
from backjit.cuda.kernels.stage import Stage, slice_of
from backjit.cuda.primitives import raw
from backjit.layers.windows import Window


def _pooler(real: Any, averages: bool) -> Any:
    @helper
    def pooled(stage: Stage, window: Window, row: int, y: int, x: int, channel: int) -> tuple[Any, int]:
        """A window's result, and the column of its first largest value. NaN comes through."""
        buffers = raw(stage.buffers)
        start = stage.layer.values + row * stage.layer.input_pitch
        corner = (y * window.rows * window.width + x * window.columns) * window.channels + channel
        result = real(0) if averages else buffers[start + corner]
        winner = corner
        for tap in range(window.rows * window.columns):
            column = corner + (tap // window.columns * window.width + tap % window.columns) * window.channels
            value = buffers[start + column]
            if averages:
                result += value / real(window.rows * window.columns)
            elif value > result or value != value:
                result = value
                winner = column
        return result, winner

    return pooled


@kernel
def pool(real: Any, averages: bool, threads: int) -> Any:
    pooled = _pooler(real, averages)

    def pool_windows(stage: Stage, window: Window) -> None:
        layer = stage.layer
        rows = slice_of(stage).rows
        for element in range(cuda.grid(1), rows * layer.units, cuda.gridsize(1)):
            row = element // layer.units
            column = element % layer.units
            pixel = column // window.channels
            channel = column % window.channels
            result, _ = pooled(stage, window, row, pixel // window.out_width, pixel % window.out_width, channel)
            finish_forward(raw(stage.buffers), layer, row, column, (result, real(1)))

    return pool_windows, threads


@kernel
def unpool(real: Any, averages: bool, threads: int) -> Any:
    pooled = _pooler(real, averages)

    def pass_back(stage: Stage, window: Window) -> None:
        layer = stage.layer
        rows = slice_of(stage).rows
        for element in range(cuda.grid(1), rows * layer.inputs, cuda.gridsize(1)):
            row = element // layer.inputs
            column = element % layer.inputs
            delta = real(0)
            pixel = column // window.channels
            channel = column % window.channels
            y = pixel // window.width // window.rows
            x = pixel % window.width // window.columns
            if y < window.out_height and x < window.out_width:
                at = layer.deltas + row * layer.output_pitch + (y * window.out_width + x) * window.channels + channel
                if averages:
                    delta = raw(stage.buffers)[at] / real(window.rows * window.columns)
                elif pooled(stage, window, row, y, x, channel)[1] == column:
                    delta = raw(stage.buffers)[at]
            finish_backward(raw(stage.buffers), layer, row, column, delta)

    return pass_back, threads
