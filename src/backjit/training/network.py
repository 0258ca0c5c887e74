"""`train`: exactly the network and the training that the caller spells out."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import DTypeLike, NDArray

from backjit.data.dataset import Dataset
from backjit.data.frames import Columns, column_names
from backjit.data.inputs import as_shaped_inputs
from backjit.data.sequences import SequenceForm, Sequences
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import TargetSpec, find_target_spec
from backjit.distributed.ranks import communicating, require_agreement
from backjit.graph.descent import Descent, checked_descent
from backjit.graph.engines import Setup
from backjit.graph.network import Network, make_network
from backjit.graph.timelines import ANY_LENGTH
from backjit.layers.base import Layer, Shape
from backjit.learning.assembly import Blueprint, assemble
from backjit.learning.metadata import Metadata
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.options import TrainingOptions
from backjit.learning.parallel import train_best
from backjit.learning.progress import showing_progress
from backjit.learning.trainer import Trainer
from backjit.losses import LossChoice
from backjit.model import Model
from backjit.optimizers import LBFGS, Adam, Optimizer
from backjit.storage.checkpoints import checkpoint_file
from backjit.utils.arguments import float_type, whole_number
from backjit.utils.communicator import Communicator
from backjit.utils.keywords import translates_keywords
from backjit.utils.limits import require_memory

SMALLEST_IMAGE = 8
FEWEST_EPOCHS = 10
MOST_EPOCHS = 1000
FEWEST_ROWS = 128_000
"""By default a net sees this many, which is 1,000 steps at the default batch size."""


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
        callback: Called after each epoch with a copy of the model as it is then. If it returns True, that is the end.

    Raises:
        ValueError, TypeError: The message names the argument and the cause.
        DivergenceError: The loss is not finite, or is many times that of the untrained model.
    """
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
    )
    with communicating(comm) as ranks, showing_progress(progress, ranks) as bar:
        inputs, input_shape = as_shaped_inputs(X)
        trainers = assemble_network(inputs, input_shape, column_names(X), y, options, ranks)
        return Model(train_best(trainers, threads, bar))


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkOptions(TrainingOptions):
    """With the keywords of `train` that only networks have."""

    layers: Sequence[Layer]
    loss: LossChoice
    optimizer: Optimizer | LBFGS = Adam()  # noqa: RUF009 (it is frozen)
    l1: float = 0
    l2: float = 0
    clip_norm: float | None = None
    truncate: int | None = None
    as_model: Callable[[Any], Any] = Model


class NetworkBlueprint(Blueprint):
    def __init__(self, network: Network, descent: Descent) -> None:
        self.network = network
        self.descent = descent
        self.row_shapes = network.row_shapes
        self.sequences = network.sequence_form

    def target_spec(self, y: NDArray[Any], classes: Any, comm: Communicator) -> TargetSpec:
        return find_target_spec(y, self.network.objective.link, self.network.widths[-1], classes, comm)

    def default_epochs(self, data: Dataset, comm: Communicator) -> int:
        return min(MOST_EPOCHS, max(FEWEST_EPOCHS, FEWEST_ROWS // comm.total(len(data))))

    def build(self, metadata: Metadata, setup: Setup, data: Dataset, epochs: int, comm: Communicator) -> NetworkLearner:
        steps = metadata.batching.steps(comm.total(len(data)))
        descent = self.descent.for_training(metadata.batching.seed, steps, epochs)
        return NetworkLearner(self.network, descent, metadata, setup)


def assemble_network(
    inputs: Rows, input_shape: Shape, columns: Columns, y: Any, options: NetworkOptions, comm: Communicator
) -> list[Trainer]:
    """A trainer for each restart."""
    require_agreement(vars(options), comm)
    network = network_for(inputs.shape[1], _shape_for_all(input_shape, comm), options)
    form = network.sequence_form
    if bool(form) != bool(input_shape):  # the names are those of steps, or of an image's columns
        columns = None
    if form is not None:
        inputs = _as_sequences(inputs, input_shape, form)
        if form.tokens and options.scaling is not None:
            raise ValueError("X holds tokens, which cannot be scaled: leave scaling out")
    if not isinstance(options.optimizer, Optimizer | LBFGS):
        raise TypeError(f"optimizer must be a value such as Adam(1e-3) or SGD(0.1), not {options.optimizer!r}")
    if isinstance(options.optimizer, LBFGS):
        options = replace(options, batch_size="full")
    if options.batch_size == 1 and network.needs_whole_batch:
        raise ValueError("BatchNorm needs a batch_size of at least 2: use LayerNorm for single rows")
    if options.initial_weights is not None and options.restarts != 1:
        raise ValueError("restarts begin from random weights, so they cannot go with initial_weights")
    descent = checked_descent(options.optimizer, options.l1, options.l2, options.clip_norm)
    if options.restarts != 1:
        require_memory(bytes_of_state(network, options), f"{options.restarts} restarts")
    return assemble(NetworkBlueprint(network, descent), inputs, columns, y, options, comm)


def network_for(width: int, input_shape: Shape, options: NetworkOptions) -> Network:
    refuse_channels_first(options.layers, input_shape)
    return make_network(width, options.layers, options.loss, input_shape, options.truncate)


def _shape_for_all(input_shape: Shape, comm: Communicator) -> Shape:
    """One rank's sequences may all have one length, though others' have not."""
    lengths = {shape[:1] for shape in comm.gather(input_shape)}
    if len(lengths) > 1 and len(input_shape) <= 2:
        input_shape = (ANY_LENGTH, *input_shape[1:])
    comm.require_same("the shape of a row", input_shape)
    return input_shape


def _as_sequences(inputs: Rows, input_shape: Shape, form: SequenceForm) -> Sequences:
    if isinstance(inputs, SparseRows):
        raise TypeError("X is sparse, but sequences must be dense: pass X.toarray()")
    if isinstance(inputs, Sequences):
        return form.read(inputs)
    return form.read(inputs[:].reshape(len(inputs), *(input_shape or (-1,))))


def bytes_of_state(network: Network, options: NetworkOptions) -> int:
    """Of all the restarts' weights, and of what their optimisers remember."""
    numbers = sum(math.prod(parameter.shape) for layer in network.parameters for parameter in layer)
    copies = options.optimizer.rule.states if isinstance(options.optimizer, Optimizer) else 1
    return (
        numbers * copies * float_type(options.dtype).itemsize * whole_number("restarts", options.restarts, at_least=1)
    )


def refuse_channels_first(layers: Any, shape: Shape) -> None:
    """PyTorch's order would pass for three rows of pixels with many channels."""
    looks_turned = len(shape) == 3 and shape[0] in (1, 3) and shape[1] == shape[2] >= SMALLEST_IMAGE
    if looks_turned and isinstance(layers, Sequence) and layers and _convolves_images(layers[0]):
        raise ValueError(
            f"X has rows of shape {shape}, but channels come last: pass X.transpose(0, 2, 3, 1). "
            f"If they do have {shape[2]} channels, start with Reshape({shape})"
        )


def _convolves_images(layer: Any) -> bool:
    return getattr(layer, "axes", 0) == 2 and layer.nonlinearity is not None
