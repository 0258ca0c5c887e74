"""`train_mlp`: a table in, a good model out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from backjit.arguments import float_type, one_of, real_number, whole_number
from backjit.custom import CustomActivation
from backjit.data.arrays import as_array
from backjit.data.folds import Fold, fold_of
from backjit.data.targets import Meaning, classes_of, find_meaning
from backjit.errors import DivergenceError
from backjit.layers import Dense, Dropout, Layer
from backjit.losses import LossChoice, loss_of
from backjit.model import Model
from backjit.optimizers import LBFGS
from backjit.scaling import SCALINGS
from backjit.tables.ensemble import Ensemble
from backjit.tables.features import Features, numbers_of
from backjit.tables.intake import Intake, find_features, take_in
from backjit.tables.tasks import TASKS, find_task, is_categorical
from backjit.teams import ALONE, Team
from backjit.training import recipe
from backjit.training.fitting import make_course
from backjit.training.many import train_many

NOT_FOR_TABLES = {"layers", "rows", "initial_weights", "restarts"}


def train_mlp(
    X: Any,
    y: Any,
    *,
    task: Literal["auto", "classification", "regression", "multilabel"] = "auto",
    hidden: int | Sequence[int] | None = None,
    activation: str | CustomActivation | None = None,
    dropout: float | None = None,
    ensemble: int | None = None,
    bins: int | None = None,
    scaling: Literal["robust", "standard"] | None = "robust",
    loss: LossChoice | None = None,
    classes: Any = None,
    sample_weight: Any = None,
    seed: int | None = 0,
    callback: Callable[[Model], object] | None = None,
    **options: Any,
) -> Ensemble:
    """Train a few networks on a table, each validated on a fold of its own, and average them.

    Whatever is left as None follows from the shape of the data. `summary()` shows what was chosen.

    Args:
        X: An array, a sparse matrix, or a pandas or Polars frame of numbers, booleans, text, categories and dates.
            Any value may be missing.
        y: Labels; or a column of 0 and 1 for each label; or numbers, in one column or several.
        task: "auto" decides only where `y` is clear, and otherwise raises an error that asks for this.
        hidden: The widths of the hidden layers.
        activation: That of the hidden layers.
        dropout: The rate after each hidden layer.
        ensemble: The number of networks.
        bins: Each number is also cut into this many ramps between its quantiles. 0 gives none.
        scaling: "robust" goes by the median and the quartiles, and softly clips at 3. "standard" goes by the mean and
            the deviation. Sparse rows are never scaled.
        loss: By default a cross-entropy, or "squared" to regress.
        callback: Called after each epoch of each net, with a model of that net alone. A true result stops that net.
        options: Other keywords of `train`, such as `epochs`, `batch_size`, `optimizer`, `validation`, `patience`,
            `metric`, `class_weight`, `l2`, `dtype`, `threads`, `device` and `progress`.
    """
    if barred := NOT_FOR_TABLES & options.keys():
        raise TypeError(f"train_mlp takes no {barred.pop()}: call train to spell out a network and its start")
    team = ALONE
    seed, scaling = make_course(1, True, seed).seed, scaling and one_of("scaling", scaling, SCALINGS)  # type: ignore[assignment]
    categorical, y = is_categorical(y), as_array("y", y.toarray() if hasattr(y, "toarray") else y)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    find = partial(_find_meaning, _task_of(task, loss, classes, categorical, y.ndim), loss, classes, team)
    intake = take_in(X, y, find, sample_weight, team)

    meaning, rows, numbers = intake.data.meaning, team.total(len(intake.y)), numbers_of(intake.rows).shape[1]
    bins = recipe.bins_for(rows, numbers) if bins is None else whole_number("bins", bins, at_least=0)
    features = find_features(intake, scaling, min(bins, rows), recipe.sample_size(numbers), team)
    chosen = recipe.recipe_for(rows, meaning.task == "regression", sparse=features.schema is None)._asdict()
    chosen["dropout"] *= not isinstance(options.get("optimizer"), LBFGS)
    given = {"hidden": hidden, "activation": activation, "dropout": dropout, "ensemble": ensemble}
    options = chosen | {name: value for name, value in given.items() if value is not None} | options
    layers = _layers(options.pop("hidden"), options.pop("activation"), options.pop("dropout"), meaning.outputs)
    dtype = float_type(options.get("dtype", "float32"))
    runs = _runs(options, features, intake, seed, team)
    members = train_many(
        layers,
        features.encode(intake.rows, dtype),
        features.targets(intake.rows, intake.y),
        runs,
        loss=loss or usual_loss(meaning.task, meaning.outputs),
        classes=meaning.classes,
        sample_weight=intake.data.row_weights,
        callback=(lambda member: callback(Ensemble(features, [member]))) if callable(callback) else callback,
        **options,
    )
    for member in members:
        if isinstance(member, DivergenceError):
            raise member
    return Ensemble(features, [member for member in members if isinstance(member, Model)])


def _task_of(task: str, loss: LossChoice | None, classes: Any, categorical: bool, dimensions: int) -> str:
    """What is known before the values of `y` are seen."""
    if one_of("task", task, TASKS) != "auto":
        return task
    link = None if loss is None else loss_of(loss).link
    if link in ("identity", "exp") and classes is None:
        return "regression"
    if link == "softmax" or (dimensions == 1 and (link or categorical or classes is not None)):
        return "classification"
    return "auto" if link is None else "multilabel"


def _find_meaning(task: str, loss: LossChoice | None, classes: Any, team: Team, y: NDArray[Any]) -> Meaning:
    task, outputs = find_task(y, team) if task == "auto" else task, y.shape[1] if y.ndim == 2 else 1
    if task == "multilabel" and y.ndim == 1:
        raise ValueError(f"task='multilabel' needs a column of 0 and 1 for each label, but the shape of y is {y.shape}")
    link = loss and loss_of(loss).link
    if task == "regression" and (classes is not None or link not in (None, "identity", "exp")):
        raise ValueError(f"task='regression' does not go with loss={loss!r} and classes={classes!r:.80}")
    if task == "classification" and y.ndim == 1:
        classes = classes_of("y", y, team) if classes is None else classes_of("classes", classes)
        outputs = 1 if len(classes) == 2 and loss != "cross_entropy" else len(classes)
    meaning = find_meaning(y, loss_of(loss or usual_loss(task, outputs)).link, outputs, classes)
    if meaning.task != task:
        raise ValueError(f"task={task!r} does not go with loss={loss!r}")
    return meaning


def usual_loss(task: str, outputs: int) -> str:
    if task == "regression":
        return "squared"
    return "cross_entropy" if task == "classification" and outputs > 1 else "binary_cross_entropy"


def _layers(hidden: Any, activation: Any, dropout: Any, outputs: int) -> list[Layer]:
    dropping: list[Layer] = [Dropout(round(dropout, 6))] if real_number("dropout", dropout, below=1) else []
    widths = [whole_number("hidden", width, at_least=1) for width in (hidden if np.iterable(hidden) else [hidden])]
    return [*(layer for width in widths for layer in (Dense(width, activation), *dropping)), Dense(outputs)]


def _runs(options: dict[str, Any], features: Features, intake: Intake, seed: int, team: Team) -> list[dict[str, Any]]:
    """Each net's own keywords. `options` is left with those that they share."""
    count, validation = whole_number("ensemble", options.pop("ensemble"), at_least=1), options.pop("validation")
    seeds = np.random.SeedSequence([seed, 3]).generate_state(count).tolist()
    if validation is not None and intake.data.labelled:
        sizes = team.total(np.bincount(intake.data.targets, minlength=intake.data.meaning.outputs + 1))
        options.setdefault("metric", "accuracy" if sizes.max() < recipe.LOPSIDED * sizes.sum() else "loss")
    if fold := fold_of(validation, seed):
        return [{"seed": own, "validation": Fold(fold.share, seed, number)} for number, own in enumerate(seeds)]
    if validation is not None:
        rows, dtype = features.read(validation[0]), float_type(options.get("dtype", "float32"))
        options["validation"] = features.encode(rows, dtype), features.targets(rows, validation[1]), *validation[2:]
    return [{"seed": own} for own in seeds]
