"""A convolution's three products, on the tiles of a dense layer.

In forward and backward a tile's rows are one pixel of several images. So no tile hangs over an edge, padding is a
shorter loop, and each row of a window is read where it lies. Pixels have no gaps between them: a pixel's last vector
reaches into the next, which forward writes afterwards and backward multiplies by 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels.dense import TIMES, UNCHANGED
from backjit.cpu.machine import BAND_PIXELS, MOST_BLOCKS, TILE_ROWS, lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_width
from backjit.cpu.simd.tiles import add_products, add_transposed_product, finish, load_tile, zero_tile
from backjit.cpu.simd.vectors import Formula, Matrix, at, load, matrix, splat, store, with_pitch
from backjit.cpu.sizes import parts
from backjit.layers.windows import Window


class Filters(NamedTuple):
    inputs: Matrix  # (rows, image)
    earlier_deltas: Matrix
    outputs: Matrix  # (rows, output image)
    deltas: Matrix
    weights: Matrix  # packed (depth, filters)
    window: Window
    wants_slopes: int


@helper
def taps_inside(start: int, size: int, extent: int) -> tuple[int, int]:
    """The first of a window's rows or columns that meets the image, and how many do."""
    first = -start if start < 0 else 0
    return first, min(size, extent - start) - first


@helper
def clear_padding(deltas: Any, task: Task, width: int, real: Any) -> None:
    """A dense layer before a reshape has slopes past its last unit. They must not become a gradient."""
    for row in range(task.first, task.stop):
        store(deltas, row, width, splat(real(0)))


@op(Filters)
def forward(real: Real, activation: Callable[..., Any]) -> Kernel:
    lanes = lanes_of(real)
    activate = Formula(activation)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        window = layer.window
        channels = layer.window.channels
        for row in range(task.first, task.stop, TILE_ROWS):
            for y in range(window.out_height):
                top = y * window.down - window.top
                first_row, rows = taps_inside(top, window.rows, window.height)
                for x in range(window.out_width):
                    left = x * window.across - window.left
                    first_column, columns = taps_inside(left, window.columns, window.width)
                    patch = at(layer.inputs, row, ((top + first_row) * window.width + left + first_column) * channels)
                    first_tap = first_row * window.columns + first_column
                    pixel = y * window.out_width + x
                    column = 0
                    while column < window.filters:
                        width = panel_width(window.filters - column, lanes)
                        weights = panel(layer.weights, column, width)
                        steps = window.width * channels, window.columns * channels * width
                        tile = load_tile(with_pitch(at(weights, BIAS_ROW, 0), 0), width)
                        taps = at(weights, first_tap * channels, 0)
                        tile = add_products(tile, patch, taps, columns * channels, rows, steps)
                        place = pixel * window.filters + column
                        outputs = at(layer.outputs, row, place)
                        slopes = at(layer.deltas, row, place)
                        if layer.wants_slopes:
                            finish(tile, TILE_ROWS, activate, (), (outputs, slopes))
                        else:
                            finish(tile, TILE_ROWS, activate, (), (outputs,))
                        column += width

    return kernel


@helper
def outputs_that_see(place: int, size: int, stride: int, outputs: int) -> tuple[int, int, int]:
    """Along one axis of the padded image: the first output that sees a place, how many do, and the first's tap."""
    first = 0 if place < size else (place - size) // stride + 1
    return first, max(0, min(outputs - 1, place // stride) - first + 1), place - first * stride


@helper
def turned_column(tap: int, size: int, stride: int) -> int:
    """A window's columns are reordered, so that those through which successive outputs see a pixel lie together."""
    phase = tap % stride
    return phase * (size // stride) + min(phase, size % stride) + (size - 1 - tap) // stride


@helper
def turn_filters(layer: Filters, channel: int, turned: Any, width: int, lanes: int) -> None:
    """turned (rows, columns, filters; width) takes these channels' weights, and zeros past the last channel."""
    window = layer.window
    unit = 0
    count = min(width, window.channels - channel)
    while unit < window.filters:
        units = panel_width(window.filters - unit, lanes)
        weights = panel(layer.weights, unit, units)
        for tap in range(window.rows * window.columns):
            column = tap % window.columns
            place = (tap - column + turned_column(column, window.columns, window.across)) * window.filters + unit
            for across in range(min(units, window.filters - unit)):
                for down in range(width):
                    source = tap * window.channels + channel + down
                    turned[place + across, down] = weights[source, across] if down < count else 0
        unit += units


@op(Filters)
def backward(real: Real) -> Kernel:
    """earlier_deltas *= the deltas of all the outputs that see a pixel, through the filters."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        channel = 0
        window = layer.window
        filters = layer.window.filters
        while channel < window.channels and task.first < task.stop:
            width = panel_width(window.channels - channel, lanes)
            start = matrix(task.scratch, 0, real)
            turned = at(matrix(task.scratch, width, real), 1, 0)
            for lane in range(width):
                start[0, lane] = channel + lane >= window.channels
            turn_filters(layer, channel, turned, width, lanes)
            steps = window.out_width * filters, -window.down * window.columns * filters * width
            for y in range(window.height):
                top, rows, tap_row = outputs_that_see(y + window.top, window.rows, window.down, window.out_height)
                for x in range(window.width):
                    left, columns, tap = outputs_that_see(
                        x + window.left, window.columns, window.across, window.out_width
                    )
                    first_tap = tap_row * window.columns + turned_column(tap, window.columns, window.across)
                    taps = at(turned, first_tap * filters, 0)
                    place = (y * window.width + x) * window.channels + channel
                    for row in range(task.first, task.stop, TILE_ROWS):
                        deltas = at(layer.deltas, row, (top * window.out_width + left) * filters)
                        tile = add_products(load_tile(start, width), deltas, taps, columns * filters, rows, steps)
                        earlier = (at(layer.earlier_deltas, row, place),)
                        finish(tile, TILE_ROWS, TIMES, earlier, earlier)
            channel += width
        clear_padding(layer.earlier_deltas, task, window.height * window.width * window.channels, real)

    return kernel


class Gradient(NamedTuple):
    inputs: Matrix  # (rows, image)
    deltas: Matrix  # (rows, output image)
    ones: Matrix
    mask: Matrix  # (1, filters) of ones, padded with zeros
    partial: Matrix  # (blocks, size), each row packed like the weights
    gradient: Matrix  # packed
    window: Window
    height: int  # of a panel
    size: int
    fewest_images: int  # in a block
    patch_pitch: int


@helper
def block_images(layer: Gradient, task: Task) -> int:
    """Blocks follow from the batch's shape alone, so neither threads nor slices change a sum."""
    return max(layer.fewest_images, parts(task.slice.batch_rows, MOST_BLOCKS))


@helper
def copy_patches(layer: Gradient, first: int, count: int, patches: Any, zero: Any, lanes: int) -> None:
    """A row for each of some output pixels, which are numbered through the slice's images."""
    window = layer.window
    channels = layer.window.channels
    row, pixel = divmod(first, window.out_height * window.out_width)
    y, x = divmod(pixel, window.out_width)
    run = window.columns * channels
    for number in range(count):
        top = y * window.down - window.top
        left = x * window.across - window.left
        first_column, columns = taps_inside(left, window.columns, window.width)
        for tap in range(window.rows):
            place = tap * run
            stop = (tap + 1) * run
            if 0 <= top + tap < window.height:
                source = at(layer.inputs, row, ((top + tap) * window.width + left) * channels - place)
                start = place + first_column * channels
                end = place + (first_column + columns) * channels
                while place < start:
                    store(patches, number, place, zero)
                    place += lanes
                while start < end:
                    store(patches, number, start, load(source, 0, start))
                    start += lanes
                place = end
            while place < stop:
                store(patches, number, place, zero)
                place += lanes
        x += 1
        if x == window.out_width:
            x = 0
            y = y + 1
            if y == window.out_height:
                y = 0
                row = row + 1


@helper
def copy_deltas(layer: Gradient, first: int, count: int, column: int, target: Any, width: int, lanes: int) -> None:
    """One panel's deltas for those pixels, with zeros past the last filter."""
    pixels = layer.window.out_height * layer.window.out_width
    row, pixel = divmod(first, pixels)
    for number in range(count):
        across = 0
        source = at(layer.deltas, row, pixel * layer.window.filters + column)
        while across < width:
            store(target, number, across, load(source, 0, across) * load(layer.mask, 0, column + across))
            across += lanes
        row, pixel = (row + 1, 0) if pixel + 1 == pixels else (row, pixel + 1)


@op(Gradient)
def sum_blocks(real: Real) -> Kernel:
    """partial[block] = patches.T @ deltas over a block of the batch's images, a band of pixels at a time.

    Tasks share out the blocks, and a block's tiles too if there are more tasks than blocks.
    """
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        before = task.slice.rows_before
        window = layer.window
        images = block_images(layer, task)
        depth = window.rows * window.columns * window.channels
        pixels = window.out_height * window.out_width
        blocks = parts(before + task.slice.rows, images) - before // images
        cuts = parts(task.shares, blocks)
        tiles = parts(depth, TILE_ROWS) + 1
        patches = matrix(task.scratch, layer.patch_pitch, real)
        for item in range(blocks * cuts * task.share // task.shares, blocks * cuts * (task.share + 1) // task.shares):
            block = before // images + item // cuts
            cut = item % cuts
            opening = (block * images - before) * pixels
            first = max(0, opening)
            stop = min(task.slice.rows * pixels, opening + images * pixels)
            band = parts(stop - first, parts(stop - first, BAND_PIXELS))
            packed = with_pitch(at(layer.partial, block, 0), layer.height)
            for start in range(first, stop, band):
                count = min(band, stop - start)
                column = 0
                copy_patches(layer, start, count, patches, splat(real(0)), lanes)
                while column < window.filters:
                    width = panel_width(window.filters - column, lanes)
                    deltas = with_pitch(at(patches, BAND_PIXELS, 0), width)
                    sums = panel(packed, column, width)
                    copy_deltas(layer, start, count, column, deltas, width, lanes)
                    for number in range(tiles * cut // cuts, tiles * (cut + 1) // cuts):
                        row = BIAS_ROW + number * TILE_ROWS
                        inputs, rows = (layer.ones, 1) if row == BIAS_ROW else (at(patches, 0, row), depth - row)
                        tile = zero_tile(real, width) if start == opening else load_tile(at(sums, row, 0), width)
                        upcoming = at(inputs, 0, 4 * TILE_ROWS)
                        tile = add_transposed_product(tile, rows, inputs, deltas, count, upcoming, False)
                        finish(tile, rows, UNCHANGED, (), (at(sums, row, 0),))
                    column += width

    return kernel


@op(Gradient)
def add_blocks(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        layer = arguments[0]
        blocks = parts(task.slice.batch_rows, block_images(layer, task))
        vectors = layer.size // lanes if task.slice.closes_batch else 0
        for vector in range(vectors * task.share // task.shares, vectors * (task.share + 1) // task.shares):
            total = load(layer.partial, 0, vector * lanes)
            for block in range(1, blocks):
                total += load(layer.partial, block, vector * lanes)
            store(layer.gradient, 0, vector * lanes, total)

    return kernel
