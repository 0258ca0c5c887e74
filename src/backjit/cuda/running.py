"""Cutting a job's slices into runs of about 100 ms."""

from collections.abc import Iterator
from time import perf_counter

RUN_SECONDS = 0.1
"""Python sees Ctrl-C only between runs."""


class Runs:
    """It learns from each run how many items fit in the next. The caller waits for the card before asking again."""

    def __init__(self, first: int) -> None:
        self._count = first

    def over(self, items: int) -> Iterator[tuple[int, int]]:
        done = 0
        while done < items:
            stop = min(items, done + self._count)
            start = perf_counter()
            yield done, stop
            fitting = (stop - done) * RUN_SECONDS / max(perf_counter() - start, 1e-6)
            self._count = int(max(1, min(fitting, 64 * self._count)))
            done = stop
