"""A file that training rewrites as it goes, and that the same call goes on from after it was killed."""

from collections.abc import Sequence
from typing import Any, Protocol

from backjit.data.dataset import Dataset
from backjit.learning.fingerprints import fingerprint, learner_fingerprint, sum_of_rows
from backjit.learning.learner import Learner
from backjit.utils.communicator import Communicator


class Checkpoint(Protocol):
    """`storage.checkpoints` has the file."""

    @property
    def path(self) -> str: ...

    def numbered(self, number: int) -> "Checkpoint":
        """The checkpoint of one of several models that one call trains."""

    def read(self, comm: Communicator) -> Learner | None:
        """None if nothing has been written yet."""

    def write(self, learner: Learner) -> None: ...


def data_fingerprint(datasets: Sequence[Dataset], class_weight: Any, comm: Communicator) -> str:
    return fingerprint([*(comm.total(sum_of_rows(data)) % 2**64 for data in datasets), class_weight])


def take_up(checkpoint: Checkpoint, learner: Learner, data: str, epochs: int, comm: Communicator) -> None:
    """If the file is there, the learner goes on from it. One from another training is neither used nor lost."""
    learner.metadata.origin = origin = {"settings": learner_fingerprint(learner), "data": data}
    saved = checkpoint.read(comm)
    if saved is None:
        return
    expected = origin | {"steps": str(saved.engine.steps)}  # the steps differ if it has learned more since
    found = saved.metadata.origin or {}
    if differing := [name for name in expected if expected[name] != found.get(name)]:
        raise ValueError(
            f"checkpoint {checkpoint.path} is from a training with other {' and '.join(differing)}: "
            "repeat that call, with its seed, or name another path"
        )
    if saved.metadata.epochs > epochs:
        raise ValueError(
            f"checkpoint {checkpoint.path} has {saved.metadata.epochs} epochs already, but epochs={epochs}"
        )
    learner.take_over(saved)


def note_steps(learner: Learner) -> None:
    """Mark a learner that writes checkpoints as one that has learned nothing since."""
    if learner.metadata.origin is not None:
        learner.metadata.origin = learner.metadata.origin | {"steps": str(learner.engine.steps)}
