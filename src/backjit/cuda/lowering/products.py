"""The launch of a tiled product, which dense layers and convolutions share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backjit.cuda.card import Launch
from backjit.cuda.kernels import tiled
from backjit.cuda.programs import Net
from backjit.cuda.tuning import TUNING, Tile


def product_launch(
    net: Net,
    operands: Callable[..., tiled.Operands],
    kind: int,
    formula: Any,
    shape: tuple[int, int],
    stage: tiled.Stage,
    parameters: tiled.Parameters,
) -> Launch:
    """`shape` is that of the result. The large tile does more for each load, if there are enough to fill the card."""
    rows, columns = shape
    dtype = net.optimizer_state.dtype

    def blocks(tile: Tile) -> int:
        return stage.parts * -(-rows // tile.size[0]) * -(-columns // tile.size[1])

    tile = TUNING.tensor_tile if net.precision else TUNING.small_tile
    large = TUNING.large_tile
    may_be_large = large.lanes == tile.lanes and dtype == np.float32 and columns > tile.size[1]
    if may_be_large and 2 * blocks(large) >= net.card.processors:
        tile = large
    kernel = tiled.multiply(dtype.type, operands, kind, formula, tile, net.precision)
    return Launch(kernel, blocks(tile), (stage, parameters), tiled.shared_places(tile)[-1] * dtype.itemsize)
