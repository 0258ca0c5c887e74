"""A large machine's partition function, by annealed importance sampling (Salakhutdinov and Murray, 2008).

Training often leaves a narrow mode that holds most of the probability, and that chains which start from the data's
independent units never find. So further runs start from the strongest modes, which mean field finds.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.boltzmann.sampler import anneal
from backjit.learning.boltzmann.learner import MachineLearner

CHAINS = 64
STEPS = 5000
"""Of each run."""
MOST_MODES = 5
MOST_STARTS = 512
MOST_NUMBERS = 1 << 22
"""The search for modes has fewer starts where their visible units would pass this many."""
SEARCHES = 6
SETTLING_STEPS = 15
MISSED = 2.0
"""A run whose estimate for a region is so many nats below another's is taken not to have reached it."""


def annealed_log_partition(learner: MachineLearner) -> float:
    """Each state belongs to the region of its nearest mode, and a region has the mean of the runs that reached it."""
    from scipy.special import expit, logsumexp

    machine = learner.network
    is_binary = machine.gibbs.visible == "binary"
    hidden, (visible_biases, of_data, chains) = learner.engine.weights()
    modes = _strongest_modes(learner, is_binary)
    centres = expit(modes) if is_binary else modes
    coldness = np.linspace(0, 1, STEPS)
    estimates = np.full((1 + len(modes), len(modes)), -np.inf)
    for run, base in enumerate([of_data, *modes]):
        weights = [hidden, (visible_biases, base, chains)]
        seed = learner.metadata.batching.seed + run
        visible, log_weights = anneal(machine, weights, learner.setup, CHAINS, coldness, seed)
        log_weights += _sum_out_visible(base, is_binary) + machine.units * math.log(2) - math.log(CHAINS)
        regions = (visible @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
        np.logaddexp.at(estimates[run], regions, log_weights)
    reached = estimates >= estimates.max(axis=0) - MISSED
    total = float(logsumexp(np.where(reached, estimates, -np.inf) - np.log(reached.sum(axis=0))))
    if is_binary:
        return total
    return total + float((math.log(2 * math.pi) - np.square(visible_biases, dtype=np.float64)).sum() / 2)


def _strongest_modes(learner: MachineLearner, is_binary: bool) -> NDArray[Any]:
    """Their visible units' totals. The search starts from the chains and at random, and then near the best so far."""
    (matrix, hidden_biases), (visible_biases, _, chains) = learner.engine.weights()
    weights = matrix, hidden_biases, visible_biases
    generator = np.random.default_rng(learner.metadata.batching.seed)
    starts = max(8, min(MOST_STARTS, MOST_NUMBERS // len(matrix)))
    best = chains[:starts]
    for _ in range(SEARCHES):
        near = best[generator.integers(len(best), size=starts)]
        flips = generator.random(near.shape) < generator.random((starts, 1)) ** 2
        hidden = np.vstack([best, np.where(flips, 1 - near, near)])
        best = _best_distinct(*_settle(hidden, weights, is_binary))
    totals: NDArray[Any] = best @ matrix.T + visible_biases
    return totals


def _settle(hidden: Any, weights: tuple[Any, Any, Any], is_binary: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """The hidden probabilities that mean field leads to, and the bound that each puts on the partition function."""
    from scipy.special import entr, expit

    matrix, hidden_biases, visible_biases = weights
    for _ in range(SETTLING_STEPS):
        totals = hidden @ matrix.T + visible_biases
        hidden = expit((expit(totals) if is_binary else totals) @ matrix + hidden_biases)
    entropy = (entr(hidden) + entr(1 - hidden)).sum(axis=1)
    return hidden, hidden @ hidden_biases + entropy + _sum_out_visible(hidden @ matrix.T + visible_biases, is_binary)


def _best_distinct(hidden: NDArray[Any], bounds: NDArray[Any]) -> NDArray[Any]:
    picked: list[int] = []
    for candidate in np.argsort(-bounds):
        if len(picked) < MOST_MODES and all(np.abs(hidden[candidate] - hidden[other]).max() > 0.5 for other in picked):
            picked.append(candidate)
    return hidden[picked]


def _sum_out_visible(totals: NDArray[Any], is_binary: bool) -> Any:
    """The log of the sum over independent visible units that have these totals. Gaussian ones lack a constant."""
    totals = totals.astype(np.float64)
    return (np.logaddexp(0, totals) if is_binary else np.square(totals) / 2).sum(axis=-1)
