"""Batch normalisation of an image's channels.

Tasks sum their own images, and after a barrier each adds up all the images' sums, in order. So rows never change
hands, and threads change no bit. The formulas are those of `norms`.
"""

from typing import Any, NamedTuple

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels.branches import clear_padding
from backjit.cpu.kernels.norms import EPS, INVERSE_ROOT, MEAN, MOMENTUM, PREDICT, SCALE, SHIFT, TRAIN, VARIANCE
from backjit.cpu.kernels.pooling import MASKED_TIMES
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Matrix, add_times, apply, load, matrix, splat, store
from backjit.cpu.sizes import parts

INVERSE, MEAN_DELTA, MEAN_PRODUCT, STATISTICS = range(2, 6)
"""After MEAN and VARIANCE, the rows of a task's own table of the batch's statistics."""


class ChannelNorm(NamedTuple):
    inputs: Matrix  # (rows, image), as are the next three
    earlier_deltas: Matrix
    outputs: Matrix
    deltas: Matrix
    weights: Matrix  # (2, channels): SCALE and SHIFT
    gradient: Matrix  # the same
    running: Matrix  # (2, channels): MEAN and VARIANCE
    moments: Matrix  # (rows, 2 × channels): for each vector of channels, an image's means and then its variances
    sums: Matrix  # the same, for its sums of delta and of delta·x̂
    mask: Matrix  # (1, channels) of ones, padded with zeros
    settings: Matrix  # (1, 2): EPS and MOMENTUM
    pixels: int
    channels: int
    mode: int
    wants_slopes: int
    passes_back: int


@helper
def statistics(norm: Any, task: Task, real: Any, lanes: int) -> Any:
    """A table in scratch, with its MEAN, VARIANCE and INVERSE filled in."""
    table = matrix(task.scratch, parts(norm.channels, lanes) * lanes, real)
    rows = splat(real(task.slice.rows))
    for channel in range(0, norm.channels, lanes):
        mean = load(norm.running, MEAN, channel)
        variance = load(norm.running, VARIANCE, channel)
        if norm.mode != PREDICT and task.slice.rows * norm.pixels > 1:
            first = load(norm.moments, 0, 2 * channel)
            total = squares = splat(real(0))
            for row in range(task.slice.rows):
                total += load(norm.moments, row, 2 * channel) - first
            mean = first + total / rows
            for row in range(task.slice.rows):
                distance = load(norm.moments, row, 2 * channel) - mean
                squares = add_times(squares + load(norm.moments, row, 2 * channel + lanes), distance, distance)
            variance = squares / rows
        store(table, MEAN, channel, mean)
        store(table, VARIANCE, channel, variance)
        store(table, INVERSE, channel, apply(INVERSE_ROOT, variance + splat(norm.settings[0, EPS])))
    return table


@helper
def standardised(norm: ChannelNorm, table: Any, row: int, place: int, channel: int) -> Any:
    return (load(norm.inputs, row, place) - load(table, MEAN, channel)) * load(table, INVERSE, channel)


@op(ChannelNorm)
def measure(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        count = splat(real(norm.pixels))
        size = norm.pixels * norm.channels
        for row in range(task.first, task.stop):
            for channel in range(0, norm.channels, lanes):
                first = load(norm.inputs, row, channel)
                mask = load(norm.mask, 0, channel)
                total = squares = splat(real(0))
                for place in range(channel, size, norm.channels):
                    total += load(norm.inputs, row, place) - first
                mean = first + total / count
                for place in range(channel, size, norm.channels):
                    distance = load(norm.inputs, row, place) - mean
                    squares = add_times(squares, distance, distance)
                store(norm.moments, row, 2 * channel, mean * mask)
                store(norm.moments, row, 2 * channel + lanes, squares / count * mask)

    return kernel


@op(ChannelNorm)
def forward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        count = task.slice.rows * arguments[0].pixels
        table = statistics(norm, task, real, lanes)
        pull = norm.settings[0, MOMENTUM]
        if norm.mode == TRAIN and task.share == 0 and (count > 1):
            for channel in range(norm.channels):
                unbiased = table[VARIANCE, channel] * real(count / (count - 1))
                norm.running[MEAN, channel] += pull * (table[MEAN, channel] - norm.running[MEAN, channel])
                norm.running[VARIANCE, channel] += pull * (unbiased - norm.running[VARIANCE, channel])
        for row in range(task.first, task.stop):
            for pixel in range(0, norm.pixels * norm.channels, norm.channels):
                channel = 0
                while channel < norm.channels:
                    value = standardised(norm, table, row, pixel + channel, channel)
                    scale = load(norm.weights, SCALE, channel)
                    store(
                        norm.outputs, row, pixel + channel, add_times(load(norm.weights, SHIFT, channel), value, scale)
                    )
                    if norm.wants_slopes:
                        store(norm.deltas, row, pixel + channel, splat(real(1)))
                    channel += lanes

    return kernel


@op(ChannelNorm)
def measure_deltas(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        table = statistics(norm, task, real, lanes)
        for row in range(task.first, task.stop):
            for channel in range(0, norm.channels, lanes):
                of_deltas = of_products = splat(real(0))
                for place in range(channel, norm.pixels * norm.channels, norm.channels):
                    delta = load(norm.deltas, row, place) * load(norm.mask, 0, channel)
                    of_deltas += delta
                    of_products = add_times(of_products, delta, standardised(norm, table, row, place, channel))
                store(norm.sums, row, 2 * channel, of_deltas)
                store(norm.sums, row, 2 * channel + lanes, of_products)

    return kernel


@op(ChannelNorm)
def backward(real: Real) -> Kernel:
    """The first task also writes the gradient of the scale and the shift."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        norm = arguments[0]
        table = statistics(norm, task, real, lanes)
        count = task.slice.rows * norm.pixels
        is_measured = norm.mode != PREDICT and count > 1  # else the statistics were the running ones
        share = splat(real(1 / count if is_measured else 0))
        for channel in range(0, norm.channels, lanes):
            of_deltas = of_products = splat(real(0))
            for row in range(task.slice.rows):
                of_deltas += load(norm.sums, row, 2 * channel)
                of_products += load(norm.sums, row, 2 * channel + lanes)
            store(table, MEAN_DELTA, channel, of_deltas * share)
            store(table, MEAN_PRODUCT, channel, of_products * share)
            if task.share == 0 and norm.mode != PREDICT:
                store(norm.gradient, SHIFT, channel, of_deltas)
                store(norm.gradient, SCALE, channel, of_products)
        if not norm.passes_back:
            return
        for row in range(task.first, task.stop):
            for pixel in range(0, norm.pixels * norm.channels, norm.channels):
                channel = 0
                while channel < norm.channels:
                    place = pixel + channel
                    factor = load(norm.weights, SCALE, channel) * load(table, INVERSE, channel)
                    slope = load(norm.deltas, row, place) - load(table, MEAN_DELTA, channel)
                    slope -= standardised(norm, table, row, place, channel) * load(table, MEAN_PRODUCT, channel)
                    earlier = load(norm.earlier_deltas, row, place)
                    mask = load(norm.mask, 0, channel)
                    store(norm.earlier_deltas, row, place, apply(MASKED_TIMES, earlier, slope * factor, mask))
                    channel += lanes
            clear_padding(norm.earlier_deltas, row, norm.pixels * norm.channels, lanes)

    return kernel
