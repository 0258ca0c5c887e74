"""`Model.resume`: more epochs, as if training had never stopped."""

from copy import copy
from typing import Any

from backjit.arguments import whole_number
from backjit.data.dataset import make_dataset
from backjit.data.sparse import SparseRows
from backjit.errors import DivergenceError
from backjit.learners.network import NetworkLearner
from backjit.model import Model
from backjit.notices import say_once
from backjit.optimizers import LBFGS
from backjit.scaling import SETTLED_ROWS
from backjit.teams import Team, teamwork
from backjit.training.epochs import Training
from backjit.training.fitting import held_out_rows, require_agreement
from backjit.training.lbfgs import LbfgsTraining
from backjit.training.progress import showing_progress
from backjit.training.together import run_together


def resume_all(models: list[Model], X: Any, y: Any, epochs: Any, options: dict[str, Any]) -> None:
    """Copies train, and take the models' places only if all goes well."""
    with teamwork(options.pop("comm", None)) as team, showing_progress(options.pop("progress", "auto"), team) as bar:
        require_agreement(options | {"epochs": epochs}, team)
        if team.size > 1:
            team.require_same(
                "their models",
                [
                    (model._learner.fingerprint(), model._learner.memory.scaler and model._learner.memory.scaler.rows)
                    for model in models
                ],
            )
        more = whole_number("epochs", epochs, at_least=0)
        trainings = [_resumption(copy(model), X, y, more, team, **options) for model in models]
        for outcome in run_together(trainings, models[0]._learner.setup.threads, bar):
            if isinstance(outcome, DivergenceError):
                raise outcome
        if not more:
            return
        for training in trainings:
            training.learner.conclude(training.data, team)
    for model, training in zip(models, trainings, strict=True):
        before = model._learner.memory
        after = training.learner.memory
        if not (before.quiet and after.quiet and after.epochs == before.epochs + 1):  # a longer run had stopped there
            model._learner = training.learner
            model._stream = None


def _resumption(
    model: Model,
    X: Any,
    y: Any,
    epochs: int,
    team: Team,
    *,
    sample_weight: Any = None,
    rows: Any = None,
    validation: Any = None,
    metric: Any = None,
    callback: Any = None,
    sync_every: int = 1,
) -> Training:
    learner = model._learner
    memory = model._learner.memory
    judging = model._learner.memory.judging
    data = make_dataset(learner.read(X), y, memory.meaning, learner.dtype, sample_weight, rows=rows)
    if isinstance(data.inputs, SparseRows) and not learner.keeps_sparse:
        raise TypeError("X is sparse, but this model was trained on dense rows: pass X.toarray()")
    if (validation is not None) != (judging is not None and judging.brings_rows):
        raise ValueError("resume takes validation if, and only if, training was given it as (X, y)")
    if (judging is not None and judging.metric == "function") != callable(metric) or isinstance(metric, str):
        raise ValueError("resume takes metric if, and only if, training was given a function for it")
    split = validation or (judging and judging.fold)
    data, held = held_out_rows(data, split, learner.dtype, learner.read, memory.scaler, team)
    data = memory.weighting.apply(data, learner.dtype)
    held = None if held is None else memory.weighting.centred_on(held, team).apply(held, learner.dtype)
    untrained = not memory.epochs and not learner.engine.steps
    if memory.scaler and untrained and memory.scaler.rows < min(SETTLED_ROWS, team.total(len(data))):
        memory.scaler.forget()  # it was started on a few rows, as a stream is
        memory.scaler.absorb(data, team)
    kind = Training
    if isinstance(learner, NetworkLearner):
        kind = LbfgsTraining if isinstance(learner.engine.descent.optimizer, LBFGS) else Training
        if (
            ((judging and judging.shows_best and memory.spare) or {}).get("steps", learner.engine.steps)
            >= learner.engine.descent.last_step
            > 0
        ):
            say_once("the schedule has brought the rate to 0, so resume learns nothing. Give it steps= or final=.")
    memory.converged = False
    return kind(
        learner,
        learner.prepared(data),
        held,
        None,
        epochs=epochs,
        patience=judging.patience if judging else None,
        metric=metric or (judging and judging.metric),
        callback=callback,
        team=team,
        sync_every=sync_every,
        resumes=True,
    )
