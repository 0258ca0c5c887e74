"""What training returns."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.arguments import whole_number
from backjit.cpu.engine import Engine
from backjit.data.dataset import make_dataset, naming_bad_values, raise_bad_value
from backjit.data.inputs import Columns, as_inputs
from backjit.data.targets import Meaning
from backjit.errors import NotFiniteError
from backjit.metrics import accuracy, r_squared
from backjit.network import Network, Weights

PICKLE_FORMAT = 1


class Model:
    """A trained network. Its methods take raw rows, as training did, and may be called from many threads at once."""

    def __init__(self, engine: Engine, meaning: Meaning, columns: Columns) -> None:
        self._engine, self._meaning, self._columns = engine, meaning, columns
        self.history: dict[str, list[float]] = {"loss": []}
        """A value for each epoch. "loss" is the mean over the rows, each taken just before its batch's step."""

    @property
    def weights(self) -> Weights:
        """A copy of each layer's arrays. For `Dense` they are (W, b), with W of shape (inputs, units)."""
        return self._engine.weights()

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, in the order of `predict_proba`'s columns. None for regression."""
        return None if self._meaning.classes is None else self._meaning.classes.copy()

    def predict(self, X: Any) -> NDArray[Any]:
        """A label for each row; a 0 or 1 for each of several labels; or the regressed numbers."""
        meaning = self._meaning
        if meaning.classes is None:
            return self.decision_function(X)
        decided = self._decide(self._inputs(X))
        return decided.astype(meaning.indicator) if meaning.task == "multilabel" else meaning.classes.take(decided)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """(rows, classes): each class's probability. Rows sum to 1, unless the task is multilabel."""
        if self._meaning.link == "identity":
            raise ValueError(
                f"a model trained with loss={self._engine.network.loss!r} has no probabilities: "
                "use decision_function, or train with a cross-entropy"
            )
        return self._answer(self._inputs(X), "probabilities")

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The last layer's raw scores: (rows, units), or (rows,) for one unit."""
        scores = self._answer(self._inputs(X), "values")
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def transform(self, X: Any, layer: int = -2) -> NDArray[Any]:
        """(rows, units): the outputs of `layers[layer]`, which by default is the last hidden layer."""
        count = len(self._engine.network.layers)
        if not -count <= whole_number("layer", layer) < count:
            raise ValueError(f"layer must be from {-count} to {count - 1} in a network of {count} layers, not {layer}")
        return self._answer(self._inputs(X), "values", layer % count + 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, where a row counts only if all its labels are right; R² for regression."""
        data = make_dataset(self._inputs(X), y, self._meaning, np.dtype(np.float64), sample_weight)
        if self._meaning.task == "regression":
            return r_squared(self._answer(data.inputs, "values"), data.targets, data.row_weights)
        wanted = data.targets
        if not data.labelled:
            wanted = wanted >= 0.5 if self._meaning.task == "multilabel" else wanted.argmax(axis=1)
        return accuracy(self._decide(data.inputs), wanted, data.row_weights)

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[float, Weights]:
        """The mean loss of these rows, and its gradient in the form of `weights`."""
        data = make_dataset(self._inputs(X), y, self._meaning, self._engine.dtype, sample_weight)
        with naming_bad_values(data, self._engine.dtype):
            return self._engine.gradients(data)

    def summary(self) -> str:
        """A table of the layers, their outputs and their parameters, and how the model was trained."""
        engine, network, losses = self._engine, self._engine.network, self.history["loss"]
        counts = [sum(map(math.prod, shapes)) for shapes in network.shapes]
        rows = [("layer", "outputs", "parameters"), ("input", f"{network.inputs:,}", "")]
        rows += [(repr(layer), f"{layer.units:,}", f"{n:,}") for layer, n in zip(network.layers, counts, strict=True)]
        rows.append(("total", "", f"{sum(counts):,}"))
        first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"{a:{first}}  {b:>{second}}  {c:>{third}}".rstrip() for a, b, c in rows]
        lines.append(f"{self._meaning.task} by {network.loss} in {engine.dtype}, with {engine.optimizer!r}")
        lines.append(f"loss {losses[-1]:.4g} in epoch {len(losses)}" if losses else "not trained")
        return "\n".join(lines)

    def __repr__(self) -> str:
        network = self._engine.network
        return f"<Model: {network.inputs} inputs, {list(network.layers)}, loss={network.loss!r}>"

    def __getstate__(self) -> dict[str, Any]:
        """Public names and plain arrays only, so that a pickle outlives any machine and any private change."""
        engine, network = self._engine, self._engine.network
        return {
            "format": PICKLE_FORMAT,
            "network": (network.inputs, network.layers, network.loss),
            "optimizer": engine.optimizer,
            "dtype": engine.dtype.name,
            "threads": engine.threads,
            "state": engine.state(),
            "meaning": asdict(self._meaning),
            "columns": self._columns,
            "history": {name: list(values) for name, values in self.history.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] != PICKLE_FORMAT:
            raise ValueError(f"this model was pickled in format {state['format']}: upgrade backjit to open it")
        self._engine = Engine(
            Network(*state["network"]), state["optimizer"], np.dtype(state["dtype"]), state["threads"]
        )
        self._engine.load(*state["state"])
        self._meaning, self._columns, self.history = Meaning(**state["meaning"]), state["columns"], state["history"]

    def _inputs(self, X: Any) -> NDArray[Any]:
        return as_inputs(X, self._engine.network.inputs, self._columns)

    def _answer(self, inputs: NDArray[Any], kind: str, depth: int | None = None) -> NDArray[Any]:
        try:
            return self._engine.answer(inputs, kind, depth or len(self._engine.network.layers))
        except NotFiniteError:
            raise_bad_value(inputs, self._engine.dtype)

    def _decide(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Class numbers (rows,), or for multilabel a yes or no (rows, labels)."""
        meaning = self._meaning
        if meaning.task == "classification" and meaning.outputs > 1:
            return self._answer(inputs, "best")
        yes = self._answer(inputs, "values") >= (0.5 if meaning.link == "identity" else 0)
        return yes if meaning.task == "multilabel" else yes[:, 0]
