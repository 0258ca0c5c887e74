"""Scores of predictions against targets. Higher is better, and 1 is perfect."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows
from backjit.graph.engines import Output
from backjit.learning.predictions import Predictor, decide
from backjit.utils.communicator import SINGLE_PROCESS, Communicator


def score(predictor: Predictor, data: Dataset, comm: Communicator = SINGLE_PROCESS) -> float:
    """`data` holds rows that are ready for the predictor."""
    return score_of(data, decide(predictor, data.inputs, data.kept) if len(data) else None, comm)


def score_of(data: Dataset, predictions: NDArray[Any] | None, comm: Communicator = SINGLE_PROCESS) -> float:
    """Of predictions for the kept rows: class numbers, a yes or no for each label, or regressed numbers.

    Accuracy is the share of rows that are right in every column. A rank that has no rows has no predictions.
    """
    wanted = of_rows(data.targets, data.kept_targets)
    weights = of_rows(data.row_weights, data.kept_targets)
    weight = len(wanted) if weights is None else float(weights.sum())

    def mean(values: NDArray[Any]) -> Any:
        return comm.mean(np.average(values, axis=0, weights=weights) if weight else 0, weight)

    if data.spec.task == "regression":
        return _r_squared(wanted if predictions is None else predictions.astype(float), wanted, mean)
    if not data.labelled:
        wanted = wanted >= 0.5 if data.spec.task == "multilabel" else wanted.argmax(axis=1)
    right = wanted == (wanted if predictions is None else predictions)
    return float(mean(right.all(axis=1) if right.ndim == 2 else right))


def area_under_curve(predictor: Predictor, data: Dataset, comm: Communicator) -> float:
    """Of the ROC curve: the chance that a row with a label scores above one without. It is a mean over the labels."""
    outputs = data.spec.outputs
    output: Output = "probabilities" if data.spec.link == "softmax" else "values"
    scores = predictor.forward(data.inputs, output, data.kept) if len(data) else np.empty((0, outputs))
    weights = np.ones(data.target_count) if data.row_weights is None else of_rows(data.row_weights, data.kept_targets)
    parts = comm.gather((scores, of_rows(data.targets, data.kept_targets), weights))
    scores, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    areas = []
    for column, wanted in zip(scores.T, data.spec.by_output(targets).T, strict=True):
        levels = np.unique(column, return_inverse=True)[1]
        with_label = np.bincount(levels, weights * wanted)
        without = np.bincount(levels, weights * (1.0 - wanted))
        if pairs := with_label.sum() * without.sum():
            areas.append((with_label * (without.cumsum() - without / 2)).sum() / pairs)
    if not areas:
        raise ValueError(
            "metric='auc' needs two classes among the rows of validation, but they have one: hold out more"
        )
    return float(np.mean(areas))


def _r_squared(predictions: NDArray[Any], targets: NDArray[Any], mean: Callable[[NDArray[Any]], Any]) -> float:
    """1 − error / variance, as a mean over the outputs. A constant target scores 1 if it is met exactly, else 0."""
    error = mean((predictions - targets) ** 2)
    variance = mean((targets - mean(targets)) ** 2)
    return float(np.mean(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0)))
