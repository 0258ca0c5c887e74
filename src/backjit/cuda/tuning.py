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


@dataclass
class Tuning:
    warp: int = 32
    block: int = 128
    """Threads in a block of a kernel that has no tile."""
    persistent_block: int = 512
    joint_warps: int = 8
    """The most warps that work on one joint perceptron."""
    small_tile: Tile = Tile(warps=(2, 4), lanes=(8, 4), sums=(2, 2), depth=32)  # noqa: RUF009 (it is immutable)
    large_tile: Tile = Tile(warps=(4, 2), lanes=(8, 4), sums=(4, 8), depth=16)  # noqa: RUF009
    tensor_tile: Tile = small_tile
    """The small tile where tensor cores are used. They need whole warps, and a depth in sixteens."""
    persistent_multiplies: int = 1 << 20
    """A step of more multiplies than this is faster spread over the card, at the price of a launch for each product."""
    most_parts: int = 64
    part_pixels: int = 512
    """A filter's gradient is summed in parts, of about so many pixels unless that makes too many."""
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
        part_pixels=32,
        small_tile=Tile(warps=(1, 1), lanes=(2, 2), sums=(4, 4), depth=8),
        large_tile=Tile(warps=(1, 1), lanes=(2, 2), sums=(8, 8), depth=8),
        tensor_tile=Tile(warps=(1, 1), lanes=(8, 4), sums=(2, 2), depth=16),
    )
    if SIMULATED
    else Tuning()
)
