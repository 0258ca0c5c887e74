"""What a model remembers of its data and its training, besides its weights."""

from dataclasses import dataclass, field, replace
from typing import Any

from backjit.data.folds import Fold
from backjit.data.frames import Columns
from backjit.data.targets import TargetSpec
from backjit.data.weighting import Weighting
from backjit.scaling import Scaler

History = dict[str, list[Any]]


@dataclass(frozen=True)
class Batching:
    """How the rows are gone through. A `batch_size` of None is the full batch."""

    batch_size: int | None
    shuffle: bool
    seed: int

    def rows_in_batch(self, rows: int) -> int:
        return self.batch_size or rows

    def steps(self, rows: int) -> int:
        """In an epoch of these rows."""
        return -(-rows // self.rows_in_batch(rows))


@dataclass(frozen=True)
class Selection:
    """How the best epoch is picked. Epochs count from 0."""

    fold: Fold | None = None
    brings_rows: bool = False  # whether validation was given rows of its own
    metric: str | None = None  # "function" stands for a user's
    patience: int | None = None
    since: int = 0  # the first epoch that may be the best
    patient_from: int = 0  # the first epoch that uses up patience
    steps: int | None = None  # the engine's, when all this last held. It lapses once the engine learns more.
    shows_best: bool = True  # whether the engine holds the best epoch's state, or else the latest


@dataclass
class Metadata:
    spec: TargetSpec
    columns: Columns
    scaler: Scaler | None
    weighting: Weighting
    batching: Batching
    sparse: bool  # whether it was first trained on sparse rows
    history: History = field(default_factory=dict)
    converged: bool = False
    selection: Selection | None = None
    other_state: dict[str, Any] | None = None  # of the best and the latest epoch, the one that the engine does not hold
    made_no_change: bool = False  # whether the last epoch left a perceptron as it was
    origin: dict[str, str] | None = None  # fingerprints of a training that writes checkpoints

    @property
    def epochs(self) -> int:
        return len(next(iter(self.history.values()), ()))

    def copy(self) -> "Metadata":
        """Only the scaler and the history are ever changed in place."""
        return replace(self, scaler=self.scaler and self.scaler.copy(), history=copy_of(self.history))


def copy_of(history: History) -> History:
    return {name: list(values) for name, values in history.items()}
