"""An ensemble's state: its features, and the nets that read them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import make_dataset
from backjit.data.sparse import SparseRows
from backjit.data.targets import TargetSpec
from backjit.data.weighting import find_weighting
from backjit.graph.engines import Output
from backjit.graph.parameters import Weights
from backjit.learning import inspection, online
from backjit.learning.learner import Learner
from backjit.learning.metadata import History
from backjit.learning.metrics import score_of
from backjit.learning.predictions import ON_HOST, decide, probabilities
from backjit.tables.features import Features, numbers_of
from backjit.tables.schema import Table

NUMBERS_AT_ONCE = 1 << 21
"""Prediction encodes this many features at a time."""


@dataclass(eq=False, repr=False)
class EnsembleState:
    """A `predictions.Predictor`, and a `versions.Versioned`. The first net speaks for all on what they share."""

    features: Features
    learners: tuple[Learner, ...]

    def __repr__(self) -> str:
        return f"{len(self.learners)} on {self.features.inputs} columns: {self.learners[0]!r}"

    @property
    def spec(self) -> TargetSpec:
        return self.learners[0].spec

    @property
    def threshold(self) -> float:
        return self.learners[0].threshold

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.learners[0].setup.dtype

    def copy(self) -> Self:
        return replace(self, learners=tuple(learner.copy() for learner in self.learners))

    def catch_up(self, newer: Self) -> None:
        for ours, theirs in zip(self.learners, newer.learners, strict=True):
            ours.catch_up(theirs)

    def read(self, X: Any) -> Table | SparseRows:
        return self.features.read(X)

    def forward(self, rows: Table | SparseRows, output: Output, subset: NDArray[np.int64] | None = None) -> Any:
        scores = self._scores(rows if subset is None else rows.take(subset))
        if output == "probabilities":
            return probabilities(ON_HOST, self.spec, scores)
        return ON_HOST.argmax(scores) if output == "best" else scores

    def transform(self, X: Any, layer: int) -> NDArray[Any]:
        def side_by_side(encoded: Any) -> NDArray[Any]:
            return np.hstack([inspection.transform(learner, encoded, layer) for learner in self.learners])

        return self._in_parts(self.read(X), side_by_side)

    def score(self, X: Any, y: Any, sample_weight: Any) -> float:
        rows = self.read(X)
        dtype = np.dtype(np.float64)
        data = make_dataset(numbers_of(rows), y, self.spec.with_room_for, dtype, sample_weight)
        return score_of(find_weighting(data).apply(data, dtype), decide(self, rows, data.kept))

    def gradients(self, X: Any, y: Any, sample_weight: Any) -> tuple[float, Weights]:
        encoded, targets = self.features.encode_pair(self.dtype, X, y)
        parts = [inspection.gradients(learner, encoded, targets, sample_weight) for learner in self.learners]
        return sum(loss for loss, _ in parts), [arrays for _, gradient in parts for arrays in gradient]

    def update(self, before: Self, X: Any, y: Any, sample_weight: Any) -> Self:
        """This is a draft, as `Versions.change` gives it."""
        encoded, targets = self.features.encode_pair(self.dtype, X, y)
        pairs = zip(self.learners, before.learners, strict=True)
        learners = tuple(online.update(draft, old, encoded, targets, sample_weight) for draft, old in pairs)
        return self if learners == self.learners else replace(self, learners=learners)

    def history(self) -> History:
        histories = [learner.metadata.history for learner in self.learners]
        epochs = {name: zip_longest(*(history[name] for history in histories)) for name in histories[0]}
        return {name: [float(np.nanmean(np.array(row, float))) for row in rows] for name, rows in epochs.items()}

    def summary(self) -> str:
        first = self.learners[0]
        count = len(self.learners)
        history = self.history()
        nets = "1 net" if count == 1 else f"{count} nets"
        batch = first.metadata.batching.batch_size or "all rows"
        lines = [*self.features.describe(), f"the mean of {nets}, each:", *first.describe()]
        lines.append(f"{len(history['loss'])} epochs in batches of {batch}, {self.dtype} on {first.setup.device}")
        if history["loss"] and len(history) > 1:
            name = next(reversed(history))
            best = min if name.endswith("loss") else max
            mean = np.mean([best(learner.metadata.history[name]) for learner in self.learners])
            lines.append(f"each keeps its best epoch, with a mean {name} of {mean:.4g}")
        return "\n".join(lines)

    def _in_parts(self, rows: Table | SparseRows, function: Callable[[Any], NDArray[Any]]) -> NDArray[Any]:
        features = self.features
        if isinstance(rows, SparseRows) or features.encoder is None:
            return function(features.encode(rows, self.dtype))
        step = max(1, NUMBERS_AT_ONCE // features.encoder.stored_width)
        parts = (rows.take(slice(start, start + step)) for start in range(0, len(rows.numbers), step))
        return np.concatenate([function(features.encode(part, self.dtype)) for part in parts])

    def _scores(self, rows: Table | SparseRows) -> NDArray[Any]:
        def mean(encoded: Any) -> Any:
            return sum(net.forward(net.read(encoded), "values") for net in self.learners) / len(self.learners)

        scores = self._in_parts(rows, mean)
        if self.features.trend is None:
            return scores.astype(np.float64) if self.spec.link == "exp" else scores
        scores = self.features.trend.restore(numbers_of(rows), scores)
        if not np.isfinite(scores).all():
            raise ValueError("X holds numbers so large that the predictions overflow float64: rescale it")
        return scores
