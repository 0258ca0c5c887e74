"""Where a network's weights and buffers lie on the card."""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.kernels.dense import Layer
from backjit.layers import BatchNorm, Weighted
from backjit.network import Block, Network, Weights

SMALL = 1 << 17
"""A network of fewer weights may live in shared memory, where odd pitches avoid conflicts between banks."""


class Layout:
    """Each block has a table: (inputs + 1, units), or a norm's scale and shift. Running statistics follow them all."""

    def __init__(self, network: Network) -> None:
        self._blocks = blocks = network.blocks
        self._widths = [network.inputs, *(network.widths[block.number + 1] for block in blocks)]
        tables = [_table_of(block) for block in blocks]
        self._heights = [height for height, _ in tables]
        self._columns = [columns for _, columns in tables]
        self._small = sum(map(math.prod, tables)) < SMALL
        self.pitches = [self._pitch(columns) for columns in self._columns]
        *self.starts, self.stepped = accumulate(
            (h * p for h, p in zip(self._heights, self.pitches, strict=True)), initial=0
        )
        sizes = (
            2 * pitch * isinstance(block.layer, BatchNorm) for block, pitch in zip(blocks, self.pitches, strict=True)
        )
        *self.running, self.plane = accumulate(sizes, initial=self.stepped)

    def pack(self, weights: Iterable[tuple[NDArray[Any], ...]], dtype: np.dtype[Any]) -> NDArray[Any]:
        plane = np.zeros(self.plane, dtype)
        for views, arrays in zip(self._views(plane), weights, strict=True):
            for view, array in zip(views, arrays, strict=True):
                view[...] = array
        return plane

    def unpack(self, plane: NDArray[Any]) -> Weights:
        return [tuple(view.copy() for view in views) for views in self._views(plane)]

    def layers(self, rows: int, start: int = 0, sparse: bool = False) -> tuple[list[Layer], int]:
        """Each block's places, for buffers of this many rows from `start` on; and where those end."""
        pitches = [
            0 if sparse else self._pitch(self._widths[0] + 1),
            *(self._pitch(width + 1) for width in self._widths[1:]),
        ]
        *places, end = accumulate((rows * pitch for pitch in pitches + pitches[1:]), initial=start)
        values = places[: len(pitches)]
        deltas = [0, *places[len(pitches) :]]
        sides = list(zip(values, deltas, pitches, strict=True))
        return [
            Layer(block.inputs, self._widths[i + 1], self.starts[i], self.pitches[i], *sides[i], *sides[i + 1])
            for i, block in enumerate(self._blocks)
        ], end

    def _pitch(self, width: int) -> int:
        return width | 1 if self._small or width < 8 else -(-width // 8) * 8

    def _views(self, plane: NDArray[Any]) -> Iterator[tuple[NDArray[Any], ...]]:
        for i, block in enumerate(self._blocks):
            size = self._heights[i] * self.pitches[i]
            pitch = self.pitches[i]
            starts = (self.starts[i], self.running[i]) if isinstance(block.layer, BatchNorm) else (self.starts[i],)
            tables = [plane[start : start + size].reshape(-1, pitch)[:, : self._columns[i]] for start in starts]
            if isinstance(block.layer, Weighted):
                yield tables[0][:-1].reshape(block.shapes[0]), tables[0][-1]
            elif size:
                yield tuple(row for table in tables for row in table)


def _table_of(block: Block) -> tuple[int, int]:
    if isinstance(block.layer, Weighted):
        return block.matrix[0] + 1, block.matrix[1]
    return 2 * bool(block.shapes), block.before[-1]
