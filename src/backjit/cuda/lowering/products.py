"""The launches of a tiled product, which dense layers and convolutions share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backjit.cuda.buffers import blocks_for
from backjit.cuda.card import Launch
from backjit.cuda.kernels import tiled
from backjit.cuda.kernels.operands import Operands
from backjit.cuda.kernels.stage import Parameters, Stage
from backjit.cuda.lowering.base import Arrays
from backjit.cuda.programs import Net
from backjit.cuda.tuning import TUNING, Tile

MOST_FLOAT64_SUMS = 16
"""More would not fit in a thread's registers."""


class Product(NamedTuple):
    operands: Callable[..., Operands]
    kind: int
    formula: Any  # forward's activation, or the optimiser's rule
    size: tuple[int, int, int]  # its rows, columns and depth, at most
    geometry: Any = 0

    def tiles(self, tile: Tile) -> int:
        return -(-self.size[0] // tile.size[0]) * -(-self.size[1] // tile.size[1])

    def launches(self, net: Net, arrays: Arrays, stage: Stage, parameters: Parameters) -> list[Launch]:
        dtype = net.optimizer_state.dtype
        constants = dtype.type, self.operands, self.kind, self.formula
        tile, parts = self.cheapest_cut(net)
        results = self.size[0] * self.size[1]
        split = tiled.Split(parts, arrays.partial.hold(parts * results if parts > 1 else 1))
        arguments = stage, parameters, self.geometry, split
        kernel = tiled.multiply(*constants, tile, net.precision)
        launches = [Launch(kernel, parts * self.tiles(tile), arguments, tiled.shared_numbers(tile) * dtype.itemsize)]
        if parts > 1:
            launches.append(Launch(tiled.add_parts(*constants, TUNING.block), blocks_for(net.card, results), arguments))
        return launches

    def cheapest_cut(self, net: Net) -> tuple[Tile, int]:
        """The tile, and the parts of the depth, that leave a multiprocessor the fewest instructions to go through."""
        tiles = TUNING.tensor_tiles if net.precision else TUNING.tiles
        if net.optimizer_state.dtype == np.float64:
            tiles = tuple(tile for tile in tiles if tile.sums[0] * tile.sums[1] <= MOST_FLOAT64_SUMS) or tiles

        def instructions(cut: tuple[Tile, int]) -> int:
            tile, parts = cut
            waves = -(-parts * self.tiles(tile) // net.card.processors)
            pieces = -(-self.size[2] // (parts * tile.depth))
            sums = tile.sums[0] * tile.sums[1]
            in_a_block = pieces * (tile.depth * (sums + 3) + TUNING.wait) + 20 * sums + TUNING.wait
            return waves * in_a_block + (TUNING.launch + 5 * parts if parts > 1 else 0)

        cuts = [(tile, max(1, min(TUNING.most_parts, net.card.processors // self.tiles(tile)))) for tile in tiles]
        cuts = [(tile, min(parts, -(-self.size[2] // tile.depth))) for tile, parts in cuts]
        return min([(tile, 1) for tile in tiles] + cuts, key=instructions)
