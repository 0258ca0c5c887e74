"""`train_mlp`: a table in, a good model out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from backjit.custom import CustomActivation
from backjit.data.folds import Fold, fold_of
from backjit.data.targets import TargetSpec
from backjit.distributed.ranks import communicating, require_agreement
from backjit.errors import DivergenceError
from backjit.layers import Dense, Dropout, Layer
from backjit.learning.learner import Learner
from backjit.learning.options import seed_for
from backjit.learning.progress import Progress, showing_progress
from backjit.losses import LossChoice
from backjit.model import Model
from backjit.optimizers import LBFGS
from backjit.scaling import SCALINGS
from backjit.storage.checkpoints import checkpoint_file
from backjit.tables import recipe
from backjit.tables.calibration import calibrated
from backjit.tables.ensemble import Ensemble, for_member
from backjit.tables.features import Features
from backjit.tables.fitting import encode_for_training, find_features
from backjit.tables.intake import Intake, take_in
from backjit.tables.state import EnsembleState
from backjit.tables.tasks import as_targets, is_categorical, spec_for_task, task_of, usual_loss
from backjit.training.many import Run, Sweep, network_options, train_sweep
from backjit.utils.arguments import float_type, one_of, real_number, whole_number
from backjit.utils.communicator import Communicator

NOT_FOR_TABLES = {"layers", "rows", "initial_weights", "restarts", "executor"}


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
    learning_rate: float | None = None,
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
        X: An array, a sparse matrix, a list of dicts, or a pandas, Polars or Arrow table of numbers, booleans, text,
            categories and dates. Any value may be missing.
        y: Labels; or a column of 0 and 1 for each label; or numbers, in one column or several.
        task: "auto" decides only where `y` is clear, and otherwise raises an error that asks for this.
        hidden: The widths of the hidden layers.
        activation: That of the hidden layers.
        dropout: The rate after each hidden layer.
        ensemble: The number of networks.
        bins: Each number is also cut into this many ramps between its quantiles. 0 gives no ramps at all.
        learning_rate: The peak of the default optimiser's schedule.
        scaling: "robust" goes by the median and the quartiles, and softly clips at 3. "standard" goes by the mean and
            the deviation. Sparse rows are never scaled.
        loss: By default a cross-entropy, or "squared" to regress.
        callback: Called after each epoch of each net, with a model of that net alone, whose `member` is the net's
            number. If it returns True, that net stops.
        options: Other keywords of `train`, such as `epochs`, `batch_size`, `optimizer`, `validation`, `patience`,
            `metric`, `class_weight`, `l2`, `dtype`, `threads`, `device`, `comm`, `checkpoint` and `progress`.
    """
    given = {"hidden": hidden, "activation": activation, "dropout": dropout, "ensemble": ensemble, "bins": bins}
    given |= {"learning_rate": learning_rate}
    options |= {name: value for name, value in given.items() if value is not None}
    progress = options.pop("progress", "auto")
    with communicating(options.pop("comm", None)) as comm, showing_progress(progress, comm) as bar:
        fixed = {"task": task, "scaling": scaling, "loss": loss, "classes": classes, "seed": seed}
        require_agreement(options | fixed | {"sample_weight": sample_weight, "callback": callback}, comm)
        if barred := NOT_FOR_TABLES & options.keys():
            raise TypeError(f"train_mlp takes no {barred.pop()}: call train to spell out a network and its start")
        if scaling is not None:
            one_of("scaling", scaling, SCALINGS)
        categorical = is_categorical(y)
        y = as_targets(y)
        comm.require_same("the shape of a row of y", y.shape[1:])
        known = task_of(task, loss, classes, any(comm.gather(categorical)), y.ndim)
        intake = take_in(X, y, partial(spec_for_task, known, loss, classes, comm), sample_weight, comm)
        options |= {"loss": loss or usual_loss(intake.data.spec.task, intake.data.spec.outputs)}
        return _train(intake, scaling, seed_for(seed, comm), options | {"callback": callback}, comm, bar)


def _train(
    intake: Intake, scaling: str | None, seed: int, options: dict[str, Any], comm: Communicator, progress: Progress
) -> Ensemble:
    spec = intake.data.spec
    rows = comm.total(len(intake.y))
    bins = whole_number("bins", options.pop("bins"), at_least=0) if "bins" in options else None
    features = find_features(intake, scaling, bins, options["loss"] != "squared", comm)
    if not features.width:
        raise ValueError("X has nothing to learn from: in each column all values are missing, or none comes twice")
    checkpoint = checkpoint_file(options.pop("checkpoint", None))
    saved = checkpoint and checkpoint.read_state(comm)
    if isinstance(saved, EnsembleState) and saved.features.is_like(features):
        features = replace(saved.features, temperature=None)  # their statistics follow how the rows were spread
    dtype = float_type(options.get("dtype", "float32"))
    encoded = encode_for_training(intake, features, dtype, comm)
    options = _with_recipe(options, features, spec, rows)
    layers = _layers(options.pop("hidden"), options.pop("activation"), options.pop("dropout"), spec.outputs)
    runs = _runs(options, features, intake, seed, comm)
    if checkpoint and isinstance(saved, EnsembleState) and len(saved.learners) > len(runs):
        raise ValueError(f"checkpoint {checkpoint.path} holds {len(saved.learners)} nets, but ensemble={len(runs)}")
    if checkpoint:
        checkpoint = replace(checkpoint, whole=lambda learner: EnsembleState(features, (learner,)))

    threads = options.pop("threads", None)
    options |= {"layers": layers, "classes": spec.classes, "sample_weight": intake.data.row_weights}
    targets = features.targets(intake.rows, intake.y)
    members = []
    for number, run in enumerate(runs):
        own = network_options(options | run | {"checkpoint": checkpoint and checkpoint.numbered(number)})
        members.append(Run(targets, for_member(own, features, number)))
    sweep = Sweep(encoded, members, None if threads is None else whole_number("threads", threads, at_least=1), False)
    learners: list[Learner] = []
    for outcome in train_sweep(sweep, range(len(runs)), comm, progress):
        if isinstance(outcome, DivergenceError):
            raise outcome
        learners.append(outcome)
    model = Ensemble(calibrated(EnsembleState(features, tuple(learners)), encoded, targets, own, comm))
    if checkpoint and not comm.rank:
        model.save(checkpoint.path)
    return model


def _with_recipe(options: dict[str, Any], features: Features, spec: TargetSpec, rows: int) -> dict[str, Any]:
    """With the keywords that the user left out."""
    options = dict(options)
    rate = options.pop("learning_rate", None)
    if rate is not None and "optimizer" in options:
        raise TypeError("learning_rate is for the default optimizer: give your own optimizer its rate")
    is_stream = whole_number("epochs", options.get("epochs", 1), at_least=0) == 0
    cost = None if features.encoder is None else features.encoder.cost
    chosen = recipe.recipe_for(rows, cost, spec.outputs, spec.task == "regression")._asdict()
    chosen["optimizer"] = recipe.optimizer_for(rate, is_stream)
    if isinstance(options.get("optimizer"), LBFGS):
        chosen["dropout"] = 0
    return chosen | options


def _layers(hidden: Any, activation: Any, dropout: Any, outputs: int) -> list[Layer]:
    dropping: list[Layer] = [Dropout(round(dropout, 6))] if real_number("dropout", dropout, below=1) else []
    widths = [whole_number("hidden", width, at_least=1) for width in (hidden if np.iterable(hidden) else [hidden])]
    return [*(layer for width in widths for layer in (Dense(width, activation), *dropping)), Dense(outputs)]


def _runs(
    options: dict[str, Any], features: Features, intake: Intake, seed: int, comm: Communicator
) -> list[dict[str, Any]]:
    """Each net's own keywords. `options` is left with those that they share."""
    count = whole_number("ensemble", options.pop("ensemble"), at_least=1)
    validation = options.pop("validation")
    seeds = np.random.SeedSequence([seed, 3]).generate_state(count).tolist()
    if validation is not None and intake.data.labelled:
        sizes = comm.total(np.bincount(intake.data.targets, minlength=intake.data.spec.outputs + 1))
        options.setdefault("metric", "accuracy" if sizes.max() < recipe.LOPSIDED * sizes.sum() else "loss")
    if fold := fold_of(validation, seed):
        return [{"seed": own, "validation": Fold(fold.share, seed, number)} for number, own in enumerate(seeds)]
    if validation is not None:
        options["validation"] = features.encode_pair(float_type(options.get("dtype", "float32")), *validation)
    return [{"seed": own} for own in seeds]
