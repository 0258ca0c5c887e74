"""Permutation importance by the user's columns, each of which may have become many features."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.sparse import SparseRows
from backjit.learning.importances import Importances, Shuffler, find_importances, scored_rows, shuffler_of
from backjit.tables.features import numbers_of
from backjit.tables.schema import Schema, Table
from backjit.tables.state import EnsembleState


def of_ensemble(state: EnsembleState, X: Any, y: Any, sample_weight: Any, repeats: int, seed: int) -> Importances:
    features = state.features
    rows = state.read(X)
    data = scored_rows(state, numbers_of(rows), y, sample_weight)
    rows = rows if data.kept is None else rows.take(data.kept)
    shuffled = shuffler_of(rows) if isinstance(rows, SparseRows) else _shuffler_of(rows, features.parts[0])
    return find_importances(state, rows, data, features.names or range(features.inputs), shuffled, repeats, seed)


def _shuffler_of(table: Table, schema: Schema) -> Shuffler:
    numbers = defaultdict[Hashable, list[int]](list)
    for place, column in enumerate(schema.of_numbers):
        numbers[column.name].append(place)
    codes = {column.name: [place] for place, column in enumerate(schema.categorical)}
    first_words = np.cumsum([0, *(len(column.words) for column in schema.columns)])

    def moved(array: NDArray[Any], places: list[int] | None, order: NDArray[np.int64]) -> NDArray[Any]:
        if places:
            array = array.copy()
            array[:, places] = array[order[:, None], places]
        return array

    def shuffled(place: int, order: NDArray[np.int64]) -> Table | None:
        column = schema.columns[place]
        if not column.is_used:
            return None
        words = table.words
        if column.words:
            from scipy.sparse import hstack

            start, stop = first_words[place : place + 2]
            words = hstack([words[:, :start], words[:, start:stop][order], words[:, stop:]], format="csr")
        return Table(
            moved(table.numbers, numbers.get(column.name), order),
            moved(table.codes, codes.get(column.name), order),
            words,
        )

    return shuffled
