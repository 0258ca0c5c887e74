"""What training returns: a thin face over a model's state."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, Self

from numba.extending import typeof_impl
from numpy.typing import DTypeLike, NDArray

from backjit.data.chunks import first_arrays
from backjit.data.frames import Columns
from backjit.distributed.ranks import communicating
from backjit.errors import DeviceError, needing_extra
from backjit.graph.parameters import Weights
from backjit.layers import Layer
from backjit.learning import inspection, jacobians, online, predictions, resuming
from backjit.learning.fine_tuning import assemble_fine_tuning, fine_tuning_options
from backjit.learning.importances import Importances, of_learner
from backjit.learning.learner import Learner
from backjit.learning.metadata import copy_of
from backjit.learning.options import TrainingOptions
from backjit.learning.parallel import train_best
from backjit.learning.progress import Progress, showing_progress
from backjit.learning.sequence_stream import Stream
from backjit.learning.versions import Versions
from backjit.storage import files, models
from backjit.storage.checkpoints import checkpoint_file
from backjit.storage.kinds import FORMAT, from_saved, to_saved
from backjit.utils.arguments import device_name, float_type
from backjit.utils.communicator import Communicator
from backjit.utils.notices import warn

if TYPE_CHECKING:
    from backjit.compiled.kernel import Kernel

_FACES: dict[type, type["Model"]] = {}
"""By the type of their state."""


class Model:
    """A trained network or perceptron. Its methods take raw rows, as training did.

    A net that ends in steps gives a result for each, nested like `X`: an array for an array, and a list for a list.

    Any number of threads may use a model at once. `update` and `resume` take turns, and everything else sees the model
    as it was before one of them or as it is after, never in between.
    """

    _state_type: ClassVar[type] = Learner

    def __init_subclass__(cls) -> None:
        if "_state_type" in vars(cls):
            _FACES[cls._state_type] = cls

    def __init__(self, state: Any) -> None:
        self._versions: Versions[Any] = Versions(state)

    @property
    def weights(self) -> Weights:
        """A copy of each layer's arrays. For `Dense` they are (W, b), with W of shape (inputs, units).

        A perceptron has one such pair, in float64, which acts on raw inputs. A network's act on scaled ones.
        """
        return self._versions.read(
            lambda state: [arrays for each in state.learners for arrays in inspection.weights(each)]
        )

    @property
    def layers(self) -> list[Layer]:
        """Those that a network was made of. Change the list, and pass it to `fine_tune`."""
        return self._versions.read(lambda state: inspection.layers(state.learners[0]))

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, in the order of the outputs. None for regression."""
        classes: NDArray[Any] | None = self._versions.read(attrgetter("spec.classes"))
        return None if classes is None else classes.copy()

    @property
    def columns(self) -> Columns:
        """The names of the inputs, if training was given a frame. A later frame's columns are matched to them."""
        columns: Columns = self._versions.read(attrgetter("metadata.columns"))
        return columns

    @property
    def history(self) -> dict[str, list[Any]]:
        """A copy of each epoch's measures. Those of training take each row just before it is learned from."""
        return self._versions.read(lambda learner: copy_of(learner.metadata.history))

    @property
    def converged(self) -> bool:
        """Whether a perceptron gets every training row right, or whether patience or L-BFGS stopped a network."""
        return self._versions.read(lambda state: all(each.metadata.converged for each in state.learners))

    @property
    def device(self) -> str:
        return self._versions.read(lambda state: str(state.learners[0].setup.device))

    def predict(self, X: Any) -> NDArray[Any]:
        """A label for each row; a 0 or 1 for each of several labels; or the regressed numbers."""
        return self._versions.read(predictions.predict, X)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """(rows, classes): each class's probability. Rows sum to 1, unless the task is multilabel."""
        return self._versions.read(predictions.predict_probabilities, X)

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The last layer's raw scores: (rows, units), or (rows,) for one unit."""
        return self._versions.read(predictions.predict_scores, X)

    def transform(self, X: Any, layer: int = -2) -> NDArray[Any]:
        """(rows, units), or images: the outputs of `layers[layer]`, which by default is the last hidden layer."""
        return self._versions.read(inspection.transform, X, layer)

    def stream(self) -> Stream:
        """A copy of a recurrent net as it is now, which carries its state from one call to the next."""
        return self._versions.read(lambda state: Stream(state.learners[0].copy()))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, where a row counts only if all its labels are right; R² for regression."""
        return self._versions.read(inspection.score_on, X, y, sample_weight)

    def importances(self, X: Any, y: Any, sample_weight: Any = None, *, repeats: int = 5, seed: int = 0) -> Importances:
        """How far `score` falls when each column is shuffled, by the column's name or number. Pass held-out rows.

        Columns that repeat each other share their importance. It predicts the rows `repeats` times for each column.
        """
        return self._versions.read(self._importances, X, y, sample_weight, repeats, seed)

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[float, Weights]:
        """A network's mean loss on these rows, and its gradient in the form of `weights`. Penalties are included.

        Dropout is off, and batch norm uses these rows' own statistics.
        """
        return self._versions.read(inspection.gradients, X, y, sample_weight)

    def jacobian(self, X: Any) -> Any:
        """(rows, outputs, inputs): the exact derivatives of `decision_function` in the raw inputs.

        An image's or a sequence's inputs have the shape that they have in `X`, and a list of sequences gives a list.
        A net that ends in steps has (output steps, outputs) in place of the outputs. A frame's inputs are in the order
        of `columns`.
        """
        return self._versions.read(jacobians.jacobian, X)

    def kernel(self) -> "Kernel[Self]":
        """A copy of the model that `@njit` functions can take as an argument, and call on one row at a time.

        It is for perceptrons, dense nets, `train_mlp` on numbers, and the steps of a recurrent net. It runs on the CPU.
        """
        from backjit.compiled.kernel import Kernel

        return Kernel(self._entries(from_saved(self.__getstate__(), "cpu")), type(self))

    def summary(self) -> str:
        """The model's parts and their sizes, and how it was trained."""
        return self._versions.read(inspection.summary)

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows: one pass, in order, going on from all that was learned before.

        A new class adds an output. If this raises, the model is as it was. `history` does not grow.
        """
        self._versions.change(online.update, X, y, sample_weight)
        return self

    def resume(
        self,
        X: Any,
        y: Any,
        epochs: int,
        *,
        sample_weight: Any = None,
        rows: Any = None,
        validation: tuple[Any, ...] | None = None,
        metric: Callable[["Model", Any, Any], float] | None = None,
        callback: Callable[["Model"], object] | None = None,
        comm: Any = None,
        sync_every: int = 1,
        progress: bool | Literal["auto"] = "auto",
    ) -> Self:
        """More epochs, as if training had never stopped. If this raises, the model is as it was.

        It goes on from the last weights, not the best, and a schedule keeps the length that the first call gave it.
        The keywords are those of `train` that the model cannot remember: `validation` is needed if it was (X, y), and
        `metric` if it was a function.
        """
        X, y, chunks = first_arrays(X, y)
        options = TrainingOptions(
            chunks=chunks,
            epochs=epochs,
            sample_weight=sample_weight,
            rows=rows,
            validation=validation,
            metric=metric,
            callback=callback,
            sync_every=sync_every,
            as_model=face_of,
        )
        with communicating(comm) as ranks, showing_progress(progress, ranks) as bar:
            self._versions.change(lambda _, state: self._resumed(state, X, y, options, ranks, bar), drafts=False)
        return self

    def fine_tune(
        self, X: Any, y: Any, *, layers: Sequence[Layer] | None = None, frozen: int = 0, **keywords: Any
    ) -> "Model":
        """A new network that starts from this one, with its scaling. This one stays as it is.

        Args:
            layers: By default the model's own. Leading layers that are unchanged keep their weights, whatever dropout
                or augmentation is put among them. The others start at random, as does a last layer for other classes.
            frozen: The first so many of `layers` do not learn, and cost no backward work. Their batch norms keep their
                running statistics, and use them.
            keywords: Those of `train`, with its defaults. But `loss`, `truncate`, `dtype`, `device` and `threads` are
                by default the model's own.
        """
        old = self._versions.read(lambda state: state.copy())
        progress = keywords.pop("progress", "auto")
        with communicating(keywords.pop("comm", None)) as ranks, showing_progress(progress, ranks) as bar:
            options = fine_tuning_options(old, keywords if layers is None else keywords | {"layers": layers})
            X, y, chunks = first_arrays(X, y)
            options = replace(options, chunks=chunks, as_model=Model, checkpoint=checkpoint_file(options.checkpoint))
            return Model(train_best(assemble_fine_tuning(old, X, y, frozen, options, ranks), options.threads, bar))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `load` opens on any machine. A failed save leaves an earlier file whole."""
        models.write(self.__getstate__(), path)

    def to_onnx(self, path: str | os.PathLike[str], input_dtype: DTypeLike | None = None) -> None:
        """Write an ONNX graph from raw rows to "prediction", "scores" and any "probabilities".

        Args:
            input_dtype: That of the numbers that the graph takes. By default it is the model's own, or float64 if a
                column lies so far from zero that float32 would blur it.
        """
        dtype = None if input_dtype is None else float_type(input_dtype)
        with needing_extra("onnx"):
            export = self._onnx_exporter()
        files.write_atomically(path, self._versions.read(export, dtype))

    def to(self, device: str) -> Self:
        """A copy on "cpu", "cuda" or "cuda:1", which predicts and goes on learning there."""
        return type(self)(from_saved(self.__getstate__(), device_name(device)))

    def __repr__(self) -> str:
        return f"<Model: {self._versions.read(repr)}>"

    def __getstate__(self) -> dict[str, Any]:
        return self._versions.read(to_saved)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved["format"] > FORMAT:
            raise ValueError(f"this model was pickled in format {saved['format']}: upgrade backjit to open it")
        try:
            state = from_saved(saved, None)
        except DeviceError as error:
            warn(f"this model was on a GPU, and opens on the CPU: {error}")
            state = from_saved(saved, "cpu")
        self._versions = Versions(state)

    @staticmethod
    def _resumed(state: Any, X: Any, y: Any, options: TrainingOptions, comm: Communicator, progress: Progress) -> Any:
        [learner] = resuming.resume([state], X, y, [options], comm, progress)
        return learner

    @staticmethod
    def _importances(state: Any, *arguments: Any) -> Importances:
        return of_learner(state, *arguments)

    @staticmethod
    def _entries(state: Any) -> Any:
        from backjit.compiled.kernel import entries_of

        return entries_of(state)

    @staticmethod
    def _onnx_exporter() -> Callable[..., bytes]:
        from backjit.storage.onnx.export import export

        return export


@typeof_impl.register(Model)
@typeof_impl.register(Stream)
def _refuse_in_compiled_code(value: object, context: object) -> NoReturn:
    raise TypeError(
        "compiled code cannot use a model itself: pass model.kernel() as an argument, and call its forward(x, out)"
    )


def load(path: str | os.PathLike[str], *, device: str = "cpu", schedule: Callable[[int], float] | None = None) -> Model:
    """Open a file that `Model.save` wrote. No code in it is run, and one that is damaged raises `ValueError`.

    Args:
        device: Where the model is to compute, wherever it was trained.
        schedule: The function that was the optimiser's rate, if it was one. Only further learning needs it.
    """
    if schedule is not None and not callable(schedule):
        raise TypeError(f"schedule must be a function of the step's number, not {schedule!r:.80}")
    return face_of(models.read(path, device_name(device), schedule))


def face_of(state: Any) -> Model:
    """A model of the class that goes with this kind of state."""
    return _FACES.get(type(state), Model)(state)
