"""Cutting a job into slices, and slices into runs of about 100 ms."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

RUN_SECONDS = 0.1
"""Python sees Ctrl-C only between runs."""


def slice_table(epochs: int, rows: int, batch_size: int, slice_rows: int, steps_done: int = 0) -> NDArray[np.int64]:
    """A row for each slice, with the columns that `kernels.rows` names."""
    if epochs == 1 and rows <= min(batch_size, slice_rows):  # spare a stream the rest
        return np.array([[0, rows, rows, 0, 1, 1, 0, steps_done]], np.int64)
    batch_starts = np.arange(0, rows, batch_size, dtype=np.int64)
    starts = (batch_starts[:, None] + np.arange(0, min(rows, batch_size), slice_rows)).ravel()
    starts = starts[starts < rows]
    batch = starts // batch_size
    batch_rows = np.minimum(batch_size, rows - batch_starts[batch])
    before = starts - batch_starts[batch]
    counts = np.minimum(slice_rows, batch_rows - before)
    epoch = np.column_stack(
        [starts, counts, batch_rows, batch, before == 0, before + counts == batch_rows, before, steps_done + batch]
    )
    later = np.arange(epochs)[:, None, None] * np.array([rows, 0, 0, len(batch_starts), 0, 0, 0, len(batch_starts)])
    table: NDArray[np.int64] = (epoch + later).reshape(-1, epoch.shape[1])
    return table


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
