"""Rows that are held out, and the judge that keeps the best epoch by them."""

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from backjit.arguments import real_number, whole_number
from backjit.data.dataset import Dataset, naming_bad_values, of_rows
from backjit.data.sparse import SparseRows
from backjit.learners.base import Learner
from backjit.model import Model

Measure = Callable[[], float]


def hold_out(data: Dataset, fraction: object, seed: int) -> tuple[Dataset, Dataset]:
    """The rows for training and for validation. Each class gives its share, but never its last row."""
    share = real_number("validation", fraction, positive=True, below=1)
    rows = np.random.default_rng([seed, 1]).permutation(len(data))
    groups = data.targets[data.rows_at(rows)] if data.labelled else np.zeros(len(rows), np.int32)
    rows, sizes = rows[groups.argsort(kind="stable")], np.bincount(groups)
    ends = sizes.cumsum()
    # Rounding running totals spreads the odd rows over the classes.
    taken = np.minimum(np.diff(np.round(share * ends).astype(int), prepend=0), sizes - 1)
    held = np.arange(len(rows)) - (ends - sizes).repeat(sizes) < taken.repeat(sizes)
    if not held.any():
        raise ValueError(f"validation={share:g} of {len(rows)} rows holds none out: raise it, or pass (X, y)")
    return replace(data, kept=data.rows_at(np.sort(rows[~held]))), replace(data, kept=data.rows_at(np.sort(rows[held])))


def is_fraction(validation: object) -> bool:
    if validation is None or (isinstance(validation, tuple | list) and len(validation) == 2):
        return False
    if not isinstance(validation, numbers.Real):
        raise TypeError(f"validation must be a fraction or a pair (X, y), not {validation!r:.80}")
    return True


class Judge:
    """After each epoch it takes some measures. The last decides: higher is better, unless it is a loss."""

    def __init__(self, learner: Learner, measures: dict[str, Measure], patience: object) -> None:
        self._learner, self._measures = learner, measures
        self._patience = math.inf if patience is None else whole_number("patience", patience, at_least=1)
        self._sign = -1 if next(reversed(measures)).endswith("loss") else 1
        self.best, self._waited, self._checkpoint = -math.inf, 0, None

    def out_of_patience(self) -> bool:
        """Judge the epoch that has just ended."""
        for name, measure in self._measures.items():
            value = measure()
            if name == "validation_score" and not (isinstance(value, numbers.Real) and value == value):
                raise ValueError(f"metric must return a number, but returned {value!r:.80}")
            self._learner.memory.history.setdefault(name, []).append(float(value))
        self._waited += 1
        if self._sign * value > self.best:
            self.best = self._sign * value
            self._waited = 0
            self._checkpoint = self._learner.engine.checkpoint()
        return self._waited >= self._patience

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
