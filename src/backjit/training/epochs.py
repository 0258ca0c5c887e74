"""The loop over epochs. It hands a device as much work at a time as memory and the onlookers allow."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.shuffle import shuffled
from backjit.data.dataset import Dataset, naming_bad_values
from backjit.learners.base import STEPS_AT_ONCE, Learner
from backjit.learners.divergence import Watch
from backjit.network import Weights
from backjit.training.progress import Progress
from backjit.training.validation import Judge

ROWS_AT_ONCE = 1 << 17
"""Short epochs go to the device together, up to this many rows."""


def orders_of(learner: Learner, data: Dataset, first_epoch: int, epochs: int) -> NDArray[np.int64]:
    """(epochs, rows): the rows in the order in which these epochs take them."""
    course, rows = learner.memory.course, len(data)
    if course.shuffle and learner.batch_size(rows) < rows:
        return data.rows_at(shuffled(rows, course.seed, first_epoch, epochs))
    return data.rows_at(np.tile(np.arange(rows, dtype=np.int64), (epochs, 1)))


def run_epochs(
    learner: Learner,
    data: Dataset,
    epochs: int,
    start: Weights | None,
    judge: Judge | None,
    callback: Callable[[], object] | None,
    progress: Progress,
) -> None:
    rows, history, done, over = len(data), learner.memory.history, 0, False
    watch = Watch(learner, data, data.meaning.blank_loss(data.targets), partial(learner.start_from, start))
    steps = -(-rows // learner.batch_size(rows))
    together = 1 if judge or callback else max(1, min(ROWS_AT_ONCE // rows, STEPS_AT_ONCE // steps))
    with naming_bad_values(data, learner.dtype):
        while done < epochs and not over:
            totals = np.zeros((min(together, epochs - done), learner.total_count))
            for share in learner.learn(data, orders_of(learner, data, done, len(totals)), totals):
                progress.show(done + share * len(totals), history)
                if not watch.allows(totals[:, -1].max() / rows):
                    epoch = next(i for i, total in enumerate(totals[:, -1]) if not watch.allows(total / rows))
                    watch.fail(f"epoch {done + epoch + 1}", totals[epoch, -1] / rows)
            over = learner.record(totals, rows)
            done = len(next(iter(history.values())))
            if judge or callback:  # they must not meet overflowing scores first, and blame the input
                watch.check_finite(f"epoch {done}")
            if judge and judge.out_of_patience():
                over = learner.memory.converged = True
            progress.show(done, history)
            over = bool(callback and callback()) or over
        watch.check_end(history.get("loss") or [0.0] * done, lambda index: f"epoch {index + 1}")
    if judge:
        judge.restore_best()
