"""A layer of your own: `Scale`, which multiplies each value by a learned factor (LayerScale; Touvron and others, 2021).

It runs on the CPU, exports to ONNX and is saved in files, with no change to backjit itself. `new_layer_cuda.py` adds
the GPU.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import backjit as bj
from backjit.cpu import lowering as cpu
from backjit.cpu.calls import Call, op
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Matrix, load, splat, store
from backjit.layers.base import Layer, Parameter, require_row
from backjit.storage.keys import allow_in_files


# 1. The description: the output's shape, and the parameters.
@dataclass(frozen=True)
class Scale(Layer):
    start: float = 1.0

    def output_shape(self, shape):
        require_row(shape)
        return shape

    def parameters(self, shape):
        return (Parameter("factor", shape, start=lambda shape, *_: np.full(shape, self.start, np.float32)),)


allow_in_files(Scale, "start")


# 2. The CPU: three ops, and the lowering that calls them.
# Rows are padded to whole vectors. The factors' padding is zero, so backward leaves zeros in that of the deltas, as it
# must. An op is given a pointer to its arguments, which `arguments[0]` follows.
class Arguments(NamedTuple):
    inputs: Matrix  # (rows, width), as are the next three
    input_deltas: Matrix
    outputs: Matrix
    deltas: Matrix
    factors: Matrix  # (1, width), as is the next
    gradient: Matrix
    width: int
    wants_slopes: int


@op(Arguments)
def forward(real):
    lanes = lanes_of(real)

    def kernel(arguments, task):
        scale = arguments[0]
        for row in range(task.first, task.stop):
            for column in range(0, scale.width, lanes):
                store(scale.outputs, row, column, load(scale.inputs, row, column) * load(scale.factors, 0, column))
                if scale.wants_slopes:  # there is no activation, so each slope is 1
                    store(scale.deltas, row, column, splat(real(1)))

    return kernel


@op(Arguments)
def backward(real):
    lanes = lanes_of(real)

    def kernel(arguments, task):
        scale = arguments[0]
        for row in range(task.first, task.stop):
            for column in range(0, scale.width, lanes):
                delta = load(scale.deltas, row, column) * load(scale.factors, 0, column)
                store(scale.input_deltas, row, column, load(scale.input_deltas, row, column) * delta)

    return kernel


@op(Arguments)
def gradient(real):
    lanes = lanes_of(real)

    def kernel(arguments, task):
        """Tasks share out the columns, so that no sum is split between threads."""
        scale = arguments[0]
        for column in range(task.share * lanes, scale.width, task.shares * lanes):
            total = splat(real(0)) if task.slice.opens_batch else load(scale.gradient, 0, column)
            for row in range(task.slice.rows):
                total += load(scale.deltas, row, column) * load(scale.inputs, row, column)
            store(scale.gradient, 0, column, total)

    return kernel


@cpu.LOWERINGS.register(Scale)
class ScaleOnCpu(cpu.Lowering):
    def forward(self, plan):
        plan.by_rows(self.call(forward, plan))

    def backward(self, plan):
        plan.by_rows(self.call(backward, plan))

    def gradient(self, plan):
        plan.add_gradient(self.call(gradient, plan))

    def call(self, make_op, plan):
        factors = self.parameter("factor"), self.gradient_of("factor", plan)
        arguments = Arguments(*self.before, *self.after, *factors, self.node.input.size, self.workspace.wants_slopes)
        return Call(make_op(self.real), arguments)


# 3. ONNX. This is a function only so that the example runs without that extra.
def add_to_onnx():
    from backjit.storage.onnx.lowering import LOWERINGS

    @LOWERINGS.register(Scale)
    def scale(node, weights, values):
        return values * weights[0]


LAYERS = [bj.Dense(5, "tanh"), bj.Residual([bj.Dense(5, "tanh"), Scale(0.1)]), bj.Dense(1)]

if __name__ == "__main__":
    X = np.linspace(-math.pi, math.pi, 200)[:, None]
    model = bj.train(LAYERS, X, np.sin(X), loss="squared", optimizer=bj.Adam(0.02), epochs=200, batch_size=20)
    print(model.summary())
    print(f"R² {model.score(X, np.sin(X)):.3f}")
