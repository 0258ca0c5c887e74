"""The product that a recurrent layer makes at each step, as a function that its ops call.

It has few rows, and fewer as sequences end, so its tiles have any height. It is compiled once for all cells.
"""

from typing import Any

from numba import types

from backjit.compiler.compiling import once
from backjit.cpu.calls import Real, numba_type
from backjit.cpu.jit import compile_kernel, helper
from backjit.cpu.kernels.dense import UNCHANGED
from backjit.cpu.machine import TILE_ROWS, lanes_of
from backjit.cpu.packing import BIAS_ROW, panel, panel_start, panel_width, transpose_panel
from backjit.cpu.simd.tiles import add_short_product, finish, load_tile
from backjit.cpu.simd.vectors import Matrix, at, with_pitch
from backjit.cpu.sizes import parts

FROM_BIASES, ADDS = range(2)


@once
def step_product(real: Real) -> Any:
    lanes = lanes_of(real)

    def multiply(left: Any, weights: Any, sums: Any, rows: int, depth: int, units: int, adds: int, time: int) -> None:
        """sums = left @ weights + biases; or with `adds`, sums += left @ weights.

        At odd times it takes the panels from the right, so that it starts with those which are still in the cache.
        """
        tiles = parts(rows, TILE_ROWS)
        height = parts(rows, tiles)
        vectors = parts(units, lanes)
        is_reversed = time % 2 == 1
        done = 0
        while done < vectors:
            column = lanes * (panel_start(vectors - 1 - done, vectors) if is_reversed else done)
            width = panel_width(units - column, lanes)
            right = panel(weights, column, width)
            next_panel = at(right, -depth if is_reversed else depth, 0)
            upcoming = with_pitch(next_panel, parts(width, tiles))
            for row in range(0, rows, height):
                target = at(sums, row, column)
                count = min(height, rows - row)
                tile = load_tile(target if adds else with_pitch(at(right, BIAS_ROW, 0), 0), width)
                tile = add_short_product(tile, count, at(left, row, 0), right, depth, upcoming)
                upcoming = at(upcoming, depth, 0)
                finish(tile, count, UNCHANGED, (), (target,))
            done += width // lanes

    matrix = numba_type(Matrix, real)
    return compile_kernel(multiply, types.void(matrix, matrix, matrix, *[types.int64] * 5), real)


@helper
def transpose_weights(weights: Any, inputs: int, units: int, target: Any, lanes: int) -> None:
    """target = weights.T, packed, with no biases."""
    column = 0
    while column < inputs:
        width = panel_width(inputs - column, lanes)
        transpose_panel(weights, units, column, width, panel(target, column, width), lanes)
        column += width
