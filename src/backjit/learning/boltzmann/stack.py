"""A deep belief net's state: machines, each of which learns the hidden probabilities of the one below."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from backjit.data.targets import NO_TARGETS
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.metadata import Metadata


@dataclass(frozen=True)
class Stack:
    learners: tuple[MachineLearner, ...]

    spec = NO_TARGETS

    @property
    def metadata(self) -> Metadata:
        return self.learners[0].metadata

    def __repr__(self) -> str:
        first = self.learners[0].network
        units = [learner.network.units for learner in self.learners]
        return f"deep belief net of {first.inputs} {first.gibbs.visible} and {units} hidden units"

    def copy(self) -> Self:
        return type(self)(tuple(learner.copy() for learner in self.learners))

    def catch_up(self, newer: Self) -> None:
        for ours, theirs in zip(self.learners, newer.learners, strict=True):
            ours.catch_up(theirs)


def features(learners: Sequence[MachineLearner], X: Any) -> NDArray[Any]:
    """The hidden probabilities of the last of these machines."""
    for learner in learners:
        X = learner.forward(learner.read(X), "values")
    probabilities: NDArray[Any] = X
    return probabilities
