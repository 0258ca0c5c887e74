"""`train_many`: seeds, rates, folds and bags over one copy of the data."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from backjit.data.dataset import Dataset
from backjit.data.frames import column_names
from backjit.data.inputs import as_shaped_inputs, in_row_order
from backjit.data.sequences import Sequences
from backjit.data.sparse import SparseRows
from backjit.distributed.ranks import communicating
from backjit.distributed.sweeps import spread
from backjit.errors import DivergenceError
from backjit.layers import Layer
from backjit.learning.network_assembly import KEYWORDS, NetworkOptions, assemble_network, bytes_of_state, network_for
from backjit.learning.parallel import Outcome, best_of, run_together
from backjit.learning.progress import Progress, showing_progress
from backjit.learning.trainer import Trainer
from backjit.model import Model
from backjit.storage.checkpoints import checkpoint_file
from backjit.utils.arguments import whole_number
from backjit.utils.communicator import SINGLE_PROCESS, Communicator
from backjit.utils.keywords import refuse_foreign
from backjit.utils.limits import require_memory

FOR_THE_WHOLE_CALL = {"X", "threads", "comm", "progress"}


def train_many(
    layers: Sequence[Layer],
    X: Any,
    y: Any,
    runs: Sequence[Mapping[str, Any]],
    *,
    executor: Executor | None = None,
    **shared: Any,
) -> list[Model | DivergenceError]:
    """Train a network for each run, a net to a core or to a block of the GPU. Each is what `train` gives alone.

    Args:
        runs: For each network, the keywords of `train` that differ from `shared`, such as `seed`, `optimizer`, `rows`
            or even `layers`. Callbacks run in worker threads, or on the executor's workers.
        executor: A `concurrent.futures` executor to spread the runs over, such as a Dask client's `get_executor()`.
            Each worker is sent the data once, and a task takes one thread unless `threads` says otherwise.
        shared: The keywords of `train` for all. `threads`, `comm` and `progress` are for the whole call.

    Returns:
        A model for each run, or the `DivergenceError` of a run that diverged.
    """
    progress = shared.pop("progress", "auto")
    with communicating(shared.pop("comm", None)) as comm, showing_progress(progress, comm) as bar:
        threads = shared.pop("threads", None if executor is None else 1)
        threads = None if threads is None else whole_number("threads", threads, at_least=1)
        sweep = Sweep(X, _read_runs(runs, {"layers": layers, "y": y} | shared), threads, names_runs=True)
        count = len(sweep.runs)
        if executor is None:
            comm.require_same("the number of runs", count)
            return _as_models(train_sweep(sweep, range(count), comm, bar))
        if comm.size > 1:
            raise ValueError("executor spreads the runs and comm spreads the rows: pass one of them")
        bar.epochs = count
        bar.unit = "net"
        return spread(executor, _train_on_a_worker, sweep, count, lambda done: bar.show(done, {}))


class Run(NamedTuple):
    y: Any
    options: NetworkOptions


class Sweep(NamedTuple):
    X: Any
    runs: list[Run]
    threads: int | None
    names_runs: bool  # whether an error says which run it is from. It does if the user wrote them.


def network_options(keywords: Mapping[str, Any]) -> NetworkOptions:
    """From keywords of `train`."""
    refuse_foreign(keywords)
    if unknown := keywords.keys() - KEYWORDS:
        raise TypeError(f"train got an unexpected keyword argument {min(unknown)!r}")
    if "loss" not in keywords:
        raise TypeError("train is missing a required argument: 'loss'")
    return NetworkOptions(**{**keywords, "checkpoint": checkpoint_file(keywords.get("checkpoint"))}, as_model=Model)


def train_sweep(sweep: Sweep, numbers: Sequence[int], comm: Communicator, progress: Progress) -> list[Outcome]:
    """The outcomes of the runs of these numbers."""
    inputs, input_shape = as_shaped_inputs(sweep.X)
    inputs = in_row_order(inputs)  # once, for all the runs
    columns = column_names(sweep.X)
    one_at_a_time = len(numbers) == 1 or comm.size > 1
    size = 0
    for number in numbers:
        with _naming_run(number if sweep.names_runs else None):
            options = sweep.runs[number].options
            size += bytes_of_state(network_for(inputs.shape[1], input_shape, options), options)
    require_memory(size, f"{len(numbers):,} networks")
    restarts: list[list[Trainer]] = []
    for number in numbers:
        y, options = sweep.runs[number]
        options = replace(options, threads=sweep.threads if one_at_a_time else None)
        with _naming_run(number if sweep.names_runs else None):
            restarts.append(assemble_network(inputs, input_shape, columns, y, options, comm))
        for trainer in restarts[-1]:
            trainer.use_data(_without_twins(trainer.data, restarts[0][0].data))
    outcomes = iter(run_together([trainer for own in restarts for trainer in own], sweep.threads, progress))
    return [best_of(own, list(islice(outcomes, len(own)))) for own in restarts]


def _read_runs(runs: Any, shared: dict[str, Any]) -> list[Run]:
    runs = list(runs)
    if not all(isinstance(run, Mapping) for run in runs):
        raise TypeError(
            f"runs must be a list of dicts of keywords, such as [{{'seed': 0}}, {{'seed': 1}}], not {runs!r:.80}"
        )
    checked = []
    for number, run in enumerate(runs):
        with _naming_run(number):
            if barred := FOR_THE_WHOLE_CALL & run.keys():
                raise TypeError(f"{barred.pop()} is for the whole call, not for one run")
            keywords = shared | dict(run)
            checked.append(Run(keywords.pop("y"), network_options(keywords)))
    paths = [os.path.realpath(options.checkpoint.path) for _, options in checked if options.checkpoint]
    if len(set(paths)) < len(paths):
        raise ValueError("each run needs a checkpoint of its own: give the paths in runs")
    return checked


@contextmanager
def _naming_run(number: int | None) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if number is None:
            raise
        raise type(error)(f"in runs[{number}], {error}") from None


def _train_on_a_worker(sweep: Sweep, numbers: Sequence[int]) -> list[Model | DivergenceError]:
    with showing_progress(False) as progress:
        return _as_models(train_sweep(sweep, numbers, SINGLE_PROCESS, progress))


def _as_models(outcomes: list[Outcome]) -> list[Model | DivergenceError]:
    return [outcome if isinstance(outcome, DivergenceError) else Model(outcome) for outcome in outcomes]


def _without_twins(data: Dataset, first: Dataset) -> Dataset:
    """With the first run's arrays in place of equal ones, so that memory does not grow with runs times rows."""
    for name in ("targets", "row_weights", "kept"):
        if _equal(getattr(data, name), getattr(first, name)):
            data = replace(data, **{name: getattr(first, name)})
    ours = data.inputs
    theirs = first.inputs
    if isinstance(ours, SparseRows) and isinstance(theirs, SparseRows) and _equal(ours.values, theirs.values):
        data = replace(data, inputs=theirs)
    if isinstance(ours, Sequences) and isinstance(theirs, Sequences) and _equal(ours.steps, theirs.steps):
        data = replace(data, inputs=replace(ours, steps=theirs.steps))
    return data


def _equal(one: Any, other: Any) -> bool:
    if one is None or other is None or one.dtype != other.dtype:
        return False
    return one is other or np.array_equal(one, other)
