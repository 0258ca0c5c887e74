"""A dense layer on one row, where each layer waits for the last and so latency is all that counts.

A tile would make each sum one long chain. Here it is cut into four, which changes its last bits.
"""

from collections.abc import Callable
from typing import Any

from backjit.cpu.calls import Real, op
from backjit.cpu.kernels.dense import Forward
from backjit.cpu.machine import lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_width
from backjit.cpu.simd.system import keep_rolled
from backjit.cpu.simd.tiles import row_product
from backjit.cpu.simd.vectors import Formula, apply_pair, at, load, store


@op(Forward, int)
def forward(real: Real, activation: Callable[..., Any]) -> Any:
    lanes = lanes_of(real)
    activate = Formula(activation)

    def kernel(arguments: Any, _: int) -> None:
        layer = arguments[0]
        column = 0
        while column < layer.units:
            width = panel_width(layer.units - column, lanes)
            weights = panel(layer.weights, column, width)
            row_product(
                layer.inputs, weights, at(weights, BIAS_ROW, 0), layer.depth, width, at(layer.outputs, 0, column)
            )
            column += width
        column = 0
        while column < layer.units:  # apart from the products, so that the vectors' long chains overlap
            keep_rolled()
            store(layer.outputs, 0, column, apply_pair(activate, load(layer.outputs, 0, column))[0])
            column += lanes

    return kernel
