"""`train_many`: seeds, rates, folds and bags over one copy of the data."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np

from backjit.arguments import whole_number
from backjit.data.dataset import Dataset
from backjit.data.inputs import as_pictures, column_names
from backjit.data.sparse import SparseRows
from backjit.layers import Layer
from backjit.training.epochs import Training
from backjit.training.network import prepare, train
from backjit.training.progress import showing_progress
from backjit.training.together import Outcome, best_of, run_together


def train_many(
    layers: Sequence[Layer], X: Any, y: Any, runs: Sequence[Mapping[str, Any]], **shared: Any
) -> list[Outcome]:
    """Train a network for each run, a net to a core or to a block of the GPU. Each is what `train` gives alone.

    Args:
        runs: For each network, the keywords of `train` that differ from `shared`, such as `seed`, `optimizer`, `rows`
            or even `layers`. Callbacks run in worker threads.
        shared: The keywords of `train` for all. `threads` and `progress` are for the whole call.

    Returns:
        A model for each run, or the `DivergenceError` of a run that diverged.
    """
    runs = list(runs)
    if not all(isinstance(run, Mapping) for run in runs):
        raise TypeError(
            f"runs must be a list of dicts of keywords, such as [{{'seed': 0}}, {{'seed': 1}}], not {runs!r:.80}"
        )
    threads = shared.pop("threads", None)
    threads = None if threads is None else whole_number("threads", threads, at_least=1)
    with showing_progress(shared.pop("progress", "auto")) as progress:
        (inputs, picture), columns, groups = as_pictures(X), column_names(X), list[list[Training]]()
        for number, run in enumerate(runs):
            try:
                if barred := {"X", "threads", "progress"} & run.keys():
                    raise TypeError(f"{barred.pop()} is for the whole call, not for one run")
                keywords = inspect.signature(train).bind(**{"layers": layers, "X": inputs, "y": y, **shared, **run})
                keywords.apply_defaults()
                groups.append(prepare(SimpleNamespace(**keywords.arguments), columns, picture))
            except (TypeError, ValueError) as error:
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
