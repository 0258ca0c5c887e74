"""Rounding sizes up, for plans and kernels alike."""

from backjit.cpu.jit import helper


@helper
def parts(size: int, unit: int) -> int:
    """How many units cover a size."""
    return (size + unit - 1) // unit


def padded(size: int, unit: int) -> int:
    return parts(size, unit) * unit
