"""One model's training, epoch by epoch. It hands a device as much at a time as memory and the onlookers allow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.shuffle import shuffled
from backjit.data.dataset import Dataset, naming_bad_values, require_finite_rows
from backjit.data.sparse import SparseRows
from backjit.learners.base import STEPS_AT_ONCE, Learner
from backjit.learners.divergence import Watch
from backjit.model import Model
from backjit.network import Weights
from backjit.training.progress import Progress
from backjit.training.stalls import Stall
from backjit.training.validation import Judge, Measure, validation_measures

ROWS_AT_ONCE = 1 << 17
"""Short epochs go to the device together, up to this many rows."""


def orders_of(learner: Learner, data: Dataset, first_epoch: int, epochs: int) -> NDArray[np.int64]:
    """(epochs, rows): the rows in the order in which these epochs take them."""
    course, rows = learner.memory.course, len(data)
    if course.shuffle and learner.batch_size(rows) < rows:
        return data.rows_at(shuffled(rows, course.seed, first_epoch, epochs))
    return data.rows_at(np.tile(np.arange(rows, dtype=np.int64), (epochs, 1)))


class Training:
    """`data` is prepared for the learner. `own_measures` pick the best epoch where no rows are held out.

    A `stall` goes by the metric alone, and so then does the choice of the best epoch.
    """

    def __init__(
        self,
        learner: Learner,
        data: Dataset,
        held_out: Dataset | None,
        start: Weights | None,
        *,
        epochs: int,
        patience: int | None = None,
        metric: Any = None,
        callback: Callable[[Model], object] | None = None,
        own_measures: dict[str, Measure] | None = None,
        stall: Stall | None = None,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the model, not {callback!r}")
        if held_out is None and (metric is not None or (patience is not None and not own_measures)):
            raise ValueError("patience and metric need rows to judge by: pass validation=0.1, or validation=(X, y)")
        if held_out is not None and isinstance(held_out.inputs, SparseRows) != isinstance(data.inputs, SparseRows):
            raise TypeError("X and the X of validation must be both dense or both sparse")
        self.learner = learner
        self.data = data
        self.model = Model(learner)
        self._callback, self.stall = callback, stall
        self.epochs, self.done, self.is_over = epochs, 0, not epochs
        measures = own_measures if held_out is None else validation_measures(self.model, learner, held_out, metric)
        self._judge = Judge(learner, measures, patience, breaks_ties=stall is None) if measures else None
        self._watch = Watch(learner, data, learner.blank_loss(data), partial(learner.start_from, start))
        learner.start_from(start)
        if not epochs and learner.memory.scaler is None:  # nothing else will read the rows
            require_finite_rows(data.inputs, learner.dtype, data.kept)

    def run(self, progress: Progress) -> Model:
        with naming_bad_values(self.data, self.learner.dtype):
            while not self.is_over:
                orders, totals = self.next_epochs()
                for share in self.learner.learn(self.data, orders, totals):
                    progress.show(self.done + share * len(totals), self.model.history)
                    self._check(totals)
                self.end_epochs(totals)
                progress.show(self.done, self.model.history)
            return self.finish()

    def next_epochs(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Their orders, and their totals to be filled."""
        learner, rows = self.learner, len(self.data)
        together = max(1, min(ROWS_AT_ONCE // rows, STEPS_AT_ONCE // -(-rows // learner.batch_size(rows))))
        together = int(min(together, self.stall.sure_epochs)) if self.stall else together
        count = 1 if self._judge or self._callback or learner.watches_epochs else min(together, self.epochs - self.done)
        return orders_of(learner, self.data, self.done, count), np.zeros((count, learner.total_count))

    def end_epochs(self, totals: NDArray[np.float64]) -> None:
        learner = self.learner
        self._check(totals)
        ended, before = learner.record(totals, len(self.data)), self.done
        self.done = len(next(iter(self.model.history.values())))
        if self._judge or self._callback:  # they must not meet overflowing scores first, and blame the input
            self._watch.check_finite(f"epoch {self.done}")
        if self._judge and self._judge.out_of_patience():
            ended = learner.memory.converged = True
        if self.stall and self.stall.ends(learner, self.done - before):
            ended = learner.memory.converged = True
        learner.end_epoch()
        self.is_over = bool(self._callback and self._callback(self.model)) or ended or self.done >= self.epochs

    def finish(self) -> Model:
        if self.done:
            self._watch.check_end(self.model.history.get("loss") or [0.0] * self.done, lambda i: f"epoch {i + 1}")
        if self._judge:
            self._judge.restore_best()
        self.learner.engine.rest()
        return self.model

    def share(self, data: Dataset) -> None:
        """Take equal data in place of its own."""
        self.data = self._watch.data = data

    def merit(self) -> float:
        """What restarts are compared by. Higher is better."""
        if self._judge:
            return self._judge.best[0]
        return (
            -self.learner.loss(self.data, self.data.kept) if self.learner.can_diverge else self.learner.score(self.data)
        )

    def _check(self, totals: NDArray[np.float64]) -> None:
        losses = totals[:, -1] / len(self.data)
        if not self._watch.allows(losses.max()):
            epoch = next(i for i, loss in enumerate(losses) if not self._watch.allows(loss))
            self._watch.fail(f"epoch {self.done + epoch + 1}", losses[epoch])
