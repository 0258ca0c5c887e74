"""What the twins of scikit-learn's estimators train, where that differs from backjit's own functions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from backjit.data.dataset import Dataset
from backjit.graph.descent import Descent
from backjit.graph.engines import Setup
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.graph.perceptron_rules import Perceptron
from backjit.learning.learner import Learner
from backjit.learning.metadata import Metadata
from backjit.learning.network_assembly import NetworkBlueprint
from backjit.learning.network_learner import NetworkLearner
from backjit.learning.perceptron_learner import PerceptronLearner
from backjit.learning.prepared_data import check_weights
from backjit.optimizers import Optimizer
from backjit.scaling import Scaler
from backjit.sklearn.folding import unfold
from backjit.sklearn.solvers import InverseScaling
from backjit.training.perceptron import PerceptronBlueprint
from backjit.utils.communicator import Communicator


class MlpBlueprint(NetworkBlueprint):
    """With `is_warm`, the starting weights are public coefficients, which act on raw inputs and give raw targets."""

    def __init__(self, network: Network, descent: Descent, targets: Scaler | None, is_warm: bool) -> None:
        super().__init__(network, descent)
        self._targets = targets
        self._is_warm = is_warm

    def build(self, metadata: Metadata, setup: Setup, data: Dataset, epochs: int, comm: Communicator) -> NetworkLearner:
        """scikit-learn's penalty stands against the weights as they were given, and ours have a mean of 1."""
        optimizer = self.descent.optimizer
        if isinstance(optimizer, Optimizer) and isinstance(optimizer.rate, InverseScaling):
            optimizer = replace(optimizer, rate=replace(optimizer.rate, epoch_rows=len(data)))
        descent = replace(self.descent, optimizer=optimizer, l2=self.descent.l2 / metadata.weighting.mean)
        return NetworkBlueprint(self.network, descent).build(metadata, setup, data, epochs, comm)

    def starting_weights(self, learner: Learner, given: Any) -> Weights:
        return unfold(learner, self._targets, given) if self._is_warm else list(given)


class PerceptronTwinBlueprint(PerceptronBlueprint):
    def __init__(self, describe: Callable[[Metadata, np.dtype[Any]], Perceptron]) -> None:
        self._describe = describe

    def build(self, metadata: Metadata, setup: Setup, data: Dataset, epochs: int, comm: Communicator) -> Learner:
        return PerceptronLearner(self._describe(metadata, setup.dtype), metadata, setup)

    def starting_weights(self, learner: Learner, given: Any) -> Weights:
        return check_coefficients(learner, given)


def check_coefficients(perceptron: Learner, given: Any) -> Weights:
    return check_weights(given, perceptron.traits.parameters, np.dtype(np.float64), "coef_.T and intercept_")
