"""Scores of answers against targets. Higher is better, and 1 is perfect."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows
from backjit.teams import ALONE, Team


def score_of(data: Dataset, answers: NDArray[Any] | None, team: Team = ALONE) -> float:
    """Of answers for the kept rows: class numbers, a yes or no for each label, or regressed numbers.

    Accuracy is the share of rows that are right in every column. A rank that has no rows has no answers.
    """
    wanted = of_rows(data.targets, data.kept)
    weights = of_rows(data.row_weights, data.kept)
    weight = len(wanted) if weights is None else float(weights.sum())

    def mean(values: NDArray[Any]) -> Any:
        return team.mean(np.average(values, axis=0, weights=weights) if weight else 0, weight)

    if data.meaning.task == "regression":
        return _r_squared(wanted if answers is None else answers.astype(float), wanted, mean)
    if not data.labelled:
        wanted = wanted >= 0.5 if data.meaning.task == "multilabel" else wanted.argmax(axis=1)
    right = wanted == (wanted if answers is None else answers)
    return float(mean(right.all(axis=1) if right.ndim == 2 else right))


def _r_squared(answers: NDArray[Any], targets: NDArray[Any], mean: Callable[[NDArray[Any]], Any]) -> float:
    """1 − error / variance, as a mean over the outputs. A constant target scores 1 if it is met exactly, else 0."""
    error = mean((answers - targets) ** 2)
    variance = mean((targets - mean(targets)) ** 2)
    return float(np.mean(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0)))
