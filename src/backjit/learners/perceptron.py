"""A perceptron, learning."""

from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import chain, count, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows
from backjit.data.targets import Meaning, require_one_label
from backjit.devices import PerceptronEngine, PerceptronState, Setup, perceptron_engine
from backjit.learners.base import NUMBERS_AT_ONCE, Learner, widen
from backjit.learners.memory import Memory
from backjit.network import Weights
from backjit.rules import CHANGES, LOSS, MISTAKES, Perceptron
from backjit.teams import Team


class PerceptronLearner(Learner):
    engine: PerceptronEngine
    total_count = 3
    depth = 1

    def __init__(self, perceptron: Perceptron, memory: Memory, setup: Setup) -> None:
        super().__init__(memory, setup)
        self.engine = perceptron_engine(perceptron, self.setup)
        self.width = perceptron.inputs
        for name in ("mistakes", "loss") if self.can_diverge else ("mistakes",):
            memory.history.setdefault(name, [])

    @property
    def advice(self) -> str:
        return f"Try a rate below {self.engine.perceptron.rate:g}."

    @property
    def settings(self) -> Any:
        return self.engine.perceptron

    @property
    def can_diverge(self) -> bool:
        return self.engine.perceptron.rule == "delta"

    def weights(self, averaged: bool = True) -> Weights:
        table = self.engine.table(averaged)
        scaler = self.memory.scaler
        raw = table.astype(np.float64) if scaler is None else scaler.fold(table)
        return [(raw[:-1], raw[-1])]

    def start_from(self, weights: Weights | None) -> None:
        perceptron = self.engine.perceptron
        scaler = self.memory.scaler
        if weights is not None:
            table = np.vstack(weights[0]) if scaler is None else scaler.unfold(np.vstack(weights[0]))
        elif perceptron.init == "random":
            table = np.random.default_rng(self.memory.course.seed).uniform(-1, 1, (self.width + 1, perceptron.neurons))
        elif self.engine.steps:
            table = np.zeros((self.width + 1, perceptron.neurons), self.dtype)
        else:
            return
        self.take(table)

    def take(self, table: NDArray[Any]) -> None:
        """Sums of zero make the average equal these weights, as if they had held all along."""
        sums = [np.zeros_like(table)] * (self.engine.perceptron.planes - 1)
        self.engine.load(PerceptronState([table, *sums], self.engine.steps))

    def loss(self, data: Dataset, rows: NDArray[np.int64] | None) -> float:
        """The delta rule's: half the squared distance from 1 for a row's own class, and from −1 for the others."""
        rows = np.arange(len(data.inputs)) if rows is None else rows
        neurons = self.engine.perceptron.neurons
        total = 0.0
        for part in np.array_split(rows, 1 + len(rows) * neurons // NUMBERS_AT_ONCE):
            wanted = np.where(data.targets[part, None] == np.arange(neurons) + (neurons == 1), 1.0, -1.0)
            errors = ((self.answer(data.inputs, "values", part) - wanted) ** 2).sum(axis=1)
            total += float((errors if data.row_weights is None else errors * data.row_weights[part]).sum())
        return total / (2 * len(rows))

    def record(self, totals: NDArray[np.float64], rows: int) -> bool:
        history = self.memory.history
        quiet = np.flatnonzero((totals[:, CHANGES] == 0) & self.engine.perceptron.stops)
        history["mistakes"] += totals[: quiet[0] + 1 if len(quiet) else None, MISTAKES].astype(int).tolist()
        if self.can_diverge:
            history["loss"] += (totals[:, LOSS] / rows).tolist()
        if len(quiet) and self.engine.perceptron.rule == "auto":
            self.take(self.engine.table(averaged=False))
        self.memory.quiet = bool(len(quiet))
        return self.memory.quiet

    def own_measures(self, data: Dataset, team: Team) -> dict[str, Callable[[], float]]:
        return {"accuracy": lambda: self.score(data, team)} if self.engine.perceptron.rule == "pocket" else {}

    def conclude(self, data: Dataset, team: Team) -> None:
        self.memory.converged = bool(self.memory.epochs) and all(team.gather(self._makes_no_mistake(data)))

    def _makes_no_mistake(self, data: Dataset) -> bool:
        """Samples that grow find a mistake long before a whole pass would."""
        sizes = takewhile(lambda size: 4 * size <= len(data), (256 * 4**step for step in count()))
        tries = chain(map(data.sample, sizes), [data.kept])
        return all((self.decide(data.inputs, rows) == of_rows(data.targets, rows)).all() for rows in tries)

    def grow(self, meaning: Meaning) -> None:
        old = self.engine.perceptron
        before = self.memory.meaning
        state = self.engine.state()
        planes = [np.hstack([-plane, plane]) for plane in state.planes] if before.outputs == 1 else state.planes
        engine = perceptron_engine(replace(old, neurons=meaning.outputs), self.setup)
        engine.load(state._replace(planes=[widen(plane, before, meaning) for plane in planes]))
        self.engine = engine
        self.memory.meaning = meaning

    def state(self) -> dict[str, Any]:
        return self.engine.state()._asdict()

    def put(self, state: dict[str, Any]) -> None:
        self.engine.load(PerceptronState(**state))

    def to_plain(self) -> dict[str, Any]:
        return {"perceptron": asdict(self.engine.perceptron), "state": self.state()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], memory: Memory, setup: Setup) -> "PerceptronLearner":
        learner = cls(Perceptron(**plain["perceptron"]), memory, setup)
        learner.put(plain["state"])
        return learner

    def describe(self) -> list[str]:
        perceptron = self.engine.perceptron
        settings = {
            "learning_rate": perceptron.rate,
            "margin": perceptron.margin,
            "l1": perceptron.l1,
            "l2": perceptron.l2,
        }
        return [
            f"{self!r}: {(perceptron.inputs + 1) * perceptron.neurons:,} parameters",
            ", ".join(f"{name}={value:.3g}" for name, value in settings.items() if value),
        ]

    def prepared(self, data: Dataset) -> Dataset:
        require_one_label(data.targets)
        return super().prepared(data)

    def __repr__(self) -> str:
        perceptron = self.engine.perceptron
        neurons = "1 neuron" if perceptron.neurons == 1 else f"{perceptron.neurons} {perceptron.multiclass} neurons"
        return f"perceptron of {neurons} on {perceptron.inputs:,} inputs, rule={perceptron.rule!r}"

    def _rows_at_once(self, batch_size: int) -> int:
        return 1 << 62
