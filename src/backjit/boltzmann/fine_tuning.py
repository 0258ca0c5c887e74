"""From a stack of machines to an ordinary network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import make_dataset
from backjit.data.folds import in_validation
from backjit.data.frames import column_names
from backjit.data.targets import TargetSpec
from backjit.distributed.ranks import communicating
from backjit.layers import Dense
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.stack import features
from backjit.learning.network_assembly import NetworkOptions, assemble_network
from backjit.learning.parallel import train_best
from backjit.learning.progress import showing_progress
from backjit.model import Model
from backjit.optimizers import Adam
from backjit.storage.checkpoints import checkpoint_file
from backjit.tables.tasks import as_targets, is_categorical, spec_for_task, task_of, usual_loss
from backjit.training.network import train
from backjit.utils.communicator import Communicator
from backjit.utils.keywords import refuse_unknown

FIXED = {"layers", "initial_weights", "scaling", "restarts", "truncate"}
LEAST_SPREAD = 0.01
"""For amounts that vary less, the default rate is cut in proportion, or one step would be larger than they are."""
HEAD_ROWS = 4096
"""A regressor's head starts as the ridge regression of at most this many rows."""


def fine_tune(learners: Sequence[MachineLearner], X: Any, y: Any, task: str, keywords: dict[str, Any]) -> Model:
    refuse_unknown("fine_tune", keywords, train, FIXED)
    first = learners[0]
    setup = first.setup
    keywords = {"dtype": setup.dtype, "device": setup.device, "threads": setup.threads, "loss": None, **keywords}
    keywords["checkpoint"] = checkpoint_file(keywords.get("checkpoint"))
    with (
        communicating(keywords.pop("comm", None)) as comm,
        showing_progress(keywords.pop("progress", "auto"), comm) as bar,
    ):
        options = NetworkOptions(layers=(), as_model=Model, **keywords)
        inputs = first.inputs.read_for_training(X)
        targets = as_targets(y)
        task = task_of(task, options.loss, options.classes, any(comm.gather(is_categorical(y))), targets.ndim)
        spec = spec_for_task(task, options.loss, options.classes, comm, targets)
        weights = [learner.weights()[0][:2] for learner in learners]
        scaler = first.metadata.scaler and first.metadata.scaler.settled_copy()
        if isinstance(options.validation, tuple | list):
            with in_validation():
                first.read(options.validation[0])
        head, spread = _head(learners, inputs, targets, spec, options, comm)
        options = replace(
            options,
            layers=[*(Dense(learner.network.units, "sigmoid") for learner in learners), Dense(spec.outputs)],
            loss=options.loss or usual_loss(spec.task, spec.outputs),
            classes=spec.classes if spec.task == "classification" else options.classes,
            initial_weights=[*weights, head],
            scaler=scaler,
            scaling=None if scaler is None else scaler.kind,
        )
        if "optimizer" not in keywords and spread < LEAST_SPREAD:
            share = spread / LEAST_SPREAD
            options = replace(options, optimizer=Adam(Adam().rate * share, eps=Adam().eps * share**2))  # type: ignore[operator]
        columns = first.metadata.columns or column_names(X)
        return Model(train_best(assemble_network(inputs, (), columns, targets, options, comm), options.threads, bar))


def _head(
    learners: Sequence[MachineLearner],
    inputs: Any,
    y: NDArray[Any],
    spec: TargetSpec,
    options: NetworkOptions,
    comm: Communicator,
) -> tuple[tuple[NDArray[Any], NDArray[Any]], float]:
    """Its starting weights, and the least deviation of the amounts that it regresses, or else 1.

    They are zeros, so that the first steps do not spoil the layers below. But raw amounts may lie too far from zero.
    """
    first = learners[0]
    units = learners[-1].network.units
    data = make_dataset(inputs, y, spec, np.dtype(np.float64), options.sample_weight, rows=options.rows)
    first.check_values(inputs, data.kept)
    if spec.task != "regression" or spec.link != "identity":
        return (np.zeros((units, spec.outputs)), np.zeros(spec.outputs)), 1.0
    rows = data.sample(max(1, HEAD_ROWS // comm.size))
    own = features(learners[1:], first.forward(first.inputs.for_engine(inputs), "values", rows))
    top = np.concatenate(comm.gather(own), dtype=np.float64)
    targets = np.concatenate(comm.gather(data.targets[rows]))
    centred = top - top.mean(axis=0)
    gram = centred.T @ centred
    ridge = 1e-2 * np.trace(gram) / units + 1e-6
    matrix = np.linalg.solve(gram + ridge * np.eye(units), centred.T @ (targets - targets.mean(axis=0)))
    return (matrix, targets.mean(axis=0) - top.mean(axis=0) @ matrix), float(targets.std(axis=0).min()) or 1.0
