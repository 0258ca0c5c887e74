"""Where a network's parameters and buffers lie on the card. A place counts elements from the start of an array."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.kernels.dense import Addresses
from backjit.graph.network import Network
from backjit.graph.nodes import Node, Tensor
from backjit.graph.parameters import Group, Weights, groups_of, join_groups, split_into_groups

SMALL = 1 << 17
"""A network of fewer weights may live in shared memory, where odd pitches avoid conflicts between banks."""


class Table(NamedTuple):
    """The place of a group of parameters. A product's has a row for each input, and then the biases."""

    start: int
    rows: int
    pitch: int

    @property
    def stop(self) -> int:
        return self.start + self.rows * self.pitch


class Buffers(NamedTuple):
    """The places of a tensor's rows."""

    values: int
    deltas: int
    pitch: int


class Layout:
    """The parameters are one flat array, with the trained ones first. The rest of the optimiser's state follows it."""

    def __init__(self, network: Network) -> None:
        self._graph = network.graph
        self._groups = groups_of(network.nodes_with_parameters)
        trained = [group for group in self._groups if group.trained]
        self._is_small = sum(group.rows * group.columns for group in trained) < SMALL
        self._tables: dict[tuple[int, str], Table] = {}
        self.trained_size = self._place(trained, 0)
        self.state_stride = self._place([group for group in self._groups if not group.trained], self.trained_size)
        self.largest_table = max(table.stop - table.start for table in self._tables.values())

    def table(self, node: Node, name: str) -> Table:
        """That of the group that starts with this parameter."""
        return self._tables[node.number, name]

    def span(self, node: Node) -> tuple[int, int]:
        """Where a node's trained parameters start and stop."""
        own = [self._tables[group.key] for group in self._groups if group.node == node.number and group.trained]
        return own[0].start, own[-1].stop

    def pack(self, weights: Iterable[tuple[NDArray[Any], ...]], dtype: np.dtype[Any]) -> NDArray[Any]:
        flat = np.zeros(self.state_stride, dtype)
        for group, arrays in zip(self._groups, split_into_groups(weights, self._groups), strict=True):
            for rows, array in zip(self._rows(flat, group), arrays, strict=True):
                rows[...] = array.reshape(rows.shape)
        return flat

    def unpack(self, flat: NDArray[Any]) -> Weights:
        arrays = []
        for group in self._groups:
            pairs = zip(self._rows(flat, group), group.parameters, strict=True)
            arrays.append([rows.copy().reshape(parameter.shape) for rows, parameter in pairs])
        return join_groups(arrays, self._groups)

    def buffers(self, rows: int, start: int = 0, sparse: bool = False, steps: int = 0) -> tuple[list[Buffers], int]:
        """Each buffer's places, for this many rows and steps from `start` on; and where the last ends.

        A row has room for a 1 after its last column, which makes a bias one more weight.
        """
        pitches = [self._pitch(size + 1) for size in self._graph.buffer_sizes]
        if sparse:
            pitches[0] = 0
        heights = (self._graph.most_rows(timeline, rows, steps) for timeline in self._graph.buffer_timelines)
        sizes = [height * pitch for height, pitch in zip(heights, pitches, strict=True)]
        delta_sizes = sizes if self._graph.input.needs_gradient else [0, *sizes[1:]]
        *places, end = accumulate(sizes + delta_sizes, initial=start)
        values = places[: len(pitches)]
        deltas = places[len(pitches) :]
        return list(map(Buffers, values, deltas, pitches)), end

    def addresses(self, buffers: list[Buffers], source: Tensor, target: Tensor, node: Node | None = None) -> Addresses:
        """What a kernel needs to go from one tensor to another, with the first parameters of a node."""
        table = self.table(node, node.parameters[0].name) if node and node.parameters else Table(0, 0, 0)
        sides = *buffers[source.buffer], *buffers[target.buffer]
        return Addresses(source.size, target.size, table.start, table.pitch, *sides)

    def _place(self, groups: list[Group], start: int) -> int:
        """Lay these groups one after another, and return where they end."""
        for group in groups:
            self._tables[group.key] = Table(start, group.rows, self._pitch(group.columns))
            start = self._tables[group.key].stop
        return start

    def _pitch(self, width: int) -> int:
        return width | 1 if self._is_small or width < 8 else -(-width // 8) * 8

    def _rows(self, flat: NDArray[Any], group: Group) -> list[NDArray[Any]]:
        """A view for each of the group's parameters."""
        table = self._tables[group.key]
        matrix = flat[table.start : table.stop].reshape(table.rows, table.pitch)[:, : group.columns]
        return [matrix[:-1], matrix[-1]][: len(group.parameters)] if group.is_product else list(matrix)
