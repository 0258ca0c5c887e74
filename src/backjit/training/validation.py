"""The judge that keeps the best epoch, and the measures that it goes by."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from backjit.arguments import whole_number
from backjit.data.dataset import Dataset, naming_bad_values, of_rows
from backjit.data.sparse import SparseRows
from backjit.learners.base import Learner
from backjit.model import Model

Measure = Callable[[], float]


class Judge:
    """After each epoch it takes some measures. The last decides: higher is better, unless it is a loss.

    With `breaks_ties`, the lower validation loss wins between epochs that are level.
    """

    def __init__(self, learner: Learner, measures: dict[str, Measure], patience: object, breaks_ties: bool) -> None:
        self._learner, self._measures = learner, measures
        self._patience = math.inf if patience is None else whole_number("patience", patience, at_least=1)
        self._deciding = [*reversed(measures)][: None if breaks_ties else 1]
        self.best: tuple[float, ...] = (-math.inf,)
        self._waited, self._checkpoint = 0, None

    def out_of_patience(self) -> bool:
        """Judge the epoch that has just ended."""
        for name, measure in self._measures.items():
            value = measure()
            if name == "validation_score" and not (isinstance(value, numbers.Real) and value == value):
                raise ValueError(f"metric must return a number, but returned {value!r:.80}")
            self._learner.memory.history.setdefault(name, []).append(float(value))
        self._waited += 1
        if (merit := self._merit_of(-1)) > self.best:
            self.best = merit
            self._waited = 0
            self._checkpoint = self._learner.engine.checkpoint()
        return self._waited >= self._patience

    def _merit_of(self, epoch: int) -> tuple[float, ...]:
        history = self._learner.memory.history
        return tuple(history[name][epoch] * (-1 if name.endswith("loss") else 1) for name in self._deciding)

    def restore_best(self) -> None:
        if self._checkpoint is not None:
            self._learner.engine.restore(self._checkpoint)


def validation_measures(model: Model, learner: Learner, held: Dataset, metric: Any) -> dict[str, Measure]:
    """The loss, if the model has one, and then the metric."""
    data, natural = learner.prepared(held), "r2" if held.meaning.task == "regression" else "accuracy"

    def loss() -> float:
        with naming_bad_values(data, learner.dtype):
            return learner.loss(data, data.kept)

    measures: dict[str, Measure] = {"validation_loss": loss} if learner.can_diverge else {}
    if callable(metric):
        X, y = _as_given(held)
        return measures | {"validation_score": lambda: metric(model, X, y)}
    if metric not in (None, natural, *(["loss"] if measures else [])):
        options = f"{natural!r}, 'loss'" if measures else repr(natural)
        raise ValueError(f"metric must be {options} or a function of (model, X, y) for this model, not {metric!r}")
    if metric == natural or not measures:
        measures[f"validation_{natural}"] = lambda: learner.score(data)
    return measures


def _as_given(data: Dataset) -> tuple[Any, Any]:
    X, y, classes = data.inputs, of_rows(data.targets, data.kept), data.meaning.classes
    y = classes[y] if classes is not None and data.labelled else y[:, 0] if y.shape[1] == 1 else y
    return (X.to_scipy() if isinstance(X, SparseRows) else X)[slice(None) if data.kept is None else data.kept], y
