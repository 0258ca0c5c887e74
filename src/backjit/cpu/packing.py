"""How weights lie in memory. A dense layer's are in the order that the tile reads them, for good.

Columns are cut into panels, each one tile wide and stored whole. A panel opens with a tile's worth of rows whose
first holds the biases; the weights follow, a row for each input. Padding is zero, and stays zero under every
optimiser because its gradient is zero.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.jit import helper
from backjit.cpu.machine import TILE_ROWS, TILE_VECTORS, lanes_of
from backjit.cpu.memory import padded
from backjit.cpu.vectors import Matrix, at, with_pitch
from backjit.layers import BatchNorm, Weighted
from backjit.network import Network
from backjit.windows import Shape

BIAS_ROW = -TILE_ROWS


@helper
def panel_width(columns_left: int, lanes: int) -> int:
    """A lone last vector would leave a tile too few sums to hide latency, so it borrows one from the panel before."""
    vectors = (columns_left + lanes - 1) // lanes
    return lanes * (TILE_VECTORS - 1 if vectors == TILE_VECTORS + 1 > 3 else min(vectors, TILE_VECTORS))


@helper
def panel(packed: Any, column: int, width: int) -> Any:
    """The panel that starts at a column, as a matrix of (inputs, width). `packed.pitch` is the panels' height."""
    return at(with_pitch(at(packed, column, 0), width), TILE_ROWS, 0)


@helper
def vector_column(packed: Any, vector: int, vectors: int, lanes: int) -> Any:
    """One of a layer's vectors of units, as a matrix of (inputs, lanes)."""
    first = vector - vector % TILE_VECTORS
    if TILE_VECTORS > 2 and vectors > 1 and vectors % TILE_VECTORS == 1 and vector >= vectors - 2:
        first = vectors - 2
    return at(panel(packed, first * lanes, panel_width((vectors - first) * lanes, lanes)), 0, (vector - first) * lanes)


class Packing(NamedTuple):
    """One layer's place in a flat array of all the parameters."""

    start: int
    inputs: int
    units: int
    lanes: int
    shape: Shape  # of the weights as users see them

    @property
    def height(self) -> int:
        return TILE_ROWS + padded(self.inputs, max(self.lanes, TILE_ROWS))

    @property
    def stop(self) -> int:
        return self.start + self.height * padded(self.units, self.lanes)

    def matrix(self, address: int, itemsize: int) -> Matrix:
        """What `panel` takes, given the flat array's address."""
        return Matrix(address + self.start * itemsize, self.height)

    def _panels(self, flat: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any], NDArray[Any]]]:
        """Each panel's columns, with views of its weights and biases."""
        column = 0
        height = self.height
        while column < self.units:
            width = panel_width(self.units - column, self.lanes)
            start = self.start + column * height
            block = flat[start : start + width * height].reshape(height, width)[:, : self.units - column]
            yield slice(column, column + width), block[TILE_ROWS : TILE_ROWS + self.inputs], block[0]
            column += width

    def pack(self, flat: NDArray[Any], weights: NDArray[Any], biases: NDArray[Any]) -> None:
        weights = weights.reshape(self.inputs, self.units)
        for columns, packed_weights, packed_biases in self._panels(flat):
            packed_weights[:] = weights[:, columns]
            packed_biases[:] = biases[columns]

    def unpack(self, flat: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        _, weights, biases = zip(*self._panels(flat), strict=True)
        return np.concatenate(weights, axis=1).reshape(self.shape), np.concatenate(biases)


class NormPacking(NamedTuple):
    """A normalising layer's scale and shift, and elsewhere any running mean and variance: two padded rows each.

    A layer with no weights has one of no width.
    """

    start: int
    width: int
    lanes: int
    running: int | None = None

    @property
    def size(self) -> int:
        return 2 * padded(self.width, self.lanes)

    @property
    def stop(self) -> int:
        return self.start + self.size

    def matrix(self, address: int, itemsize: int) -> Matrix:
        return Matrix(address + self.start * itemsize, self.size // 2)

    def pack(self, flat: NDArray[Any], *arrays: NDArray[Any]) -> None:
        for row, array in zip(self._rows(flat), arrays, strict=True):
            row[:] = array

    def unpack(self, flat: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        return tuple(row.copy() for row in self._rows(flat))

    def _rows(self, flat: NDArray[Any]) -> list[NDArray[Any]]:
        starts = [self.start] if self.running is None else [self.start, self.running]
        return [row for start in starts for row in flat[start : start + self.size].reshape(2, -1)[:, : self.width]]


def lay_out(network: Network, dtype: np.dtype[Any]) -> tuple[list[Packing | NormPacking], int, int]:
    """Each block's place; where all that the optimiser steps ends; and where the running statistics after it end."""
    packings = list[Packing | NormPacking]()
    lanes = lanes_of(dtype)
    stop = 0
    for block in network.blocks:
        if isinstance(block.layer, Weighted):
            packings.append(Packing(stop, *block.matrix, lanes, block.shapes[0]))
        else:
            packings.append(NormPacking(stop, block.before[-1] if block.shapes else 0, lanes))
        stop = packings[-1].stop
    stepped = stop
    for number, (block, packing) in enumerate(zip(network.blocks, packings, strict=True)):
        if isinstance(block.layer, BatchNorm) and isinstance(packing, NormPacking):
            packings[number] = packing._replace(running=stop)
            stop = stop + packing.size
    return packings, stepped, stop
