"""A fork, which copies a trunk into two branches, and a sum, which adds two branches into a trunk."""

from typing import Any, Literal

from numba import cuda

from backjit.cuda.jit import kernel
from backjit.cuda.kernels.dense import Addresses, finish_backward, finish_forward
from backjit.cuda.kernels.stage import Stage, slice_of
from backjit.cuda.primitives import raw


@kernel
def junction(real: Any, kind: Literal["fork", "sum"], forward: bool, threads: int) -> Any:
    """A thread takes one value. The stage has the addresses of the trunk and the first branch."""
    forks = kind == "fork"

    def pass_through(stage: Stage, second: Addresses) -> None:
        first = stage.layer
        buffers = raw(stage.buffers)
        rows = slice_of(stage).rows
        for element in range(cuda.grid(1), rows * first.units, cuda.gridsize(1)):
            row = element // first.units
            column = element % first.units
            at = row * first.input_pitch + column  # all three tensors have one shape, and so one pitch
            if forward and forks:
                finish_forward(buffers, first, row, column, (buffers[first.values + at], real(1)))
                finish_forward(buffers, second, row, column, (buffers[first.values + at], real(1)))
            elif forward:
                total = buffers[first.values + at] + buffers[second.values + at]
                finish_forward(buffers, first, row, column, (total, real(1)))
            elif forks:
                finish_backward(buffers, first, row, column, buffers[first.deltas + at] + buffers[second.deltas + at])
            else:
                finish_backward(buffers, first, row, column, buffers[first.deltas + at])
                finish_backward(buffers, second, row, column, buffers[first.deltas + at])

    return pass_through, threads
