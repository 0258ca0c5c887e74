"""A learner is one model's state: an engine with its weights, and the metadata. A subclass is a kind of model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, raise_bad_value
from backjit.data.sparse import Rows
from backjit.data.targets import TargetSpec
from backjit.devices.protocols import Carrier, Engine
from backjit.errors import NotFiniteError
from backjit.graph.engines import Output, Setup
from backjit.graph.parameters import Weights
from backjit.learning.fast_predict import FastPredict
from backjit.learning.inputs import InputReader
from backjit.learning.metadata import Metadata
from backjit.learning.traits import LearnerTraits
from backjit.utils.communicator import Communicator

STEPS_AT_ONCE = 1 << 14
"""A long epoch goes to the device in parts, since each step may need a row of the optimiser's coefficients."""
SHORTEST_BATCH = 8


class StreamLimits(NamedTuple):
    """What tells a stream that has blown up. They are set by its first update."""

    start_size: float  # of the largest weight
    untrained_loss: float
    most_loss: float
    most_size: float


class Learner(ABC):
    """A kind of model states its traits, makes its engine, and fills in the abstract methods."""

    engine: Engine

    def __init__(self, traits: LearnerTraits, metadata: Metadata, setup: Setup) -> None:
        self.traits = traits
        self.metadata = metadata
        self.setup = setup._replace(scaling=None if metadata.scaler is None else metadata.scaler.table)
        self.inputs = InputReader(metadata, traits, setup.dtype)
        self.spec = metadata.spec
        self.threshold = traits.threshold
        self._layers = len(traits.shapes) - 1
        # The next three belong to `learning.online`.
        self.limits: StreamLimits | None = None
        self.fast_update: Callable[[Any, Any, StreamLimits], bool] | None = None
        self.changed_columns: NDArray[np.int64] | None = None  # if its last change was by sparse rows

    # What each kind of model must say.

    @abstractmethod
    def initialize(self, weights: Weights | None) -> None:
        """Take these weights, or else those that the seed gives."""

    @abstractmethod
    def weights(self) -> Weights: ...

    @abstractmethod
    def loss(self, data: Dataset, rows: NDArray[np.int64] | None) -> float:
        """The mean loss of these rows, or of all."""

    @abstractmethod
    def record_epochs(self, totals: NDArray[np.float64], rows: int) -> bool:
        """Add these epochs to the history, and tell whether learning has ended by itself."""

    @abstractmethod
    def learn_across(self, comm: Communicator, data: Dataset, order: NDArray[np.int64], sync_every: int) -> Any:
        """One epoch over several ranks, of which `order` holds this one's rows. Returns the totals of all."""

    @abstractmethod
    def export_state(self) -> dict[str, Any]:
        """All that the engine has learned, in plain arrays, under the keys that files give them."""

    @abstractmethod
    def import_state(self, state: dict[str, Any]) -> None: ...

    @abstractmethod
    def rebuilt(self, metadata: Metadata) -> Self:
        """The same model with a new engine, which has learned nothing yet."""

    @abstractmethod
    def settings(self) -> Any:
        """What it is and how it learns, for a fingerprint."""

    @abstractmethod
    def describe(self) -> list[str]:
        """The lines of a summary."""

    # What it may say.

    def divergence_advice(self) -> str:
        return "Try a lower rate."

    def baseline_loss(self, data: Dataset) -> float:
        """About the loss of a model whose scores are all zero."""
        outputs = data.spec.outputs
        return math.log(outputs) if data.spec.link == "softmax" else math.log(2) * outputs

    def penalty(self) -> float:
        """What training's loss has beyond `loss`."""
        return 0.0

    def gradient_function(self, data: Dataset) -> Callable[[], tuple[NDArray[np.float64], Weights]]:
        raise TypeError(f"a {self!r} has no gradients: train a network of one Dense layer")

    def with_classes(self, spec: TargetSpec) -> Self:
        """A copy with an output for each of these classes."""
        raise ValueError(f"y has a new class, but {self!r} cannot grow: name all in classes=")

    def carrier(self, rows: int) -> Carrier:
        """What predicts from this many sequences, and keeps their state."""
        raise TypeError(f"{self!r} has no stream, since it does not read X step by step")

    def end_epoch(self) -> None:  # noqa: B027 (there need be nothing to do)
        """The history is complete up to now."""

    def end_training(self, data: Dataset, comm: Communicator) -> None:  # noqa: B027
        """The engine holds the weights that will be returned."""

    # What all kinds share.

    @property
    def learners(self) -> tuple["Learner", ...]:
        return (self,)

    def copy(self) -> Self:
        twin = self.rebuilt(self.metadata.copy())
        twin.copy_from(self)
        return twin

    def with_weights_of(self, other: Self) -> Self:
        """A copy with this one's scaling, and all that the other's engine has learned."""
        twin = self.rebuilt(self.metadata.copy())
        twin.engine.copy_from(other.engine)
        return twin

    def copy_from(self, other: Self, columns: NDArray[np.int64] | None = None) -> None:
        """Take all that an update can change. `columns` is as an engine's `copy_from` has it."""
        self.engine.copy_from(other.engine, columns)
        ours = self.metadata
        theirs = other.metadata
        if ours.scaler and theirs.scaler and ours.scaler.rows != theirs.scaler.rows:
            ours.scaler.copy_from(theirs.scaler, columns)
        ours.converged = theirs.converged
        ours.weighting = theirs.weighting
        self.limits = other.limits
        self.changed_columns = None

    def catch_up(self, newer: Self) -> None:
        """Become equal to a version that is one change ahead."""
        self.copy_from(newer, newer.changed_columns)

    def take_over(self, other: Self) -> None:
        """Go on from where the same training has got to, on any device."""
        self.import_state(other.export_state())
        for name in ("history", "converged", "selection", "other_state", "made_no_change"):
            setattr(self.metadata, name, getattr(other.metadata, name))

    def read(self, X: Any) -> Rows:
        rows = self.inputs.read(X)
        return rows if type(rows) is np.ndarray else self.inputs.for_engine(rows)

    @cached_property
    def fast_predict(self) -> FastPredict | None:
        """Tokens are checked as they are read, and dense rows may have to become sparse. A waiting job does neither."""
        if self.metadata.sparse or (self.traits.sequences and self.traits.sequences.tokens):
            return None
        return FastPredict(self.inputs.read, partial(self.engine.waiting_prediction, layers=self._layers))

    def prepare(self, data: Dataset) -> Dataset:
        """With its rows as the engine takes them."""
        return replace(data, inputs=self.inputs.for_engine(data.inputs))

    def forward(
        self, rows: Rows, output: Output, subset: NDArray[np.int64] | None = None, layers: int | None = None
    ) -> NDArray[Any]:
        """What the first `layers` layers, or all, make of these rows."""
        if type(rows) is not np.ndarray and self.inputs.must_densify(rows):
            pieces = self.inputs.dense_pieces(rows, subset)
            return np.concatenate([self.forward(dense, output, layers=layers) for _, dense in pieces])
        try:
            return self.engine.predict(rows, output, layers or self._layers, subset)
        except NotFiniteError:
            raise_bad_value(rows, self.setup.dtype, subset)

    def learn(self, data: Dataset, orders: NDArray[np.int64], totals: NDArray[np.float64]) -> Iterator[float]:
        """An epoch for each row of `orders`. It yields the fraction that is done."""
        batch_size = self.metadata.batching.rows_in_batch(len(data))
        own_rows = orders.shape[1]
        if filling := self.rows_to_fill(own_rows):
            orders = np.hstack([orders, orders[:, :filling]])
        epochs, rows = orders.shape
        # Totals are read as sums over the epoch's own rows, though an engine adds up every target that it meets.
        share = own_rows / max(1, data.count_targets(orders[0]))
        before = totals.copy()
        sums = totals if share == 1 else np.zeros_like(totals)
        rows_at_once = STEPS_AT_ONCE * batch_size if self.traits.has_rates and epochs == 1 else rows
        for start in range(0, rows, rows_at_once):
            part = orders[:, start : start + rows_at_once]
            for fraction in self.engine.learn(data, part, batch_size, sums):
                if sums is not totals:
                    totals[...] = before + share * sums
                yield (start + fraction * part.shape[1]) / rows

    def rows_to_fill(self, rows: int) -> int:
        """A few rows' statistics would spoil batch norm, so an epoch's first rows fill a short last batch."""
        size = self.metadata.batching.rows_in_batch(rows)
        last = rows % size
        is_short = 0 < last < min(SHORTEST_BATCH, size / 8) and rows > size
        return size - last if is_short and self.traits.needs_whole_batch else 0


def widen(table: NDArray[Any], before: TargetSpec, after: TargetSpec) -> NDArray[Any]:
    """Move the last axis's outputs to their places among more classes. New classes get zeros."""
    assert before.classes is not None
    assert after.classes is not None
    wider = np.zeros((*table.shape[:-1], after.outputs), table.dtype)
    wider[..., after.classes.searchsorted(before.classes.astype(after.classes.dtype))] = table
    return wider
