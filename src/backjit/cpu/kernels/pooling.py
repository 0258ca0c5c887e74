"""Pooling, a vector of channels at a time. A pixel's last vector reaches into the next."""

from typing import Any, NamedTuple

from backjit.compiler.formulas import Math, Value
from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Formula, Matrix, add_times, apply, apply_pair, at, load, matrix, splat, store
from backjit.layers.windows import Window


def keep_larger(xp: Math, value: Value, tap: Value, top: Value, winner: Value) -> tuple[Value, Value]:
    """The first of equal values wins, and NaN comes through."""
    return xp.where(value > top, value, top) + 0.0 * value, xp.where(value > top, tap, winner)


def if_winner(xp: Math, delta: Value, winner: Value, tap: Value) -> Value:
    return xp.where(xp.abs(winner - tap) < 0.5, delta, 0.0)


def masked_times(xp: Math, value: Value, factor: Value, mask: Value) -> Value:
    """The lanes past the last channel are another pixel's."""
    return xp.where(mask > 0.0, value * factor, value)


KEEP_LARGER = Formula(keep_larger)
IF_WINNER = Formula(if_winner)
MASKED_TIMES = Formula(masked_times)


class Pool(NamedTuple):
    inputs: Matrix  # (rows, image)
    earlier_deltas: Matrix
    outputs: Matrix  # (rows, output image), as are the next two
    deltas: Matrix  # forward fills it with slopes of 1
    winners: Matrix  # the place in its window that each largest value had
    mask: Matrix  # (1, channels) of ones, padded with zeros
    window: Window
    wants_slopes: int


@op(Pool)
def forward(real: Real, averages: bool) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        zero = splat(real(0))
        one = splat(real(1))
        window = layer.window
        channels = layer.window.channels
        share = splat(real(1 / (window.rows * window.columns)))
        line = window.width * channels
        for row in range(task.first, task.stop):
            place = 0
            for y in range(window.out_height):
                for x in range(window.out_width):
                    corner = at(layer.inputs, row, y * window.down * line + x * window.across * channels)
                    channel = 0
                    while channel < channels:
                        result = zero if averages else load(corner, 0, channel)
                        winner = zero
                        tap = zero
                        down = 0
                        while down < window.rows:
                            source = down * line + channel
                            stop = source + window.columns * channels
                            while source < stop:
                                if averages:
                                    result += load(corner, 0, source)
                                else:
                                    result, winner = apply_pair(
                                        KEEP_LARGER, load(corner, 0, source), tap, result, winner
                                    )
                                source = source + channels
                                tap = tap + one
                            down += 1
                        store(layer.outputs, row, place + channel, result * share if averages else result)
                        if layer.wants_slopes:
                            store(layer.deltas, row, place + channel, one)
                            if not averages:
                                store(layer.winners, row, place + channel, winner)
                        channel += lanes
                    place += channels

    return kernel


@op(Pool)
def backward(real: Real, averages: bool) -> Kernel:
    """Windows may overlap, so an image's gradient is added up in scratch first."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        window = layer.window
        channels = layer.window.channels
        share = splat(real(1 / (window.rows * window.columns)))
        line = window.width * channels
        totals = matrix(task.scratch, line, real)
        for row in range(task.first, task.stop):
            for place in range(0, window.height * line + lanes, lanes):
                store(totals, 0, place, splat(real(0)))
            for y in range(window.out_height):
                for channel in range(0, channels, lanes):
                    mask = load(layer.mask, 0, channel)
                    for down in range(window.rows):
                        for across in range(window.columns):
                            tap = splat(real(down * window.columns + across))
                            target = at(totals, y * window.down + down, across * channels + channel)
                            for x in range(window.out_width):
                                source = (y * window.out_width + x) * channels + channel
                                delta = load(layer.deltas, row, source)
                                if averages:
                                    delta *= share
                                else:
                                    delta = apply(IF_WINNER, delta, load(layer.winners, row, source), tap)
                                place = x * window.across * channels
                                store(target, 0, place, add_times(load(target, 0, place), delta, mask))
            for place in range(0, window.height * line, lanes):
                store(layer.earlier_deltas, row, place, load(layer.earlier_deltas, row, place) * load(totals, 0, place))

    return kernel
