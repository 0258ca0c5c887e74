"""What `train_mlp` returns."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import make_dataset
from backjit.data.inputs import Columns
from backjit.data.sparse import SparseRows
from backjit.data.targets import Meaning
from backjit.data.weighting import find_weighting
from backjit.metrics import score_of
from backjit.model import FORMAT, Model
from backjit.network import Weights
from backjit.tables.features import Features, numbers_of
from backjit.tables.intake import as_targets, take_in
from backjit.tables.schema import Table
from backjit.teams import teamwork

NUMBERS_AT_ONCE = 1 << 21
"""Prediction encodes this many features at a time."""


class Ensemble(Model):
    """Networks that read the same features of a table. Its raw scores are the mean of theirs."""

    def __init__(self, features: Features, members: list[Model]) -> None:
        self._features = features
        self._members = members
        self._updating = threading.Lock()

    @property
    def _learner(self) -> Any:  # type: ignore[override]
        """The first speaks for all on what they share."""
        return self._members[0]._learner

    @property
    def members(self) -> list["Ensemble"]:
        """Each net as a model of its own, which takes raw rows. They are not copies."""
        return [Ensemble(self._features, [member]) for member in self._members]

    @property
    def weights(self) -> Weights:
        """Those of each net in turn. They act on the encoded features."""
        return [arrays for member in self._members for arrays in member.weights]

    @property
    def columns(self) -> Columns:
        return None if self._features.schema is None else self._features.schema.names

    @property
    def history(self) -> dict[str, list[Any]]:
        """The mean over the nets that were still training in each epoch."""
        epochs = {name: zip_longest(*(net.history[name] for net in self._members)) for name in self._members[0].history}
        return {name: [float(np.nanmean(np.array(row, float))) for row in rows] for name, rows in epochs.items()}

    @property
    def converged(self) -> bool:
        return all(member.converged for member in self._members)

    def predict(self, X: Any) -> NDArray[Any]:
        meaning: Meaning = self._learner.memory.meaning
        return meaning.decode(self._decide(self._features.read(X)))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        from scipy.special import expit, softmax

        self._require_probabilities()
        scores = self._scores(self._features.read(X))
        if self._learner.memory.meaning.link == "softmax":
            probabilities = softmax(scores, axis=1)
        else:
            probabilities = expit(np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores)
        floored: NDArray[Any] = np.maximum(probabilities, np.finfo(scores.dtype).tiny)
        return floored

    def decision_function(self, X: Any) -> NDArray[Any]:
        scores = self._scores(self._features.read(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def transform(self, X: Any, layer: int = -2) -> NDArray[Any]:
        """The outputs of each net's `layers[layer]`, side by side."""
        return self._in_parts(
            self._features.read(X), lambda rows: np.hstack([net.transform(rows, layer) for net in self._members])
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        rows = self._features.read(X)
        wide = np.dtype(np.float64)
        data = make_dataset(numbers_of(rows), y, self._learner.memory.meaning.with_room_for, wide, sample_weight)
        answers = self._decide(rows)
        return score_of(find_weighting(data).apply(data, wide), answers if data.kept is None else answers[data.kept])

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[float, Weights]:
        """The sum of the nets' losses, and its gradient."""
        rows, targets = self._features.encode_pair(self._learner.dtype, X, y)
        losses, gradients = zip(*(net.gradients(rows, targets, sample_weight) for net in self._members), strict=True)
        return sum(losses), [arrays for gradient in gradients for arrays in gradient]

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Each net learns from these rows. The features stay as training chose them."""
        rows, targets = self._features.encode_pair(self._learner.dtype, X, y)
        with self._updating, ExitStack() as undo:
            for member in self._members:
                undo.callback(member._undoer())
                member.update(rows, targets, sample_weight)
            undo.pop_all()
        return self

    def resume(self, X: Any, y: Any, epochs: int, **options: Any) -> Self:
        from backjit.training.resuming import resume_all

        with self._updating, teamwork(options.pop("comm", None)) as team:
            features = self._features
            dtype = self._learner.dtype
            meaning = self._learner.memory.meaning
            _, rows, y, data = take_in(X, as_targets(y), meaning, options.pop("sample_weight", None), team, features)
            if options.get("validation") is not None:
                options["validation"] = features.encode_pair(dtype, *options["validation"])
            if callable(callback := options.get("callback")):
                options["callback"] = lambda member: callback(Ensemble(features, [member]))
            options |= {"sample_weight": data.row_weights, "comm": team}
            resume_all(self._members, features.encode(rows, dtype), features.targets(rows, y), epochs, options)
        return self

    def summary(self) -> str:
        learner = self._learner
        count = len(self._members)
        history = self.history
        course = learner.memory.course
        lines = [*self._features.describe(), f"the mean of {count} net{'s' * (count > 1)}, each:", *learner.describe()]
        batch = course.batch_size or "all rows"
        lines.append(f"{len(history['loss'])} epochs in batches of {batch}, {learner.dtype} on {self.device}")
        if history["loss"] and len(history) > 1:
            name = next(reversed(history))
            bests = [(min if name.endswith("loss") else max)(member.history[name]) for member in self._members]
            lines.append(f"each keeps its best epoch, with a mean {name} of {np.mean(bests):.4g}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Ensemble of {len(self._members)} on {self._features.inputs} columns: {self._learner!r}>"

    def __getstate__(self) -> dict[str, Any]:
        with self._updating:
            members = [member.__getstate__() for member in self._members]
        return {"format": FORMAT, "features": self._features, "members": members}

    def _take(self, plain: dict[str, Any], device: str | None) -> None:
        Ensemble.__init__(self, plain["features"], [Model._from_plain(member, device) for member in plain["members"]])

    def _in_parts(self, rows: Table | SparseRows, answer: Callable[[Any], NDArray[Any]]) -> NDArray[Any]:
        encode = self._features.encode
        dtype = self._learner.dtype
        encoder = self._features.encoder
        if isinstance(rows, SparseRows) or encoder is None:
            return answer(encode(rows, dtype))
        step = max(1, NUMBERS_AT_ONCE // encoder.stored_width)
        parts = (rows.take(slice(start, start + step)) for start in range(0, len(rows.numbers), step))
        return np.concatenate([answer(encode(part, dtype)) for part in parts])

    def _scores(self, rows: Table | SparseRows) -> NDArray[Any]:
        def mean(features: Any) -> Any:
            return sum(member._answer(features, "values") for member in self._members) / len(self._members)

        scores = self._in_parts(rows, mean)
        trend = self._features.trend
        if trend is not None and not np.isfinite(scores := trend.restore(numbers_of(rows), scores)).all():
            raise ValueError("X holds numbers so large that the answers overflow float64: rescale it")
        return scores

    def _decide(self, rows: Table | SparseRows) -> NDArray[Any]:
        """As `Learner.decide` or `Learner.regress` would."""
        scores = self._scores(rows)
        meaning = self._learner.memory.meaning
        if meaning.task == "regression":
            return np.exp(scores, dtype=np.float64) if meaning.link == "exp" else scores
        if meaning.task == "classification" and meaning.outputs > 1:
            best: NDArray[Any] = scores.argmax(axis=1)
            return best
        yes: NDArray[Any] = scores >= self._learner.threshold
        return yes if meaning.task == "multilabel" else yes[:, 0]
