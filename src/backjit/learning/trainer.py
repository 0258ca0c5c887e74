"""One model's training, epoch by epoch. It hands a device as much at a time as memory and the onlookers allow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.shuffle import shuffled
from backjit.data.dataset import Dataset, naming_bad_values
from backjit.graph.engines import EpochJob
from backjit.learning.checkpoints import note_steps
from backjit.learning.divergence import DivergenceCheck
from backjit.learning.learner import STEPS_AT_ONCE, Learner
from backjit.learning.measures import training_measures, validation_measures
from backjit.learning.metadata import Batching, Selection
from backjit.learning.metrics import score
from backjit.learning.options import TrainingOptions
from backjit.learning.progress import Progress
from backjit.learning.stopping import EarlyStopping
from backjit.utils.arguments import whole_number
from backjit.utils.communicator import Communicator

ROWS_TO_SETTLE = 20
"""A model that has gone over this many rows more than once is no stream's start, and relies on its scaling."""
ROWS_AT_ONCE = 1 << 17
"""Short epochs go to the device together, up to this many rows."""


def orders_of(batching: Batching, data: Dataset, first_epoch: int, epochs: int, all_rows: int) -> NDArray[np.int64]:
    """(epochs, rows): the rows in the order in which these epochs take them. `all_rows` are those of all ranks."""
    if batching.shuffle and batching.steps(all_rows) > 1:
        return data.rows_at(shuffled(len(data), batching.seed, first_epoch, epochs))
    return data.rows_at(np.tile(np.arange(len(data), dtype=np.int64), (epochs, 1)))


class Trainer:
    """`data` is prepared for the learner. `make_start` gives a learner as this one was before its first epoch here."""

    def __init__(
        self,
        learner: Learner,
        data: Dataset,
        validation: Dataset | None,
        options: TrainingOptions,
        comm: Communicator,
        make_start: Callable[[], Learner],
    ) -> None:
        if options.callback is not None and not callable(options.callback):
            raise TypeError(f"callback must be a function of the model, not {options.callback!r}")
        self.learner = learner
        self.data = data
        self.comm = comm
        self.rows: int = comm.total(len(data))
        self.last_epoch = 0
        self.is_over = True
        self.has_converged = False
        """Whether it ended by itself, and not by a callback or for want of epochs."""
        self._options = options
        self._sync_every = whole_number("sync_every", options.sync_every, at_least=1)
        self._stopping = self._make_stopping(validation)
        baseline = comm.mean(learner.baseline_loss(data), len(data))
        self._divergence = DivergenceCheck(learner, data, baseline, make_start, comm)

    @property
    def epochs_done(self) -> int:
        return self.learner.metadata.epochs

    def start(self, last_epoch: int, renews_patience: bool = False) -> None:
        """Get ready to go on from where the learner is."""
        self._stopping.restore(renews_patience)
        self.last_epoch = last_epoch
        self.has_converged = self.learner.metadata.converged
        self.is_over = self.epochs_done >= last_epoch or self.has_converged

    @property
    def takes_turns(self) -> bool:
        """Whether trainers like it must run one after another. Ranks must all work on the same one."""
        return self.comm.size > 1

    def run(self, progress: Progress) -> Learner:
        with naming_bad_values(self.data, self.learner.setup.dtype):
            while not self.is_over:
                self.end_epochs(self.learn_epochs(progress))
                progress.show(self.epochs_done, self.learner.metadata.history)
            return self.finish()

    def learn_epochs(self, progress: Progress) -> NDArray[np.float64]:
        """One or more. Returns their totals."""
        learner = self.learner
        _, _, orders, totals, _ = self.next_epochs()
        if self.comm.size > 1:
            totals[0] = learner.learn_across(self.comm, self.data, orders[0], self._sync_every)
            return totals
        for fraction in learner.learn(self.data, orders, totals):
            progress.show(self.epochs_done + fraction * len(totals), learner.metadata.history)
            self._check(totals)
        return totals

    def next_epochs(self) -> EpochJob:
        learner = self.learner
        batching = learner.metadata.batching
        count = 1
        if not (self._options.callback or learner.traits.watches_epochs or self.comm.size > 1):
            fitting = min(ROWS_AT_ONCE // self.rows, STEPS_AT_ONCE // batching.steps(self.rows))
            count = int(max(1, min(fitting, self._stopping.sure_epochs(self.rows), self.last_epoch - self.epochs_done)))
        orders = orders_of(batching, self.data, self.epochs_done, count, self.rows)
        totals = np.zeros((count, learner.traits.totals))
        return EpochJob(learner.engine, self.data, orders, totals, batching.rows_in_batch(len(self.data)))

    def end_epochs(self, totals: NDArray[np.float64]) -> None:
        learner = self.learner
        options = self._options
        self._check(totals)
        done_before = self.epochs_done
        has_ended = learner.record_epochs(totals, self.rows)
        if self._stopping.keeps_best or options.callback or options.checkpoint:
            self._divergence.check_finite(f"epoch {self.epochs_done}")  # so that they do not meet overflowing scores
        has_ended |= self._stopping.should_stop(self.epochs_done - done_before, self.rows)
        self.has_converged = learner.metadata.converged = has_ended
        learner.end_epoch()
        if learner.metadata.scaler and self.epochs_done > 1 and self.rows >= ROWS_TO_SETTLE:
            learner.metadata.scaler.settle()
        if options.checkpoint and not self.comm.rank:
            saved = self._stopping.load_epoch(learner.copy(), best=True)
            note_steps(saved)
            options.checkpoint.write(saved)
        self.is_over = has_ended or self.epochs_done >= self.last_epoch
        if options.callback:
            model = options.as_model(self._stopping.load_epoch(learner.copy(), best=False))
            answer = options.callback(model)  # a count that `write` returned must not stop it
            self.is_over |= any(self.comm.gather(isinstance(answer, bool | np.bool_) and bool(answer)))

    def finish(self) -> Learner:
        learner = self.learner
        if self.epochs_done:
            losses = learner.metadata.history.get(learner.traits.loss_name) or [0.0] * self.epochs_done
            self._divergence.check_end(losses, lambda index: f"epoch {index + 1}")
        self._stopping.load_epoch(learner, best=True)
        if self._options.checkpoint:
            note_steps(learner)
        learner.end_training(self.data, self.comm)
        learner.engine.free_buffers()
        return learner

    def use_data(self, data: Dataset) -> None:
        """Take other data in place of its own."""
        self.data = self._divergence.data = data

    def merit(self) -> float:
        """What restarts are compared by. Higher is better."""
        if self._stopping.keeps_best:
            return self._stopping.best_merit[0]
        if self.learner.traits.has_loss:
            return -float(self.comm.mean(self.learner.loss(self.data, self.data.kept), len(self.data)))
        return score(self.learner, self.data, self.comm)

    def _make_stopping(self, validation: Dataset | None) -> EarlyStopping:
        learner = self.learner
        options = self._options
        patience = None if options.patience is None else whole_number("patience", options.patience, at_least=1)
        if validation is not None:
            measures = validation_measures(learner, validation, options.metric, options.as_model, self.comm)
        else:
            measures = training_measures(learner, self.data, self.comm)
            if options.metric is not None or (patience and not measures):
                raise ValueError("patience and metric need rows to judge by: pass validation=0.1, or validation=(X, y)")
        if measures:
            metric = "function" if callable(options.metric) else options.metric
            selection = learner.metadata.selection or Selection()
            learner.metadata.selection = replace(selection, metric=metric, patience=patience)
        return EarlyStopping(learner, measures, patience, options.stopping_rule)

    def _check(self, totals: NDArray[np.float64]) -> None:
        losses = totals[:, -1] / self.rows
        if not self._divergence.allows(losses.max()):
            epoch = next(number for number, loss in enumerate(losses) if not self._divergence.allows(loss))
            self._divergence.fail(f"epoch {self.epochs_done + epoch + 1}", losses[epoch])
