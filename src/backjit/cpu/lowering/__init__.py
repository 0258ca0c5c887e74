"""How each layer runs on the CPU. Importing a module enters its layers in `LOWERINGS`."""

from backjit.cpu.lowering import branches, convolution, dense, elementwise, norms, pooling, recurrent, steps
from backjit.cpu.lowering.base import LOWERINGS, Lowering

__all__ = [
    "LOWERINGS",
    "Lowering",
    "branches",
    "convolution",
    "dense",
    "elementwise",
    "norms",
    "pooling",
    "recurrent",
    "steps",
]
