"""More epochs for a trained model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from backjit.data.chunks import NO_CHUNKS
from backjit.distributed.ranks import require_agreement
from backjit.errors import DivergenceError
from backjit.learning.assembly import make_trainer
from backjit.learning.chunks.survey import prepare_chunks
from backjit.learning.fingerprints import learner_fingerprint
from backjit.learning.learner import Learner
from backjit.learning.metadata import Selection
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.options import TrainingOptions
from backjit.learning.parallel import run_together
from backjit.learning.prepared_data import prepare_data
from backjit.learning.progress import Progress
from backjit.learning.trainer import Trainer
from backjit.utils.arguments import whole_number
from backjit.utils.communicator import Communicator
from backjit.utils.notices import say_once


def resume(
    learners: Sequence[Learner],
    X: Any,
    y: Any,
    options: Sequence[TrainingOptions],
    comm: Communicator,
    progress: Progress,
) -> list[Learner]:
    """More epochs for each learner, with its own options, as if training had never stopped. Copies train."""
    require_agreement(vars(options[0]), comm)
    if comm.size > 1:
        scalers = [learner.metadata.scaler for learner in learners]
        states = [*map(learner_fingerprint, learners), *(scaler and scaler.rows for scaler in scalers)]
        comm.require_same("their models", states)
    epochs = whole_number("epochs", options[0].epochs, at_least=0)
    pairs = zip(learners, options, strict=True)
    trainers = [_resuming_trainer(learner, X, y, epochs, own, comm) for learner, own in pairs]
    resumed = []
    for before, after in zip(learners, run_together(trainers, learners[0].setup.threads, progress), strict=True):
        if isinstance(after, DivergenceError):
            raise after
        # A perceptron that changed nothing, and changes nothing again, would have stopped there in a longer run.
        had_ended = before.metadata.made_no_change and after.metadata.made_no_change
        had_ended &= after.metadata.epochs == before.metadata.epochs + 1
        resumed.append(before.copy() if had_ended or not epochs else after)
    comm.gather(None)  # so that no rank commits what another has failed at
    return resumed


def _resuming_trainer(
    before: Learner, X: Any, y: Any, epochs: int, options: TrainingOptions, comm: Communicator
) -> Trainer:
    learner = before.copy()
    learner.limits = None
    metadata = learner.metadata
    scaler = metadata.scaler
    selection = metadata.selection or Selection()
    if options.chunks is not None and not isinstance(learner, NetworkLearner):
        raise TypeError(NO_CHUNKS)
    inputs = learner.inputs.read_for_training(X)
    if (options.validation is not None) != selection.brings_rows:
        raise ValueError("resume takes validation if, and only if, training was given it as (X, y)")
    if (selection.metric == "function") != callable(options.metric) or isinstance(options.metric, str):
        raise ValueError("resume takes metric if, and only if, training was given a function for it")
    options = replace(
        options,
        validation=options.validation or selection.fold,
        metric=options.metric or selection.metric,
        patience=selection.patience,
        dtype=learner.setup.dtype,
        scaling=None if scaler is None else scaler.kind,
    )
    # A scaler that was started on a few rows, as a stream's is, starts again if these are more.
    may_start_again = scaler is not None and not scaler.is_settled and not metadata.epochs and not learner.engine.steps
    read = before.inputs.read  # the form that rows are given must not change when the copy's scaler settles
    feed = None
    if options.chunks is None:
        data = prepare_data(inputs, y, learner.spec, options, read, comm, learner.traits.row_shapes, metadata.weighting)
        if scaler and may_start_again and scaler.rows < comm.total(len(data.training)):
            scaler.forget()
            scaler.absorb(data.training, comm)
    else:
        if scaler and may_start_again:
            scaler.forget()
        blank_scaler = scaler if may_start_again else None
        data, feed = prepare_chunks(
            learner.spec, options, read, metadata.batching, comm, blank_scaler, metadata.weighting
        )
    metadata.converged = False
    data = data._replace(training=learner.prepare(data.training))
    trainer = make_trainer(learner, data, feed, options, comm, make_start=partial(learner.with_weights_of, before))
    trainer.start(last_epoch=metadata.epochs + epochs, renews_patience=True)
    if learner.engine.steps >= learner.traits.last_step > 0:
        say_once("the schedule has brought the rate to 0, so resume learns nothing. Give it steps= or final=.")
    return trainer
