"""Move lines of an image between a tensor's buffer and scratch. Products call these ops by their addresses.

In a buffer, pixels have no gaps between them. So a pixel's last vector reaches into the next, which is written after
it. With a max pool of 2 × 2 fused in, the convolution's own outputs and deltas never reach a buffer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.cpu.calls import Callee, Real, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels.branches import clear_padding
from backjit.cpu.kernels.pooling import IF_WINNER, KEEP_LARGER
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.system import call
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    apply,
    apply_pair,
    at,
    load,
    prefetch_at,
    prefetch_to_write,
    splat,
    store,
    with_pitch,
)

LINES_AHEAD = 4


class Lines(NamedTuple):
    image: int  # its row in the buffers
    first: int
    height: int
    copy: Matrix  # in scratch, with a row for each line
    spare: Matrix  # room for one more line


Mover = Callable[[Any, Lines], None]


@helper
def move(mover: Callee, image: int, first: int, count: int, copy: Any, spare: Any) -> None:
    call(mover.op, mover.arguments, Lines(image, first, count, copy, spare))


class Reading(NamedTuple):
    source: Matrix  # (rows, image), or the pooled image
    winners: Matrix  # if it is pooled, the place in its window that each largest value had
    height: int  # before any pooling, as is the width
    width: int
    channels: int
    left: int  # the pixels of zeros before each line


@helper
def fill(target: Any, start: int, stop: int, vector: Any, lanes: int) -> None:
    while start < stop:
        store(target, 0, start, vector)
        start += lanes


@op(Reading, Lines)
def read(real: Real, unpools: bool) -> Mover:
    """The copy has zeros wherever it lies outside the image, and for a vector past its end."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, lines: Lines) -> None:
        image = arguments[0]
        channels = image.channels
        length = image.width * channels
        start = image.left * channels
        zero = splat(real(0))
        for line in range(lines.height):
            y = lines.first + line
            target = at(lines.copy, line, 0)
            if not 0 <= y < image.height:
                fill(target, 0, lines.copy.pitch + lanes, zero, lanes)
                continue
            fill(target, 0, start, zero, lanes)
            if unpools:
                deltas = at(image.source, lines.image, y // 2 * length // 2)
                winners = at(image.winners, lines.image, y // 2 * length // 2)
                taps = splat(real(y % 2 * 2)), splat(real(y % 2 * 2 + 1))
                for pixel in range(image.width // 2):
                    place = pixel * channels
                    for side in range(2):
                        channel = 0
                        while channel < channels:
                            delta = load(deltas, 0, place + channel)
                            delta = apply(IF_WINNER, delta, load(winners, 0, place + channel), taps[side])
                            store(target, 0, start + 2 * place + side * channels + channel, delta)
                            channel += lanes
            else:
                source = at(image.source, lines.image, y * length)
                place = 0
                while place < length:
                    prefetch_at(source, 0, place + LINES_AHEAD * length)
                    store(target, 0, start + place, load(source, 0, place))
                    place += lanes
            fill(target, start + length, max(start + length, lines.copy.pitch) + lanes, zero, lanes)

    return kernel


class Writing(NamedTuple):
    values: Matrix  # (rows, image), or the pooled image, as are the next two
    deltas: Matrix
    winners: Matrix
    height: int  # before any pooling, as is the width
    width: int
    channels: int
    pixel_pitch: int  # in the copy, where each pixel has whole vectors
    wants_slopes: int


@helper
def without_gaps(image: Writing, lines: Lines, line: int, filler: Any, lanes: int) -> Any:
    """A line as it will lie in the buffer, with the filler in the rest of its last vector."""
    source = at(lines.copy, line, 0)
    if image.channels == image.pixel_pitch:
        return source
    for x in range(image.width):
        channel = 0
        while channel < image.channels:
            store(lines.spare, 0, x * image.channels + channel, load(source, 0, x * image.pixel_pitch + channel))
            channel += lanes
    store(lines.spare, 0, image.width * image.channels, filler)
    return lines.spare


@op(Writing, Lines)
def write_activated(real: Real, activation: Callable[..., Any]) -> Mover:
    lanes = lanes_of(real)
    activate = Formula(activation)

    def kernel(arguments: Any, lines: Lines) -> None:
        image = arguments[0]
        length = image.width * image.channels
        for line in range(lines.height):
            sums = without_gaps(image, lines, line, splat(real(0)), lanes)
            start = (lines.first + line) * length
            for place in range(0, length, lanes):
                value, slope = apply_pair(activate, load(sums, 0, place))
                prefetch_to_write(image.values, lines.image, start + place + LINES_AHEAD * length)
                store(image.values, lines.image, start + place, value)
                if image.wants_slopes:
                    prefetch_to_write(image.deltas, lines.image, start + place + LINES_AHEAD * length)
                    store(image.deltas, lines.image, start + place, slope)

    return kernel


@op(Writing, Lines)
def write_pooled(real: Real, activation: Callable[..., Any]) -> Mover:
    """The activation never falls, so it can follow the pool, on a quarter of the values. Lines come in pairs."""
    lanes = lanes_of(real)
    activate = Formula(activation)

    def kernel(arguments: Any, lines: Lines) -> None:
        image = arguments[0]
        step = image.pixel_pitch
        place = lines.first // 2 * (image.width // 2) * image.channels
        for line in range(0, lines.height, 2):
            for x in range(0, image.width, 2):
                channel = 0
                while channel < image.channels:
                    window = at(lines.copy, line, x * step + channel)
                    top = load(window, 0, 0)
                    top, winner = apply_pair(KEEP_LARGER, load(window, 0, step), splat(real(1)), top, splat(real(0)))
                    top, winner = apply_pair(KEEP_LARGER, load(window, 1, 0), splat(real(2)), top, winner)
                    top, winner = apply_pair(KEEP_LARGER, load(window, 1, step), splat(real(3)), top, winner)
                    value, slope = apply_pair(activate, top)
                    store(image.values, lines.image, place + channel, value)
                    if image.wants_slopes:
                        store(image.deltas, lines.image, place + channel, slope)
                        store(image.winners, lines.image, place + channel, winner)
                    channel += lanes
                place += image.channels

    return kernel


@op(Writing, Lines)
def multiply_deltas(real: Real) -> Mover:
    lanes = lanes_of(real)

    def kernel(arguments: Any, lines: Lines) -> None:
        image = arguments[0]
        length = image.width * image.channels
        deltas = with_pitch(at(image.deltas, lines.image, 0), length)
        for line in range(lines.height):
            sums = without_gaps(image, lines, line, splat(real(1)), lanes)
            y = lines.first + line
            for place in range(0, length, lanes):
                prefetch_to_write(deltas, y + LINES_AHEAD, place)
                store(deltas, y, place, load(deltas, y, place) * load(sums, 0, place))
        if lines.first + lines.height == image.height:
            clear_padding(image.deltas, lines.image, image.height * length, lanes)

    return kernel
