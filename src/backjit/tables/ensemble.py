"""What `train_mlp` returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.chunks import NO_CHUNKS
from backjit.data.frames import Columns
from backjit.graph.parameters import Weights
from backjit.learning import resuming
from backjit.learning.importances import Importances
from backjit.learning.learner import Learner
from backjit.learning.options import TrainingOptions
from backjit.learning.progress import Progress
from backjit.model import Model
from backjit.storage.kinds import KINDS, Kind
from backjit.tables import saving
from backjit.tables.calibration import calibrated
from backjit.tables.features import Features
from backjit.tables.fitting import encode_for_training
from backjit.tables.growth import grow
from backjit.tables.importances import of_ensemble
from backjit.tables.intake import take_in
from backjit.tables.state import EnsembleState
from backjit.tables.tasks import as_targets
from backjit.utils.communicator import Communicator

KINDS[EnsembleState] = Kind("members", saving.write, saving.read, saving.check)


class Ensemble(Model):
    """Networks that read the same features of a table. Its scores are the mean of theirs, calibrated.

    Its `weights` are those of each net in turn, and act on the encoded features.
    """

    _state_type = EnsembleState

    @property
    def members(self) -> list["Ensemble"]:
        """A copy of each net, as a model of its own that takes raw rows."""
        state = self._versions.read(EnsembleState.copy)
        return [_alone(state.features, net, number) for number, net in enumerate(state.learners)]

    @property
    def member(self) -> int | None:
        """Which net of its ensemble this is, from 0, if it is one that a callback was given or one of `members`.

        Files and pickles do not keep it.
        """
        member: int | None = self._versions.read(lambda state: state.member)
        return member

    @property
    def columns(self) -> Columns:
        features: Features = self._versions.read(lambda state: state.features)
        return features.names

    @property
    def history(self) -> dict[str, list[Any]]:
        """The mean over the nets that were still training in each epoch."""
        return self._versions.read(EnsembleState.history)

    def transform(self, X: Any, layer: int = -2) -> NDArray[Any]:
        """The outputs of each net's `layers[layer]`, side by side."""
        return self._versions.read(EnsembleState.transform, X, layer)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._versions.read(EnsembleState.score, X, y, sample_weight)

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[float, Weights]:
        """The sum of the nets' losses, and its gradient."""
        return self._versions.read(EnsembleState.gradients, X, y, sample_weight)

    def jacobian(self, X: Any) -> NDArray[np.float64]:
        """As for any model. A column of categories, text or dates has NaN, and a missing number has 0."""
        from backjit.tables.entries import jacobian

        return self._versions.read(jacobian, X)

    def summary(self) -> str:
        return self._versions.read(EnsembleState.summary)

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Each net learns from these rows. Values and categories that are new get features of their own."""
        self._versions.change(EnsembleState.update, X, y, sample_weight)
        return self

    def __repr__(self) -> str:
        return f"<Ensemble of {self._versions.read(repr)}>"

    @staticmethod
    def _resumed(state: Any, X: Any, y: Any, options: TrainingOptions, comm: Communicator, progress: Progress) -> Any:
        if options.chunks is not None:
            raise TypeError(NO_CHUNKS)
        y = as_targets(y)
        first = state.learners[0]
        is_untrained = state.is_stream and not first.engine.steps
        growth = grow(state.features, X, y, options.sample_weight, is_untrained, remembers=False, comm=comm)
        features = growth.features
        intake = take_in(X, y, state.spec, options.sample_weight, comm, features)
        validation = options.validation
        if isinstance(validation, tuple | list):
            validation = features.encode_pair(state.dtype, *validation)
        options = replace(options, sample_weight=intake.data.row_weights, validation=validation)
        encoded = encode_for_training(intake, features, state.dtype, comm)
        targets = features.targets(intake.rows, intake.y)
        each = [for_member(options, features, number) for number in range(len(state.learners))]
        learners = resuming.resume(state.grown(growth), encoded, targets, each, comm, progress)
        resumed = replace(state, features=features, learners=tuple(learners))
        return resumed if features.temperature is None else calibrated(resumed, encoded, targets, options, comm)

    @staticmethod
    def _importances(state: Any, *arguments: Any) -> Importances:
        return of_ensemble(state, *arguments)

    @staticmethod
    def _entries(state: Any) -> Any:
        from backjit.tables.entries import EnsembleEntries

        return EnsembleEntries(state)

    @staticmethod
    def _onnx_exporter() -> Callable[..., bytes]:
        from backjit.tables.onnx import export

        return export


def for_member[Options: TrainingOptions](options: Options, features: Features, number: int) -> Options:
    """A callback sees a net as a model that takes raw rows. A metric is given encoded ones, and a model for those."""
    callback = options.callback
    metric = options.metric
    return replace(
        options,
        as_model=lambda learner: learner,
        callback=(lambda learner: callback(_alone(features, learner, number))) if callable(callback) else callback,
        metric=(lambda learner, X, y: metric(Model(learner), X, y)) if callable(metric) else metric,
    )


def _alone(features: Features, learner: Learner, number: int) -> Ensemble:
    return Ensemble(EnsembleState(features, (learner,), number))
