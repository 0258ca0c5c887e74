"""`train_perceptron`, and the defaults that it works out from the data."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backjit.arguments import one_of, real_number, whole_number
from backjit.data.dataset import Dataset, of_rows, require_finite_rows
from backjit.data.inputs import as_inputs, column_names
from backjit.data.sparse import SparseRows
from backjit.data.targets import Meaning, classes_of, require_one_label
from backjit.errors import DivergenceError
from backjit.learners.perceptron import PerceptronLearner
from backjit.model import Model
from backjit.rules import RULES, Perceptron
from backjit.scaling import SETTLED_ROWS, Scaler
from backjit.teams import ALONE, Team, teamwork
from backjit.training.checkpoints import checkpoints_for
from backjit.training.epochs import Training
from backjit.training.fitting import check_weights, gather_material, make_course, make_setup, require_agreement
from backjit.training.progress import showing_progress
from backjit.training.together import best_of, run_together

WORK_BUDGET = 2e10
"""Without `epochs`, training ends after about this many multiplies, or as much in other work."""
ROW_WORK = 400
SPARSE_WORK = 48
"""What a row costs besides its multiplies; and what a non-zero costs for each 16 neurons."""
FEWEST_EPOCHS = 5
MOST_EPOCHS = {"auto": 50_000, "classic": 50_000, "averaged": 50_000, "pocket": 1000, "delta": 1000}
ROWS_FOR_RATE = 4096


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
    options = dict(locals())
    with teamwork(comm) as team, showing_progress(progress, team) as bar:
        require_agreement(options, team)
        one_of("rule", rule, RULES)
        one_of("multiclass", multiclass, ["ovr", "joint"])
        one_of("init", init, ["zeros", "random"])
        margin = real_number("margin", margin)
        l1 = real_number("l1", l1)
        l2 = real_number("l2", l2)
        if rule == "delta" and (margin or multiclass == "joint"):
            raise ValueError(
                "rule='delta' learns from every row and neuron, so it takes no margin and no multiclass='joint'"
            )
        restarts = whole_number("restarts", restarts, at_least=1)
        setup = make_setup(device, dtype, threads, team=team)
        course = make_course(1, shuffle, seed, team)
        material = gather_material(
            as_inputs(X),
            column_names(X),
            y,
            partial(perceptron_meaning, classes=classes, team=team),
            course,
            setup.dtype,
            sample_weight=sample_weight,
            class_weight=class_weight,
            validation=validation,
            scaling=scaling,
            team=team,
        )
        data = material.training
        memory = material.memory
        if learning_rate is None:
            learning_rate = min(team.gather(_stable_rate(data, memory.scaler))) if rule == "delta" else 1.0
        width = data.inputs.shape[1]
        neurons = data.meaning.outputs
        rate = real_number("learning_rate", learning_rate, positive=True)
        perceptron = Perceptron(width, neurons, memory.sparse, rule, multiclass, init, rate, margin, l1, l2)
        learners = [PerceptronLearner(perceptron, material.restarted(number), setup) for number in range(restarts)]
        data = learners[0].prepared(data)
        if epochs is None:
            epochs = min(team.gather(_epochs_in_budget(data, perceptron)))
        start = check_weights(initial_weights, [((width, neurons), (neurons,))], np.dtype(np.float64))
        epochs = whole_number("epochs", epochs, at_least=0)
        make = partial(Training, epochs=epochs, patience=patience, metric=metric, callback=callback, team=team)
        trainings = [
            make(learner, data, material.held_out, start, checkpoint=own)
            for learner, own in zip(learners, checkpoints_for(checkpoint, restarts, material, team), strict=True)
        ]
        if isinstance(model := best_of(trainings, run_together(trainings, threads, bar)), DivergenceError):
            raise model
        model._learner.conclude(data, team)
    return model


def perceptron_meaning(y: NDArray[Any], classes: Any, team: Team = ALONE) -> Meaning:
    require_one_label(y)
    found = classes_of("y", y, team) if classes is None else classes_of("classes", classes)
    return Meaning("classification", "identity", 1 if len(found) == 2 else len(found), found)


def _epochs_in_budget(data: Dataset, perceptron: Perceptron) -> int:
    """It follows from the data's shape, not from a clock, so that a seed always gives the same model."""
    X = data.inputs
    neurons = perceptron.neurons
    per_row = (
        SPARSE_WORK * len(X.values) / len(X) * -(-neurons // 16)
        if isinstance(X, SparseRows)
        else X.shape[1] * (neurons + 4)
    )
    work = len(data) * (ROW_WORK + 40 * neurons + per_row * (8 if perceptron.shrinks else 1))
    passes = 3 if perceptron.rule in ("pocket", "delta") else 1
    return int(np.clip(WORK_BUDGET / (passes * work), FEWEST_EPOCHS, MOST_EPOCHS[perceptron.rule]))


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
        sizes = (((X[rows] - (0 if scaler is None else scaler.centres)) * factors) ** 2).sum(axis=1)
        if scaler is not None and scaler.rows < SETTLED_ROWS:  # a stream's rows will come to this size
            sizes = np.maximum(sizes, X.shape[1])
    sizes = (sizes + 1) * (1 if data.row_weights is None else of_rows(data.row_weights, rows))
    return float(min(0.02 / sizes.mean(), 0.5 / sizes.max()))
