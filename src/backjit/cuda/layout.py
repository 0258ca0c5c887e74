"""Where a network's weights and buffers lie on the card."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.kernels.dense import Layer
from backjit.network import Weights

SMALL = 1 << 17
"""A network of fewer weights may live in shared memory, where odd pitches avoid conflicts between banks."""


class Layout:
    def __init__(self, widths: tuple[int, ...]) -> None:
        self.widths = widths
        self._small = sum(inputs * units for inputs, units in pairwise(widths)) < SMALL
        self.pitches = [self._pitch(units) for units in widths[1:]]
        sizes = ((inputs + 1) * pitch for inputs, pitch in zip(widths, self.pitches, strict=False))
        *self.starts, self.plane = accumulate(sizes, initial=0)

    def pack(self, weights: Iterable[tuple[NDArray[Any], ...]], dtype: np.dtype[Any]) -> NDArray[Any]:
        plane = np.zeros(self.plane, dtype)
        for table, (W, b) in zip(self._tables(plane), weights, strict=True):
            table[:-1], table[-1] = W, b
        return plane

    def unpack(self, plane: NDArray[Any]) -> Weights:
        return [(table[:-1].copy(), table[-1].copy()) for table in self._tables(plane)]

    def layers(self, rows: int, start: int = 0) -> tuple[list[Layer], int]:
        """Each layer's places, for buffers of this many rows from `start` on; and where those end."""
        pitches = [self._pitch(width + 1) for width in self.widths]
        *places, end = accumulate((rows * pitch for pitch in pitches + pitches[1:]), initial=start)
        values, deltas = places[: len(pitches)], [0, *places[len(pitches) :]]
        return [
            Layer(
                inputs,
                units,
                self.starts[i],
                self.pitches[i],
                values[i],
                deltas[i],
                pitches[i],
                values[i + 1],
                deltas[i + 1],
                pitches[i + 1],
            )
            for i, (inputs, units) in enumerate(pairwise(self.widths))
        ], end

    def _pitch(self, width: int) -> int:
        return width | 1 if self._small or width < 8 else -(-width // 8) * 8

    def _tables(self, plane: NDArray[Any]) -> Iterable[NDArray[Any]]:
        for (inputs, units), start, pitch in zip(pairwise(self.widths), self.starts, self.pitches, strict=True):
            yield plane[start : start + (inputs + 1) * pitch].reshape(-1, pitch)[:, :units]
