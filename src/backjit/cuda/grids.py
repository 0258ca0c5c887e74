"""Many small networks in one launch of the persistent kernel, a block for each."""

from collections import defaultdict
from typing import Any

import numpy as np

from backjit.cuda.feed import Feed, scaling_table
from backjit.cuda.network import CudaNetwork
from backjit.cuda.programs import Persistent
from backjit.cuda.running import slice_table
from backjit.devices import Lesson
from backjit.errors import NotFiniteError

PLACES_AT_ONCE = 1 << 26
"""A grid holds at most this many rows of orders and targets, over all its nets."""


def learn_in_grids(lessons: list[Lesson]) -> list[Lesson]:
    """Returns those that did not share a grid."""
    alike = defaultdict[Any, list[Lesson]](list)
    left = []
    for lesson in lessons:
        engine = lesson.engine
        data = lesson.data
        if not isinstance(engine, CudaNetwork):
            left.append(lesson)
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
            model, id(data.inputs), data.labelled, data.row_weights is None, lesson.orders.shape, lesson.batch_size
        ].append(lesson)
    for group in alike.values():
        size = max(1, PLACES_AT_ONCE // (group[0].orders.size + group[0].data.targets.size))
        for grid in (group[start : start + size] for start in range(0, len(group), size)):
            left += [] if len(grid) > 1 and _learn_in_grid(grid) else grid
    return left


def _learn_in_grid(lessons: list[Lesson]) -> bool:
    """Nothing changes unless all goes well."""
    engines: list[Any] = [lesson.engine for lesson in lessons]
    (_, data, orders, _, batch_size) = lessons[0]
    net = engines[0].net
    setup = engines[0].setup
    card = net.card
    (epochs, rows) = orders.shape
    size = net.planes.size
    feed = engines[0].feed_for(data, keep=True)
    batch_size = min(batch_size, rows)
    resident = Persistent.planes_that_fit(net, feed.source, batch_size)
    slices = slice_table(epochs, rows, batch_size, batch_size)
    if resident is None or feed.window_rows < len(lessons) * orders.size:
        return False
    with card.current():
        planes = card.empty(len(lessons) * size, setup.dtype)
        for number, engine in enumerate(engines):
            card.copy(engine.net.planes, into=planes[number * size : (number + 1) * size])
        program = Persistent(net._replace(planes=planes), feed.source, data.labelled, batch_size, resident)
        job, program.strides = _job_for_all(feed, lessons)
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
        losses = card.read(program.results.array, 0, len(lessons) * orders.size).reshape(-1, epochs, rows)
        for number, (lesson, engine) in enumerate(zip(lessons, engines, strict=True)):
            card.copy(planes[number * size : (number + 1) * size], into=engine.net.planes)
            lesson.totals[:, 0] += losses[number].cumsum(axis=1, dtype=np.float64)[:, -1]  # one by one, as alone
            engine.steps += len(slices)
    return True


def _job_for_all(feed: Feed, lessons: list[Lesson]) -> tuple[Any, Any]:
    """One copy of the rows, with each net's own order, scaling, targets and weights; and `Persistent.strides`."""
    engine: Any = lessons[0].engine
    job = feed.job(np.concatenate([lesson.orders.ravel() for lesson in lessons]))
    upload = engine.net.card.upload
    data = lessons[0].data
    targets = upload(np.stack([lesson.data.targets for lesson in lessons]))
    job = job._replace(labels=targets) if data.labelled else job._replace(targets=targets)
    weights = [lesson.data.row_weights for lesson in lessons]
    tables = [lesson.engine.setup.scaling for lesson in lessons]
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
