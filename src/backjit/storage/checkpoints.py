"""The file behind `checkpoint=`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from backjit.learning.learner import Learner
from backjit.storage import models
from backjit.storage.kinds import from_saved, to_saved
from backjit.utils.communicator import Communicator


@dataclass(frozen=True)
class CheckpointFile:
    """An ordinary model's file, whose first learner is the one in training."""

    path: str
    whole: Callable[[Learner], object] | None = None
    """Makes the state that is saved, where that is more than the learner."""

    def numbered(self, number: int) -> "CheckpointFile":
        return replace(self, path=f"{self.path}.{number}") if number else self

    def read_state(self, comm: Communicator) -> Any:
        """Only rank 0 need see the file."""
        state = None
        if not comm.rank:
            folder = os.path.dirname(os.path.realpath(self.path))
            if not os.path.isdir(folder):
                raise FileNotFoundError(f"checkpoint is in the folder {folder}, which does not exist")
            if os.path.exists(self.path):
                state = models.read(self.path)
        saved = comm.gather(state and to_saved(state))[0] if comm.size > 1 else None
        return state if saved is None else from_saved(saved, "cpu")

    def read(self, comm: Communicator) -> Learner | None:
        state = self.read_state(comm)
        return None if state is None else state.learners[0]

    def write(self, learner: Learner) -> None:
        models.write(to_saved(self.whole(learner) if self.whole else learner), self.path)


def checkpoint_file(value: object) -> CheckpointFile | None:
    if value is None or isinstance(value, CheckpointFile):
        return value
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path, not {value!r:.80}")
    return CheckpointFile(os.fspath(value))
