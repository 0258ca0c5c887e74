"""One epoch across a team. Every rank ends it with the same weights and the same totals."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.devices import PerceptronState
from backjit.layers import BatchNorm
from backjit.learners.base import Learner
from backjit.learners.network import NetworkLearner
from backjit.learners.perceptron import PerceptronLearner
from backjit.network import flatten, unflatten
from backjit.teams import Team


def learn_across(
    team: Team, learner: Learner, data: Dataset, order: NDArray[np.int64], sync_every: int
) -> NDArray[np.float64]:
    """`order` holds this rank's rows. Returns the whole team's totals."""
    if isinstance(learner, PerceptronLearner):
        return _mix_perceptrons(team, learner, data, order)
    assert isinstance(learner, NetworkLearner)
    return np.array([_descend(team, learner, data, order, sync_every)])


def batch_bounds(sizes: list[int], batch_size: int, rank: int) -> list[int]:
    """Where each step's rows start among this rank's, and where the last end.

    Each rank in turn takes its share of the places that are left, so a step has exactly `batch_size` rows in all.
    """
    left = sum(sizes)
    places = [*range(0, left, batch_size), left]
    for size in sizes[: rank + 1]:
        own = [place * size // left for place in places]
        places = [place - taken for place, taken in zip(places, own, strict=True)]
        left = left - size
    return own


def _descend(team: Team, learner: NetworkLearner, data: Dataset, order: NDArray[np.int64], sync_every: int) -> float:
    engine = learner.engine
    sizes = team.gather(len(order))
    rows = sum(sizes)
    batch_size = learner.batch_size(sum(sizes))
    bounds = batch_bounds(sizes, batch_size, team.rank)
    stepper = engine.stepper(data, max(stop - start for start, stop in pairwise(bounds)))
    coefficients = engine.descent.table(engine.steps, len(bounds) - 1, learner.dtype)
    team.require_same("how weights lie in memory", stepper.layout)
    shared = gradient = stepper.gradient
    loss = 0.0
    failure = None
    for step, (start, stop) in enumerate(pairwise(bounds)):
        among = min(batch_size, rows - step * batch_size) if sync_every == 1 else stop - start
        syncs = (step + 1) % sync_every == 0 or step + 2 == len(bounds)
        try:
            if failure is None:
                if stop > start:
                    loss += stepper.measure(order[start:stop], among, key=engine.steps * team.size + team.rank)
                else:
                    gradient.fill(0)
                if sync_every > 1:
                    loss += stepper.step(coefficients[step]) * (stop - start)
                    if syncs:
                        shared = stepper.weights()
                        shared *= len(order) / rows
        except BaseException as error:
            failure = error
        if not syncs:
            engine.steps += 1
            continue
        if failure:
            shared[0] = np.nan
        team.add_up(shared)
        if np.isnan(shared[0]):  # all ranks see this, whether one failed or training blew up
            loss = np.nan
            break
        try:
            if sync_every == 1:
                loss += stepper.step(coefficients[step]) * (stop - start)
            else:
                stepper.set_weights(shared)
        except BaseException as error:
            failure = error
        engine.steps += 1
    if failure:
        raise failure
    if sync_every > 1 or engine.network.has(BatchNorm):
        _average_state(team, learner, len(order) / rows, whole=sync_every > 1)
    return float(team.total(loss))


def _average_state(team: Team, learner: NetworkLearner, share: float, whole: bool) -> None:
    """Batch norm's running statistics, or the optimiser's whole state."""
    engine = learner.engine
    state = engine.state() if whole else [engine.weights()]
    means = [unflatten(_weighted_sum(team, flatten(plane), share), engine.network.shapes) for plane in state]
    # The weights are equal already, and their mean would round them.
    means[0] = [(*own[:2], *mean[2:]) for own, mean in zip(state[0], means[0], strict=True)]
    engine.load(*means)


def _mix_perceptrons(
    team: Team, learner: PerceptronLearner, data: Dataset, order: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Iterative parameter mixing (McDonald, Hall and Mann, 2010), with each rank's say in proportion to its rows."""
    engine = learner.engine
    totals = np.zeros((1, learner.total_count))
    seen = learner.engine.steps
    for _ in learner.learn(data, order[None], totals):
        pass
    rows = team.total(len(order))
    averages = engine.perceptron.averages
    tables = [engine.table(averaged=False), *([engine.table()] if averages else [])]
    latest, *average = (_weighted_sum(team, table, len(order) / rows) for table in tables)
    seen += -(-rows // team.size)
    engine.load(PerceptronState([latest, *((latest - mean) * seen for mean in average)], seen))
    return np.array(team.total(totals[0]))


def _weighted_sum(team: Team, array: NDArray[Any], share: float) -> NDArray[np.float64]:
    total: NDArray[np.float64] = np.multiply(array, share, dtype=np.float64, order="C")
    team.gather(None)
    team.add_up(total)
    return total
