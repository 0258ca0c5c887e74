"""Activations and dropout, which change a tensor's values and slopes in place. A thread takes one value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from backjit.compiler import randomness
from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.stage import Stage, slice_of
from backjit.cuda.primitives import lift, raw

_ = helper(randomness.scramble)
row_key = helper(randomness.row_key)
random_bits = helper(randomness.random_bits)


class InPlace(NamedTuple):
    wants_slopes: int
    key: int  # dropout's
    threshold: int
    growth: Any


@kernel
def change(real: Any, activation: Callable[..., Any] | None, threads: int) -> Any:
    """Dropout, if there is no activation."""
    drops = activation is None
    activate = lift(activation or (lambda xp, z: (z, z)), 2)

    def change_in_place(stage: Stage, settings: InPlace) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        batch = slice_of(stage)
        for element in range(cuda.grid(1), batch.rows * layer.units, cuda.gridsize(1)):
            row = element // layer.units
            column = element % layer.units
            at = row * layer.input_pitch + column
            if drops:
                key = row_key(settings.key, batch.steps_done, batch.rows_before + row)
                slope = real(0) if random_bits(key, column) < np.uint32(settings.threshold) else settings.growth
                buffers[layer.values + at] *= slope
            else:
                buffers[layer.values + at], slope = activate(buffers[layer.values + at])
            if settings.wants_slopes:
                buffers[layer.deltas + at] *= slope

    return change_in_place, threads
