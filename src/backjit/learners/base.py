"""What networks and perceptrons have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows, raise_bad_value
from backjit.data.inputs import as_inputs
from backjit.data.sparse import Rows, SparseRows, as_sparse_rows
from backjit.data.targets import Meaning
from backjit.devices import Engine, Setup
from backjit.errors import NotFiniteError
from backjit.fingerprints import fingerprint
from backjit.learners.memory import Memory
from backjit.metrics import score_of
from backjit.network import Weights
from backjit.teams import ALONE, Team
from backjit.windows import Shape

STEPS_AT_ONCE = 1 << 14
"""A long epoch goes to the device in parts, since each step may need a row of the optimiser's coefficients."""
NUMBERS_AT_ONCE = 1 << 20
"""Sparse rows that must be centred, or meet weights laid out for dense ones, go in dense pieces of this size."""


class Learner(ABC):
    engine: Engine
    width: int
    """Of the input."""
    depth: int
    """The number of layers."""
    pictures: tuple[Shape, ...] = ()
    """The shapes that a row may come in, besides flat."""
    total_count: ClassVar[int]
    """The length of a row of the engine's totals. The last is the loss."""

    def __init__(self, memory: Memory, setup: Setup) -> None:
        self.memory = memory
        self.dtype = setup.dtype
        self.setup = setup._replace(scaling=None if memory.scaler is None else memory.scaler.table)

    @property
    @abstractmethod
    def advice(self) -> str:
        """For a user whose training has diverged."""

    @property
    @abstractmethod
    def settings(self) -> Any:
        """What it is, and how it learns."""

    def fingerprint(self) -> str:
        """Learners that agree in this learn the same from the same rows and scaling."""
        memory = self.memory
        scaling = memory.scaler and memory.scaler.kind
        parts = memory.course, memory.meaning.classes, scaling, memory.judging, memory.epochs
        return fingerprint([self.settings, self.state(), self.dtype.name, *parts])

    @property
    def watches_epochs(self) -> bool:
        """Whether each epoch's learning depends on the history before it."""
        return False

    @property
    def can_diverge(self) -> bool:
        return True

    @property
    def keeps_sparse(self) -> bool:
        """Whether sparse rows stay sparse on their way to the engine."""
        return self.memory.sparse

    @abstractmethod
    def weights(self) -> Weights: ...

    @abstractmethod
    def start_from(self, weights: Weights | None) -> None:
        """Take these weights, or else those that the seed gives."""

    @abstractmethod
    def loss(self, data: Dataset, rows: NDArray[np.int64] | None) -> float:
        """The mean loss of these rows, or of all."""

    @abstractmethod
    def record(self, totals: NDArray[np.float64], rows: int) -> bool:
        """Add these epochs to the history, and tell whether learning has ended by itself."""

    @abstractmethod
    def grow(self, meaning: Meaning) -> None:
        """Replace the engine by one with an output for each of these classes."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All that the engine has learned, in plain arrays."""

    @abstractmethod
    def put(self, state: dict[str, Any]) -> None: ...

    @abstractmethod
    def to_plain(self) -> dict[str, Any]:
        """Public names and plain arrays only, so that it outlives any machine and any private change."""

    @abstractmethod
    def describe(self) -> list[str]:
        """The lines of a summary."""

    def blank_loss(self, data: Dataset) -> float:
        """About the loss of a model whose scores are all zero."""
        outputs = data.meaning.outputs
        return math.log(outputs) if data.meaning.link == "softmax" else math.log(2) * outputs

    def penalty(self) -> float:
        """What training's loss has beyond `loss`."""
        return 0.0

    def require_room_for(self, rows: int) -> None:  # noqa: B027 (there need be no limit)
        """Refuse an update that could not learn from these rows."""

    def own_measures(self, data: Dataset, team: Team) -> dict[str, Callable[[], float]]:
        """What picks the best epoch where no rows are held out."""
        return {}

    def conclude(self, data: Dataset, team: Team) -> None:  # noqa: B027 (there need be nothing to do)
        """Training has ended."""

    def adopt(self, other: Self) -> None:
        """Go on from where a twin has got to."""
        self.put(other.state())
        for name in ("history", "converged", "judging", "spare", "quiet"):
            setattr(self.memory, name, getattr(other.memory, name))

    def end_epoch(self) -> None:  # noqa: B027 (there need be nothing to do)
        """The history is complete up to now."""

    def read(self, X: Any) -> Rows:
        """A model that was trained on sparse rows takes later ones in that form too."""
        rows = as_inputs(X, self.width, self.memory.columns, self.pictures)
        if self.memory.sparse and not isinstance(rows, SparseRows) and self._needs_sparse:
            from scipy.sparse import csr_array

            return as_sparse_rows(csr_array(rows[:]))
        return rows

    def ready(self, X: Rows) -> Rows:
        """Rows in the form that the engine takes."""
        if not (isinstance(X, SparseRows) and self.keeps_sparse):
            return X
        return X.narrowed(self.dtype, None if self.memory.scaler is None else self.memory.scaler.factors)

    def pieces(self, data: Dataset) -> Iterator[Dataset]:
        """The rows in order, in whole batches, and dense if they must be."""
        if not self._must_densify(data.inputs):
            yield data
            return
        for rows, dense in self._dense_pieces(data.inputs, data.kept, self.batch_size(len(data))):
            yield Dataset(data.meaning, dense, data.targets[rows], of_rows(data.row_weights, rows))

    def prepared(self, data: Dataset) -> Dataset:
        return replace(data, inputs=self.ready(data.inputs))

    def batch_size(self, rows: int) -> int:
        return self.memory.course.batch_size or rows

    def learn(self, data: Dataset, orders: NDArray[np.int64], totals: NDArray[np.float64]) -> Iterator[float]:
        """An epoch for each row of `orders`. It yields the share that is done."""
        rows = orders.shape[1]
        batch_size = self.batch_size(len(data))
        step = self._rows_at_once(batch_size) if len(orders) == 1 else rows
        for start in range(0, rows, step):
            part = orders[:, start : start + step]
            for share in self.engine.learn(data, part, batch_size, totals):
                yield (start + share * part.shape[1]) / rows

    def answer(
        self, X: Rows, kind: str, rows: NDArray[np.int64] | None = None, depth: int | None = None
    ) -> NDArray[Any]:
        if self._must_densify(X):
            return np.concatenate(
                [self.answer(dense, kind, depth=depth) for _, dense in self._dense_pieces(X, rows, 1)]
            )
        try:
            return self.engine.answer(X, kind, depth or self.depth, rows)
        except NotFiniteError:
            raise_bad_value(X, self.dtype, rows)

    def regress(self, X: Rows, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        scores = self.answer(X, "values", rows)
        if self.memory.meaning.link == "exp":
            if scores.max() >= np.log(np.finfo(self.dtype).max):
                raise_bad_value(X, self.dtype, rows)
            np.exp(scores, out=scores)
        return scores

    def decide(self, X: Rows, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        """Class numbers (rows,), or for multilabel a yes or no (rows, labels)."""
        meaning = self.memory.meaning
        if meaning.task == "classification" and meaning.outputs > 1:
            return self.answer(X, "best", rows)
        yes = self.answer(X, "values", rows) >= self.threshold
        return yes if meaning.task == "multilabel" else yes[:, 0]

    def score(self, data: Dataset, team: Team = ALONE) -> float:
        answer = self.regress if data.meaning.task == "regression" else self.decide
        return score_of(data, answer(data.inputs, data.kept) if len(data) else None, team)

    @property
    def threshold(self) -> float:
        return 0.0

    @property
    def _needs_sparse(self) -> bool:
        return True

    def _must_densify(self, X: Rows) -> bool:
        return isinstance(X, SparseRows) and not self.keeps_sparse

    def _dense_pieces(
        self, X: Any, rows: NDArray[np.int64] | None, unit: int
    ) -> Iterator[tuple[NDArray[np.int64], Rows]]:
        X.narrowed(np.dtype(np.float64))  # so that a bad value is named by its own row
        rows = np.arange(len(X), dtype=np.int64) if rows is None else rows
        step = max(1, NUMBERS_AT_ONCE // self.width // unit) * unit
        for start in range(0, len(rows), step):
            yield rows[start : start + step], as_inputs(X.take(rows[start : start + step]).to_scipy().toarray())

    def _rows_at_once(self, batch_size: int) -> int:
        return STEPS_AT_ONCE * batch_size


def widen(table: NDArray[Any], before: Meaning, after: Meaning) -> NDArray[Any]:
    """Move the last axis's outputs to their places among more classes. New classes get zeros."""
    assert before.classes is not None
    assert after.classes is not None
    wider = np.zeros((*table.shape[:-1], after.outputs), table.dtype)
    wider[..., after.classes.searchsorted(before.classes.astype(after.classes.dtype))] = table
    return wider
