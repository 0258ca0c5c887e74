"""A file that training rewrites as it goes, and that the same call goes on from after it was killed."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import CHUNK
from backjit.data.dataset import Dataset
from backjit.data.sparse import SparseRows
from backjit.learners.base import Learner
from backjit.model import Model, load
from backjit.randomness import GOLDEN, scramble
from backjit.teams import Team


@dataclass(frozen=True)
class Checkpoint:
    """`whole` makes the model that is saved from the one that trains. That is the saved one's first net."""

    path: str
    whole: Callable[[Model], Model] = lambda model: model

    def find(self, team: Team) -> Model | None:
        """Only rank 0 need see the file."""
        if not team.rank and not os.path.isdir(folder := os.path.dirname(os.path.realpath(self.path))):
            raise FileNotFoundError(f"checkpoint is in the folder {folder}, which does not exist")
        return team.gather(load(self.path) if not team.rank and os.path.exists(self.path) else None)[0]

    def take_up(self, learner: Learner, data: Dataset, held_out: Dataset | None, epochs: int, team: Team) -> None:
        """If the file is there, the learner goes on from it. One from another training is neither used nor lost."""
        learner.memory.origin = origin = _origin_of(learner, data, held_out, team)
        if (found := self.find(team)) is None:
            return
        other = found._learner
        if differing := [name for name in origin if origin[name] != (other.memory.origin or {}).get(name)]:
            raise ValueError(
                f"checkpoint {self.path} is from a training with other {' and '.join(differing)}: "
                "repeat that call, with its seed, or name another path"
            )
        if other.memory.epochs > epochs:
            raise ValueError(f"checkpoint {self.path} has {other.memory.epochs} epochs already, but epochs={epochs}")
        learner.adopt(other)


def checkpoint_of(value: Any, number: int = 0) -> Checkpoint | None:
    """Where one call trains several nets, those after the first add their number to the path."""
    if value is None or isinstance(value, Checkpoint):
        return value
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path, not {value!r:.80}")
    return Checkpoint(os.fspath(value) + (f".{number}" if number else ""))


def _origin_of(learner: Learner, data: Dataset, held_out: Dataset | None, team: Team) -> dict[str, str]:
    """What tells one training from another, however its rows are spread over ranks."""
    memory, judging = learner.memory, learner.memory.judging
    parts = memory.course, learner.dtype, memory.scaler and memory.scaler.kind, judging
    weights = [f"{weight:.3g}" for weight in (memory.weighting.mean, *memory.weighting.by_class.values())]
    # Where ranks draw a fold, its rows and so the weights' scale follow the spread.
    folded = held_out is not None and judging is not None and judging.fold is not None
    classes = None if memory.meaning.classes is None else memory.meaning.classes.tolist()
    settings = repr((learner.settings, parts, classes, len(weights) if folded else weights))
    rows = team.total(_sum_of_rows(data) + (_sum_of_rows(held_out) if held_out and folded else 0)) % 2**64
    return {"settings": hashlib.sha256(settings.encode(errors="replace")).hexdigest()[:16], "data": f"{rows:016x}"}


def _sum_of_rows(data: Dataset) -> int:
    total, X = 0, data.inputs
    step = CHUNK if isinstance(X, SparseRows) else max(1, CHUNK // X.shape[1])
    for start in range(0, len(data), step):
        rows = data.rows_at(np.arange(start, min(len(data), start + step)))
        if isinstance(X, SparseRows):
            part = X.take(rows)
            running = np.append(np.uint64(0), _mixed(part.values, part.columns).cumsum(dtype=np.uint64))
            keys = np.diff(running[part.row_starts])
        else:
            keys = _mixed(X[rows], np.arange(X.shape[1])).sum(axis=1, dtype=np.uint64)
        targets = data.targets[rows].reshape(len(rows), -1)
        keys += _mixed(targets, ~np.arange(targets.shape[1])).sum(axis=1, dtype=np.uint64)
        total += int(scramble(keys).sum(dtype=np.uint64))  # type: ignore[arg-type]
    return total


def _mixed(values: NDArray[Any], places: NDArray[Any]) -> Any:
    return scramble(values.astype(np.float64).view(np.uint64) + GOLDEN * places.astype(np.uint64))  # type: ignore[arg-type]
