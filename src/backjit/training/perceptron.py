"""`train_perceptron`, and the defaults that it works out from the data."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backjit.data.dataset import Dataset, of_rows, require_finite_rows
from backjit.data.frames import column_names
from backjit.data.inputs import as_inputs
from backjit.data.sparse import SparseRows
from backjit.data.targets import TargetSpec, classes_of, require_one_label
from backjit.distributed.ranks import communicating, require_agreement
from backjit.graph.engines import Setup
from backjit.graph.parameters import Weights
from backjit.graph.perceptron_rules import RULES, Perceptron
from backjit.learning.assembly import Blueprint, assemble
from backjit.learning.learner import Learner
from backjit.learning.metadata import Metadata
from backjit.learning.options import TrainingOptions
from backjit.learning.parallel import train_best
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.learning.prepared_data import check_weights
from backjit.learning.progress import showing_progress
from backjit.model import Model
from backjit.scaling import Scaler
from backjit.storage.checkpoints import checkpoint_file
from backjit.utils.arguments import one_of, real_number
from backjit.utils.communicator import Communicator
from backjit.utils.keywords import translates_keywords

WORK_BUDGET = 2e10
"""Without `epochs`, training ends after about this many multiplies, or as much in other work."""
ROW_WORK = 400
SPARSE_WORK = 48
"""What a row costs besides its multiplies; and what a non-zero costs for each 16 neurons."""
FEWEST_EPOCHS = 5
MOST_EPOCHS = {"auto": 50_000, "classic": 50_000, "averaged": 50_000, "pocket": 1000, "delta": 1000}
ROWS_FOR_RATE = 4096


@translates_keywords
def train_perceptron(
    X: Any,
    y: Any,
    *,
    rule: Literal["auto", "classic", "averaged", "pocket", "delta"] = "auto",
    learning_rate: float | None = None,
    epochs: int | None = None,
    margin: float = 0,
    multiclass: Literal["ovr", "joint"] = "ovr",
    init: Literal["zeros", "random"] = "zeros",
    l1: float = 0,
    l2: float = 0,
    scaling: Literal["standard", "robust"] | None = "standard",
    shuffle: bool = True,
    seed: int | None = 0,
    classes: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    validation: float | tuple[Any, ...] | None = None,
    patience: int | None = None,
    metric: str | Callable[[Model, Any, Any], float] | None = None,
    restarts: int = 1,
    initial_weights: Sequence[Sequence[Any]] | None = None,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
    device: str = "cpu",
    comm: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | Literal["auto"] = "auto",
    callback: Callable[[Model], object] | None = None,
) -> Model:
    """Train a neuron for each class, or one in all for two classes, where the larger label is 1.

    A neuron answers 1 where z = w·x + b ≥ 0, and learns by w ← w + rate·(y − ŷ)·x until no row is wrong.

    Args:
        X: (rows, columns) of real numbers, dense or sparse.
        y: A label for each row.
        rule: Which weights are returned. "classic": the last. "averaged": their mean over all the rows seen.
            "auto": the last if an epoch had no wrong row, else the mean. "pocket": those of the epoch with the best
            training accuracy. "delta" learns from every row, with y = ±1 and ŷ = z, and so approaches least squares.
        learning_rate: By default 1, or for the delta rule a rate that is stable on these rows.
        epochs: The most passes over the rows. By default, as many as fit a budget of a few seconds' work.
        margin: A neuron also learns from a right answer whose z is this close to zero.
        multiclass: "ovr" trains each class against the rest. "joint" moves the right class and its best rival, and
            so can also separate a class that lies between others.
        init: "zeros", or "random" between −1 and 1.
        l1, l2: After each row a weight's size becomes (1 − rate·l2)·size − rate·l1, and stops at zero.
        scaling: "standard", "robust" or None. Sparse rows are scaled, but never centred.
        comm: Each rank goes through its own rows, and the ranks average their weights after each epoch.

    The other keywords are those of `train`.
    """
    options = TrainingOptions(
        batch_size=1,
        epochs=epochs,
        shuffle=shuffle,
        seed=seed,
        classes=classes,
        sample_weight=sample_weight,
        class_weight=class_weight,
        validation=validation,
        patience=patience,
        metric=metric,
        scaling=scaling,
        restarts=restarts,
        initial_weights=initial_weights,
        dtype=dtype,
        threads=threads,
        device=device,
        callback=callback,
        checkpoint=checkpoint_file(checkpoint),
        as_model=Model,
    )
    with communicating(comm) as ranks, showing_progress(progress, ranks) as bar:
        blueprint = PerceptronBlueprint(rule, multiclass, init, learning_rate, margin, l1, l2)
        require_agreement(vars(options) | vars(blueprint), ranks)
        trainers = assemble(blueprint, as_inputs(X), column_names(X), y, options, ranks)
        return Model(train_best(trainers, threads, bar))


@dataclass
class PerceptronBlueprint(Blueprint):
    rule: str = "auto"
    multiclass: str = "ovr"
    init: str = "zeros"
    learning_rate: float | None = None
    margin: float = 0
    l1: float = 0
    l2: float = 0

    def __post_init__(self) -> None:
        one_of("rule", self.rule, RULES)
        one_of("multiclass", self.multiclass, ["ovr", "joint"])
        one_of("init", self.init, ["zeros", "random"])
        self.margin = real_number("margin", self.margin)
        self.l1 = real_number("l1", self.l1)
        self.l2 = real_number("l2", self.l2)
        if self.rule == "delta" and (self.margin or self.multiclass == "joint"):
            raise ValueError(
                "rule='delta' learns from every row and neuron, so it takes no margin and no multiclass='joint'"
            )

    def target_spec(self, y: NDArray[Any], classes: Any, comm: Communicator) -> TargetSpec:
        require_one_label(y)
        found = classes_of("y", y, comm) if classes is None else classes_of("classes", classes)
        return TargetSpec("classification", "identity", 1 if len(found) == 2 else len(found), found)

    def build(self, metadata: Metadata, setup: Setup, data: Dataset, epochs: int, comm: Communicator) -> Learner:
        rate = self.learning_rate
        if rate is None:
            rate = min(comm.gather(_stable_rate(data, metadata.scaler))) if self.rule == "delta" else 1.0
        perceptron = Perceptron(
            inputs=data.inputs.shape[1],
            neurons=data.spec.outputs,
            sparse=metadata.sparse,
            rule=self.rule,
            multiclass=self.multiclass,
            init=self.init,
            rate=real_number("learning_rate", rate, positive=True),
            margin=self.margin,
            l1=self.l1,
            l2=self.l2,
        )
        return PerceptronLearner(perceptron, metadata, setup)

    def starting_weights(self, learner: Learner, given: Any) -> Weights:
        """They act on raw inputs, where float32 might not do."""
        return check_weights(given, learner.traits.parameters, np.dtype(np.float64))

    def default_epochs(self, data: Dataset, comm: Communicator) -> int:
        """It follows from the data's shape, not from a clock, so that a seed always gives the same model."""
        X = data.inputs
        neurons = data.spec.outputs
        if isinstance(X, SparseRows):
            multiplies = SPARSE_WORK * len(X.values) / len(X) * -(-neurons // 16)
        else:
            multiplies = X.shape[1] * (neurons + 4)
        if self.l1 or self.l2:
            multiplies *= 8
        work = len(data) * (ROW_WORK + 40 * neurons + multiplies)
        passes = 3 if self.rule in ("pocket", "delta") else 1
        return min(comm.gather(int(np.clip(WORK_BUDGET / (passes * work), FEWEST_EPOCHS, MOST_EPOCHS[self.rule]))))


def _stable_rate(data: Dataset, scaler: Scaler | None) -> float:
    """A step shrinks its row's error if rate·|x|² < 2. A usual row's is far smaller, to end near the optimum."""
    X = data.inputs
    rows = data.sample(min(ROWS_FOR_RATE, max(16, 2**22 // data.inputs.shape[1])))
    factors = np.ones(X.shape[1]) if scaler is None else scaler.factors
    if isinstance(X, SparseRows):
        rows = data.sample(ROWS_FOR_RATE)
        sizes = X.narrowed(np.dtype(np.float64), factors).take(rows).to_scipy().power(2).sum(axis=1)
    else:
        require_finite_rows(X, np.dtype(np.float64), rows)
        sizes = (((cast(Any, X)[rows] - (0 if scaler is None else scaler.centres)) * factors) ** 2).sum(axis=1)
        if scaler is not None and not scaler.is_settled:  # a stream's rows will come to this size
            sizes = np.maximum(sizes, X.shape[1])
    sizes = (sizes + 1) * (1 if data.row_weights is None else of_rows(data.row_weights, rows))
    return float(min(0.02 / sizes.mean(), 0.5 / sizes.max()))
