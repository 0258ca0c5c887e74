"""Batch and layer normalisation, as in the CPU's `kernels.norms`. A warp takes each line that sums run along."""

from typing import Any, NamedTuple

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import Addresses, finish_forward, slice_at
from backjit.cuda.kernels.tiled import NOW, Parameters, Stage
from backjit.cuda.primitives import lift, raw, warp_sum
from backjit.graph.step import Mode

PREDICT = int(Mode.PREDICT)
TRAIN = int(Mode.TRAIN)


class Norm(NamedTuple):
    standardised: int  # a place in the buffers, with the outputs' pitch
    inverses: int  # another: 1/σ for each line
    running: int  # a place in the weights
    channels: int  # all the columns, unless the rows are images
    eps: Any
    momentum: Any
    mode: int


@helper
def length_of(by_channel: bool, stage: Stage, norm: Norm, line: int) -> int:
    """A line is a channel for batch norm, and a row for layer norm. One past a short slice's end is empty."""
    rows = slice_at(stage.slices, stage.cursor[NOW]).rows
    return rows * (stage.layer.units // norm.channels) if by_channel else stage.layer.units if line < rows else 0


@helper
def cell(by_channel: bool, layer: Addresses, norm: Norm, line: int, along: int) -> tuple[int, int, int]:
    """The row, the column and the channel."""
    pixels = layer.units // norm.channels
    return (along // pixels, along % pixels * norm.channels + line, line) if by_channel else (line, along, along)


@kernel
def normalise(real: Any, by_channel: bool, lanes: int) -> Any:
    inverse_root = lift(lambda xp, x: (1.0 / xp.sqrt(x),), 1)

    @helper
    def value_at(stage: Stage, norm: Norm, line: int, along: int) -> Any:
        row, column, _ = cell(by_channel, stage.layer, norm, line, along)
        return raw(stage.buffers)[stage.layer.values + row * stage.layer.input_pitch + column]

    def normalise_lines(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        weights = raw(parameters.optimizer_state)
        line = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        length = length_of(by_channel, stage, norm, line)
        if length == 0:
            return
        mean_at = norm.running + line
        variance_at = norm.running + layer.weight_pitch + line
        if by_channel and (norm.mode == PREDICT or length == 1):
            mean = weights[mean_at]
            variance = weights[variance_at]
        else:
            first = value_at(stage, norm, line, 0)
            total = real(0)
            squares = real(0)
            for along in range(lane, length, lanes):
                total += value_at(stage, norm, line, along) - first
            mean = first + warp_sum(total) / real(length)
            for along in range(lane, length, lanes):
                distance = value_at(stage, norm, line, along) - mean
                squares += distance * distance
            squares = warp_sum(squares)
            variance = squares / real(length)
            if by_channel and norm.mode == TRAIN and lane == 0:
                weights[mean_at] += norm.momentum * (mean - weights[mean_at])
                weights[variance_at] += norm.momentum * (squares / real(length - 1) - weights[variance_at])
        buffers[norm.inverses + line] = inverse = inverse_root(variance + norm.eps)[0]
        for along in range(lane, length, lanes):
            row, column, channel = cell(by_channel, layer, norm, line, along)
            standardised = (value_at(stage, norm, line, along) - mean) * inverse
            scale = layer.weights + channel
            buffers[norm.standardised + row * layer.output_pitch + column] = standardised
            output = standardised * weights[scale] + weights[scale + layer.weight_pitch]
            finish_forward(buffers, layer, row, column, (output, real(1)))

    return normalise_lines, lanes


@kernel
def backward(real: Any, by_channel: bool, lanes: int) -> Any:
    def pass_back(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        weights = raw(parameters.optimizer_state)
        line = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        length = length_of(by_channel, stage, norm, line)
        of_deltas = real(0)
        of_products = real(0)
        if length > 1 or not by_channel:
            for along in range(lane, length, lanes):
                row, column, channel = cell(by_channel, layer, norm, line, along)
                at = row * layer.output_pitch + column
                delta = buffers[layer.deltas + at] * weights[layer.weights + channel]
                of_deltas = of_deltas + delta
                of_products = of_products + delta * buffers[norm.standardised + at]
        of_deltas = warp_sum(of_deltas)
        of_products = warp_sum(of_products)
        for along in range(lane, length, lanes):
            row, column, channel = cell(by_channel, layer, norm, line, along)
            at = row * layer.output_pitch + column
            delta = buffers[layer.deltas + at] * weights[layer.weights + channel]
            slope = delta - (of_deltas + buffers[norm.standardised + at] * of_products) / real(length)
            buffers[layer.earlier_deltas + row * layer.input_pitch + column] *= slope * buffers[norm.inverses + line]

    return pass_back, lanes


@kernel
def gradient(real: Any, lanes: int) -> Any:
    def sum_channels(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        sums = raw(parameters.gradient)
        channel = cuda.blockIdx.x
        of_scale = real(0)
        of_shift = real(0)
        scale = layer.weights + channel
        for along in range(cuda.threadIdx.x, length_of(True, stage, norm, channel), lanes):
            row, column, _ = cell(True, layer, norm, channel, along)
            at = row * layer.output_pitch + column
            of_scale += buffers[layer.deltas + at] * buffers[norm.standardised + at]
            of_shift += buffers[layer.deltas + at]
        of_scale = warp_sum(of_scale)
        of_shift = warp_sum(of_shift)
        if cuda.threadIdx.x == 0:
            if not slice_at(stage.slices, stage.cursor[NOW]).opens:
                of_scale = of_scale + sums[scale]
                of_shift = of_shift + sums[scale + layer.weight_pitch]
            sums[scale] = of_scale
            sums[scale + layer.weight_pitch] = of_shift

    return sum_channels, lanes
