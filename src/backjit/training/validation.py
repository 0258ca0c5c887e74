"""The judge that keeps the best epoch, and the measures that it goes by."""

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from backjit.data.dataset import Dataset, naming_bad_values, of_rows
from backjit.data.sparse import SparseRows
from backjit.learners.base import Learner
from backjit.learners.memory import Judging
from backjit.model import Model
from backjit.teams import Team

Measure = Callable[[], float]


class Judge:
    """After each epoch it takes some measures. The last decides: higher is better, unless it is a loss.

    With `breaks_ties`, the lower validation loss wins between epochs that are level.
    """

    def __init__(self, learner: Learner, measures: dict[str, Measure], breaks_ties: bool) -> None:
        self._learner = learner
        self._memory = learner.memory
        self._measures = measures
        self._deciding = [*reversed(measures)][: None if breaks_ties else 1]
        self.best: tuple[float, ...] = (-math.inf,)
        self._best_epoch = -1
        self._checkpoint = None

    def out_of_patience(self) -> bool:
        """Judge the epoch that has just ended."""
        for name, measure in self._measures.items():
            self._memory.history.setdefault(name, []).append(measure())
        if (merit := self._merit_of(epoch := self._memory.epochs - 1)) > self.best:
            self.best = merit
            self._best_epoch = epoch
            self._checkpoint = self._learner.engine.checkpoint()
        return self._has_waited_out

    def show(self, best: bool) -> None:
        """The engine takes the best epoch's state or keeps the latest, and the memory takes the other."""
        learner = self._learner
        engine = self._learner.engine
        spare = None
        if self._checkpoint is not None and self._best_epoch < self._memory.epochs - 1:
            hidden, shown = (engine.checkpoint(), self._checkpoint)[:: 1 if best else -1]
            engine.restore(hidden)
            spare = learner.state()
            engine.restore(shown)
        self._memory.spare = spare
        self._memory.judging = replace(self._judging, steps=engine.steps, shows_best=best)

    def go_on(self) -> None:
        """From `show`, which another process may have called. After an update, earlier epochs do not count."""
        learner = self._learner
        memory = self._memory
        judging = self._judging
        if judging.steps != learner.engine.steps:
            memory.judging = replace(judging, since=memory.epochs, patient_from=memory.epochs)
        elif judging.since < memory.epochs:
            self._best_epoch = max(range(judging.since, memory.epochs), key=self._merit_of)
            self.best = self._merit_of(self._best_epoch)
            shown = learner.engine.checkpoint()
            if memory.spare is not None:
                learner.put(memory.spare)
            self._checkpoint = shown if judging.shows_best else learner.engine.checkpoint()
            if not judging.shows_best:
                learner.engine.restore(shown)
        memory.spare = None

    def renew_patience(self) -> None:
        if self._has_waited_out:
            self._memory.judging = replace(self._judging, patient_from=self._memory.epochs)

    @property
    def _has_waited_out(self) -> bool:
        waited = self._memory.epochs - max(self._best_epoch + 1, self._judging.patient_from)
        return waited >= (self._judging.patience or math.inf)

    @property
    def _judging(self) -> Judging:
        return self._memory.judging or Judging()

    def _merit_of(self, epoch: int) -> tuple[float, ...]:
        history = self._memory.history
        return tuple(history[name][epoch] * (-1 if name.endswith("loss") else 1) for name in self._deciding)


def validation_measures(model: Model, learner: Learner, held: Dataset, metric: Any, team: Team) -> dict[str, Measure]:
    """The loss, if the model has one, and then the metric."""
    data = learner.prepared(held)
    natural = "r2" if held.meaning.task == "regression" else "accuracy"

    def loss() -> float:
        with naming_bad_values(data, learner.dtype):
            return float(team.mean(learner.loss(data, data.kept) if len(data) else 0, len(data)))

    measures: dict[str, Measure] = {"validation_loss": loss} if learner.can_diverge else {}
    if callable(metric):
        X, y = _as_given(held)

        def score() -> float:
            if not isinstance(value := metric(model, X, y) if len(y) else 0, numbers.Real) or value != value:
                raise ValueError(f"metric must return a number, but returned {value!r:.80}")
            return float(team.mean(value, len(y)))

        return measures | {"validation_score": score}
    if metric not in (None, natural, *(["loss"] if measures else [])):
        options = f"{natural!r}, 'loss'" if measures else repr(natural)
        raise ValueError(f"metric must be {options} or a function of (model, X, y) for this model, not {metric!r}")
    if metric == natural or not measures:
        measures[f"validation_{natural}"] = lambda: learner.score(data, team)
    return measures


def _as_given(data: Dataset) -> tuple[Any, Any]:
    X = data.inputs
    y = of_rows(data.targets, data.kept)
    classes = data.meaning.classes
    y = classes[y] if classes is not None and data.labelled else y[:, 0] if y.shape[1] == 1 else y
    return (X.to_scipy() if isinstance(X, SparseRows) else X)[slice(None) if data.kept is None else data.kept], y
