"""`train`: exactly the network and the training that the caller spells out."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

from numpy.typing import DTypeLike

from backjit.arguments import real_number, whole_number
from backjit.data.inputs import Columns, as_pictures, column_names
from backjit.data.targets import find_meaning
from backjit.descent import Descent
from backjit.errors import DivergenceError
from backjit.layers import BatchNorm, Conv2D, Layer
from backjit.learners.network import NetworkLearner
from backjit.losses import LossChoice
from backjit.model import Model
from backjit.network import make_network
from backjit.optimizers import LBFGS, Adam, Optimizer
from backjit.teams import teamwork
from backjit.training.checkpoints import checkpoints_for
from backjit.training.epochs import Training
from backjit.training.fitting import check_weights, gather_material, make_course, make_setup, require_agreement
from backjit.training.lbfgs import LbfgsTraining
from backjit.training.progress import showing_progress
from backjit.training.together import best_of, run_together
from backjit.windows import Shape

SMALLEST_PICTURE = 8


def train(
    layers: Sequence[Layer],
    X: Any,
    y: Any,
    *,
    loss: LossChoice,
    optimizer: Optimizer | LBFGS = Adam(),  # noqa: B008 (it is frozen)
    epochs: int = 10,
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
        y: A label for each row; or (rows, units) of probabilities or of 0 and 1; or numbers to regress.
        loss: "cross_entropy", "binary_cross_entropy" or "hinge" to classify; "poisson" for counts; or "squared",
            "absolute", "huber", `Quantile(q)` or a `CustomLoss`, which regress unless `classes` is given.
        optimizer: Such as `Adam(1e-3)`, `SGD(schedules.cosine(0.1), 0.9)` or `LBFGS()`.
        epochs: Passes over the rows.
        batch_size: Rows in each step, or "full". A short last batch is kept.
        shuffle: Whether each epoch takes the rows in a new order.
        seed: The same seed, data and machine give the same bits, whatever `threads` is. None draws a fresh one.
        classes: All the labels, if `y` may lack some.
        sample_weight: A factor for each row's loss. Rows of weight zero are dropped; the rest get a mean of 1.
        class_weight: Such a factor for each label, or "balanced" to give each class the same total.
        validation: A fraction of the rows to hold out, or (X, y), or (X, y, sample_weight). The best epoch's
            weights are then returned.
        patience: Stop after this many epochs without a new best.
        metric: What decides the best: "loss", "accuracy", "r2", or a function of (model, X, y) where higher is better.
        scaling: "standard" or "robust" centres and scales each column or channel. The model remembers it.
        l1, l2: The loss gains l1·Σ|W| + l2/2·ΣW², over the weights of dense layers and filters. Biases are exempt.
        clip_norm: A gradient, penalties included, whose norm is larger is scaled down to this.
        restarts: Train from this many seeds, counting up from `seed`, and keep the best by validation or by loss.
        rows: The numbers of the rows to train on, which may repeat, or a mask. It is X[rows] without the copy.
        initial_weights: In the form of `Model.weights`. By default they are random.
        dtype: "float32" or "float64", for weights and arithmetic.
        precision: "bfloat16" or "tf32" multiplies on a GPU's tensor cores, and keeps float32 weights and sums. A CPU
            takes "bfloat16": with AVX512-BF16 it trains dense layers in that, and otherwise in float32.
        threads: None follows Numba's thread count, and uses fewer where fewer are faster.
        device: "cpu", "cuda" or "cuda:1".
        comm: An mpi4py communicator. Each rank passes its own rows, and all get the same model. `batch_size` is the
            rows of a step over all ranks.
        sync_every: With `comm`, ranks take this many steps alone and then average their weights. At 1 they sum their
            gradients.
        checkpoint: The model is saved here after each epoch. If the file is there, the same call goes on from it.
        progress: "auto" shows a bar once a call passes two seconds, in a terminal or notebook.
        callback: Called with the model after each epoch. A true result stops training.

    Raises:
        ValueError, TypeError: The message names the argument and the cause.
        DivergenceError: The loss is not finite, or is many times that of the untrained model.
    """
    options = SimpleNamespace(**locals())
    with teamwork(comm) as options.comm, showing_progress(progress, options.comm) as bar:
        options.X, picture = as_pictures(X)
        trainings = prepare(options, column_names(X), picture)
        outcome = best_of(trainings, run_together(trainings, threads, bar))
    if isinstance(outcome, DivergenceError):
        raise outcome
    return outcome


def prepare(options: SimpleNamespace, columns: Columns, picture: Shape) -> list[Training]:
    """A training for each restart. `options` has the arguments of `train`, with `X` checked and a team as `comm`."""
    require_agreement(vars(options) | {"picture": picture}, team := options.comm)
    _refuse_channels_first(options.layers, picture)
    network = make_network(options.X.shape[1], options.layers, options.loss, picture)
    epochs = whole_number("epochs", options.epochs, at_least=0)
    outputs = network.widths[-1]
    searches = isinstance(options.optimizer, LBFGS)
    setup = make_setup(options.device, options.dtype, options.threads, options.precision, team)
    course = make_course("full" if searches else options.batch_size, options.shuffle, options.seed, team)
    if course.batch_size == 1 and network.has(BatchNorm):
        raise ValueError("BatchNorm needs a batch_size of at least 2: use LayerNorm for single rows")
    descent = _make_descent(options)
    restarts = whole_number("restarts", options.restarts, at_least=1)
    start = check_weights(options.initial_weights, network.shapes, setup.dtype)
    if start and restarts > 1:
        raise ValueError("restarts begin from random weights, so they cannot go with initial_weights")
    material = gather_material(
        options.X,
        columns,
        options.y,
        partial(find_meaning, link=network.objective.link, outputs=outputs, classes=options.classes, team=team),
        course,
        setup.dtype,
        pictures=(network.image, picture),
        team=team,
        **{name: getattr(options, name) for name in ("sample_weight", "class_weight", "validation", "scaling", "rows")},
    )
    rows = team.total(len(material.training))
    steps = course.steps(rows)
    descent = replace(descent, epoch_steps=steps, total_steps=steps * epochs)
    descent.rates(0, 1)  # a schedule that cannot work says so now
    learners = [
        NetworkLearner(network, replace(descent, seed=memory.course.seed), memory, setup)
        for memory in map(material.restarted, range(restarts))
    ]
    data = learners[0].prepared(material.training)
    shared = {name: getattr(options, name) for name in ("patience", "metric", "callback", "sync_every")}
    make: Any = partial(LbfgsTraining if searches else Training, epochs=epochs, team=team, **shared)
    checkpoints = checkpoints_for(options.checkpoint, restarts, material, team)
    return [
        make(learner, data, material.held_out, start, checkpoint=checkpoint)
        for learner, checkpoint in zip(learners, checkpoints, strict=True)
    ]


def _refuse_channels_first(layers: Any, picture: Shape) -> None:
    """PyTorch's order would pass for three rows of pixels with many channels."""
    convolves = isinstance(layers, Sequence) and len(layers) > 0 and isinstance(layers[0], Conv2D)
    if convolves and len(picture) == 3 and picture[0] in (1, 3) and picture[1] == picture[2] >= SMALLEST_PICTURE:
        raise ValueError(
            f"X has rows of shape {picture}, but channels come last: pass X.transpose(0, 2, 3, 1). "
            f"If they do have {picture[2]} channels, start with Reshape({picture})"
        )


def _make_descent(options: SimpleNamespace) -> Descent:
    if not isinstance(optimizer := options.optimizer, Optimizer | LBFGS):
        raise TypeError(f"optimizer must be a value such as Adam(1e-3) or SGD(0.1), not {optimizer!r}")
    clip_norm = None if options.clip_norm is None else real_number("clip_norm", options.clip_norm, positive=True)
    return Descent(optimizer, real_number("l1", options.l1), real_number("l2", options.l2), clip_norm)
