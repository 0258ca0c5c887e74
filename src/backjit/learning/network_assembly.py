"""From the keywords of `train` to a network's trainers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.data.frames import Columns
from backjit.data.sequences import SequenceForm, Sequences
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import TargetSpec, find_target_spec
from backjit.distributed.ranks import require_agreement
from backjit.graph.descent import Descent, checked_descent
from backjit.graph.engines import Setup
from backjit.graph.network import Network, make_network
from backjit.graph.timelines import ANY_LENGTH
from backjit.layers.base import Layer, Shape
from backjit.learning.assembly import Blueprint, assemble
from backjit.learning.chunks.feed import Feed
from backjit.learning.inspection import ScaledWeights
from backjit.learning.metadata import Metadata
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.options import TrainingOptions
from backjit.learning.trainer import Trainer
from backjit.losses import LossChoice
from backjit.optimizers import LBFGS, Adam, Optimizer
from backjit.schedules import Schedule
from backjit.utils.arguments import float_type, whole_number
from backjit.utils.communicator import Communicator
from backjit.utils.limits import require_memory

SMALLEST_IMAGE = 8
FEWEST_EPOCHS = 10
MOST_EPOCHS = 1000
FEWEST_ROWS = 128_000
"""By default a net sees this many, which is 1,000 steps at the default batch size."""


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


KEYWORDS = {field.name for field in fields(NetworkOptions)} - {
    "as_model",
    "stopping_rule",
    "least_fall",
    "centred",
    "scaler",
    "chunks",
}
"""The options that users may name."""


class NetworkBlueprint(Blueprint):
    def __init__(self, network: Network, descent: Descent) -> None:
        self.network = network
        self.descent = descent
        self.row_shapes = network.row_shapes
        self.sequences = network.sequence_form
        self._feed: Feed | None = None

    def take_feed(self, feed: Feed) -> None:
        self._feed = feed

    def target_spec(self, y: NDArray[Any], classes: Any, comm: Communicator) -> TargetSpec:
        return find_target_spec(y, self.network.objective.link, self.network.widths[-1], classes, comm)

    def default_epochs(self, data: Dataset, comm: Communicator) -> int:
        rows: int = comm.total(len(data)) if self._feed is None else self._feed.size().rows
        return min(MOST_EPOCHS, max(FEWEST_EPOCHS, FEWEST_ROWS // max(1, rows)))

    def build(self, metadata: Metadata, setup: Setup, data: Dataset, epochs: int, comm: Communicator) -> NetworkLearner:
        steps = metadata.batching.steps(comm.total(len(data)))
        if self._feed is not None and isinstance(getattr(self.descent.optimizer, "rate", None), Schedule):
            steps = self._feed.size().steps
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
    options = _with_scaling_of_weights(options, inputs)
    return assemble_from(NetworkBlueprint(network, descent_of(options)), inputs, columns, y, options, comm)


def descent_of(options: NetworkOptions) -> Descent:
    if not isinstance(options.optimizer, Optimizer | LBFGS):
        raise TypeError(f"optimizer must be a value such as Adam(1e-3) or SGD(0.1), not {options.optimizer!r}")
    return checked_descent(options.optimizer, options.l1, options.l2, options.clip_norm)


def assemble_from(
    blueprint: NetworkBlueprint, inputs: Rows, columns: Columns, y: Any, options: NetworkOptions, comm: Communicator
) -> list[Trainer]:
    network = blueprint.network
    if isinstance(options.optimizer, LBFGS):
        options = replace(options, batch_size="full")
    if options.batch_size == 1 and network.needs_whole_batch:
        raise ValueError("BatchNorm needs a batch_size of at least 2: use LayerNorm for single rows")
    if options.initial_weights is not None and options.restarts != 1:
        raise ValueError("restarts begin from random weights, so they cannot go with initial_weights")
    if options.restarts != 1:
        require_memory(bytes_of_state(network, options), f"{options.restarts} restarts")
    return assemble(blueprint, inputs, columns, y, options, comm)


def _with_scaling_of_weights(options: NetworkOptions, inputs: Rows) -> NetworkOptions:
    """Weights that were trained on scaled rows are of no use with other statistics, or with none."""
    given = options.initial_weights
    if not (isinstance(given, Sequence) and given and isinstance(given[0], ScaledWeights)):
        return options
    scaler = given[0].scaler
    if (options.scaling, inputs.shape[1]) != (scaler.kind, len(scaler.factors)):
        raise ValueError(
            f"initial_weights were trained on {len(scaler.factors)} columns under scaling={scaler.kind!r}, and mean "
            "nothing on others: pass the same scaling, which keeps their statistics, or use model.fine_tune(X, y)"
        )
    return replace(options, scaler=scaler.settled_copy())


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
