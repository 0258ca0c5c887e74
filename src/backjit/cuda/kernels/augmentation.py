"""Mirror and shift each image. A thread takes one value, and reads it from a copy that no thread is writing."""

from typing import Any

from numba import cuda

from backjit.compiler import randomness
from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.elementwise import row_key
from backjit.cuda.kernels.stage import Stage, slice_of
from backjit.cuda.primitives import raw
from backjit.layers.augmentation import Moves

draw_move = helper(randomness.draw_move)
moved_from = helper(randomness.moved_from)


@kernel
def augment(real: Any, copies: bool, threads: int) -> Any:
    """A first launch `copies` the images to the place `originals`."""

    def move_pixels(stage: Stage, moves: Moves, layer_key: int, originals: int) -> None:
        layer = stage.layer
        buffers = raw(stage.buffers)
        batch = slice_of(stage)
        for element in range(cuda.grid(1), batch.rows * layer.inputs, cuda.gridsize(1)):
            row, column = divmod(element, layer.inputs)
            own = layer.values + row * layer.input_pitch + column
            if copies:
                buffers[originals + element] = buffers[own]
                continue
            key = row_key(layer_key, batch.steps_done, batch.rows_before + row)
            mirrors, down, across = draw_move(key, moves.flips, moves.most_shift)
            pixel, channel = divmod(column, moves.channels)
            y, x = divmod(pixel, moves.width)
            source = moved_from(y, moves.height, 0, down) * moves.width + moved_from(x, moves.width, mirrors, across)
            buffers[own] = buffers[originals + row * layer.inputs + source * moves.channels + channel]

    return move_pixels, threads
