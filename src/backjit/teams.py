"""The processes that train one model together. Each holds its own rows, and all take the same decisions."""

from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")


class Team:
    """One process alone. Where there are more, all must make the same calls in the same order."""

    size, rank = 1, 0

    def gather(self, item: Item) -> list[Item]:
        """Each member's item, by rank."""
        return [item]

    def total(self, value: Any) -> Any:
        return value if self.size == 1 else sum(self.gather(value))

    def mean(self, value: Any, weight: float) -> Any:
        if self.size == 1:
            return value
        values, weights = zip(*self.gather((value, weight)), strict=True)
        return np.average(values, axis=0, weights=weights)

    def require_same(self, what: str, value: object) -> None:
        first, *others = self.gather(value)
        for rank, other in enumerate(others, start=1):
            if other != first:
                raise ValueError(
                    f"ranks differ in {what}: rank 0 has {first!r:.300}, but rank {rank} has {other!r:.300}"
                )


ALONE = Team()
