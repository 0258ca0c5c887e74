"""A file that training rewrites as it goes, and that the same call goes on from after it was killed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from backjit.fingerprints import fingerprint, sum_of_rows
from backjit.learners.base import Learner
from backjit.model import Model, load
from backjit.teams import Team
from backjit.training.fitting import Material


@dataclass(frozen=True)
class Checkpoint:
    """`whole` makes the model that is saved from the one that trains. That is the saved one's first net."""

    path: str
    whole: Callable[[Model], Model] = lambda model: model
    data: str = ""  # a fingerprint of the rows and their weights

    def find(self, team: Team) -> Model | None:
        """Only rank 0 need see the file."""
        if not team.rank and not os.path.isdir(folder := os.path.dirname(os.path.realpath(self.path))):
            raise FileNotFoundError(f"checkpoint is in the folder {folder}, which does not exist")
        return team.gather(load(self.path) if not team.rank and os.path.exists(self.path) else None)[0]

    def take_up(self, learner: Learner, epochs: int, team: Team) -> None:
        """If the file is there, the learner goes on from it. One from another training is neither used nor lost."""
        learner.memory.origin = origin = {"settings": learner.fingerprint(), "data": self.data}
        if (found := self.find(team)) is None:
            return
        other = found._learner
        origin = origin | {"steps": str(other.engine.steps)}  # they differ if it has learned more since
        if differing := [name for name in origin if origin[name] != (other.memory.origin or {}).get(name)]:
            raise ValueError(
                f"checkpoint {self.path} is from a training with other {' and '.join(differing)}: "
                "repeat that call, with its seed, or name another path"
            )
        if other.memory.epochs > epochs:
            raise ValueError(f"checkpoint {self.path} has {other.memory.epochs} epochs already, but epochs={epochs}")
        learner.adopt(other)

    def write(self, model: Model) -> None:
        memory = model._learner.memory
        memory.origin = (memory.origin or {}) | {"steps": str(model._learner.engine.steps)}
        self.whole(model).save(self.path)


def checkpoint_of(value: Any, number: int = 0) -> Checkpoint | None:
    """Where one call trains several nets, those after the first add their number to the path."""
    if value is None or isinstance(value, Checkpoint):
        return value
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path, not {value!r:.80}")
    return Checkpoint(os.fspath(value) + (f".{number}" if number else ""))


def checkpoints_for(value: Any, count: int, material: Material, team: Team) -> list[Checkpoint | None]:
    """One for each restart."""
    if value is None:
        return [None] * count
    data = fingerprint([*(team.total(sum_of_rows(rows)) % 2**64 for rows in material.given), material.class_weight])
    return [(own := checkpoint_of(value, number)) and replace(own, data=data) for number in range(count)]
