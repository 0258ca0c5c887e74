"""Step 4 of `new_layer.py`, the GPU: the same three passes, with a thread for each value or column."""

from numba import cuda

from backjit.cuda import lowering as gpu
from backjit.cuda.jit import kernel
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE, finish_backward, finish_forward
from backjit.cuda.kernels.stage import slice_of
from backjit.cuda.tuning import TUNING
from examples.new_layer import Scale


@kernel
def scale_pass(real, which, threads):
    def run(stage, parameters):
        at = stage.layer
        buffers = stage.buffers
        batch = slice_of(stage)
        if which == UPDATE:
            for column in range(cuda.grid(1), at.units, cuda.gridsize(1)):
                total = real(0) if batch.opens else parameters.gradient[at.weights + column]
                for row in range(batch.rows):
                    place = row * at.input_pitch + column
                    total += buffers[at.deltas + place] * buffers[at.values + place]
                parameters.gradient[at.weights + column] = total
            return
        for element in range(cuda.grid(1), batch.rows * at.units, cuda.gridsize(1)):
            row, column = element // at.units, element % at.units
            factor = parameters.optimizer_state[at.weights + column]
            place = row * at.input_pitch + column
            if which == FORWARD:
                finish_forward(buffers, at, row, column, (factor * buffers[at.values + place], real(1)))
            else:
                finish_backward(buffers, at, row, column, factor * buffers[at.deltas + place])

    return run, threads


@gpu.LOWERINGS.register(Scale)
class ScaleOnGpu(gpu.Lowering):
    def forward(self, arrays):
        return self.launch(FORWARD, arrays)

    def backward(self, arrays):
        return self.launch(BACKWARD, arrays)

    def gradient(self, arrays):
        return self.launch(UPDATE, arrays)

    def launch(self, which, arrays):
        arguments = self.stage(arrays), arrays.parameters(self.net)
        return self.over_values(scale_pass(self.real, which, TUNING.block), self.node.input.size, *arguments)
