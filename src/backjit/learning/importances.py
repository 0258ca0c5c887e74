"""Permutation importance (Breiman, 2001): how far a model's score falls when one column is shuffled."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, make_dataset, of_rows
from backjit.data.sequences import Sequences
from backjit.data.sparse import Rows, SparseRows, as_sparse_rows
from backjit.data.weighting import find_weighting
from backjit.learning.learner import Learner
from backjit.learning.metrics import score_of
from backjit.learning.predictions import Predictor, decide
from backjit.utils.arguments import whole_number

Importances = dict[Hashable, float]
Shuffler = Callable[[int, NDArray[np.int64]], Any]
"""Gives the rows with one column in this order, or None if the model does not read that column."""


def scored_rows(predictor: Predictor, rows: Rows, y: Any, sample_weight: Any) -> Dataset:
    dtype = np.dtype(np.float64)
    data = make_dataset(rows, y, predictor.spec.with_room_for, dtype, sample_weight)
    return find_weighting(data).apply(data, dtype)


def find_importances(
    predictor: Predictor,
    rows: Any,
    data: Dataset,
    names: Sequence[Hashable],
    shuffled: Shuffler,
    repeats: int,
    seed: int,
) -> Importances:
    """`rows` are the kept ones of `data`, ready for the predictor."""
    random = np.random.default_rng(whole_number("seed", seed, at_least=0))
    orders = [random.permutation(len(data)) for _ in range(whole_number("repeats", repeats, at_least=1))]
    whole = score_of(data, decide(predictor, rows))

    def fall(column: int, order: NDArray[np.int64]) -> float:
        changed = shuffled(column, order)
        return 0.0 if changed is None else whole - score_of(data, decide(predictor, changed))

    return {name: float(np.mean([fall(column, order) for order in orders])) for column, name in enumerate(names)}


def of_learner(learner: Learner, X: Any, y: Any, sample_weight: Any, repeats: int, seed: int) -> Importances:
    data = scored_rows(learner, learner.inputs.read(X), y, sample_weight)
    inputs = data.inputs
    if isinstance(inputs, SparseRows | Sequences):
        rows: Rows = inputs if data.kept is None else inputs.take(data.kept)
    else:
        rows = np.asarray(of_rows(inputs[:], data.kept))
    shuffle = shuffler_of(rows)

    def shuffled(column: int, order: NDArray[np.int64]) -> Any:
        changed = shuffle(column, order)
        return None if changed is None else learner.inputs.for_engine(changed)

    names = learner.metadata.columns or range(rows.shape[1])
    return find_importances(learner, learner.inputs.for_engine(rows), data, names, shuffled, repeats, seed)


def shuffler_of(rows: Rows) -> Shuffler:
    if isinstance(rows, SparseRows):
        by_column = rows.to_scipy().tocsc()

        def shuffled_entries(column: int, order: NDArray[np.int64]) -> Any:
            span = slice(*by_column.indptr[column : column + 2])
            if span.start == span.stop:
                return None
            changed = by_column.copy()
            changed.indices[span] = order.argsort()[by_column.indices[span]]
            return as_sparse_rows(changed.tocsr())

        return shuffled_entries
    if isinstance(rows, Sequences):
        packed = rows.packed()
        owners = np.arange(len(rows)).repeat(rows.lengths)
        steps = np.arange(len(owners)) - packed.firsts[owners]

        def shuffled_channel(channel: int, order: NDArray[np.int64]) -> Any:
            """Each sequence takes the channel of another, stretched to its own length."""
            givers = np.where(packed.lengths[order] > 0, order, np.arange(len(order)))[owners]
            sources: Any = packed.firsts[givers] + steps * packed.lengths[givers] // packed.lengths[owners]
            changed = packed.steps.copy()
            changed[:, channel] = changed[sources, channel]
            return replace(packed, steps=changed)

        return shuffled_channel

    def shuffled(column: int, order: NDArray[np.int64]) -> Any:
        changed = np.array(rows)
        changed[:, column] = changed[order, column]
        return changed

    return shuffled
