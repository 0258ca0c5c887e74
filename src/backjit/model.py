"""What training returns."""

import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backjit.arguments import device_name, float_type, whole_number
from backjit.data.dataset import Dataset, make_dataset, naming_bad_values
from backjit.data.inputs import Columns
from backjit.data.weighting import find_weighting
from backjit.devices import Setup
from backjit.errors import DeviceError, needing_extra
from backjit.learners.base import Learner
from backjit.learners.memory import Memory
from backjit.learners.network import NetworkLearner
from backjit.learners.perceptron import PerceptronLearner
from backjit.learners.stream import Stream
from backjit.network import Weights

FORMAT = 1
"""Of the state that files and pickles carry."""


class Model:
    """A trained network or perceptron. Its methods take raw rows, as training did.

    Many threads may predict at once. A prediction made during another thread's `update` may see half of it.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._updating = threading.Lock()
        self._stream: Stream | None = None

    @property
    def weights(self) -> Weights:
        """A copy of each layer's arrays. For `Dense` they are (W, b), with W of shape (inputs, units).

        A perceptron has one such pair, in float64, which acts on raw inputs. A network's act on scaled ones.
        """
        return self._learner.weights()

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, in the order of the outputs. None for regression."""
        classes = self._learner.memory.meaning.classes
        return None if classes is None else classes.copy()

    @property
    def columns(self) -> Columns:
        """The names of the inputs, if training was given a frame. A later frame's columns are matched to them."""
        return self._learner.memory.columns

    @property
    def history(self) -> dict[str, list[Any]]:
        """A value for each epoch of training. "loss" and "mistakes" take each row just before it is learned from."""
        return self._learner.memory.history

    @property
    def converged(self) -> bool:
        """Whether a perceptron gets every training row right, or whether patience or L-BFGS stopped a network."""
        return self._learner.memory.converged

    @property
    def device(self) -> str:
        return self._learner.setup.device

    def predict(self, X: Any) -> NDArray[Any]:
        """A label for each row; a 0 or 1 for each of several labels; or the regressed numbers."""
        learner = self._learner
        meaning = self._learner.memory.meaning
        rows = learner.ready(learner.read(X))
        return meaning.decode(learner.regress(rows) if meaning.classes is None else learner.decide(rows))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """(rows, classes): each class's probability. Rows sum to 1, unless the task is multilabel."""
        self._require_probabilities()
        return self._answer(X, "probabilities")

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The last layer's raw scores: (rows, units), or (rows,) for one unit."""
        scores = self._answer(X, "values")
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def transform(self, X: Any, layer: int = -2) -> NDArray[Any]:
        """(rows, units), or images: the outputs of `layers[layer]`, which by default is the last hidden layer."""
        count = self._learner.depth
        if not -count <= whole_number("layer", layer) < count:
            raise ValueError(f"layer must be from {-count} to {count - 1} in a model of {count} layers, not {layer}")
        values = self._answer(X, "values", depth := layer % count + 1)
        learner = self._learner
        return (
            values.reshape(-1, *learner.engine.network.outlines[depth])
            if isinstance(learner, NetworkLearner)
            else values
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, where a row counts only if all its labels are right; R² for regression."""
        return self._learner.score(self._dataset(X, y, sample_weight, np.dtype(np.float64), unknown_labels=True))

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[float, Weights]:
        """A network's mean loss on these rows, and its gradient in the form of `weights`. Penalties are included.

        Dropout is off, and batch norm uses these rows' own statistics.
        """
        if not isinstance(learner := self._learner, NetworkLearner):
            raise TypeError(
                "a perceptron learns from mistakes, and has no gradients: train a network of one Dense layer"
            )
        data = self._dataset(X, y, sample_weight, learner.dtype)
        with naming_bad_values(data, learner.dtype):
            return learner.gradients(data)

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows: one pass, in order, going on from all that was learned before.

        A new class adds an output. If this raises, the model is as it was. `history` does not grow.
        """
        with self._updating:
            if self._stream is None:
                self._stream = Stream(self._learner)
            self._stream.update(X, y, sample_weight)
        return self

    def resume(self, X: Any, y: Any, epochs: int, **options: Any) -> Self:
        """More epochs, as if training had never stopped. If this raises, the model is as it was.

        It goes on from the last weights, not the best, and a schedule keeps the length that the first call gave it.

        Args:
            options: What the model cannot remember of the first call: `sample_weight`, `rows`, `validation` if it
                was (X, y), and `metric` if it was a function. Also `callback`, `comm`, `sync_every` and `progress`.
        """
        from backjit.training.resuming import resume_all

        resume_all([self], X, y, epochs, options)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `load` opens on any machine. A failed save leaves an earlier file whole."""
        from backjit.storage.models import save

        save(self, path)

    def to_onnx(self, path: str | os.PathLike[str], input_dtype: DTypeLike | None = None) -> None:
        """Write an ONNX graph from raw rows to "prediction", "scores" and any "probabilities".

        Args:
            input_dtype: That of the numbers that the graph takes. By default it is the model's own, or float64 if a
                column lies so far from zero that float32 would blur it.
        """
        with needing_extra("onnx"):
            from backjit.storage.export import export

        export(self, path, None if input_dtype is None else float_type(input_dtype))

    def to(self, device: str) -> Self:
        """A copy on "cpu", "cuda" or "cuda:1", which predicts and goes on learning there."""
        return self._from_plain(self.__getstate__(), device_name(device))

    def summary(self) -> str:
        """The model's parts and their sizes, and how it was trained."""
        learner = self._learner
        memory = self._learner.memory
        scaling = "no" if memory.scaler is None else memory.scaler.kind
        last = ", ".join(f"{name} {values[-1]:.4g}" for name, values in memory.history.items() if values)
        epochs = max(map(len, memory.history.values()))
        lines = [f"{scaling} scaling, {learner.dtype} on {learner.setup.device}"]
        lines.append(
            f"{'converged, with ' if memory.converged else ''}{last} in epoch {epochs}" if epochs else "no epochs"
        )
        return "\n".join(learner.describe() + lines)

    def __repr__(self) -> str:
        return f"<Model: {self._learner!r}>"

    def __getstate__(self) -> dict[str, Any]:
        learner = self._learner
        setup = self._learner.setup
        with self._updating:
            plain = {
                "device": setup.device,
                "dtype": setup.dtype.name,
                "threads": setup.threads,
                "precision": setup.precision,
            }
            return {
                "format": FORMAT,
                "setup": plain,
                "memory": learner.memory.to_plain(learner.engine.steps),
                **learner.to_plain(),
            }

    def __setstate__(self, plain: dict[str, Any]) -> None:
        if plain["format"] != FORMAT:
            raise ValueError(f"this model was pickled in format {plain['format']}: upgrade backjit to open it")
        try:
            self._take(plain, None)
        except DeviceError as error:
            warnings.warn(f"this model was on a GPU, and opens on the CPU: {error}", stacklevel=2)
            self._take(plain, "cpu")

    @classmethod
    def _from_plain(cls, plain: dict[str, Any], device: str | None) -> Self:
        (model := cls.__new__(cls))._take(plain, device)
        return model

    def _take(self, plain: dict[str, Any], device: str | None) -> None:
        """On this device, or else on the one that it was on."""
        stored = plain["setup"]
        setup = Setup(device or stored["device"], np.dtype(stored["dtype"]), stored["threads"], stored["precision"])
        kind = PerceptronLearner if "perceptron" in plain else NetworkLearner
        Model.__init__(self, kind.from_plain(plain, Memory.from_plain(plain["memory"]), setup))

    def _require_probabilities(self) -> None:
        if self._learner.memory.meaning.link not in ("softmax", "sigmoid"):
            raise ValueError(f"{self!r} has no probabilities: use decision_function, or train with a cross-entropy")

    def _undoer(self) -> Callable[[], None]:
        """A function that takes back later updates of a model that does no scaling."""
        learner = self._learner
        engine = learner.engine
        meaning = learner.memory.meaning
        checkpoint = learner.engine.checkpoint()

        def undo() -> None:
            learner.engine = engine
            learner.memory.meaning = meaning
            self._stream = None
            engine.restore(checkpoint)

        return undo

    def _answer(self, X: Any, kind: str, depth: int | None = None) -> NDArray[Any]:
        learner = self._learner
        return learner.answer(learner.ready(learner.read(X)), kind, depth=depth)

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any, dtype: np.dtype[Any], unknown_labels: bool = False
    ) -> Dataset:
        learner = self._learner
        meaning = learner.memory.meaning
        data = make_dataset(
            learner.read(X), y, meaning.with_room_for if unknown_labels else meaning, dtype, sample_weight
        )
        return learner.prepared(find_weighting(data).apply(data, dtype))


def load(path: str | os.PathLike[str], *, device: str = "cpu", schedule: Callable[[int], float] | None = None) -> Model:
    """Open a file that `Model.save` wrote. No code in it is run, and one that is damaged raises `ValueError`.

    Args:
        device: Where the model is to compute, wherever it was trained.
        schedule: The function that was the optimiser's rate, if it was one. Only further learning needs it.
    """
    from backjit.storage import models

    return models.load(path, device, schedule)
