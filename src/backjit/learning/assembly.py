"""Where trainers are put together, for every training function and estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from backjit.data.dataset import Dataset, require_finite_rows
from backjit.data.folds import fold_of
from backjit.data.frames import Columns, each_in_order
from backjit.data.inputs import as_inputs
from backjit.data.sequences import SequenceForm
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import NO_TARGETS, TargetSpec
from backjit.graph.engines import Setup
from backjit.graph.parameters import Weights
from backjit.layers.base import Shape
from backjit.learning.checkpoints import data_fingerprint, take_up
from backjit.learning.chunks.feed import Feed
from backjit.learning.chunks.survey import prepare_chunks
from backjit.learning.chunks.trainer import ChunkTrainer
from backjit.learning.fingerprints import fingerprint, learner_fingerprint
from backjit.learning.lbfgs import LbfgsTrainer
from backjit.learning.learner import Learner
from backjit.learning.metadata import Metadata, Selection
from backjit.learning.options import TrainingOptions
from backjit.learning.prepared_data import PreparedData, check_weights, prepare_data
from backjit.learning.trainer import Trainer
from backjit.scaling import SCALINGS, Scaler
from backjit.utils.arguments import one_of, whole_number
from backjit.utils.communicator import SINGLE_PROCESS, Communicator


class Blueprint(ABC):
    """What to train. It is asked for the things that depend on the data."""

    row_shapes: tuple[Shape, ...] = ((),)
    """The shapes that a row may come in, besides flat. Scaling goes by the channels of the first."""

    has_targets = True
    sequences: SequenceForm | None = None

    def target_spec(self, y: NDArray[Any], classes: Any, comm: Communicator) -> TargetSpec:
        """What the outputs will stand for. A model with no targets is not asked."""
        raise NotImplementedError

    @abstractmethod
    def build(self, metadata: Metadata, setup: Setup, data: Dataset, epochs: int, comm: Communicator) -> Learner: ...

    def default_epochs(self, data: Dataset, comm: Communicator) -> int:
        raise TypeError("epochs must be a whole number, not None")

    def take_feed(self, feed: Feed) -> None:
        """The data that it is shown will only be the first of these chunks."""
        raise NotImplementedError

    def own_start(self, learner: Learner) -> Weights | None:
        """What a learner starts from if the user gives no weights. None leaves that to its seed."""
        return None

    def starting_weights(self, learner: Learner, given: Any) -> Weights:
        """The user's `initial_weights`, checked, as the learner takes them."""
        return check_weights(given, learner.traits.parameters, learner.setup.dtype)


def assemble(
    blueprint: Blueprint,
    inputs: Rows,
    columns: Columns,
    y: Any,
    options: TrainingOptions,
    comm: Communicator = SINGLE_PROCESS,
) -> list[Trainer]:
    """A trainer for each restart of a new model."""
    setup = options.make_setup(comm)
    batching = options.make_batching(comm)
    restarts = whole_number("restarts", options.restarts, at_least=1)
    width = inputs.shape[1]
    is_sparse = isinstance(inputs, SparseRows)
    comm.require_same("the columns of X, and whether it is sparse", (width, columns, is_sparse))

    scaler = options.scaler
    if scaler is None and options.scaling is not None:
        scaler = Scaler.blank(one_of("scaling", options.scaling, SCALINGS), width, options.centred)
        scaler.channels = blueprint.row_shapes[0][-1] if blueprint.row_shapes[0] else 0
    fold = fold_of(options.validation, batching.seed)
    options = replace(options, validation=fold or options.validation)
    find_spec = partial(blueprint.target_spec, classes=options.classes, comm=comm)

    def read(X: Any) -> Rows:
        if blueprint.sequences:
            return blueprint.sequences.read(each_in_order(X, columns))
        return as_inputs(X, width, columns, blueprint.row_shapes)

    spec = find_spec if blueprint.has_targets else NO_TARGETS
    blank_scaler = scaler if options.scaler is None else None
    feed = None
    if options.chunks is None:
        data = prepare_data(inputs, y, spec, options, read, comm, blueprint.row_shapes)
        if blank_scaler is not None:
            blank_scaler.absorb(data.training, comm)
    else:
        data, feed = prepare_chunks(spec, options, read, batching, comm, blank_scaler)
        blueprint.take_feed(feed)
    selection = None if data.validation is None else Selection(fold, brings_rows=fold is None)
    metadata = Metadata(data.training.spec, columns, scaler, data.weighting, batching, is_sparse, selection=selection)

    epochs = blueprint.default_epochs(data.training, comm) if options.epochs is None else options.epochs
    epochs = whole_number("epochs", epochs, at_least=0)
    if not epochs and scaler is None:  # nothing else will read the rows
        require_finite_rows(data.training.inputs, setup.dtype, data.training.kept)
    learners = []
    for number in range(restarts):
        own = replace(metadata.copy(), batching=replace(batching, seed=batching.seed + number)) if number else metadata
        learners.append(blueprint.build(own, setup, data.training, epochs, comm))
    given = options.initial_weights
    checked = None if given is None else blueprint.starting_weights(learners[0], given)
    training = learners[0].prepare(data.training)
    origin = options.checkpoint and data_fingerprint(data.as_given, options.class_weight, comm)

    trainers = []
    for number, learner in enumerate(learners):
        weights = checked or blueprint.own_start(learner)
        learner.initialize(weights)
        own_options = replace(options, checkpoint=options.checkpoint and options.checkpoint.numbered(number))
        make_start = partial(_untrained, learner, weights)
        trainer = make_trainer(learner, data._replace(training=training), feed, own_options, comm, make_start)
        if comm.size > 1:  # only gradients are shared, so ranks that start apart would stay apart
            start = learner_fingerprint(learner), fingerprint(scaler)
            comm.require_same("their starting weights, scaling or rates", start)
        if own_options.checkpoint and origin:
            take_up(own_options.checkpoint, learner, origin, epochs, comm)
        trainer.start(last_epoch=epochs)
        trainers.append(trainer)
    return trainers


def make_trainer(
    learner: Learner,
    data: PreparedData,
    feed: Feed | None,
    options: TrainingOptions,
    comm: Communicator,
    make_start: Callable[[], Learner],
) -> Trainer:
    arguments = learner, data.training, data.validation, options, comm, make_start
    if feed is None:
        return LbfgsTrainer(*arguments) if learner.traits.line_search else Trainer(*arguments)
    trainer = ChunkTrainer(*arguments)
    trainer.feed = feed
    return trainer


def _untrained(learner: Learner, weights: Weights | None) -> Learner:
    start = learner.rebuilt(learner.metadata.copy())
    start.initialize(weights)
    return start
