"""Many small networks in one launch of the persistent kernel, a block for each."""

from collections import defaultdict
from typing import Any

import numpy as np

from backjit.cuda.feed import Feed, scaling_table
from backjit.cuda.network_engine import CudaNetwork
from backjit.cuda.programs import Persistent
from backjit.errors import NotFiniteError
from backjit.graph.engines import EpochJob
from backjit.graph.slices import slice_table

PLACES_AT_ONCE = 1 << 26
"""A grid holds at most this many rows of orders and targets, over all its nets."""


def learn_in_grids(jobs: list[EpochJob]) -> list[EpochJob]:
    """Returns those that did not share a grid."""
    alike = defaultdict[Any, list[EpochJob]](list)
    left = []
    for work in jobs:
        engine = work.engine
        data = work.data
        if not isinstance(engine, CudaNetwork):
            left.append(work)
            continue
        setup = engine.setup
        descent = engine.descent
        model = (
            engine.network,
            descent.rule,
            descent.needs_whole_gradient,
            setup.device,
            setup.dtype,
            setup.scaling is None,
        )
        alike[
            model, id(data.inputs), data.labelled, data.row_weights is None, work.orders.shape, work.batch_size
        ].append(work)
    for group in alike.values():
        size = max(1, PLACES_AT_ONCE // (group[0].orders.size + group[0].data.targets.size))
        for grid in (group[start : start + size] for start in range(0, len(group), size)):
            left += [] if len(grid) > 1 and _learn_in_grid(grid) else grid
    return left


def _learn_in_grid(jobs: list[EpochJob]) -> bool:
    """Nothing changes unless all goes well."""
    engines: list[Any] = [work.engine for work in jobs]
    (_, data, orders, _, batch_size) = jobs[0]
    net = engines[0].net
    setup = engines[0].setup
    card = net.card
    (epochs, rows) = orders.shape
    size = net.optimizer_state.size
    feed = engines[0].feed_for(data, keep=True)
    batch_size = min(batch_size, rows)
    resident = Persistent.states_that_fit(net, feed.source, batch_size)
    slices = slice_table(epochs, rows, batch_size, batch_size)
    if resident is None or not feed.holds_all_rows:
        return False
    with card:
        optimizer_state = card.empty(len(jobs) * size, setup.dtype)
        for number, engine in enumerate(engines):
            card.copy(engine.net.optimizer_state, into=optimizer_state[number * size : (number + 1) * size])
        program = Persistent(
            net._replace(optimizer_state=optimizer_state), feed.source, data.labelled, batch_size, resident
        )
        job, program.strides = _job_for_all(feed, jobs)
        coefficients = np.concatenate(
            [engine.descent.table(engine.steps, len(slices), setup.dtype) for engine in engines]
        )
        program.prepare(job, orders.size, slices, coefficients)
        try:
            for first, stop in program.runs_over(len(slices)):
                program.run(first, stop)
                feed.check()
        except NotFiniteError:  # run alone, the net at fault will name its row
            return False
        marks = card.read(program.results.array, *program.span(0, len(jobs) * orders.size))
        marks = marks.reshape(len(jobs), epochs, rows, -1)
        for number, (work, engine) in enumerate(zip(jobs, engines, strict=True)):
            card.copy(optimizer_state[number * size : (number + 1) * size], into=engine.net.optimizer_state)
            work.totals[...] += marks[number].cumsum(axis=1, dtype=np.float64)[:, -1]  # one by one, as alone
            engine.steps += len(slices)
    return True


def _job_for_all(feed: Feed, jobs: list[EpochJob]) -> tuple[Any, Any]:
    """One copy of the rows, with each net's own order, scaling, targets and weights; and `Persistent.strides`."""
    engine: Any = jobs[0].engine
    job = feed.job(np.concatenate([work.orders.ravel() for work in jobs]))
    upload = engine.net.card.upload
    data = jobs[0].data
    targets = upload(np.stack([work.data.targets for work in jobs]))
    job = job._replace(labels=targets) if data.labelled else job._replace(targets=targets)
    weights = [work.data.row_weights for work in jobs]
    tables = [work.engine.setup.scaling for work in jobs]
    if job.is_weighted:
        job = job._replace(row_weights=upload(np.array(weights)))
    if feed.source.scaled:
        scaling = upload(np.stack([scaling_table(table, feed.source) for table in tables if table is not None]))
        job = job._replace(inputs=job.inputs._replace(scaling=scaling))
    size = data.targets.size
    return job, (
        3 * data.inputs.shape[1] * feed.source.scaled,
        size * data.labelled,
        size * (not data.labelled),
        len(data.inputs) * job.is_weighted,
    )
