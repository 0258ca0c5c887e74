"""A network's weights and the optimiser's state, packed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.memory import address, allocate, pitch_for
from backjit.cpu.packing import lay_out
from backjit.cpu.vectors import Matrix
from backjit.limits import require_memory
from backjit.network import Network, Weights


class Parameters:
    """Planes of one layout: the weights, then each thing that the optimiser remembers about them."""

    def __init__(self, network: Network, dtype: np.dtype[Any], states: int) -> None:
        self.dtype = dtype
        (self.packings, self.stepped, stop) = lay_out(network, dtype)
        size = pitch_for(stop, dtype)
        # One plane more, for a gradient or for the weights on their way in or out.
        require_memory((states + 1) * size * dtype.itemsize, f"layers of widths {network.widths}")
        self.planes = allocate((states, size), dtype)
        start = address(self.planes)
        self.matrices = [packing.matrix(start, dtype.itemsize) for packing in self.packings]
        self._filled = [packing for packing in self.packings if packing.stop > packing.start]

    def running(self, place: int) -> Matrix:
        """A batch norm's running mean and variance."""
        start = getattr(self.packings[place], "running", None) or 0
        return self.matrices[place]._replace(address=address(self.planes) + start * self.dtype.itemsize)

    def new_plane(self) -> NDArray[Any]:
        return allocate(self.planes.shape[1:], self.dtype)

    @property
    def weights(self) -> NDArray[Any]:
        """All that the optimiser steps."""
        return self.planes[0, : self.stepped]

    def pack(self, plane: NDArray[Any], weights: Iterable[tuple[NDArray[Any], ...]]) -> None:
        for packing, arrays in zip(self._filled, weights, strict=True):
            packing.pack(plane, *arrays)

    def unpack(self, plane: NDArray[Any]) -> Weights:
        return [packing.unpack(plane) for packing in self._filled]
