"""The processes that train one model together. Each holds its own rows, and all take the same decisions."""

from typing import Any

from numpy.typing import NDArray


class Communicator:
    """One process alone. Where there are more, all must make the same calls in the same order."""

    size = 1
    rank = 0

    def gather[Item](self, item: Item) -> list[Item]:
        """Each rank's item, by rank. If another rank has failed since the last call, this raises its error."""
        return [item]

    def add_up(self, array: NDArray[Any]) -> None:
        """In place. It hears of no failure, so nothing that can fail may come between it and the call before."""

    def fail(self, error: BaseException) -> None:
        """Make the others' next `gather` raise."""

    def total(self, value: Any) -> Any:
        return value if self.size == 1 else sum(self.gather(value))

    def mean(self, value: Any, weight: float) -> Any:
        if self.size == 1:
            return value
        parts = self.gather((value, weight))
        return sum(value * weight for value, weight in parts if weight) / sum(weight for _, weight in parts)

    def require_same(self, what: str, value: object) -> None:
        first, *others = self.gather(value)
        for rank, other in enumerate(others, start=1):
            if other != first:
                raise ValueError(
                    f"ranks differ in {what}: rank 0 has {first!r:.300}, but rank {rank} has {other!r:.300}"
                )


SINGLE_PROCESS = Communicator()
