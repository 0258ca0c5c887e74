"""One model's training, epoch by epoch. It hands a device as much at a time as memory and the onlookers allow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.arguments import whole_number
from backjit.cpu.shuffle import shuffled
from backjit.data.dataset import Dataset, naming_bad_values, require_finite_rows
from backjit.data.sparse import SparseRows
from backjit.distributed.epochs import learn_across
from backjit.fingerprints import fingerprint
from backjit.learners.base import STEPS_AT_ONCE, Learner
from backjit.learners.divergence import Watch
from backjit.learners.memory import Judging
from backjit.model import Model
from backjit.network import Weights
from backjit.teams import ALONE, Team
from backjit.training.checkpoints import Checkpoint
from backjit.training.progress import Progress
from backjit.training.stalls import Stall
from backjit.training.validation import Judge, validation_measures

ROWS_AT_ONCE = 1 << 17
"""Short epochs go to the device together, up to this many rows."""


def orders_of(learner: Learner, data: Dataset, first_epoch: int, epochs: int, all_rows: int = 0) -> NDArray[np.int64]:
    """(epochs, rows): the rows in the order in which these epochs take them. `all_rows` are a whole team's."""
    course = learner.memory.course
    rows = len(data)
    if course.shuffle and learner.batch_size(all_rows or rows) < (all_rows or rows):
        return data.rows_at(shuffled(rows, course.seed, first_epoch, epochs))
    return data.rows_at(np.tile(np.arange(rows, dtype=np.int64), (epochs, 1)))


class Training:
    """`data` is prepared for the learner. If it `resumes`, `epochs` come on top of the learner's own.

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
        stall: Stall | None = None,
        team: Team = ALONE,
        sync_every: int = 1,
        checkpoint: Checkpoint | None = None,
        resumes: bool = False,
    ) -> None:
        self.learner = learner
        self.data = data
        self.model = Model(learner)
        self.team = team
        self._callback = callback
        self.stall = stall
        self._checkpoint = checkpoint
        self.rows = team.total(len(data))
        self._sync_every = whole_number("sync_every", sync_every, at_least=1)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of the model, not {callback!r}")
        self._judge = self._make_judge(held_out, patience, metric)
        self.epochs = learner.memory.epochs + epochs
        go_back = (
            partial(learner.engine.restore, learner.engine.checkpoint())
            if resumes
            else partial(learner.start_from, start)
        )
        self._watch = Watch(learner, data, team.mean(learner.blank_loss(data), len(data)), go_back, team)
        go_back()
        if not epochs and learner.memory.scaler is None:  # nothing else will read the rows
            require_finite_rows(data.inputs, learner.dtype, data.kept)
        if team.size > 1:  # only gradients are shared, so ranks that start apart would stay apart
            scaler = learner.memory.scaler
            team.require_same("their starting weights, scaling or rates", (learner.fingerprint(), fingerprint(scaler)))
        if checkpoint is not None:
            checkpoint.take_up(learner, epochs, team)
        if self._judge and learner.memory.epochs:
            self._judge.go_on()
            if resumes:
                self._judge.renew_patience()
        self.done = learner.memory.epochs
        self.is_over = self.done >= self.epochs or learner.memory.converged

    def run(self, progress: Progress) -> Model:
        with naming_bad_values(self.data, self.learner.dtype):
            while not self.is_over:
                orders, totals = self.next_epochs()
                if self.team.size > 1:
                    totals[0] = learn_across(self.team, self.learner, self.data, orders[0], self._sync_every)
                else:
                    for share in self.learner.learn(self.data, orders, totals):
                        progress.show(self.done + share * len(totals), self.model.history)
                        self._check(totals)
                self.end_epochs(totals)
                progress.show(self.done, self.model.history)
            return self.finish()

    def next_epochs(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Their orders, and their totals to be filled."""
        learner = self.learner
        rows = self.rows
        together = max(1, min(ROWS_AT_ONCE // rows, STEPS_AT_ONCE // learner.memory.course.steps(rows)))
        together = int(min(together, self.stall.sure_epochs)) if self.stall else together
        watched = self._judge or self._callback or learner.watches_epochs or self.team.size > 1
        count = 1 if watched else min(together, self.epochs - self.done)
        return orders_of(learner, self.data, self.done, count, rows), np.zeros((count, learner.total_count))

    def end_epochs(self, totals: NDArray[np.float64]) -> None:
        learner = self.learner
        self._check(totals)
        ended = learner.record(totals, self.rows)
        before = self.done
        self.done = learner.memory.epochs
        if self._judge or self._callback or self._checkpoint:  # they must not meet overflowing scores first
            self._watch.check_finite(f"epoch {self.done}")
        ended |= bool(self._judge and self._judge.out_of_patience())
        ended |= bool(self.stall and self.stall.ends(learner, self.done - before))
        learner.memory.converged = ended
        learner.end_epoch()
        self._save()
        if self._callback and self._judge:  # the callback may save the model
            self._judge.show(best=False)
        stopped = self._callback and any(self.team.gather(bool(self._callback(self.model))))
        self.is_over = bool(stopped) or ended or self.done >= self.epochs

    def finish(self) -> Model:
        if self.done:
            self._watch.check_end(self.model.history.get("loss") or [0.0] * self.done, lambda i: f"epoch {i + 1}")
        if self._judge:
            self._judge.show(best=True)
        self.learner.engine.rest()
        return self.model

    def share(self, data: Dataset) -> None:
        """Take equal data in place of its own."""
        self.data = self._watch.data = data

    def merit(self) -> float:
        """What restarts are compared by. Higher is better."""
        if self._judge:
            return self._judge.best[0]
        if self.learner.can_diverge:
            return -float(self.team.mean(self.learner.loss(self.data, self.data.kept), len(self.data)))
        return self.learner.score(self.data, self.team)

    def _make_judge(self, held_out: Dataset | None, patience: Any, metric: Any) -> Judge | None:
        learner = self.learner
        if held_out is None:
            measures = learner.own_measures(self.data, self.team)
            if metric is not None or (patience is not None and not measures):
                raise ValueError("patience and metric need rows to judge by: pass validation=0.1, or validation=(X, y)")
        elif isinstance(held_out.inputs, SparseRows) != isinstance(self.data.inputs, SparseRows):
            raise TypeError("X and the X of validation must be both dense or both sparse")
        else:
            measures = validation_measures(self.model, learner, held_out, metric, self.team)
        if not measures:
            return None
        learner.memory.judging = replace(
            learner.memory.judging or Judging(),
            metric="function" if callable(metric) else metric,
            patience=None if patience is None else whole_number("patience", patience, at_least=1),
        )
        return Judge(learner, measures, breaks_ties=self.stall is None)

    def _save(self) -> None:
        if self._checkpoint is None or self.team.rank:
            return
        if self._judge:
            self._judge.show(best=True)
        self._checkpoint.write(self.model)
        if self._judge:
            self._judge.go_on()

    def _check(self, totals: NDArray[np.float64]) -> None:
        losses = totals[:, -1] / self.rows
        if not self._watch.allows(losses.max()):
            epoch = next(i for i, loss in enumerate(losses) if not self._watch.allows(loss))
            self._watch.fail(f"epoch {self.done + epoch + 1}", losses[epoch])
