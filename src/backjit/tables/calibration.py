"""Temperature scaling (Guo and others, 2017): a divisor of the scores, so that a model is as sure as it is right."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import make_dataset, of_rows
from backjit.data.targets import TargetSpec
from backjit.learning.options import TrainingOptions
from backjit.tables.state import EnsembleState
from backjit.utils.communicator import Communicator

COOLEST = 0.25
HOTTEST = 100.0
HALVINGS = 12


def calibrated(
    state: EnsembleState, encoded: Any, y: Any, options: TrainingOptions, comm: Communicator
) -> EnsembleState:
    """With the temperature that suits the rows that its nets were validated on. The arguments are as the nets' were."""
    first = state.learners[0]
    selection = first.metadata.selection
    if not state.spec.has_probabilities or selection is None or state.is_stream:
        return replace(state, features=replace(state.features, temperature=1.0))
    X, y, *weights = options.validation if selection.brings_rows else (encoded, y, options.sample_weight)
    data = make_dataset(first.inputs.read(X), y, state.spec, state.dtype, *weights)
    parts = []
    for net in state.learners:
        fold = net.metadata.selection and net.metadata.selection.fold
        held = net.prepare(net.metadata.weighting.apply(fold.split(data, comm)[1] if fold else data, state.dtype))
        scores = net.forward(held.inputs, "values", held.kept) if len(held) else np.empty((0, state.spec.outputs))
        row_weights = np.ones(len(held)) if held.row_weights is None else of_rows(held.row_weights, held.kept)
        parts.append((scores, of_rows(held.targets, held.kept), row_weights))
    scores, targets, row_weights = map(np.concatenate, zip(*parts, strict=True))
    temperature = find_temperature(state.spec, scores, targets, row_weights, comm)
    return replace(state, features=replace(state.features, temperature=temperature))


def find_temperature(
    spec: TargetSpec, scores: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any], comm: Communicator
) -> float:
    """The one with the least log-loss on rows that the nets did not learn from. `targets` are as a dataset has them.

    The targets are softened by one row's worth, as Platt (1999) does, or faultless scores would be cooled for ever.
    """
    scores = scores.astype(np.float64)
    targets = spec.by_output(targets)
    softening = 1 / (comm.total(len(scores)) + 1)
    chance = 1 / spec.outputs if spec.link == "softmax" else 0.5
    targets = targets + softening * (chance - targets)
    if spec.link == "softmax":
        scores -= scores.max(axis=1, keepdims=True)

    def slope(temperature: float) -> float:
        """Of the loss in 1 / temperature, where it is convex."""
        if spec.link == "softmax":
            odds = np.exp(scores / temperature)
            probabilities = odds / odds.sum(axis=1, keepdims=True)
        else:
            probabilities = (1 + np.tanh(scores / (2 * temperature))) / 2
        return float(comm.total((weights * ((probabilities - targets) * scores).sum(axis=1)).sum()))

    low = COOLEST
    high = HOTTEST
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        if slope(middle) > 0:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)
