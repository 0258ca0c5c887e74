"""An ensemble's state: its features, and the nets that read them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from backjit.data.sparse import SparseRows
from backjit.data.targets import TargetSpec
from backjit.graph.engines import Output
from backjit.graph.parameters import Weights
from backjit.learning import inspection, online
from backjit.learning.importances import scored_rows
from backjit.learning.learner import Learner
from backjit.learning.metadata import History
from backjit.learning.metrics import score_of
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.predictions import ON_HOST, decide, probabilities, results_for
from backjit.tables.features import Features, numbers_of
from backjit.tables.growth import Growth, grow
from backjit.tables.schema import Table
from backjit.tables.tasks import as_targets
from backjit.utils.communicator import SINGLE_PROCESS

NUMBERS_AT_ONCE = 1 << 21
"""Prediction encodes this many features at a time."""


@dataclass(eq=False, repr=False)
class EnsembleState:
    """A `predictions.Predictor`, and a `versions.Versioned`. The first net speaks for all on what they share."""

    features: Features
    learners: tuple[Learner, ...]
    member: int | None = None  # its number, if it is one net of an ensemble

    fast_predict = None  # its nets have their own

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

    @property
    def is_stream(self) -> bool:
        return not self.learners[0].metadata.epochs

    @property
    def divisor(self) -> float:
        """Of the sum of the nets' scores."""
        return len(self.learners) * (self.features.temperature or 1)

    def copy(self) -> Self:
        return replace(self, learners=tuple(learner.copy() for learner in self.learners))

    def catch_up(self, newer: Self) -> None:
        self.features = newer.features
        for ours, theirs in zip(self.learners, newer.learners, strict=True):
            ours.catch_up(theirs)

    def read(self, X: Any) -> Table | SparseRows:
        rows = self.features.read(X)
        self.features.warn_if_unusual(rows)
        return rows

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
        data = scored_rows(self, numbers_of(rows), as_targets(y), sample_weight)
        return score_of(data, decide(self, rows, data.kept))

    def gradients(self, X: Any, y: Any, sample_weight: Any) -> tuple[float, Weights]:
        encoded, targets = self.features.encode_pair(self.dtype, X, y)
        parts = [inspection.gradients(learner, encoded, targets, sample_weight) for learner in self.learners]
        return sum(loss for loss, _ in parts), [arrays for _, gradient in parts for arrays in gradient]

    def update(self, before: Self, X: Any, y: Any, sample_weight: Any) -> Self:
        """This is a draft, as `Versions.change` gives it."""
        y = as_targets(y)
        growth = grow(self.features, X, y, sample_weight, self.is_stream, remembers=True, comm=SINGLE_PROCESS)
        features = growth.features
        if features.temperature not in (None, 1):  # the nets must learn from the scores that users are given
            growth = growth._replace(factors=1 / features.temperature)
            features = replace(features, temperature=1.0)
        drafts = self.learners
        olds = before.grown(growth)
        if olds is not before.learners:
            drafts = tuple(learner.copy() for learner in olds)
        encoded = features.encode(growth.rows, self.dtype)
        targets = features.targets(growth.rows, y)
        pairs = zip(drafts, olds, strict=True)
        learners = tuple(online.update(draft, old, encoded, targets, sample_weight) for draft, old in pairs)
        self.features = features
        return self if learners == self.learners else replace(self, learners=learners)

    def grown(self, growth: Growth) -> tuple[Learner, ...]:
        """Nets that give the same predictions from the grown features."""
        if growth.places is None and growth.factors is None:
            return self.learners
        nets = cast(tuple[NetworkLearner, ...], self.learners)
        factors = 1.0 if growth.factors is None else growth.factors
        return tuple(net.rewired(growth.features.width, growth.places, factors) for net in nets)

    def without_temperature(self) -> Self:
        """With it folded into the nets, which must learn from the scores that users are given."""
        temperature = self.features.temperature
        if temperature is None or temperature == 1:
            return self
        nets = cast(tuple[NetworkLearner, ...], self.learners)
        learners = tuple(net.rewired(self.features.width, None, 1 / temperature) for net in nets)
        return replace(self, features=replace(self.features, temperature=1.0), learners=learners)

    def mean_of(self, function: Callable[[Learner, Any], Any], inputs: Any) -> Any:
        return sum(function(net, inputs) for net in self.learners) / self.divisor

    def mean_scores(self, encoded: Any) -> Any:
        if isinstance(encoded, np.ndarray):
            return self.mean_of(lambda net, rows: results_for(net, rows, "values")[0], encoded)
        return self.mean_of(lambda net, rows: net.forward(rows, "values"), self.learners[0].read(encoded))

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
        if (name := next(reversed(history))).startswith("validation"):
            best = min if name.endswith("loss") else max
            mean = np.mean([best(learner.metadata.history[name]) for learner in self.learners])
            lines.append(f"each keeps its best epoch, with a mean {name} of {mean:.4g}")
        return "\n".join(lines)

    def _in_parts(self, rows: Table | SparseRows, function: Callable[[Any], NDArray[Any]]) -> NDArray[Any]:
        features = self.features
        if isinstance(rows, SparseRows) or features.encoder is None:
            return function(features.encode(rows, self.dtype))
        step = max(1, NUMBERS_AT_ONCE // max(1, features.encoder.stored_width))
        if len(rows.numbers) <= step:
            return function(features.encode(rows, self.dtype))
        parts = (rows.take(slice(start, start + step)) for start in range(0, len(rows.numbers), step))
        return np.concatenate([function(features.encode(part, self.dtype)) for part in parts])

    def _scores(self, rows: Table | SparseRows) -> NDArray[Any]:
        scores = self._in_parts(rows, self.mean_scores)
        if self.features.trend is None:
            return scores.astype(np.float64) if self.spec.link == "exp" else scores
        scores = self.features.trend.restore(numbers_of(rows), scores)
        if not np.isfinite(scores).all():
            raise ValueError("X holds numbers so large that the predictions overflow float64: rescale it")
        return scores
