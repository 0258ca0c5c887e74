"""A machine's free energies, and the partition function that turns them into log-likelihoods. Sums are in float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import raise_bad_value
from backjit.data.sparse import SparseRows
from backjit.devices.protocols import NetworkEngine
from backjit.errors import NotFiniteError
from backjit.graph.engines import Setup
from backjit.learning.boltzmann.annealing import annealed_log_partition
from backjit.learning.boltzmann.generating import dense_engine
from backjit.learning.boltzmann.learner import MachineLearner
from backjit.learning.boltzmann.visible import dense_parts
from backjit.learning.fingerprints import fingerprint

FLOAT64 = np.dtype(np.float64)
MOST_ENUMERATED = 20
"""Every state of a layer is summed over, if it has no more units than this."""
STATES_AT_ONCE = 1 << 14


def free_energy(learner: MachineLearner, X: Any) -> NDArray[np.float64]:
    """−log Σₕ exp(−E(v, h)) for each row v."""
    rows = learner.inputs.read(X)
    learner.check_values(rows, None)
    if learner.inputs.must_densify(rows):
        return np.concatenate([free_energy(learner, dense) for _, dense in learner.inputs.dense_pieces(rows, None)])
    [(matrix, hidden_biases, visible_biases)] = learner.weights()
    scaler = learner.metadata.scaler
    if isinstance(rows, SparseRows):
        rows = rows.narrowed(FLOAT64, None if scaler is None else scaler.factors)
    setup = learner.setup._replace(dtype=FLOAT64, precision=None)
    try:
        energies = -_marginaliser(matrix, hidden_biases, visible_biases, setup).predict(rows, "values", 2)[:, 0]
    except NotFiniteError:
        raise_bad_value(rows, FLOAT64)
    if learner.network.gibbs.visible == "binary":
        return energies
    if isinstance(rows, SparseRows):
        squares = rows.to_scipy().power(2).sum(axis=1)
    else:
        parts = (part.astype(FLOAT64) if scaler is None else scaler.scale(part) for _, part in dense_parts(rows, None))
        squares = np.concatenate([np.square(part).sum(axis=1) for part in parts])
    with_squares: NDArray[np.float64] = energies + (squares + np.square(visible_biases, dtype=FLOAT64).sum()) / 2
    return with_squares


def log_likelihood(learner: MachineLearner, X: Any) -> NDArray[np.float64]:
    """In nats. For Gaussian units it is a density in the raw units of X."""
    energies = free_energy(learner, X)
    key = fingerprint(learner.weights())
    known = learner.known_partition
    if known[0] != key:
        machine = learner.network
        fewest = min(machine.units, machine.inputs) if machine.gibbs.visible == "binary" else machine.units
        find = exact_log_partition if fewest <= MOST_ENUMERATED else annealed_log_partition
        known = learner.known_partition = key, find(learner)
    scaler = learner.metadata.scaler
    stretch = 0.0 if scaler is None else float(np.log(scaler.factors).sum())
    return stretch - energies - known[1]


def exact_log_partition(learner: MachineLearner) -> float:
    """By a sum over the states of the smaller binary layer."""
    matrix, hidden_biases, visible_biases = (array.astype(FLOAT64) for array in learner.weights()[0])
    inputs, units = matrix.shape
    if learner.network.gibbs.visible == "gaussian":
        linear = hidden_biases + visible_biases @ matrix
        gram = matrix.T @ matrix
        total = _sum_over_states(units, lambda states: states @ linear + (states @ gram * states).sum(axis=1) / 2)
        return total + len(visible_biases) * math.log(2 * math.pi) / 2
    sides = (matrix, hidden_biases, visible_biases) if inputs < units else (matrix.T, visible_biases, hidden_biases)
    engine = _marginaliser(*sides, Setup(learner.setup.device, FLOAT64, learner.setup.threads))
    return _sum_over_states(min(inputs, units), lambda states: engine.predict(states, "values", 2)[:, 0])


def _marginaliser(
    matrix: NDArray[Any], other_biases: NDArray[Any], own_biases: NDArray[Any], setup: Setup
) -> NetworkEngine:
    """From one layer's state s to s·own + Σ softplus(s @ matrix + other), which sums the other layer out.

    The first term is two more units, since x = softplus(x) − softplus(−x).
    """
    first = np.column_stack([matrix, own_biases, -own_biases]), np.append(other_biases, [0, 0])
    signs = np.append(np.ones(len(other_biases) + 1), -1)
    return dense_engine([first, (signs[:, None], np.zeros(1))], ["softplus", "identity"], setup)


def _sum_over_states(units: int, log_weights: Callable[[NDArray[np.float64]], NDArray[Any]]) -> float:
    from scipy.special import logsumexp

    sums = []
    for start in range(0, 2**units, STATES_AT_ONCE):
        numbers = np.arange(start, min(2**units, start + STATES_AT_ONCE))
        sums.append(logsumexp(log_weights((numbers[:, None] >> np.arange(units) & 1).astype(FLOAT64))))
    return float(logsumexp(sums))
