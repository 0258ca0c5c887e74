"""`train_many`: seeds, rates, folds and bags over one copy of the data."""

import inspect
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from backjit.arguments import whole_number
from backjit.data.dataset import Dataset
from backjit.data.inputs import as_pictures, column_names
from backjit.data.sparse import SparseRows
from backjit.distributed.sweeps import spread
from backjit.layers import Layer
from backjit.teams import ALONE, Team, teamwork
from backjit.training.checkpoints import checkpoint_of
from backjit.training.epochs import Training
from backjit.training.network import prepare, train
from backjit.training.progress import Progress, showing_progress
from backjit.training.together import Outcome, best_of, run_together


def train_many(
    layers: Sequence[Layer],
    X: Any,
    y: Any,
    runs: Sequence[Mapping[str, Any]],
    *,
    executor: Executor | None = None,
    **shared: Any,
) -> list[Outcome]:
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
    with teamwork(shared.pop("comm", None)) as team, showing_progress(shared.pop("progress", "auto"), team) as progress:
        sweep = _Sweep(layers, X, y, _checked(runs, shared), shared, users_runs=True)
        if executor is None:
            team.require_same("the number of runs", len(sweep.runs))
            return _train(sweep, range(len(sweep.runs)), team, progress)
        if team.size > 1:
            raise ValueError("executor spreads the runs and comm spreads the rows: pass one of them")
        sweep.shared.setdefault("threads", 1)
        progress.epochs = len(sweep.runs)
        progress.unit = "net"
        return spread(executor, _train_quietly, sweep, len(sweep.runs), lambda done: progress.show(done, {}))


def train_members(
    layers: Sequence[Layer], X: Any, y: Any, runs: Sequence[Mapping[str, Any]], team: Team, **shared: Any
) -> list[Outcome]:
    """As `train_many`, for runs that the user did not write, and that errors therefore do not name."""
    with showing_progress(shared.pop("progress", "auto"), team) as progress:
        return _train(_Sweep(layers, X, y, [*runs], shared, users_runs=False), range(len(runs)), team, progress)


class _Sweep(NamedTuple):
    layers: Sequence[Layer]
    X: Any
    y: Any
    runs: list[Mapping[str, Any]]
    shared: dict[str, Any]
    users_runs: bool


def _checked(runs: Any, shared: dict[str, Any]) -> list[Mapping[str, Any]]:
    runs = list(runs)
    if not all(isinstance(run, Mapping) for run in runs):
        raise TypeError(
            f"runs must be a list of dicts of keywords, such as [{{'seed': 0}}, {{'seed': 1}}], not {runs!r:.80}"
        )
    for number, run in enumerate(runs):
        if barred := {"X", "threads", "comm", "progress"} & run.keys():
            raise TypeError(f"in runs[{number}], {barred.pop()} is for the whole call, not for one run")
    paths = [
        os.path.realpath(found.path)
        for run in runs
        if (found := checkpoint_of(run.get("checkpoint", shared.get("checkpoint"))))
    ]
    if len(set(paths)) < len(paths):
        raise ValueError("each run needs a checkpoint of its own: give the paths in runs")
    return [*runs]


def _train_quietly(sweep: _Sweep, numbers: Sequence[int]) -> list[Outcome]:
    with showing_progress(False) as progress:
        return _train(sweep, numbers, ALONE, progress)


def _train(sweep: _Sweep, numbers: Sequence[int], team: Team, progress: Progress) -> list[Outcome]:
    shared = sweep.shared | {"comm": team}
    threads = shared.pop("threads", None)
    threads = None if threads is None else whole_number("threads", threads, at_least=1)
    (inputs, picture) = as_pictures(sweep.X)
    columns = column_names(sweep.X)
    groups = list[list[Training]]()
    signature = inspect.signature(train)
    alone = threads is not None and (len(numbers) == 1 or team.size > 1)
    given = {"layers": sweep.layers, "X": inputs, "y": sweep.y, "threads": threads if alone else None} | shared
    for number in numbers:
        try:
            keywords = signature.bind(**given | dict(sweep.runs[number]))
            keywords.apply_defaults()
            groups.append(prepare(SimpleNamespace(**keywords.arguments), columns, picture))
        except (TypeError, ValueError) as error:
            if not sweep.users_runs:
                raise
            raise type(error)(f"in runs[{number}], {error}") from None
        for training in groups[-1]:
            training.share(_without_twins(training.data, groups[0][0].data))
    outcomes = iter(run_together([training for group in groups for training in group], threads, progress))
    return [best_of(group, list(islice(outcomes, len(group)))) for group in groups]


def _without_twins(data: Dataset, first: Dataset) -> Dataset:
    """With the first run's arrays in place of equal ones, so that memory does not grow with runs times rows."""
    names = ("targets", "row_weights", "kept")
    data = replace(
        data, **{name: getattr(first, name) for name in names if _equal(getattr(data, name), getattr(first, name))}
    )
    if (
        isinstance(data.inputs, SparseRows)
        and isinstance(first.inputs, SparseRows)
        and _equal(data.inputs.values, first.inputs.values)
    ):
        return replace(data, inputs=first.inputs)
    return data


def _equal(one: Any, other: Any) -> bool:
    return (
        one is not None
        and other is not None
        and one.dtype == other.dtype
        and (one is other or np.array_equal(one, other))
    )
