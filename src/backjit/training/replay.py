"""A perceptron's training, one update at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import make_dataset
from backjit.graph.perceptron_rules import CHANGES
from backjit.learning.learner import Learner
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.learning.trainer import orders_of
from backjit.training.perceptron import train_perceptron

MOST_EPOCHS = 1000


class Update(NamedTuple):
    epoch: int
    row: int | None  # the one that was learned from; None for the start
    weights: tuple[NDArray[Any], ...]  # the latest, on raw inputs


def replay(X: NDArray[Any], y: Any, options: dict[str, Any]) -> tuple[NDArray[Any], Iterator[Update]]:
    """The classes, and the updates that `train_perceptron(X, y, **options)` makes."""
    if "validation" in options:
        raise ValueError("validation cannot be replayed: pass only the training rows")
    untrained: dict[str, Any] = options | {"epochs": 0}
    learner = train_perceptron(X, y, **untrained)._versions.read(Learner.copy)
    assert isinstance(learner, PerceptronLearner)
    metadata = learner.metadata
    epochs = options.get("epochs")
    data = metadata.weighting.apply(
        make_dataset(X, y, metadata.spec, learner.setup.dtype, options.get("sample_weight")), learner.setup.dtype
    )

    def updates() -> Iterator[Update]:
        yield Update(0, None, learner.weights(averaged=False)[0])
        for epoch in range(MOST_EPOCHS if epochs is None else epochs):
            totals = np.zeros((1, learner.traits.totals))
            for row in orders_of(metadata.batching, data, epoch, 1, len(data))[0]:
                changes = totals[0, CHANGES]
                list(learner.learn(data, np.array([[row]], np.int64), totals))
                if totals[0, CHANGES] > changes:
                    yield Update(epoch + 1, int(row), learner.weights(averaged=False)[0])
            if not totals[0, CHANGES]:
                return

    assert metadata.spec.classes is not None
    return metadata.spec.classes, updates()
