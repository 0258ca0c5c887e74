"""Convolution as `tiled` products whose patches are read where they lie, and pooling.

A filter's gradient is a long sum with few outputs. So it is cut into parts, which `add_parts` adds in order.
"""

from typing import Any

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, finish_backward, finish_forward, slice_at
from backjit.cuda.kernels.tiled import NOW, Operands, Parameters, Stage
from backjit.cuda.primitives import lift, raw
from backjit.layers.windows import Window


@helper
def depth_of(window: Window) -> int:
    return window.rows * window.columns * window.channels


@helper
def pixels_of(window: Window) -> int:
    return window.out_height * window.out_width


def convolution_operands(real: Any, kind: int, activation: Any) -> Operands:
    """Output pixels are numbered through the slice's images, and so are input pixels in the backward product."""

    @helper
    def patch(stage: Stage, number: int, k: int) -> Any:
        """What weight k of a filter meets at an output pixel. The last is the bias."""
        window = stage.window
        layer = stage.layer
        row = number // pixels_of(window)
        pixel = number % pixels_of(window)
        tap = k // window.channels
        channel = k % window.channels
        y = pixel // window.out_width * window.down - window.top + tap // window.columns
        x = pixel % window.out_width * window.across - window.left + tap % window.columns
        if k == depth_of(window):
            return real(1)
        at = layer.values + row * layer.input_pitch + (y * window.width + x) * window.channels + channel
        return raw(stage.buffers)[at] if 0 <= y < window.height and 0 <= x < window.width else real(0)

    @helper
    def delta(stage: Stage, number: int, unit: int) -> Any:
        row = number // pixels_of(stage.window)
        pixel = number % pixels_of(stage.window)
        return raw(stage.buffers)[
            stage.layer.deltas + row * stage.layer.output_pitch + pixel * stage.window.filters + unit
        ]

    @helper
    def weight(stage: Stage, parameters: Parameters, k: int, unit: int) -> Any:
        return raw(parameters.optimizer_state)[stage.layer.weights + k * stage.layer.weight_pitch + unit]

    if kind == FORWARD:
        activate = lift(activation, 2)

        @helper
        def finish(stage: Stage, _: Parameters, batch: Any, i: int, j: int, part: int, total: Any) -> None:
            row = i // pixels_of(stage.window)
            pixel = i % pixels_of(stage.window)
            finish_forward(raw(stage.buffers), stage.layer, row, pixel * stage.window.filters + j, activate(total))

        return Operands(
            helper(
                lambda stage, rows: (rows * pixels_of(stage.window), stage.window.filters, depth_of(stage.window) + 1)
            ),
            helper(lambda stage, _, k, i: patch(stage, i, k)),
            weight,
            finish,
        )

    if kind == BACKWARD:

        @helper
        def seen_delta(stage: Stage, _: Parameters, k: int, i: int) -> Any:
            """That of the output which sees input pixel i through tap k // filters, if one does."""
            window = stage.window
            row = i // (window.height * window.width)
            pixel = i % (window.height * window.width)
            tap = k // window.filters
            y = pixel // window.width + window.top - tap // window.columns
            x = pixel % window.width + window.left - tap % window.columns
            if y < 0 or x < 0 or y % window.down or x % window.across:
                return real(0)
            y = y // window.down
            x = x // window.across
            if y >= window.out_height or x >= window.out_width:
                return real(0)
            return delta(stage, (row * window.out_height + y) * window.out_width + x, k % window.filters)

        @helper
        def turned_weight(stage: Stage, parameters: Parameters, k: int, channel: int) -> Any:
            window = stage.window
            return weight(stage, parameters, k // window.filters * window.channels + channel, k % window.filters)

        @helper
        def pass_back(stage: Stage, _: Parameters, batch: Any, i: int, j: int, part: int, total: Any) -> None:
            pixels = stage.window.height * stage.window.width
            finish_backward(raw(stage.buffers), stage.layer, i // pixels, i % pixels * stage.window.channels + j, total)

        @helper
        def size(stage: Stage, rows: int) -> tuple[int, int, int]:
            window = stage.window
            return rows * window.height * window.width, window.channels, window.rows * window.columns * window.filters

        return Operands(size, seen_delta, turned_weight, pass_back)

    @helper
    def keep_part(stage: Stage, _: Parameters, batch: Any, i: int, j: int, part: int, total: Any) -> None:
        raw(stage.buffers)[stage.partial + (part * (depth_of(stage.window) + 1) + i) * stage.window.filters + j] = total

    return Operands(
        helper(lambda stage, rows: (depth_of(stage.window) + 1, stage.window.filters, rows * pixels_of(stage.window))),
        helper(lambda stage, _, k, i: patch(stage, k, i)),
        helper(lambda stage, _, k, j: delta(stage, k, j)),
        keep_part,
    )


@kernel
def add_parts(real: Any, threads: int) -> Any:
    def add_in_order(stage: Stage, parameters: Parameters) -> None:
        layer = stage.layer
        filters = stage.window.filters
        opens = slice_at(stage.slices, stage.cursor[NOW]).opens
        size = (depth_of(stage.window) + 1) * filters
        gradient = raw(parameters.gradient)
        for element in range(cuda.grid(1), size, cuda.gridsize(1)):
            at = layer.weights + element // filters * layer.weight_pitch + element % filters
            total = real(0) if opens else gradient[at]
            for part in range(stage.parts):
                total += raw(stage.buffers)[stage.partial + part * size + element]
            gradient[at] = total

    return add_in_order, threads


def _pooler(real: Any, averages: bool) -> Any:
    @helper
    def pooled(stage: Stage, row: int, y: int, x: int, channel: int) -> tuple[Any, int]:
        """A window's result, and the column of its first largest value. NaN comes through."""
        window = stage.window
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

    def pool_windows(stage: Stage) -> None:
        layer = stage.layer
        window = stage.window
        rows = slice_at(stage.slices, stage.cursor[NOW]).rows
        for element in range(cuda.grid(1), rows * layer.units, cuda.gridsize(1)):
            row = element // layer.units
            column = element % layer.units
            pixel = column // window.channels
            channel = column % window.channels
            result, _ = pooled(stage, row, pixel // window.out_width, pixel % window.out_width, channel)
            finish_forward(raw(stage.buffers), layer, row, column, (result, real(1)))

    return pool_windows, threads


@kernel
def unpool(real: Any, averages: bool, threads: int) -> Any:
    pooled = _pooler(real, averages)

    def pass_back(stage: Stage) -> None:
        layer = stage.layer
        window = stage.window
        rows = slice_at(stage.slices, stage.cursor[NOW]).rows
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
                elif pooled(stage, row, y, x, channel)[1] == column:
                    delta = raw(stage.buffers)[at]
            finish_backward(raw(stage.buffers), layer, row, column, delta)

    return pass_back, threads
