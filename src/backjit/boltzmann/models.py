"""What `train_rbm` and `train_dbn` return: thin faces over a machine's state, or over a stack's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from backjit.boltzmann.fine_tuning import fine_tune
from backjit.boltzmann.layerwise import as_validation, features_above, options_above
from backjit.distributed.ranks import communicating
from backjit.learning import inspection, online, resuming
from backjit.learning.boltzmann import generating, likelihood
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.stack import Stack, features
from backjit.learning.options import TrainingOptions, seed_for
from backjit.learning.progress import Progress, showing_progress
from backjit.model import Model, face_of
from backjit.utils.arguments import whole_number
from backjit.utils.communicator import SINGLE_PROCESS, Communicator

State = MachineLearner | Stack


class Generative(Model):
    """A model of the rows themselves, with no targets. Files, threads and devices are as for any `Model`."""

    def transform(self, X: Any, layer: int = -1) -> NDArray[Any]:
        """(rows, units): the probability that each hidden unit is on, by default in the top layer."""
        return self._versions.read(_transform, X, layer)

    def reconstruct(self, X: Any) -> NDArray[Any]:
        """The visible units' means, given the hidden probabilities of these rows. Nothing in it is random."""
        return self._versions.read(_reconstruct, X)

    def sample(self, n: int, *, steps: int = 1000, seed: int | None = 0) -> NDArray[Any]:
        """`n` independent rows from the model. A stack samples its top machine, and draws downwards from there.

        Args:
            steps: Of Gibbs sampling for each row. The first half anneal from independent units to the machine.
        """
        rows = whole_number("n", n, at_least=1)
        steps = whole_number("steps", steps, at_least=1)
        return self._versions.read(_sample, rows, steps, seed_for(seed, SINGLE_PROCESS))

    def fine_tune(self, X: Any, y: Any, *, task: str = "auto", **options: Any) -> Model:
        """An ordinary classifier or regressor, whose sigmoid layers start from this model, which stays as it is.

        Args:
            task: As `train_mlp` has it: "auto", "classification", "regression" or "multilabel".
            options: The keywords of `train`. `loss` is chosen by the task if it is left out, and the scaling is kept.
        """
        return self._versions.read(lambda state: fine_tune(state.learners, X, y, task, options))

    def update(self, X: Any, *, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn from these rows: one pass, in order, with the chains as they were left. Else as `Model.update`."""
        self._versions.change(_update, X, sample_weight)
        return self

    def resume(  # type: ignore[override]
        self,
        X: Any,
        epochs: int,
        *,
        sample_weight: Any = None,
        rows: Any = None,
        validation: Any = None,
        callback: Callable[["BoltzmannMachine"], object] | None = None,
        comm: Any = None,
        sync_every: int = 1,
        progress: bool | Literal["auto"] = "auto",
    ) -> Self:
        """More epochs, as `Model.resume` gives them. In a stack, each machine has them in turn, from the lowest."""
        options = TrainingOptions(
            epochs=epochs,
            sample_weight=sample_weight,
            rows=rows,
            validation=as_validation(validation),
            callback=callback,
            sync_every=sync_every,
            as_model=face_of,
        )
        with communicating(comm) as ranks, showing_progress(progress, ranks) as bar:
            self._versions.change(lambda _, state: _resume(state, X, options, ranks, bar), drafts=False)
        return self

    def summary(self) -> str:
        return self._versions.read(lambda state: "\n\n".join(map(inspection.summary, state.learners)))

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(f"{self!r} has no targets: use transform for its features, or fine_tune(X, y) for predictions")

    predict = predict_proba = decision_function = score = importances = gradients = jacobian = kernel = _refuse

    @staticmethod
    def _onnx_exporter() -> Callable[..., bytes]:
        from backjit.storage.onnx.export import export_features

        return export_features


class BoltzmannMachine(Generative):
    """A restricted Boltzmann machine. Its `weights` are [(W, hidden biases, visible biases)]."""

    _state_type = MachineLearner

    def free_energy(self, X: Any) -> NDArray[np.float64]:
        """One for each row. It is minus the log-likelihood, plus a constant of the machine, and is cheap."""
        return self._versions.read(likelihood.free_energy, X)

    def log_likelihood(self, X: Any) -> NDArray[np.float64]:
        """One for each row, in nats. For Gaussian units it is the log of a density in the units of X.

        It is exact if a binary layer has at most 20 units. Otherwise it is estimated by annealed importance sampling,
        and is too high if that misses a mode. The first call does that work, and later calls reuse it.
        """
        return self._versions.read(likelihood.log_likelihood, X)


class BeliefNet(Generative):
    """A deep belief net. Its `weights` have (W, hidden biases, visible biases) for each machine, from the lowest."""

    _state_type = Stack

    @property
    def machines(self) -> list[BoltzmannMachine]:
        """A copy of each, from the lowest."""
        return self._versions.read(lambda stack: [BoltzmannMachine(learner.copy()) for learner in stack.learners])

    @property
    def history(self) -> dict[str, list[Any]]:
        """That of the top machine. `machines` have their own."""
        return self.machines[-1].history


def _transform(state: State, X: Any, layer: int) -> NDArray[Any]:
    count = len(state.learners)
    if not -count <= whole_number("layer", layer) < count:
        raise ValueError(f"layer must be from {-count} to {count - 1} in a model of {count} layers, not {layer}")
    return features(state.learners[: layer % count + 1], X)


def _reconstruct(state: State, X: Any) -> NDArray[Any]:
    values = features(state.learners, X)
    for learner in reversed(state.learners):
        values = generating.visible_means(learner, values)
    return generating.in_raw_units(state.learners[0], values)


def _sample(state: State, rows: int, steps: int, seed: int) -> NDArray[Any]:
    *lower, top = state.learners
    values = generating.sample(top, rows, steps, seed)
    generator = np.random.default_rng(seed)
    for learner in reversed(lower):
        values = generating.draw_visible(learner, values, generator)
    return generating.in_raw_units(state.learners[0], values)


def _update(draft: State, before: State, X: Any, sample_weight: Any) -> State:
    for number, (ours, theirs) in enumerate(zip(draft.learners, before.learners, strict=True)):
        if number:
            X = features_above(draft.learners[number - 1], X, sample_weight)
        online.update(ours, theirs, X, None, sample_weight)
    return draft


def _resume(state: State, X: Any, options: TrainingOptions, comm: Communicator, progress: Progress) -> State:
    resumed: list[Any] = []
    for learner in state.learners:
        if resumed:
            X, options = options_above(resumed[-1], X, options)
        resumed += resuming.resume([learner], X, None, [options], comm, progress)
    return replace(state, learners=tuple(resumed)) if isinstance(state, Stack) else resumed[0]
