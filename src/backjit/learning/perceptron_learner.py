"""The kind of model that is a perceptron."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows
from backjit.data.targets import TargetSpec, require_one_label
from backjit.devices import perceptron_engine
from backjit.devices.protocols import PerceptronEngine
from backjit.distributed.epochs import mix_perceptrons
from backjit.graph.engines import PerceptronState, Setup
from backjit.graph.parameters import Weights
from backjit.graph.perceptron_rules import CHANGES, LOSS, MISTAKES, Perceptron
from backjit.layers.base import matrix_and_bias
from backjit.learning.inputs import NUMBERS_AT_ONCE
from backjit.learning.learner import Learner, widen
from backjit.learning.metadata import Metadata
from backjit.learning.predictions import decide
from backjit.learning.traits import LearnerTraits
from backjit.utils.communicator import Communicator

FIRST_SAMPLE = 256


class PerceptronLearner(Learner):
    engine: PerceptronEngine

    def __init__(self, perceptron: Perceptron, metadata: Metadata, setup: Setup) -> None:
        traits = LearnerTraits(
            shapes=((perceptron.inputs,), (perceptron.neurons,)),
            parameters=[matrix_and_bias((perceptron.inputs, perceptron.neurons))],
            totals=3,
            has_loss=perceptron.rule == "delta",
            takes_sparse_rows=perceptron.sparse,
            takes_dense_rows=not perceptron.sparse,
            has_rates=False,
            selects_by_accuracy=perceptron.rule == "pocket",
        )
        super().__init__(traits, metadata, setup)
        self.perceptron = perceptron
        self.engine = perceptron_engine(perceptron, self.setup)
        metadata.history.setdefault("mistakes", [])
        if traits.has_loss:
            metadata.history.setdefault("loss", [])

    def __repr__(self) -> str:
        perceptron = self.perceptron
        neurons = "1 neuron" if perceptron.neurons == 1 else f"{perceptron.neurons} {perceptron.multiclass} neurons"
        return f"perceptron of {neurons} on {perceptron.inputs:,} inputs, rule={perceptron.rule!r}"

    def initialize(self, weights: Weights | None) -> None:
        scaler = self.metadata.scaler
        shape = self.perceptron.inputs + 1, self.perceptron.neurons
        if weights is not None:
            table = np.vstack(weights[0])
            self.load_table(table if scaler is None else scaler.unfold(table))
        elif self.perceptron.init == "random":
            self.load_table(np.random.default_rng(self.metadata.batching.seed).uniform(-1, 1, shape))
        elif self.engine.steps:  # a new engine holds zeros already
            self.load_table(np.zeros(shape, self.setup.dtype))

    def load_table(self, table: NDArray[Any]) -> None:
        """Sums of zero make the average equal these weights, as if they had held all along."""
        sums = [np.zeros_like(table)] * (self.perceptron.tables - 1)
        self.engine.load(PerceptronState([table, *sums], self.engine.steps))

    def weights(self, averaged: bool = True) -> Weights:
        table = self.engine.table(averaged)
        scaler = self.metadata.scaler
        raw = table.astype(np.float64) if scaler is None else scaler.fold(table)
        return [(raw[:-1], raw[-1])]

    def loss(self, data: Dataset, rows: NDArray[np.int64] | None) -> float:
        """The delta rule's: half the squared distance from 1 for a row's own class, and from −1 for the others."""
        rows = np.arange(len(data.inputs)) if rows is None else rows
        neurons = self.perceptron.neurons
        classes = np.array([1]) if neurons == 1 else np.arange(neurons)
        total = 0.0
        for part in np.array_split(rows, 1 + len(rows) * neurons // NUMBERS_AT_ONCE):
            wanted = np.where(data.targets[part, None] == classes, 1.0, -1.0)
            errors = ((self.forward(data.inputs, "values", part) - wanted) ** 2).sum(axis=1)
            total += float((errors if data.row_weights is None else errors * data.row_weights[part]).sum())
        return total / (2 * len(rows))

    def record_epochs(self, totals: NDArray[np.float64], rows: int) -> bool:
        history = self.metadata.history
        unchanged = np.flatnonzero(totals[:, CHANGES] == 0)
        has_ended = self.perceptron.stops and len(unchanged) > 0
        if has_ended:  # the engine did not run the epochs after that one
            totals = totals[: unchanged[0] + 1]
        history["mistakes"] += totals[:, MISTAKES].astype(int).tolist()
        if self.traits.has_loss:
            history["loss"] += (totals[:, LOSS] / rows).tolist()
        if has_ended and self.perceptron.rule == "auto":
            self.load_table(self.engine.table(averaged=False))
        self.metadata.made_no_change = has_ended
        return has_ended

    def learn_across(self, comm: Communicator, data: Dataset, order: NDArray[np.int64], sync_every: int) -> Any:
        return mix_perceptrons(comm, self.engine, data, order)

    def export_state(self) -> dict[str, Any]:
        state = self.engine.state()
        return {"planes": state.tables, "seen": state.seen, "shrunk_to": state.shrunk_to}

    def import_state(self, state: dict[str, Any]) -> None:
        self.engine.load(PerceptronState(state["planes"], state["seen"], state["shrunk_to"]))

    def rebuilt(self, metadata: Metadata) -> Self:
        return type(self)(self.perceptron, metadata, self.setup)

    def settings(self) -> Any:
        return self.perceptron

    def describe(self) -> list[str]:
        perceptron = self.perceptron
        settings = {"learning_rate": perceptron.rate, "margin": perceptron.margin}
        settings |= {"l1": perceptron.l1, "l2": perceptron.l2}
        return [
            f"{self!r}: {(perceptron.inputs + 1) * perceptron.neurons:,} parameters",
            ", ".join(f"{name}={value:.3g}" for name, value in settings.items() if value),
        ]

    def divergence_advice(self) -> str:
        return f"Try a rate below {self.perceptron.rate:g}."

    def with_classes(self, spec: TargetSpec) -> Self:
        state = self.engine.state()
        tables = state.tables
        if self.spec.outputs == 1:
            tables = [np.hstack([-table, table]) for table in tables]
        perceptron = replace(self.perceptron, neurons=spec.outputs)
        grown = type(self)(perceptron, replace(self.metadata.copy(), spec=spec), self.setup)
        grown.engine.load(state._replace(tables=[widen(table, self.spec, spec) for table in tables]))
        return grown

    def end_training(self, data: Dataset, comm: Communicator) -> None:
        self.metadata.converged = bool(self.metadata.epochs) and all(comm.gather(self._makes_no_mistake(data)))

    def prepare(self, data: Dataset) -> Dataset:
        require_one_label(data.targets)
        return super().prepare(data)

    def _makes_no_mistake(self, data: Dataset) -> bool:
        """Samples that grow find a mistake long before a whole pass would."""
        size = FIRST_SAMPLE
        while 4 * size <= len(data):
            if not self._is_right_on(data, data.sample(size)):
                return False
            size *= 4
        return self._is_right_on(data, data.kept)

    def _is_right_on(self, data: Dataset, rows: NDArray[np.int64] | None) -> bool:
        return bool((decide(self, data.inputs, rows) == of_rows(data.targets, rows)).all())
