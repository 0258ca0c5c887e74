"""What a model remembers of its data and its training."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from backjit.data.folds import Fold
from backjit.data.inputs import Columns
from backjit.data.targets import Meaning
from backjit.data.weighting import Weighting
from backjit.scaling import Scaler


@dataclass(frozen=True)
class Course:
    """How the rows are gone through. A `batch_size` of None is the full batch."""

    batch_size: int | None
    shuffle: bool
    seed: int

    def steps(self, rows: int) -> int:
        """In an epoch of these rows."""
        return -(-rows // (self.batch_size or rows))


@dataclass(frozen=True)
class Judging:
    """How the best epoch is picked. Epochs count from 0."""

    fold: Fold | None = None
    brings_rows: bool = False  # whether validation was given rows of its own
    metric: str | None = None  # "function" stands for a user's
    patience: int | None = None
    since: int = 0  # the first epoch that may be the best
    patient_from: int = 0
    steps: int | None = None  # the engine's, when all this last held. It lapses once the engine learns more.
    shows_best: bool = True  # whether the engine holds the best epoch's state, or else the latest


@dataclass
class Memory:
    """What a model remembers, besides its weights."""

    meaning: Meaning
    columns: Columns
    scaler: Scaler | None
    weighting: Weighting
    course: Course
    sparse: bool  # whether it was first trained on sparse rows
    history: dict[str, list[Any]] = field(default_factory=dict)
    converged: bool = False
    judging: Judging | None = None
    spare: dict[str, Any] | None = None  # the `Learner.state` of whichever of those two the engine does not hold
    quiet: bool = False  # whether a perceptron's last epoch changed nothing
    origin: dict[str, str] | None = None  # of a training that writes checkpoints

    @property
    def epochs(self) -> int:
        return len(next(iter(self.history.values())))

    def to_plain(self, steps: int) -> dict[str, Any]:
        return asdict(self if self.judging and self.judging.steps == steps else replace(self, spare=None))

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Memory":
        fields = dict(plain)
        for name, kind in {"meaning": Meaning, "weighting": Weighting, "course": Course, "scaler": Scaler}.items():
            fields[name] = plain[name] and kind(**deepcopy(plain[name]))  # the arrays may be read-only maps
        if judging := plain["judging"]:
            fields["judging"] = Judging(**judging | {"fold": judging["fold"] and Fold(**judging["fold"])})
        return cls(**fields)
