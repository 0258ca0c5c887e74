"""The parts that a network's plan is made of."""

from typing import NamedTuple

from backjit.cpu.calls import Call
from backjit.cpu.vectors import Matrix
from backjit.network import Block


class Buffers(NamedTuple):
    values: Matrix
    deltas: Matrix


class Stage(NamedTuple):
    """A block, with the buffers that it reads and those that it writes."""

    block: Block
    place: int  # among the blocks
    before: Buffers
    after: Buffers

    @property
    def has_images(self) -> bool:
        return self.block.window is not None or len(self.block.before) > 1


class Phases(list[list[Call]]):
    def by_rows(self, *calls: Call) -> None:
        self[-1] += calls

    def apart(self, *calls: Call) -> None:
        """These calls share out something other than rows, so all before them must be done, and all after must wait."""
        self += [list(calls), []]
