"""`train`: exactly the network and the training that the caller spells out."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from backjit.data.chunks import first_arrays
from backjit.data.dataset import Dataset
from backjit.data.frames import column_names
from backjit.data.inputs import as_shaped_inputs
from backjit.distributed.ranks import communicating
from backjit.layers.base import Layer
from backjit.learning.network_assembly import NetworkOptions, assemble_network
from backjit.learning.parallel import train_best
from backjit.learning.progress import showing_progress
from backjit.losses import LossChoice
from backjit.model import Model
from backjit.optimizers import LBFGS, Adam, Optimizer
from backjit.storage.checkpoints import checkpoint_file
from backjit.utils.keywords import translates_keywords
from backjit.utils.notices import say_once

LARGE_TARGETS = 30


@translates_keywords
def train(
    layers: Sequence[Layer],
    X: Any,
    y: Any,
    *,
    loss: LossChoice,
    optimizer: Optimizer | LBFGS = Adam(),  # noqa: B008 (it is frozen)
    epochs: int | None = None,
    batch_size: int | Literal["full"] = 128,
    shuffle: bool = True,
    seed: int | None = 0,
    classes: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    validation: float | tuple[Any, ...] | None = None,
    patience: int | None = None,
    metric: str | Callable[[Model, Any, Any], float] | None = None,
    scaling: Literal["standard", "robust"] | None = None,
    l1: float = 0,
    l2: float = 0,
    clip_norm: float | None = None,
    truncate: int | None = None,
    restarts: int = 1,
    rows: Any = None,
    initial_weights: Sequence[Sequence[Any]] | None = None,
    dtype: DTypeLike = "float32",
    precision: Literal["bfloat16", "tf32"] | None = None,
    threads: int | None = None,
    device: str = "cpu",
    comm: Any = None,
    sync_every: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | Literal["auto"] = "auto",
    callback: Callable[[Model], object] | None = None,
) -> Model:
    """Train a network by gradient descent. Unless asked, it neither scales inputs nor stops early.

    Args:
        layers: From first to last. The last gives raw scores, and the input's width comes from `X`.
        X: (rows, columns) of real numbers: an array of any dtype or layout, nested lists, a frame, a sparse
            matrix, or an array on the GPU. Images are (n, rows, columns) or (n, rows, columns, channels).
            Sequences are (rows, steps, channels), or a list of (steps, channels) arrays of any lengths.
            It may also be a function that yields (X, y) or (X, y, sample_weight) in chunks, and is called for each
            epoch. `y` is then None.
        y: A label for each row; or (rows, units) of probabilities or of 0 and 1; or numbers to regress. If the net
            ends in steps, each step has one, nested like `X`.
        loss: "cross_entropy", "binary_cross_entropy" or "hinge" to classify; "poisson" for counts; or "squared",
            "absolute", "huber", `Quantile(q)` or a `CustomLoss`, which regress unless `classes` is given.
        optimizer: Such as `Adam(1e-3)`, `SGD(schedules.cosine(0.1), 0.9)` or `LBFGS()`.
        batch_size: Rows in each step, or "full". A short last batch is kept.
        shuffle: Whether each epoch takes the rows in a new order.
        seed: The same seed, data and machine give the same bits, whatever `threads` is. None draws a fresh one.
        classes: All the labels, if `y` may lack some.
        sample_weight: A factor for each row's loss. Rows of weight zero are dropped; the rest get a mean of 1.
        class_weight: Such a factor for each label, or "balanced" to give each class the same total.
        epochs: Passes over the rows. By default 10, or as many more as show the net 128,000 rows, up to 1,000.
        validation: A fraction of the rows to hold out, or (X, y), or (X, y, sample_weight). The best epoch's
            weights are then returned.
        patience: Stop after this many epochs without a new best.
        metric: What decides the best: "loss", "accuracy", "r2", or a function of (model, X, y) where higher is better.
        scaling: "standard" or "robust" centres and scales each column or channel. The model remembers it.
        l1, l2: The loss gains l1·Σ|W| + l2/2·ΣW², over every matrix and filter. Biases and norms are exempt.
        clip_norm: A gradient, penalties included, whose norm is larger is scaled down to this.
        truncate: Back-propagate through pieces of this many steps, and carry the state from one to the next. The
            weights still change once for each batch.
        restarts: Train from this many seeds, counting up from `seed`, and keep the best by validation or by loss.
        rows: The numbers of the rows to train on, which may repeat, or a mask. It is X[rows] without the copy.
        initial_weights: In the form of `Model.weights`. By default they are random. Those of a model that was trained
            with `scaling` need the same `scaling`, and bring its statistics with them.
        dtype: "float32" or "float64", for weights and arithmetic.
        precision: "bfloat16" or "tf32" multiplies on a GPU's tensor cores, and keeps float32 weights and sums. A CPU
            takes "bfloat16": with AVX512-BF16 it trains dense layers and convolutions in that, and otherwise in
            float32.
        threads: None follows Numba's thread count, and uses fewer where fewer are faster.
        device: "cpu", "cuda" or "cuda:1".
        comm: An mpi4py communicator. Each rank passes its own rows, and all get the same model. `batch_size` is the
            rows of a step over all ranks.
        sync_every: With `comm`, ranks take this many steps alone and then average their weights. At 1 they sum their
            gradients.
        checkpoint: The model is saved here after each epoch. If the file is there, the same call goes on from it.
        progress: "auto" shows a bar once a call passes two seconds, in a terminal or notebook.
        callback: Called after each epoch with a copy of the model as it is then. If it returns True, that is the end.

    Raises:
        ValueError, TypeError: The message names the argument and the cause.
        DivergenceError: The loss is not finite, or is many times that of the untrained model.
    """
    X, y, chunks = first_arrays(X, y)
    options = NetworkOptions(
        layers=layers,
        loss=loss,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        classes=classes,
        sample_weight=sample_weight,
        class_weight=class_weight,
        validation=validation,
        patience=patience,
        metric=metric,
        scaling=scaling,
        l1=l1,
        l2=l2,
        clip_norm=clip_norm,
        truncate=truncate,
        restarts=restarts,
        rows=rows,
        initial_weights=initial_weights,
        dtype=dtype,
        precision=precision,
        threads=threads,
        device=device,
        sync_every=sync_every,
        callback=callback,
        checkpoint=checkpoint_file(checkpoint),
        as_model=Model,
        chunks=chunks,
    )
    with communicating(comm) as ranks, showing_progress(progress, ranks) as bar:
        inputs, input_shape = as_shaped_inputs(X)
        trainers = assemble_network(inputs, input_shape, column_names(X), y, options, ranks)
        _mention_large_targets(trainers[0].data)
        return Model(train_best(trainers, threads, bar))


def _mention_large_targets(data: Dataset) -> None:
    """A net's scores start near 1, and each step moves a weight by about the rate."""
    is_amount = (data.spec.task, data.spec.link) == ("regression", "identity")
    if is_amount and np.abs(data.targets[:: 1 + len(data.targets) // 1000]).mean() > LARGE_TARGETS:
        say_once("y is far from 1 in size, so the net will need very many steps. Standardise y, or use train_mlp.")
