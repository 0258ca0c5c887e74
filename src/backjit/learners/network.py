"""A network, learning."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.targets import Meaning
from backjit.descent import Descent, penalty
from backjit.devices import NetworkEngine, Setup, network_engine
from backjit.formulas import on_numpy
from backjit.layers import BatchNorm, Dense, Dropout
from backjit.learners.base import Learner, widen
from backjit.learners.memory import Memory
from backjit.network import Network, Weights
from backjit.optimizers import LBFGS
from backjit.scaling import SETTLED_ROWS
from backjit.schedules import Schedule

BLANK_ROWS = 2048


class NetworkLearner(Learner):
    engine: NetworkEngine
    total_count = 1

    def __init__(self, network: Network, descent: Descent, memory: Memory, setup: Setup) -> None:
        if memory.sparse and not isinstance(network.layers[0], Dense):
            raise ValueError(f"X is sparse, so layers must start with Dense, not {network.layers[0]!r}")
        if isinstance(descent.optimizer, LBFGS) and (descent.clip_norm or network.has(Dropout | BatchNorm)):
            raise ValueError(
                "LBFGS needs the true gradient of one fixed loss, so it takes no clip_norm, Dropout or BatchNorm"
            )
        super().__init__(memory, setup)
        self.engine = network_engine(network, descent, self.setup)
        self.width = network.inputs
        self.depth = len(network.layers)
        self.pictures = network.picture, network.image
        memory.history.setdefault("loss", [])

    @property
    def advice(self) -> str:
        rate = getattr(self.engine.descent.optimizer, "rate", None)
        if rate is None:
            return "Try scaling='standard', or dtype='float64'."
        return f"Try a lower rate than {rate!r}." if isinstance(rate, Schedule) else f"Try a rate below {rate:g}."

    @property
    def settings(self) -> Any:
        """A rate's function is known by the set of its first values."""
        descent = self.engine.descent
        rates = np.float32(descent.rates(self.engine.steps, min(64, max(1, descent.total_steps - self.engine.steps))))
        return self.engine.network, descent.optimizer, descent.l1, descent.l2, descent.clip_norm, np.unique(rates)

    @property
    def watches_epochs(self) -> bool:
        return self.engine.descent.watches_epochs

    @property
    def keeps_sparse(self) -> bool:
        return self.memory.sparse or (self.memory.scaler is None and isinstance(self.engine.network.layers[0], Dense))

    def blank_loss(self, data: Dataset) -> float:
        if data.meaning.task != "regression":
            return super().blank_loss(data)
        targets = data.targets[data.sample(BLANK_ROWS)].astype(np.float64)
        with np.errstate(all="ignore"):
            losses = self.engine.network.objective.formula(on_numpy(), np.zeros_like(targets), targets)[0]
            return float(np.nan_to_num(np.abs(losses).sum() / len(targets), posinf=0))

    def penalty(self) -> float:
        descent = self.engine.descent
        dense = (arrays[0].astype(np.float64) for arrays in self.weights() if arrays[0].ndim > 1)
        return (
            float(sum(penalty(on_numpy(), W, descent.l1, descent.l2)[0].sum() for W in dense))
            if descent.penalises
            else 0.0
        )

    def require_room_for(self, rows: int) -> None:
        descent = self.engine.descent
        if isinstance(descent.optimizer, LBFGS):
            raise ValueError("LBFGS needs all the rows at once, so it cannot update: train with Adam or SGD")
        if self.engine.steps + self.memory.course.steps(rows) > descent.last_step:
            raise ValueError(
                f"the schedule brings the rate to 0 after step {descent.last_step}, so update would learn nothing: "
                "give it a final rate above 0, or more steps"
            )

    def end_epoch(self) -> None:
        history = self.memory.history
        self.engine.descent.end_epoch(history.get("validation_loss", history["loss"])[-1])

    def gradients(self, data: Dataset) -> tuple[float, Weights]:
        if self._must_densify(data.inputs):
            raise TypeError("X is sparse, but this network centres or normalises its inputs: pass X.toarray()")
        return self.engine.prober(data)()

    def weights(self) -> Weights:
        return self.engine.weights()

    def start_from(self, weights: Weights | None) -> None:
        self.engine.load(weights or self.engine.network.random_weights(self.memory.course.seed))

    def loss(self, data: Dataset, rows: NDArray[np.int64] | None) -> float:
        return self.engine.loss(data, self.batch_size(len(data)), rows)

    def record(self, totals: NDArray[np.float64], rows: int) -> bool:
        self.memory.history["loss"] += (totals[:, 0] / (rows * self.engine.descent.loss_divisor)).tolist()
        return False

    def grow(self, meaning: Meaning) -> None:
        old = self.engine
        before = self.memory.meaning
        state = self.engine.state()
        last = old.network.layers[-1]
        if not isinstance(last, Dense) or (before.outputs == 1 and last.activation not in (None, "identity")):
            raise ValueError(
                f"y has a new class, but a network that ends in {last!r} cannot grow: name all in classes="
            )
        if before.outputs == 1:  # one output for two classes becomes two that give the same answers
            W, b = state[0][-1]
            pair = ([-W / 2, W / 2], [-b / 2, b / 2]) if before.link != "identity" else ([-W, W], [1 - b, b])
            for number, plane in enumerate(state):
                plane[-1] = tuple(np.hstack(halves) * (number == 0) for halves in pair)
        for plane in state:
            plane[-1] = tuple(widen(array, before, meaning) for array in plane[-1])
        layers = (*old.network.layers[:-1], replace(last, units=meaning.outputs))
        loss = "cross_entropy" if before.link == "sigmoid" else old.network.loss
        engine = network_engine(replace(old.network, layers=layers, loss=loss), old.descent, self.setup)
        engine.load(*state)
        engine.steps = old.steps
        self.engine = engine
        self.memory.meaning = meaning

    def state(self) -> dict[str, Any]:
        return {"planes": self.engine.state(), "steps": self.engine.steps}

    def put(self, state: dict[str, Any]) -> None:
        self.engine.load(*state["planes"])
        self.engine.steps = state["steps"]

    def adopt(self, other: Self) -> None:
        super().adopt(other)
        for name in ("plateau_cut", "plateau_best", "plateau_waited"):
            setattr(self.engine.descent, name, getattr(other.engine.descent, name))

    def to_plain(self) -> dict[str, Any]:
        network = self.engine.network
        described = network.inputs, network.layers, network.loss, network.picture
        return {"network": described, "descent": dict(vars(self.engine.descent)), "state": self.state()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], memory: Memory, setup: Setup) -> "NetworkLearner":
        learner = cls(Network(*plain["network"]), Descent(**plain["descent"]), memory, setup)
        learner.put(plain["state"])
        return learner

    def describe(self) -> list[str]:
        network = self.engine.network
        counts = {block.number: sum(map(math.prod, block.shapes[:2])) for block in network.blocks}
        outlines = ["×".join(f"{length:,}" for length in outline) for outline in network.outlines]
        rows = [("layer", "outputs", "parameters"), ("input", outlines[0], "")]
        rows += [(repr(layer), outlines[i + 1], f"{counts.get(i, 0):,}") for i, layer in enumerate(network.layers)]
        rows.append(("total", "", f"{sum(counts.values()):,}"))
        descent = self.engine.descent
        extras = "".join(
            f", {name}={value:g}" for name in ("l1", "l2", "clip_norm") if (value := getattr(descent, name))
        )
        first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"{a:{first}}  {b:>{second}}  {c:>{third}}".rstrip() for a, b, c in rows]
        return [*lines, f"{self.memory.meaning.task} by {network.loss}, with {descent.optimizer!r}{extras}"]

    def __repr__(self) -> str:
        network = self.engine.network
        return f"{network.inputs} inputs, {list(network.layers)}, loss={network.loss!r}"

    @property
    def threshold(self) -> float:
        return 0.5 if self.memory.meaning.link == "identity" else 0.0

    @property
    def _needs_sparse(self) -> bool:
        """Only statistics that are still learning care."""
        return self.memory.scaler is not None and self.memory.scaler.rows < SETTLED_ROWS
