"""`train_rbm` and `train_dbn`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from backjit.boltzmann.assembly import MachineOptions, train_machine
from backjit.boltzmann.layerwise import as_validation, options_above
from backjit.boltzmann.models import BeliefNet, BoltzmannMachine
from backjit.distributed.ranks import communicating
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.stack import Stack
from backjit.learning.progress import showing_progress
from backjit.optimizers import Optimizer
from backjit.storage.checkpoints import checkpoint_file
from backjit.utils.arguments import whole_number
from backjit.utils.keywords import refuse_unknown, translates_keywords


@translates_keywords
def train_rbm(
    X: Any,
    units: int,
    *,
    visible: Literal["binary", "gaussian"] = "binary",
    method: Literal["persistent", "contrastive"] = "persistent",
    gibbs_steps: int = 1,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    batch_size: int | Literal["full"] = 32,
    shuffle: bool = True,
    seed: int | None = 0,
    sample_weight: Any = None,
    validation: Any = None,
    patience: int | None = None,
    l1: float = 0,
    l2: float = 0,
    clip_norm: float | None = None,
    rows: Any = None,
    initial_weights: Sequence[Sequence[Any]] | None = None,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
    device: str = "cpu",
    comm: Any = None,
    sync_every: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | Literal["auto"] = "auto",
    callback: Callable[[BoltzmannMachine], object] | None = None,
) -> BoltzmannMachine:
    """Train a restricted Boltzmann machine. The keywords that are not described here are those of `train`.

    Args:
        X: (rows, columns), dense or sparse.
        units: The number of hidden units, which are binary.
        visible: "binary" takes values from 0 to 1, as probabilities. "gaussian" takes any numbers: it standardises
            each column, and gives it noise with a variance of 1.
        method: With "persistent", a chain for each row of a batch runs on from step to step, which gives the better
            likelihood. With "contrastive", the chains start from the batch's rows, which reconstructs better.
        gibbs_steps: Those that the chains take for each step of the weights.
        optimizer: Any but `LBFGS`. By default it is plain descent for binary units and Adam for Gaussian ones, at a
            rate that falls. `summary()` shows it.
        epochs: By default 10, or as many more as make 40,000 steps, up to 2,000.
        validation: A fraction of the rows to hold out, or other rows. The best epoch's weights are then returned.

    Raises:
        ValueError, TypeError: The message names the argument and the cause.
        DivergenceError: The loss is not finite, or is many times that of the untrained model.
    """
    options = MachineOptions(
        visible=visible,
        method=method,
        gibbs_steps=gibbs_steps,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        sample_weight=sample_weight,
        validation=as_validation(validation),
        patience=patience,
        l1=l1,
        l2=l2,
        clip_norm=clip_norm,
        rows=rows,
        initial_weights=initial_weights,
        dtype=dtype,
        threads=threads,
        device=device,
        sync_every=sync_every,
        checkpoint=checkpoint_file(checkpoint),
        callback=callback,
    )
    with communicating(comm) as ranks, showing_progress(progress, ranks) as bar:
        return BoltzmannMachine(train_machine(X, units, options, ranks, bar))


def train_dbn(X: Any, units: Sequence[int], **options: Any) -> BeliefNet:
    """Train a deep belief net: machines one after another, each on the hidden probabilities of the one below.

    Args:
        units: Each machine's hidden units, from the lowest.
        options: The keywords of `train_rbm`, for every machine. Only the lowest has `visible` units of that kind, and
            `initial_weights` has an entry for each. A `callback` is given the machine that is learning. Each has a
            `checkpoint` of its own: the path, and then that path with ".1", ".2" and so on.
    """
    refuse_unknown("train_dbn", options, train_rbm)
    if not isinstance(units, Sequence | np.ndarray) or not len(units):
        raise TypeError(f"units must be a list with a number for each layer, such as [256, 128], not {units!r}")
    sizes = [whole_number("units", size, at_least=1) for size in units]
    starts = options.pop("initial_weights", None)
    if starts is not None and len(starts) != len(sizes):
        raise ValueError(f"initial_weights has {len(starts)} entries, but there are {len(sizes)} machines")
    checkpoint = checkpoint_file(options.pop("checkpoint", None))
    validation = as_validation(options.pop("validation", None))
    learners: list[MachineLearner] = []
    with (
        communicating(options.pop("comm", None)) as ranks,
        showing_progress(options.pop("progress", "auto"), ranks) as bar,
    ):
        shared = MachineOptions(validation=validation, **options)
        for number, size in enumerate(sizes):
            if learners:
                X, shared = options_above(learners[-1], X, replace(shared, visible="binary"))
            own = replace(
                shared,
                initial_weights=None if starts is None else [starts[number]],
                checkpoint=checkpoint and checkpoint.numbered(number),
            )
            learners.append(train_machine(X, size, own, ranks, bar))
    return BeliefNet(Stack(tuple(learners)))
