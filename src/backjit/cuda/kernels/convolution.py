"""Convolution as tiled products whose patches are read where they lie.

One axis of the patches runs over the pixels of a slice's images, and the other over a filter's taps. A table for each
holds its parts of places, so that the loop of a product never divides.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.jit import helper
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE, Slice
from backjit.cuda.kernels.indices import Divisor, divide
from backjit.cuda.kernels.operands import (
    FILL,
    OFFSET,
    PART_FIELDS,
    Operands,
    Side,
    X,
    Y,
    epilogue,
    left_side,
    no_limits,
    only_offset,
    right_side,
)
from backjit.cuda.kernels.stage import Parameters, Stage
from backjit.cuda.primitives import raw, vector_reader
from backjit.layers.windows import Window

read_part = vector_reader(PART_FIELDS)


class Patches(NamedTuple):
    pixels: Any  # int32 (an image's pixels, PART_FIELDS)
    taps: Any  # int32 (taps, PART_FIELDS)
    pixel_count: Divisor
    tap_count: int
    limits: tuple[int, int]
    channels: int  # of the result
    turned: Any  # int32: in the backward product, where each tap's weight for the first channel lies


def forward_tables(window: Window) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """For the output's pixels and a filter's weights. The bias is a last tap that lies outside, and holds a 1."""
    y, x = np.indices((window.out_height, window.out_width))
    pixels = _table(y * window.down - window.top, x * window.across - window.left, 0, window.width, window.channels)
    y, x, channel = np.indices((window.rows, window.columns, window.channels))
    taps = _table(y * window.row_dilation, x * window.column_dilation, channel, window.width, window.channels)
    return pixels, np.vstack([taps, np.array([0, window.height + window.top, 0, 1], np.int32)])


def backward_tables(window: Window) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """For the input's pixels, and for each place in the window and each filter. Their sum is a place in the deltas.

    Under a stride, a tap sees a pixel only if the two leave the same remainder. So each remainder moves Y or X by more
    than the output's size, and only equal ones cancel.
    """
    strides = np.array([window.down, window.across])
    reach = np.array(window.span)
    far = np.array([window.out_height, window.out_width]) + reach // strides + 2

    def table(y: NDArray[Any], x: NDArray[Any], filters: Any) -> NDArray[np.int32]:
        parts = _table(y // window.down, x // window.across, filters, window.out_width, window.filters)
        parts[:, [Y, X]] += np.column_stack([y.ravel(), x.ravel()]) % strides * far
        return parts

    y, x = np.indices((window.height, window.width))
    tap_y, tap_x, filters = np.indices((window.rows, window.columns, window.filters))
    taps = -table(tap_y * window.row_dilation, tap_x * window.column_dilation, -filters)
    return table(y + window.top, x + window.left, 0), taps


def _table(y: Any, x: Any, channel: Any, width: int, channels: int) -> NDArray[np.int32]:
    fields = (y * width + x) * channels + channel, y, x, np.zeros_like(y)
    return np.stack(fields, axis=-1).reshape(-1, PART_FIELDS).astype(np.int32)


@helper
def tap_part(stage: Stage, patches: Patches, tap: int) -> Any:
    return read_part(raw(patches.taps), min(np.int32(tap), np.int32(patches.tap_count - 1)) * PART_FIELDS)


@helper
def limits_of(patches: Patches) -> tuple[int, int]:
    return patches.limits


@helper
def delta_of_pixel(stage: Stage, patches: Patches, number: int) -> Any:
    row, pixel = divide(number, patches.pixel_count)
    return only_offset(row * stage.layer.output_pitch + pixel * patches.channels)


@helper
def turned_weight(stage: Stage, patches: Patches, tap: int) -> Any:
    return only_offset(raw(patches.turned)[min(np.int32(tap), np.int32(patches.tap_count - 1))])


def convolution_operands(kind: int, formula: Any) -> Operands:
    finish_value = epilogue(kind, formula)

    @helper
    def pixel_part(stage: Stage, patches: Patches, number: int) -> Any:
        row, pixel = divide(number, patches.pixel_count)
        part = read_part(raw(patches.pixels), pixel * PART_FIELDS)
        pitch = stage.layer.output_pitch if kind == BACKWARD else stage.layer.input_pitch
        return np.int32(row * pitch + part[OFFSET]), part[Y], part[X], part[FILL]

    @helper
    def size(stage: Stage, patches: Patches, rows: int) -> tuple[int, int, int]:
        pixels = rows * patches.pixel_count.value
        if kind == UPDATE:
            return patches.tap_count, patches.channels, pixels
        return pixels, patches.channels, patches.tap_count

    @helper
    def finish_pixel(
        stage: Stage, parameters: Parameters, patches: Patches, batch: Slice, i: int, j: int, z: Any
    ) -> None:
        row, pixel = divide(i, patches.pixel_count)
        finish_value(stage, parameters, patches, batch, row, pixel * patches.channels + j, z)

    start = left_side(kind).start
    right = right_side(kind)
    if kind == UPDATE:
        deltas = Side(right.start, right.line, delta_of_pixel, no_limits)
        return Operands(size, Side(start, tap_part, pixel_part, limits_of), deltas, finish_value)
    filters = right if kind == FORWARD else right._replace(term=turned_weight)
    return Operands(size, Side(start, pixel_part, tap_part, limits_of), filters, finish_pixel)
