"""The kind of model that is a network."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.formulas import on_numpy
from backjit.data.dataset import Dataset
from backjit.data.targets import TargetSpec
from backjit.devices import network_engine
from backjit.devices.protocols import Carrier, NetworkEngine, SequenceEngine
from backjit.distributed.epochs import descend_across
from backjit.graph.descent import Descent, penalty
from backjit.graph.engines import CORRECT, LOSS, NETWORK_TOTALS, Setup
from backjit.graph.network import Network, activates
from backjit.graph.parameters import Weights
from backjit.learning.learner import Learner, widen
from backjit.learning.metadata import Metadata
from backjit.learning.summary import table_of_layers
from backjit.learning.traits import LearnerTraits
from backjit.optimizers import LBFGS
from backjit.schedules import Schedule
from backjit.utils.communicator import Communicator

BASELINE_ROWS = 2048


class NetworkLearner(Learner):
    engine: NetworkEngine
    _make_engine = staticmethod(network_engine)

    def __init__(self, network: Network, descent: Descent, metadata: Metadata, setup: Setup) -> None:
        super().__init__(self._traits_of(network, descent, metadata), metadata, setup)
        self.network = network
        self.engine = self._make_engine(network, descent, self.setup)
        metadata.history.setdefault(self.traits.loss_name, [])
        if metadata.spec.classes is not None and not metadata.epochs:  # a history keeps the measures that it began with
            metadata.history.setdefault("accuracy", [])

    def _traits_of(self, network: Network, descent: Descent, metadata: Metadata) -> LearnerTraits:
        line_search = descent.optimizer if isinstance(descent.optimizer, LBFGS) else None
        if metadata.sparse and not network.takes_sparse_rows:
            raise ValueError(f"X is sparse, so layers must start with Dense, not {network.layers[0]!r}")
        if line_search and (descent.clip_norm or network.is_random or network.needs_whole_batch):
            raise ValueError(
                "LBFGS needs the true gradient of one fixed loss, so it takes no clip_norm, Dropout or BatchNorm"
            )
        return LearnerTraits(
            shapes=network.shapes,
            parameters=network.parameters,
            totals=NETWORK_TOTALS,
            bounds_scores=activates(network.layers[-1]),
            loss_divisor=descent.loss_divisor,
            threshold=network.objective.threshold,
            row_shapes=network.row_shapes,
            sequences=network.sequence_form,
            takes_sparse_rows=metadata.sparse or (metadata.scaler is None and network.takes_sparse_rows),
            needs_whole_batch=network.needs_whole_batch,
            last_step=descent.last_step,
            watches_epochs=descent.watches_epochs,
            line_search=line_search,
        )

    def __repr__(self) -> str:
        inputs = "inputs" if self.traits.sequences is None else "inputs a step"
        return f"{self.network.inputs} {inputs}, {list(self.network.layers)}, loss={self.network.loss!r}"

    def initialize(self, weights: Weights | None) -> None:
        self.engine.load(weights or self.network.random_weights(self.metadata.batching.seed))

    def weights(self) -> Weights:
        return self.engine.weights()

    def loss(self, data: Dataset, rows: NDArray[np.int64] | None) -> float:
        return self.engine.loss(data, self.metadata.batching.rows_in_batch(len(data)), rows)

    def record_epochs(self, totals: NDArray[np.float64], rows: int) -> bool:
        history = self.metadata.history
        history[self.traits.loss_name] += (totals[:, LOSS] / (rows * self.traits.loss_divisor)).tolist()
        if "accuracy" in history:
            history["accuracy"] += np.minimum(totals[:, CORRECT] / rows, 1).tolist()  # rounded weights may pass 1
        return False

    def learn_across(self, comm: Communicator, data: Dataset, order: NDArray[np.int64], sync_every: int) -> Any:
        sizes = comm.gather(len(order))
        rows = sum(sizes)
        filling = self.rows_to_fill(rows)
        own = filling * sum(sizes[: comm.rank + 1]) // rows - filling * sum(sizes[: comm.rank]) // rows
        order = np.append(order, order[:own])
        targets = comm.total(data.count_targets(order))
        totals = descend_across(comm, self.engine, data, order, self.metadata.batching.batch_size, sync_every)
        return totals * (rows / max(1, targets))

    def export_state(self) -> dict[str, Any]:
        return {"planes": self.engine.state(), "steps": self.engine.steps}

    def import_state(self, state: dict[str, Any]) -> None:
        self.engine.load(*state["planes"])
        self.engine.steps = state["steps"]

    def rebuilt(self, metadata: Metadata) -> Self:
        return type(self)(self.network, self.engine.descent, metadata, self.setup)

    def settings(self) -> Any:
        """A rate's function is known by the set of its first values."""
        descent = self.engine.descent
        steps = self.engine.steps
        rates = np.float32(descent.rates(steps, min(64, max(1, descent.total_steps - steps))))
        return self.network, descent.optimizer, descent.l1, descent.l2, descent.clip_norm, np.unique(rates)

    def describe(self) -> list[str]:
        return [*table_of_layers(self.network), f"{self.spec.task} by {self.network.loss}, with {self._how()}"]

    def _how(self) -> str:
        descent = self.engine.descent
        limits = {"l1": descent.l1, "l2": descent.l2, "clip_norm": descent.clip_norm}
        limits["truncate"] = getattr(self.network, "truncate", None)
        extras = "".join(f", {name}={value:g}" for name, value in limits.items() if value)
        return f"{descent.optimizer!r}{extras}"

    def divergence_advice(self) -> str:
        rate = getattr(self.engine.descent.optimizer, "rate", None)
        if rate is None:
            return "Try scaling='standard', or dtype='float64'."
        advice = f"Try a lower rate than {rate!r}." if isinstance(rate, Schedule) else f"Try a rate below {rate:g}."
        if self.network.graph.timelines:
            advice += " A recurrent layer may also need clip_norm=1, or tanh for its activation."
        return advice

    def carrier(self, rows: int) -> Carrier:
        if self.traits.sequences is None:
            return super().carrier(rows)
        if blocker := self.network.graph.state_blocker:
            raise ValueError(f"a stream sees a few steps at a time, but {blocker} needs whole sequences")
        return cast(SequenceEngine, self.engine).carrier(rows)

    def baseline_loss(self, data: Dataset) -> float:
        if data.spec.task != "regression":
            return super().baseline_loss(data)
        targets = data.targets[data.targets_of(data.sample(BASELINE_ROWS))][:BASELINE_ROWS].astype(np.float64)
        with np.errstate(all="ignore"):
            losses, _ = self.network.objective.formula(on_numpy(), np.zeros_like(targets), targets)
            return float(np.nan_to_num(np.abs(losses).sum() / max(1, len(targets)), posinf=0))

    def penalty(self) -> float:
        descent = self.engine.descent
        total = 0.0
        if descent.penalises:
            for parameters, arrays in zip(self.network.parameters, self.engine.weights(), strict=True):
                for parameter, array in zip(parameters, arrays, strict=True):
                    if parameter.penalised:
                        total += penalty(on_numpy(), array.astype(np.float64), descent.l1, descent.l2)[0].sum()
        return float(total)

    def gradient_function(self, data: Dataset) -> Callable[[], tuple[NDArray[np.float64], Weights]]:
        if self.inputs.must_densify(data.inputs):
            raise TypeError("X is sparse, but this network centres or normalises its inputs: pass X.toarray()")
        return self.engine.gradient_function(data)

    def with_classes(self, spec: TargetSpec) -> Self:
        before = self.spec
        *hidden, last = self.network.layers
        wider = last.with_units(spec.outputs)
        if wider is None or (before.outputs == 1 and activates(last)):
            raise ValueError(
                f"y has a new class, but a network that ends in {last!r} cannot grow: name all in classes="
            )
        state = self.engine.state()
        if before.outputs == 1:  # one output for two classes becomes two that give the same predictions
            W, b = state[0][-1]
            halves = ([-W, W], [1 - b, b]) if before.link == "identity" else ([-W / 2, W / 2], [-b / 2, b / 2])
            state[0][-1] = tuple(map(np.hstack, halves))
            for remembered in state[1:]:
                remembered[-1] = tuple(map(np.zeros_like, state[0][-1]))
        for weights in state:
            weights[-1] = tuple(widen(array, before, spec) for array in weights[-1])
        loss = "cross_entropy" if before.link == "sigmoid" else self.network.loss
        network = replace(self.network, layers=(*hidden, wider), loss=loss)
        grown = type(self)(network, self.engine.descent, replace(self.metadata.copy(), spec=spec), self.setup)
        grown.import_state({"planes": state, "steps": self.engine.steps})
        return grown

    def rewired(self, inputs: int, places: NDArray[np.int64] | None, factors: Any) -> Self:
        """A copy of a net that starts and ends with `Dense`, and has no scaler.

        Its inputs move to these places among more, where the others have no effect yet. Its scores are multiplied.
        """

        def changed(state: dict[str, Any]) -> dict[str, Any]:
            planes = [list(weights) for weights in state["planes"]]
            if places is not None:
                for weights in planes:
                    W, b = weights[0]
                    weights[0] = np.zeros((inputs, W.shape[1]), W.dtype), b
                    weights[0][0][places] = W
            planes[0][-1] = tuple((array * factors).astype(array.dtype) for array in planes[0][-1])
            return state | {"planes": planes}

        metadata = self.metadata.copy()
        metadata.other_state = metadata.other_state and changed(metadata.other_state)
        twin = type(self)(replace(self.network, inputs=inputs), self.engine.descent, metadata, self.setup)
        twin.import_state(changed(self.export_state()))
        twin.limits = self.limits
        return twin

    def end_epoch(self) -> None:
        history = self.metadata.history
        name = self.traits.loss_name
        self.engine.descent = self.engine.descent.after_epoch(history.get(f"validation_{name}", history[name])[-1])

    def catch_up(self, newer: Self) -> None:
        self.copy_from(newer, newer.changed_columns)
        self.engine.descent = newer.engine.descent

    def take_over(self, other: Self) -> None:
        super().take_over(other)
        theirs = other.engine.descent
        self.engine.descent = replace(
            self.engine.descent,
            plateau_cut=theirs.plateau_cut,
            plateau_best=theirs.plateau_best,
            plateau_waited=theirs.plateau_waited,
        )
