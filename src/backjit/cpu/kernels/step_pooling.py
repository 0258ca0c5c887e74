"""Pooling over all of a sequence's steps, a vector of channels at a time."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.kernels.pooling import IF_WINNER, KEEP_LARGER
from backjit.cpu.kernels.timelines import own_sequences
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Matrix, apply, apply_pair, load, pointer, splat, store


class PoolSteps(NamedTuple):
    inputs: Matrix  # (steps, channels)
    earlier_deltas: Matrix
    outputs: Matrix  # (rows, channels), as are the next two
    deltas: Matrix
    winners: Matrix  # the step that each largest value came from
    mask: Matrix  # (1, channels) of ones, padded with zeros
    offsets: int
    channels: int
    wants_slopes: int


@op(PoolSteps)
def forward(real: Real, averages: bool) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        pool = arguments[0]
        offsets = pointer(pool.offsets, np.int64)
        first, stop = own_sequences(task, offsets)
        for row in range(first, stop):
            start = offsets[row]
            length = offsets[row + 1] - start
            for channel in range(0, pool.channels, lanes):
                result = load(pool.inputs, start, channel) if length else splat(real(0))
                winner = splat(real(0))
                for step in range(1, length):
                    value = load(pool.inputs, start + step, channel)
                    if averages:
                        result += value
                    else:
                        result, winner = apply_pair(KEEP_LARGER, value, splat(real(step)), result, winner)
                store(pool.outputs, row, channel, result / splat(real(max(1, length))) if averages else result)
                if pool.wants_slopes:
                    store(pool.deltas, row, channel, splat(real(1)))
                    store(pool.winners, row, channel, winner)

    return kernel


@op(PoolSteps)
def backward(real: Real, averages: bool) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        pool = arguments[0]
        offsets = pointer(pool.offsets, np.int64)
        first, stop = own_sequences(task, offsets)
        for row in range(first, stop):
            start = offsets[row]
            length = offsets[row + 1] - start
            for channel in range(0, pool.channels, lanes):
                delta = load(pool.deltas, row, channel) * load(pool.mask, 0, channel)
                share = delta / splat(real(max(1, length)))
                for step in range(length):
                    if not averages:
                        share = apply(IF_WINNER, delta, load(pool.winners, row, channel), splat(real(step)))
                    store(
                        pool.earlier_deltas,
                        start + step,
                        channel,
                        load(pool.earlier_deltas, start + step, channel) * share,
                    )

    return kernel
