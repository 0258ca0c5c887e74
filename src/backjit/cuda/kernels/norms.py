"""Batch and layer normalisation, as in the CPU's `kernels.norms`.

Layer norm's sums run along a row, and a warp takes each. Batch norm's, and both gradients, run down a channel, through
every pixel of the slice. Those are spread over the card in parts, and then a warp adds up each channel's in order.
"""

from typing import Any, NamedTuple

from numba import cuda

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.dense import finish_backward, finish_forward
from backjit.cuda.kernels.indices import Divisor, divide
from backjit.cuda.kernels.stage import Parameters, Stage, slice_of
from backjit.cuda.primitives import lift, raw, shifted, warp_sum
from backjit.graph.step import Mode

PREDICT = int(Mode.PREDICT)
TRAIN = int(Mode.TRAIN)
MEAN, INVERSE, DELTAS, PRODUCTS, STATISTICS = range(5)
"""Of a channel or a row: its mean, 1/σ, the sum of its deltas, and that of its deltas times its standardised values."""

inverse_root = lift(lambda xp, x: (1.0 / xp.sqrt(x),), 1)


class Norm(NamedTuple):
    """The first three are places in the buffers. Inputs and outputs have one pitch."""

    standardised: int
    statistics: int  # (channels or rows, STATISTICS)
    partial: int  # (2, channels, parts)
    parts: int  # part p has every so-manyth pixel, from the p-th on
    running: int  # a place in the weights
    channels: int  # all the columns, unless the rows are images
    pixels: Divisor  # in a row
    eps: Any
    momentum: Any
    mode: int


@helper
def pixels_in_slice(stage: Stage, norm: Norm) -> int:
    return slice_of(stage).rows * norm.pixels.value


@helper
def place_of(stage: Stage, norm: Norm, number: int, channel: int) -> int:
    row, pixel = divide(number, norm.pixels)
    return int(row * stage.layer.input_pitch + pixel * norm.channels + channel)


@helper
def statistics_of(stage: Stage, norm: Norm, line: int) -> Any:
    return shifted(raw(stage.buffers), norm.statistics + line * STATISTICS)


@helper
def partial_sums(stage: Stage, norm: Norm, channel: int) -> tuple[Any, Any]:
    first = shifted(raw(stage.buffers), norm.partial + channel * norm.parts)
    return first, shifted(first, norm.channels * norm.parts)


@helper
def write_output(stage: Stage, parameters: Parameters, norm: Norm, row: int, column: int, standardised: Any) -> None:
    layer = stage.layer
    scale = shifted(raw(parameters.optimizer_state), layer.weights + column % norm.channels)
    raw(stage.buffers)[norm.standardised + row * layer.output_pitch + column] = standardised
    finish_forward(raw(stage.buffers), layer, row, column, (standardised * scale[0] + scale[layer.weight_pitch], 1))


@kernel
def normalise_rows(real: Any, lanes: int) -> Any:
    def normalise_row(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        row = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        if row >= slice_of(stage).rows:
            return
        values = shifted(raw(stage.buffers), stage.layer.values + row * stage.layer.input_pitch)
        total = real(0)
        for column in range(lane, norm.channels, lanes):
            total += values[column] - values[0]
        mean = values[0] + warp_sum(total) / real(norm.channels)
        squares = real(0)
        for column in range(lane, norm.channels, lanes):
            squares += (values[column] - mean) * (values[column] - mean)
        inverse = inverse_root(warp_sum(squares) / real(norm.channels) + norm.eps)[0]
        statistics_of(stage, norm, row)[INVERSE] = inverse
        for column in range(lane, norm.channels, lanes):
            write_output(stage, parameters, norm, row, column, (values[column] - mean) * inverse)

    return normalise_row, lanes


@kernel
def rows_backward(real: Any, lanes: int) -> Any:
    def pass_back(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        row = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        if row >= slice_of(stage).rows:
            return
        deltas = shifted(raw(stage.buffers), layer.deltas + row * layer.output_pitch)
        standardised = shifted(raw(stage.buffers), norm.standardised + row * layer.output_pitch)
        scales = shifted(raw(parameters.optimizer_state), layer.weights)
        of_deltas = real(0)
        of_products = real(0)
        for column in range(lane, norm.channels, lanes):
            of_deltas += deltas[column] * scales[column]
            of_products += deltas[column] * scales[column] * standardised[column]
        of_deltas = warp_sum(of_deltas)
        of_products = warp_sum(of_products)
        inverse = statistics_of(stage, norm, row)[INVERSE]
        for column in range(lane, norm.channels, lanes):
            shared = (of_deltas + standardised[column] * of_products) / real(norm.channels)
            finish_backward(
                raw(stage.buffers), layer, row, column, (deltas[column] * scales[column] - shared) * inverse
            )

    return pass_back, lanes


@kernel
def measure_parts(real: Any, threads: int) -> Any:
    def measure(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        """Each part's mean, and its squares about that."""
        values = shifted(raw(stage.buffers), stage.layer.values)
        length = pixels_in_slice(stage, norm)
        for element in range(cuda.grid(1), min(length, norm.parts) * norm.channels, cuda.gridsize(1)):
            part, channel = divmod(element, norm.channels)
            first = values[place_of(stage, norm, part, channel)]
            total = real(0)
            count = real(0)
            for number in range(part, length, norm.parts):
                total += values[place_of(stage, norm, number, channel)] - first
                count += real(1)
            mean = first + total / count
            squares = real(0)
            for number in range(part, length, norm.parts):
                distance = values[place_of(stage, norm, number, channel)] - mean
                squares += distance * distance
            means, spreads = partial_sums(stage, norm, channel)
            means[part] = mean
            spreads[part] = squares

    return measure, threads


@kernel
def pool_measures(real: Any, lanes: int) -> Any:
    def pool(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        """The parts of a channel taken together (Chan, Golub and LeVeque, 1979)."""
        channel = cuda.blockIdx.x
        lane = cuda.threadIdx.x
        length = pixels_in_slice(stage, norm)
        running = shifted(raw(parameters.optimizer_state), norm.running + channel)
        pitch = stage.layer.weight_pitch
        if norm.mode == PREDICT or length <= 1:
            mean = running[0]
            variance = running[pitch]
        else:
            means, spreads = partial_sums(stage, norm, channel)
            count, longer = divmod(length, norm.parts)
            total = real(0)
            for part in range(lane, min(length, norm.parts), lanes):
                total += real(count + 1 if part < longer else count) * (means[part] - means[0])
            mean = means[0] + warp_sum(total) / real(length)
            squares = real(0)
            for part in range(lane, min(length, norm.parts), lanes):
                distance = means[part] - mean
                squares += spreads[part] + real(count + 1 if part < longer else count) * distance * distance
            squares = warp_sum(squares)
            variance = squares / real(length)
            if norm.mode == TRAIN and lane == 0:
                running[0] += norm.momentum * (mean - running[0])
                running[pitch] += norm.momentum * (squares / real(length - 1) - running[pitch])
        if lane == 0:
            statistics_of(stage, norm, channel)[MEAN] = mean
            statistics_of(stage, norm, channel)[INVERSE] = inverse_root(variance + norm.eps)[0]

    return pool, lanes


@kernel
def normalise_channels(real: Any, threads: int) -> Any:
    def normalise_values(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        for element in range(cuda.grid(1), slice_of(stage).rows * layer.units, cuda.gridsize(1)):
            row, column = divmod(element, layer.units)
            statistics = statistics_of(stage, norm, column % norm.channels)
            value = raw(stage.buffers)[layer.values + row * layer.input_pitch + column]
            write_output(stage, parameters, norm, row, column, (value - statistics[MEAN]) * statistics[INVERSE])

    return normalise_values, threads


@kernel
def sum_parts(real: Any, threads: int) -> Any:
    def sum_deltas(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        buffers = raw(stage.buffers)
        length = pixels_in_slice(stage, norm)
        for element in range(cuda.grid(1), norm.parts * norm.channels, cuda.gridsize(1)):
            part, channel = divmod(element, norm.channels)
            of_deltas = real(0)
            of_products = real(0)
            for number in range(part, length, norm.parts):
                at = place_of(stage, norm, number, channel)
                of_deltas += buffers[stage.layer.deltas + at]
                of_products += buffers[stage.layer.deltas + at] * buffers[norm.standardised + at]
            deltas, products = partial_sums(stage, norm, channel)
            deltas[part] = of_deltas
            products[part] = of_products

    return sum_deltas, threads


@kernel
def pool_sums(real: Any, lanes: int) -> Any:
    def add_parts(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        """A channel's sums are the gradient of its shift and its scale."""
        channel = cuda.blockIdx.x
        deltas, products = partial_sums(stage, norm, channel)
        of_deltas = real(0)
        of_products = real(0)
        for part in range(cuda.threadIdx.x, norm.parts, lanes):
            of_deltas += deltas[part]
            of_products += products[part]
        of_deltas = warp_sum(of_deltas)
        of_products = warp_sum(of_products)
        if cuda.threadIdx.x == 0:
            statistics_of(stage, norm, channel)[DELTAS] = of_deltas
            statistics_of(stage, norm, channel)[PRODUCTS] = of_products
            gradient = shifted(raw(parameters.gradient), stage.layer.weights + channel)
            if not slice_of(stage).opens:
                of_products += gradient[0]
                of_deltas += gradient[stage.layer.weight_pitch]
            gradient[0] = of_products
            gradient[stage.layer.weight_pitch] = of_deltas

    return add_parts, lanes


@kernel
def channels_backward(real: Any, threads: int) -> Any:
    def pass_back(stage: Stage, parameters: Parameters, norm: Norm) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        length = pixels_in_slice(stage, norm)
        for element in range(cuda.grid(1), slice_of(stage).rows * layer.units, cuda.gridsize(1)):
            row, column = divmod(element, layer.units)
            channel = column % norm.channels
            statistics = statistics_of(stage, norm, channel)
            at = row * layer.output_pitch + column
            delta = buffers[layer.deltas + at]
            if length > 1 and norm.mode != PREDICT:  # else the statistics were the running ones
                delta -= (statistics[DELTAS] + buffers[norm.standardised + at] * statistics[PRODUCTS]) / real(length)
            scale = raw(parameters.optimizer_state)[layer.weights + channel]
            finish_backward(buffers, layer, row, column, delta * scale * statistics[INVERSE])

    return pass_back, threads
