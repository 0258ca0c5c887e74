"""From a machine's hidden units down to rows: reconstructions and samples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.boltzmann.sampler import anneal
from backjit.devices import network_engine
from backjit.devices.protocols import NetworkEngine
from backjit.graph.descent import Descent
from backjit.graph.engines import Setup
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.layers import Dense
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.optimizers import SGD
from backjit.utils.limits import require_memory


def dense_engine(weights: Weights, activations: list[str], setup: Setup) -> NetworkEngine:
    """One that predicts with dense layers of these weights."""
    layers = tuple(Dense(len(biases), name) for (_, biases), name in zip(weights, activations, strict=True))
    engine = network_engine(Network(len(weights[0][0]), layers, "squared"), Descent(SGD()), setup)
    engine.load(weights)
    return engine


def visible_means(learner: MachineLearner, hidden: NDArray[Any]) -> NDArray[Any]:
    """As the machine has them, before `in_raw_units`."""
    [(matrix, _, visible_biases)] = learner.weights()
    activation = learner.network.gibbs.units.activation
    engine = dense_engine([(matrix.T, visible_biases)], [activation], learner.setup._replace(scaling=None))
    return engine.predict(hidden, "values", 1)


def in_raw_units(learner: MachineLearner, visible: NDArray[Any]) -> NDArray[Any]:
    """Float32 would blur a column that lies far from zero, so rows that were scaled come back in float64."""
    scaler = learner.metadata.scaler
    return visible if scaler is None else scaler.unscale(visible)


def sample(learner: MachineLearner, rows: int, steps: int, seed: int) -> NDArray[Any]:
    """Each row ends a chain of its own, which is annealed for its first half, so that it can reach any mode."""
    require_memory(8 * rows * learner.network.inputs, f"{rows:,} samples")
    coldness = np.append(0, np.minimum(1, 2 * np.arange(1, steps + 1) / steps))
    visible, _ = anneal(learner.network, learner.engine.weights(), learner.setup, rows, coldness, seed)
    return visible


def draw_visible(learner: MachineLearner, hidden: NDArray[Any], generator: np.random.Generator) -> NDArray[Any]:
    means = visible_means(learner, hidden)
    if learner.network.gibbs.visible == "gaussian":
        means += generator.standard_normal(means.shape, means.dtype)
        return means
    drawn: NDArray[Any] = generator.random(means.shape, means.dtype) < means
    return drawn.astype(means.dtype)
