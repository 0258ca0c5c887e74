"""The one place that decides to stop training, and that keeps the best epoch."""

import math
from dataclasses import replace
from typing import Protocol

from backjit.learning.learner import Learner
from backjit.learning.measures import Measures
from backjit.learning.metadata import Selection
from backjit.utils.patience import Patience


class StoppingRule(Protocol):
    """A rule of the caller's own, such as scikit-learn's `tol`. `rows` are those of an epoch."""

    def sure_epochs(self, rows: int) -> float:
        """How many epochs must pass before it can end training. They may go to the device together."""

    def ends(self, learner: Learner, epochs: int, rows: int) -> bool:
        """Take note of the latest epochs."""


class EarlyStopping:
    """The learner always holds the latest epoch. The best is kept beside it, and `load_epoch` chooses between them."""

    def __init__(self, learner: Learner, measures: Measures, patience: int | None, rule: StoppingRule | None) -> None:
        self._learner = learner
        self._measures = measures
        self._rule = rule
        self._patience = Patience(patience or math.inf)
        # The lower validation loss wins between epochs that are level. A rule goes by the metric alone, so this does.
        self._deciding = list(reversed(measures))[: 1 if rule else None]
        self.best_merit: tuple[float, ...] = (-math.inf,)
        self._best_epoch = -1
        self._best: Learner | None = None

    @property
    def keeps_best(self) -> bool:
        return bool(self._measures)

    def sure_epochs(self, rows: int) -> float:
        """How many epochs may pass before it needs to look."""
        if self._measures:
            return 1
        return self._rule.sure_epochs(rows) if self._rule else math.inf

    def should_stop(self, epochs: int, rows: int) -> bool:
        """Take note of the epochs that have just ended."""
        if self._measures:
            history = self._learner.metadata.history
            for name, measure in self._measures.items():
                value = measure()
                history.setdefault(name, []).append(value)
            self._patience.note(improved=self._keep_if_best())
        has_stalled = self._rule is not None and self._rule.ends(self._learner, epochs, rows)
        return has_stalled or self._patience.has_run_out

    def load_epoch(self, learner: Learner, best: bool) -> Learner:
        """Make the learner, or a copy of it, hold the best epoch or the latest. Its metadata takes the other."""
        metadata = learner.metadata
        if not self._measures:
            return learner
        metadata.other_state = None
        if self._best is not None and self._best_epoch < metadata.epochs - 1:
            metadata.other_state = (learner if best else self._best).export_state()
            if best:
                learner.engine.copy_from(self._best.engine)
        metadata.selection = replace(metadata.selection or Selection(), steps=learner.engine.steps, shows_best=best)
        return learner

    def restore(self, renews_patience: bool) -> None:
        """Undo `load_epoch`, which another process may have called.

        Earlier epochs do not count after an update, or if they were measured on other rows.
        """
        learner = self._learner
        metadata = learner.metadata
        selection = metadata.selection or Selection()
        epochs = metadata.epochs
        if not self._measures or not epochs:
            return
        if selection.steps != learner.engine.steps:
            selection = replace(selection, since=epochs, patient_from=epochs)
        elif selection.since < epochs:
            best_epoch = max(range(selection.since, epochs), key=self._merit_of)
            has_same_rows = self._still_measures(best_epoch if selection.shows_best else epochs - 1)
            best = learner.copy()
            if metadata.other_state is not None:
                (learner if selection.shows_best else best).import_state(metadata.other_state)
            if has_same_rows:
                self._best_epoch = best_epoch
                self.best_merit = self._merit_of(best_epoch)
                self._best = best
            else:
                selection = replace(selection, since=epochs, patient_from=epochs)
        self._patience.waited = epochs - max(self._best_epoch + 1, selection.patient_from)
        if renews_patience and self._patience.has_run_out:
            selection = replace(selection, patient_from=epochs)
            self._patience.waited = 0
        metadata.selection = selection
        metadata.other_state = None

    def _still_measures(self, epoch: int) -> bool:
        """Whether the learner, which holds this epoch, measures as it did then. Devices round differently."""
        name, measure = next(iter(self._measures.items()))
        return math.isclose(measure(), self._learner.metadata.history[name][epoch], rel_tol=1e-3, abs_tol=1e-12)

    def _keep_if_best(self) -> bool:
        epoch = self._learner.metadata.epochs - 1
        merit = self._merit_of(epoch)
        if not merit > self.best_merit:
            return False
        self.best_merit = merit
        self._best_epoch = epoch
        if self._best is None:
            self._best = self._learner.copy()
        else:
            self._best.engine.copy_from(self._learner.engine)
        return True

    def _merit_of(self, epoch: int) -> tuple[float, ...]:
        history = self._learner.metadata.history
        return tuple(
            -history[name][epoch] if name.endswith("loss") else history[name][epoch] for name in self._deciding
        )
