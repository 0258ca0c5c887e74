"""Mirror and shift each image in place, just after it is gathered and while it is still in the cache."""

from typing import Any, NamedTuple

from backjit.compiler import randomness
from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.kernels.elementwise import row_key
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Matrix, at, load, matrix, store
from backjit.layers.augmentation import Moves

draw_move = helper(randomness.draw_move)
moved_from = helper(randomness.moved_from)


class Augment(NamedTuple):
    images: Matrix  # (rows, image)
    moves: Moves
    key: int


@op(Augment)
def augment(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        images, moves, layer_key = arguments[0]
        line = moves.width * moves.channels
        original = matrix(task.scratch, line, real)
        for row in range(task.first, task.stop):
            key = row_key(layer_key, task.job.steps_done + task.slice.step, task.slice.rows_before + row)
            mirrors, down, across = draw_move(key, moves.flips, moves.most_shift)
            if not (mirrors or down or across):
                continue
            for place in range(0, moves.height * line, lanes):
                store(original, 0, place, load(images, row, place))
            for y in range(moves.height):
                source = at(original, moved_from(y, moves.height, 0, down), 0)
                target = at(images, row, y * line)
                for channel in range(moves.channels):
                    for x in range(moves.width):
                        column = moved_from(x, moves.width, mirrors, across)
                        target[0, x * moves.channels + channel] = source[0, column * moves.channels + channel]

    return kernel
