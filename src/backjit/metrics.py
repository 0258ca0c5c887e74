"""Scores of answers against targets. Higher is better, and 1 is perfect."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows


def score_of(data: Dataset, answers: NDArray[Any]) -> float:
    """Of answers for the kept rows: class numbers, a yes or no for each label, or regressed numbers."""
    wanted, weights = of_rows(data.targets, data.kept), of_rows(data.row_weights, data.kept)
    if data.meaning.task == "regression":
        return r_squared(answers.astype(float), wanted, weights)
    if not data.labelled:
        wanted = wanted >= 0.5 if data.meaning.task == "multilabel" else wanted.argmax(axis=1)
    return accuracy(answers, wanted, weights)


def accuracy(answers: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any] | None) -> float:
    """The share of rows that are right in every column."""
    return float(np.average((answers == targets).reshape(len(targets), -1).all(axis=1), weights=weights))


def r_squared(answers: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any] | None) -> float:
    """1 − error / variance, as a mean over the outputs. A constant target scores 1 if it is met exactly, else 0."""
    error = np.average((answers - targets) ** 2, axis=0, weights=weights)
    variance = np.average((targets - np.average(targets, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
    return float(np.mean(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0)))
