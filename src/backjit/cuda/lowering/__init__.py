"""How each layer runs on the GPU. Importing a module enters its layers in `LOWERINGS`."""

from backjit.cuda.lowering import branches, convolution, dense, elementwise, norms, pooling, recurrent, steps
from backjit.cuda.lowering.base import LOWERINGS, Lowering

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
