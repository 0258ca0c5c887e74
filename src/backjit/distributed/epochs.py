"""One epoch across ranks. Every rank ends it with the same weights and the same totals."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset
from backjit.devices.protocols import NetworkEngine, PerceptronEngine
from backjit.graph.engines import LOSS, NETWORK_TOTALS, PerceptronState
from backjit.graph.parameters import flatten, unflatten
from backjit.utils.communicator import Communicator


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


def descend_across(
    comm: Communicator,
    engine: NetworkEngine,
    data: Dataset,
    order: NDArray[np.int64],
    batch_size: int | None,
    sync_every: int,
) -> NDArray[np.float64]:
    """A network's epoch, of which `order` holds this rank's rows. Returns the totals of all ranks."""
    sizes = comm.gather(len(order))
    rows = sum(sizes)
    batch_size = batch_size or rows
    bounds = batch_bounds(sizes, batch_size, comm.rank)
    split_step = engine.split_step(data, max(stop - start for start, stop in pairwise(bounds)))
    coefficients = engine.descent.table(engine.steps, len(bounds) - 1, engine.setup.dtype)
    comm.require_same("how weights lie in memory", split_step.layout)
    targets = np.array([data.count_targets(order[start:stop]) for start, stop in pairwise(bounds)])
    among = (comm.total(targets) if sync_every == 1 else targets).tolist()
    shared = gradient = split_step.gradient
    totals = np.zeros(NETWORK_TOTALS)
    failure = None
    for step, (start, stop) in enumerate(pairwise(bounds)):
        syncs = (step + 1) % sync_every == 0 or step + 2 == len(bounds)
        try:
            if failure is None:
                if targets[step]:
                    totals += split_step.measure(
                        order[start:stop], among[step], key=engine.steps * comm.size + comm.rank
                    )
                else:
                    gradient.fill(0)
                if sync_every > 1:
                    totals[LOSS] += split_step.step(coefficients[step]) * targets[step]
                    if syncs:
                        shared = split_step.weights()
                        shared *= len(order) / rows
        except BaseException as error:
            failure = error
        if not syncs:
            engine.steps += 1
            continue
        if failure:
            shared[0] = np.nan
        comm.add_up(shared)
        if np.isnan(shared[0]):  # all ranks see this, whether one failed or training blew up
            totals[LOSS] = np.nan
            break
        try:
            if sync_every == 1:
                totals[LOSS] += split_step.step(coefficients[step]) * targets[step]
            else:
                split_step.set_weights(shared)
        except BaseException as error:
            failure = error
        engine.steps += 1
    if failure:
        raise failure
    has_statistics = any(parameter.is_statistic for layer in engine.network.parameters for parameter in layer)
    if sync_every > 1 or has_statistics:
        _average_state(comm, engine, len(order) / rows, whole=sync_every > 1)
    return np.array(comm.total(totals))


def _average_state(comm: Communicator, engine: NetworkEngine, share: float, whole: bool) -> None:
    """The parameters that are not trained, such as batch norm's statistics; or the optimiser's whole state too."""
    parameters = engine.network.parameters
    state = engine.state() if whole else [engine.weights()]
    means = [unflatten(_weighted_sum(comm, flatten(weights), share), parameters) for weights in state]
    # The trained ones are equal already, and their mean would round them.
    means[0] = [
        tuple(mean if parameter.is_statistic else own for parameter, own, mean in zip(*layer, strict=True))
        for layer in zip(parameters, state[0], means[0], strict=True)
    ]
    engine.load(*means)


def mix_perceptrons(
    comm: Communicator, engine: PerceptronEngine, data: Dataset, order: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Iterative parameter mixing (McDonald, Hall and Mann, 2010), with each rank's say in proportion to its rows."""
    totals = np.zeros((1, 3))
    seen = engine.steps
    for _ in engine.learn(data, order[None], 1, totals):
        pass
    rows = comm.total(len(order))
    share = len(order) / rows
    seen += -(-rows // comm.size)
    tables = [_weighted_sum(comm, engine.table(averaged=False), share)]
    if engine.perceptron.averages:
        tables.append((tables[0] - _weighted_sum(comm, engine.table(), share)) * seen)
    engine.load(PerceptronState(tables, seen))
    return np.array(comm.total(totals[0]))


def _weighted_sum(comm: Communicator, array: NDArray[Any], share: float) -> NDArray[np.float64]:
    total: NDArray[np.float64] = np.multiply(array, share, dtype=np.float64, order="C")
    comm.gather(None)
    comm.add_up(total)
    return total
