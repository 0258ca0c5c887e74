"""The GPU's tuning numbers. They follow from counts of loads and multiplies, and have not been tuned on a card."""

from dataclasses import dataclass
from typing import NamedTuple

from backjit.cuda.jit import SIMULATED


class Tile(NamedTuple):
    """A block's share of a product. Each pair counts down and across, and every number is a power of two."""

    warps: tuple[int, int]
    lanes: tuple[int, int]  # in a warp
    sums: tuple[int, int]  # in a thread
    depth: int

    @property
    def size(self) -> tuple[int, int]:
        return self.warps[0] * self.lanes[0] * self.sums[0], self.warps[1] * self.lanes[1] * self.sums[1]

    @property
    def threads(self) -> int:
        return self.warps[0] * self.warps[1] * self.lanes[0] * self.lanes[1]


TILES = (
    Tile(warps=(2, 4), lanes=(8, 4), sums=(2, 2), depth=32),
    Tile(warps=(2, 4), lanes=(8, 4), sums=(4, 4), depth=16),
    Tile(warps=(4, 2), lanes=(8, 4), sums=(4, 8), depth=16),
)
"""From small to large. A larger one does more for each load, but there are fewer to fill the card."""


@dataclass
class Tuning:
    warp: int = 32
    block: int = 128
    """Threads in a block of a kernel that has no tile."""
    persistent_block: int = 512
    joint_warps: int = 8
    """The most warps that work on one joint perceptron."""
    tiles: tuple[Tile, ...] = TILES
    tensor_tiles: tuple[Tile, ...] = TILES
    """Tensor cores need whole warps, and a depth in sixteens."""
    wait: int = 150
    launch: int = 1500
    """What a piece's trip from global memory, and a launch, cost in instructions. They choose a tile and its parts."""
    persistent_multiplies: int = 1 << 20
    """A step of more multiplies than this is faster spread over the card, at the price of a launch for each product."""
    most_parts: int = 256
    """That a product's depth is cut into."""
    slice_bytes: int = 1 << 30
    slice_rows: int = 4096
    resident_share: float = 0.5
    """Data that would take more than this share of the card's free memory goes through it in chunks."""


# The simulator runs each thread in Python, so by default it gets the same kernels in blocks of a few threads.
TUNING = (
    Tuning(
        warp=2,
        block=4,
        persistent_block=4,
        joint_warps=2,
        tiles=(
            Tile(warps=(1, 1), lanes=(2, 2), sums=(4, 4), depth=8),
            Tile(warps=(1, 1), lanes=(2, 2), sums=(8, 8), depth=8),
        ),
        tensor_tiles=(Tile(warps=(1, 1), lanes=(8, 4), sums=(2, 2), depth=16),),
    )
    if SIMULATED
    else Tuning()
)
