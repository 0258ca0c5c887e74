"""How weights lie in memory. A dense layer's are in the order that the tile reads them, for good.

Columns are cut into panels, each one tile wide and stored whole. A panel opens with a tile's worth of rows whose
first holds the biases; the weights follow, a row for each input. Padding is zero, and stays zero under every
optimiser because its gradient is zero.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.jit import helper
from backjit.cpu.machine import TILE_ROWS, TILE_VECTORS, lanes_of
from backjit.cpu.memory import allocate, pitch_for
from backjit.cpu.simd.vectors import Matrix, at, transpose, with_pitch
from backjit.cpu.sizes import padded
from backjit.graph.network import Network
from backjit.graph.nodes import Node
from backjit.graph.parameters import Group, Weights, groups_of, join_groups, split_into_groups
from backjit.layers.base import Shape
from backjit.utils.limits import require_memory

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
def panel_start(vector: int, vectors: int) -> int:
    """The first vector of the panel that holds this one of a layer's vectors of units."""
    if TILE_VECTORS > 2 and vectors > 1 and vectors % TILE_VECTORS == 1 and vector >= vectors - 2:
        return vectors - 2
    return vector - vector % TILE_VECTORS


@helper
def vector_column(packed: Any, vector: int, vectors: int, lanes: int) -> Any:
    """One of a layer's vectors of units, as a matrix of (inputs, lanes)."""
    first = panel_start(vector, vectors)
    return at(panel(packed, first * lanes, panel_width((vectors - first) * lanes, lanes)), 0, (vector - first) * lanes)


@helper
def transpose_panel(packed: Any, units: int, column: int, width: int, target: Any, lanes: int) -> None:
    """target (units, width) = the weights of `width` inputs from `column` on, transposed."""
    unit = 0
    while unit < units:
        count = panel_width(units - unit, lanes)
        weights = at(panel(packed, unit, count), column, 0)
        for down in range(0, width, lanes):
            for across in range(0, count, lanes):
                transpose(at(weights, down, across), at(target, unit + across, down))
        unit += count


class ProductPacking(NamedTuple):
    """The place of a product's matrix and biases, in a flat array of all the parameters."""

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

    def _cuts(self) -> Iterator[tuple[int, int]]:
        """Each panel's first column, and its width."""
        column = 0
        while column < self.units:
            width = panel_width(self.units - column, self.lanes)
            yield column, width
            column += width

    def _panels(self, flat: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any], NDArray[Any]]]:
        """Each panel's columns, with views of its weights and biases."""
        height = self.height
        for column, width in self._cuts():
            start = self.start + column * height
            block = flat[start : start + width * height].reshape(height, width)[:, : self.units - column]
            yield slice(column, column + width), block[TILE_ROWS : TILE_ROWS + self.inputs], block[0]

    def places_of(self, inputs: NDArray[np.int64]) -> NDArray[np.int64]:
        """In the flat array, of the biases and of these inputs' weights."""
        rows = np.append(0, TILE_ROWS + inputs)[:, None]
        places = []
        for column, width in self._cuts():
            places.append((self.start + column * self.height + rows * width + np.arange(width)).ravel())
        return np.concatenate(places)

    def pack(self, flat: NDArray[Any], weights: NDArray[Any], biases: NDArray[Any] | None = None) -> None:
        weights = weights.reshape(self.inputs, self.units)
        for columns, packed_weights, packed_biases in self._panels(flat):
            packed_weights[:] = weights[:, columns]
            packed_biases[:] = 0 if biases is None else biases[columns]

    def unpack(self, flat: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        _, weights, biases = zip(*self._panels(flat), strict=True)
        return np.concatenate(weights, axis=1).reshape(self.shape), np.concatenate(biases)


class RowPacking(NamedTuple):
    """The place of parameters that are no product's: a padded row for each."""

    start: int
    rows: int
    width: int
    lanes: int
    shape: Shape  # of each, as users see it

    @property
    def stop(self) -> int:
        return self.start + self.rows * padded(self.width, self.lanes)

    def matrix(self, address: int, itemsize: int) -> Matrix:
        return Matrix(address + self.start * itemsize, padded(self.width, self.lanes))

    def pack(self, flat: NDArray[Any], *arrays: NDArray[Any]) -> None:
        for row, array in zip(self._rows(flat), arrays, strict=True):
            row[:] = array.ravel()

    def unpack(self, flat: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        return tuple(row.reshape(self.shape).copy() for row in self._rows(flat))

    def _rows(self, flat: NDArray[Any]) -> NDArray[Any]:
        return flat[self.start : self.stop].reshape(self.rows, -1)[:, : self.width]


class PackedParameters:
    """A network's parameters in one flat array, with the trained ones first.

    `optimizer_state` has that array as its first row, and then a row like it for each thing that the rule remembers.
    """

    def __init__(self, network: Network, dtype: np.dtype[Any], states: int) -> None:
        self.dtype = dtype
        self._groups = groups_of(network.nodes_with_parameters)
        self._packings: dict[tuple[int, str], ProductPacking | RowPacking] = {}
        self.trained_size = self._place([group for group in self._groups if group.trained], 0)
        size = self._place([group for group in self._groups if not group.trained], self.trained_size)
        self.state_stride = pitch_for(size, dtype)
        # One row more, for a gradient or for the weights on their way in or out.
        require_memory((states + 1) * self.state_stride * dtype.itemsize, f"layers of widths {network.widths}")
        self.optimizer_state = allocate((states, self.state_stride), dtype)
        self.state_bytes = self.optimizer_state.data.cast("B")  # it is copied in less time than NumPy takes to start

    @property
    def trained(self) -> NDArray[Any]:
        """All that the optimiser steps."""
        return self.optimizer_state[0, : self.trained_size]

    def matrix(self, node: Node, name: str, flat_address: int) -> Matrix:
        """The group that starts with this parameter, in any flat array of this layout."""
        return self._packings[node.number, name].matrix(flat_address, self.dtype.itemsize)

    def span(self, node: Node) -> tuple[int, int]:
        """Where a node's trained parameters start and stop."""
        own = [self._packings[group.key] for group in self._groups if group.node == node.number and group.trained]
        return own[0].start, own[-1].stop

    def around(self, inputs: NDArray[np.int64]) -> tuple[NDArray[np.int64], slice]:
        """Where the first product has its biases and these inputs' weights, and where all the other groups are."""
        first = self._packings[self._groups[0].key]
        assert isinstance(first, ProductPacking)
        return first.places_of(inputs), slice(first.stop, None)

    def new_array(self) -> NDArray[Any]:
        return allocate((self.state_stride,), self.dtype)

    def pack(self, flat: NDArray[Any], weights: Iterable[tuple[NDArray[Any], ...]]) -> None:
        for group, arrays in zip(self._groups, split_into_groups(weights, self._groups), strict=True):
            self._packings[group.key].pack(flat, *arrays)

    def unpack(self, flat: NDArray[Any]) -> Weights:
        return join_groups((self._packings[group.key].unpack(flat) for group in self._groups), self._groups)

    def _place(self, groups: list[Group], start: int) -> int:
        """Lay these groups one after another, and return where they end."""
        lanes = lanes_of(self.dtype)
        for group in groups:
            shape = group.parameters[0].shape
            if group.is_product:
                self._packings[group.key] = ProductPacking(start, group.rows - 1, group.columns, lanes, shape)
            else:
                self._packings[group.key] = RowPacking(start, group.rows, group.columns, lanes, shape)
            start = self._packings[group.key].stop
        return start
