"""The loop over epochs. It hands a device as much work at a time as memory and the callback allow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.engine import Learner
from backjit.cpu.memory import parts
from backjit.cpu.shuffle import shuffled
from backjit.data.dataset import Dataset
from backjit.model import Model
from backjit.training.divergence import Watch
from backjit.training.progress import Progress

ROWS_AT_ONCE = 1 << 17
"""Short epochs go to the device together, up to this many rows."""
STEPS_AT_ONCE = 1 << 14
"""A long epoch goes in parts, since each step needs a row of the optimiser's coefficients."""


@dataclass(frozen=True)
class Course:
    """How the rows are gone through."""

    epochs: int
    batch_size: int
    shuffle: bool
    seed: int

    def orders(self, data: Dataset, first_epoch: int, epochs: int) -> NDArray[np.int64]:
        if self.shuffle and self.batch_size < len(data):
            return data.rows_at(shuffled(len(data), self.seed, first_epoch, epochs))
        return data.rows_at(np.tile(np.arange(len(data), dtype=np.int64), (epochs, 1)))


def run_epochs(
    model: Model,
    learner: Learner,
    data: Dataset,
    course: Course,
    watch: Watch,
    progress: Progress,
    callback: Callable[[Model], object] | None,
) -> None:
    rows, losses = len(data), model.history["loss"]
    together = 1 if callback else max(1, min(ROWS_AT_ONCE // rows, STEPS_AT_ONCE // parts(rows, course.batch_size)))
    for first in range(0, course.epochs, together):
        totals = np.zeros(min(together, course.epochs - first))
        for share in _learn(learner, data, course, first, totals):
            progress.show(first + share * len(totals), model.history)
            if not watch.allows(totals.max() / rows):
                break  # the next loop names the epoch
        for epoch, loss in enumerate((totals / rows).tolist(), first + 1):
            watch.check_epoch(epoch, loss)
            losses.append(loss)
        progress.show(len(losses), model.history)
        if callback and callback(model):
            break
    watch.check_end(losses)


def _learn(learner: Learner, data: Dataset, course: Course, first: int, totals: NDArray[np.float64]) -> Iterator[float]:
    """Run an epoch for each total, and give the share that is done as it goes."""
    rows, orders = len(data), course.orders(data, first, len(totals))
    for start in range(0, rows, STEPS_AT_ONCE * course.batch_size):
        part = orders[:, start : start + STEPS_AT_ONCE * course.batch_size]
        for share in learner.learn(part, first * parts(rows, course.batch_size) + start // course.batch_size, totals):
            yield (start + share * part.shape[1]) / rows
