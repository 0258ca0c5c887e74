"""Arrays on the card that grow as they must, and the blocks that a launch over one takes."""

from typing import Any

from numpy.typing import NDArray

from backjit.cuda.card import Array, Card
from backjit.cuda.tuning import TUNING

SMALL_TABLE = 4096
"""In bytes."""


def blocks_for(card: Card, count: int) -> int:
    """Enough blocks to give each thread an element, or to fill the card."""
    return max(1, min(-(-count // TUNING.block), 16 * card.processors))


def column_ranges(card: Card) -> int:
    """The blocks that share out a sparse gradient."""
    return 2 * card.processors


class Buffer:
    """An array on the card that grows when it must. It keeps its place otherwise, so that graphs stay valid."""

    def __init__(self, card: Card, dtype: Any) -> None:
        self._card = card
        self.array = card.empty(1, dtype)

    def hold(self, size: int) -> Array:
        if size > self.array.size:
            self.array = self._card.empty(size, self.array.dtype)
        return self.array

    def fill(self, host: NDArray[Any]) -> Array:
        self._card.write(self.hold(host.size), host)
        return self.array


class Table(Buffer):
    """A buffer that no kernel writes. So a small one need not be sent again with the numbers that it already has."""

    _content: bytes | None = None

    def fill(self, host: NDArray[Any]) -> Array:
        content = host.tobytes() if host.nbytes <= SMALL_TABLE else None
        if content is None or content != self._content:
            self._content = None
            super().fill(host)
            self._content = content
        return self.array
