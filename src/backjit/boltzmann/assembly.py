"""From a machine's options to a trained machine, for `train_rbm`, `train_dbn` and the estimator."""

import math
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from backjit.boltzmann.models import BoltzmannMachine
from backjit.data.dataset import Dataset
from backjit.data.frames import column_names
from backjit.data.inputs import as_inputs
from backjit.distributed.ranks import require_agreement
from backjit.graph.boltzmann import Gibbs, Machine
from backjit.graph.descent import checked_descent
from backjit.graph.engines import Setup
from backjit.learning.assembly import Blueprint, assemble
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.visible import base_biases, standardise_sparse_columns
from backjit.learning.metadata import Metadata
from backjit.learning.options import TrainingOptions
from backjit.learning.parallel import train_best
from backjit.learning.progress import Progress
from backjit.optimizers import LBFGS, SGD, Adam, Optimizer
from backjit.schedules import inverse_steps
from backjit.utils.arguments import whole_number
from backjit.utils.communicator import Communicator

FEWEST_STEPS = 40_000
MOST_EPOCHS = 2000
FEWEST_EPOCHS = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class MachineOptions(TrainingOptions):
    """With the keywords of `train_rbm` that only machines have."""

    visible: str = "binary"
    method: str = "persistent"
    gibbs_steps: int = 1
    optimizer: Optimizer | None = None
    batch_size: int | Literal["full"] = 32
    l1: float = 0
    l2: float = 0
    clip_norm: float | None = None
    takes_any_values: bool = False
    as_model: Callable[[Any], Any] = BoltzmannMachine


class MachineBlueprint(Blueprint):
    has_targets = False

    def __init__(self, units: int, options: MachineOptions) -> None:
        self._units = whole_number("units", units, at_least=1)
        self._options = options

    def default_epochs(self, data: Dataset, comm: Communicator) -> int:
        steps = self._options.make_batching(comm).steps(comm.total(len(data)))
        return min(MOST_EPOCHS, max(FEWEST_EPOCHS, FEWEST_STEPS // steps))

    def build(self, metadata: Metadata, setup: Setup, data: Dataset, epochs: int, comm: Communicator) -> MachineLearner:
        options = self._options
        rows = comm.total(len(data))
        chains = metadata.batching.rows_in_batch(rows)
        metadata.batching = batching = replace(metadata.batching, batch_size=chains)
        steps = batching.steps(rows)
        inputs = data.inputs.shape[1]
        gibbs = Gibbs(inputs, chains, options.visible, options.method, options.gibbs_steps, options.takes_any_values)
        optimizer = options.optimizer or default_optimizer(gibbs.visible, self._units, steps)
        descent = checked_descent(optimizer, options.l1, options.l2, options.clip_norm)
        descent = descent.for_training(batching.seed, steps, epochs)
        if metadata.scaler and metadata.sparse:
            standardise_sparse_columns(metadata.scaler, data, comm)
        learner = MachineLearner(Machine.of(self._units, gibbs), descent, metadata, setup)
        learner.start_biases = base_biases(options.visible, data, metadata.scaler, comm)
        return learner


def default_optimizer(visible: str, units: int, epoch_steps: int) -> Optimizer:
    """The rate falls far, or the weights would go on swinging between the modes that the chains are stuck in.

    Momentum makes that worse. But Gaussian units have no bound, and plain descent can blow up on them.
    """
    scale = max(2000, epoch_steps)
    if visible == "gaussian":
        return Adam(inverse_steps(0.01, scale, power=2), betas=(0.5, 0.999))
    return SGD(inverse_steps(min(0.4, round(1.6 / math.sqrt(units), 3)), scale, power=2))


def train_machine(X: Any, units: int, options: MachineOptions, comm: Communicator, bar: Progress) -> MachineLearner:
    if isinstance(units, Sized):
        raise TypeError("units must be one whole number. A machine takes no y, and train_dbn stacks several")
    if isinstance(options.optimizer, LBFGS):
        raise TypeError("optimizer cannot be LBFGS, which needs the true gradient: a machine has only estimates of it")
    require_agreement(vars(options) | {"units": units}, comm)
    if not isinstance(options.optimizer, Optimizer | None):
        raise TypeError(f"optimizer must be a value such as Adam(1e-3) or SGD(0.1), not {options.optimizer!r}")
    options = replace(options, scaling="standard" if options.visible == "gaussian" else None)
    trainers = assemble(MachineBlueprint(units, options), as_inputs(X), column_names(X), None, options, comm)
    return cast(MachineLearner, train_best(trainers, options.threads, bar))
