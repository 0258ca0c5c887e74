"""A network, learning."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import Meaning
from backjit.devices import NetworkEngine, Setup, network_engine
from backjit.learners.base import Learner, Memory, widen
from backjit.network import Network, Weights
from backjit.optimizers import Optimizer


class NetworkLearner(Learner):
    engine: NetworkEngine
    total_count = 1

    def __init__(self, network: Network, optimizer: Optimizer, memory: Memory, setup: Setup) -> None:
        super().__init__(memory, setup)
        self.engine = network_engine(network, optimizer, self.setup)
        self.width, self.depth = network.inputs, len(network.layers)
        memory.history.setdefault("loss", [])

    @property
    def rate(self) -> float:
        return self.engine.optimizer.rate

    def weights(self) -> Weights:
        return self.engine.weights()

    def start_from(self, weights: Weights | None) -> None:
        self.engine.load(weights or self.engine.network.random_weights(self.memory.course.seed))

    def loss(self, data: Dataset, rows: NDArray[np.int64] | None) -> float:
        return self.engine.loss(data, self.batch_size(len(data)), rows)

    def record(self, totals: NDArray[np.float64], rows: int) -> bool:
        self.memory.history["loss"] += (totals[:, 0] / rows).tolist()
        return False

    def grow(self, meaning: Meaning) -> None:
        old, before, state = self.engine, self.memory.meaning, self.engine.state()
        if before.outputs == 1:  # one output for two classes becomes two that give the same answers
            if (last := old.network.layers[-1]).activation not in (None, "identity"):
                raise ValueError(
                    f"y has a new class, but a network that ends in {last!r} cannot grow: name all in classes="
                )
            W, b = state[0][-1]
            pair = ([-W / 2, W / 2], [-b / 2, b / 2]) if before.link == "sigmoid" else ([-W, W], [1 - b, b])
            for number, plane in enumerate(state):
                plane[-1] = tuple(np.hstack(halves) * (number == 0) for halves in pair)
        for plane in state:
            plane[-1] = tuple(widen(array, before, meaning) for array in plane[-1])
        layers = (*old.network.layers[:-1], replace(old.network.layers[-1], units=meaning.outputs))
        loss = "cross_entropy" if before.link == "sigmoid" else old.network.loss
        engine = network_engine(replace(old.network, layers=layers, loss=loss), old.optimizer, self.setup)
        engine.load(*state)
        engine.steps = old.steps
        self.engine, self.memory.meaning = engine, meaning

    def to_plain(self) -> dict[str, Any]:
        engine = self.engine
        network = engine.network.inputs, engine.network.layers, engine.network.loss
        return {"network": network, "optimizer": engine.optimizer, "state": engine.state(), "steps": engine.steps}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], memory: Memory, setup: Setup) -> "NetworkLearner":
        learner = cls(Network(*plain["network"]), plain["optimizer"], memory, setup)
        learner.engine.load(*plain["state"])
        learner.engine.steps = plain["steps"]
        return learner

    def describe(self) -> list[str]:
        network = self.engine.network
        counts = [sum(map(math.prod, shapes)) for shapes in network.shapes]
        rows = [("layer", "outputs", "parameters"), ("input", f"{network.inputs:,}", "")]
        rows += [(repr(layer), f"{layer.units:,}", f"{n:,}") for layer, n in zip(network.layers, counts, strict=True)]
        rows.append(("total", "", f"{sum(counts):,}"))
        first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"{a:{first}}  {b:>{second}}  {c:>{third}}".rstrip() for a, b, c in rows]
        return [*lines, f"{self.memory.meaning.task} by {network.loss}, with {self.engine.optimizer!r}"]

    def ready(self, X: Rows) -> Rows:
        if isinstance(X, SparseRows):
            raise TypeError("X is a sparse matrix, but a network needs dense rows: pass X.toarray()")
        return X

    def __repr__(self) -> str:
        network = self.engine.network
        return f"{network.inputs} inputs, {list(network.layers)}, loss={network.loss!r}"

    @property
    def _threshold(self) -> float:
        return 0.5 if self.memory.meaning.link == "identity" else 0.0
