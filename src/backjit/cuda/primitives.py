"""The primitives of whichever is in use: a GPU or the simulator."""

from typing import TYPE_CHECKING

from backjit.cuda.jit import SIMULATED

if SIMULATED and not TYPE_CHECKING:
    from backjit.cuda.simulated import lift, matrix_unit, prefetch, raw, shifted, vector_reader, warp_max, warp_sum
else:
    from backjit.cuda.intrinsics import lift, matrix_unit, prefetch, raw, shifted, vector_reader, warp_max, warp_sum

__all__ = ["lift", "matrix_unit", "prefetch", "raw", "shifted", "vector_reader", "warp_max", "warp_sum"]
