"""From the user's `X` to rows in the form that a learner's engine takes."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, of_rows
from backjit.data.frames import each_in_order
from backjit.data.inputs import as_inputs
from backjit.data.sparse import Rows, SparseRows, as_sparse_rows
from backjit.learning.metadata import Metadata
from backjit.learning.traits import LearnerTraits

NUMBERS_AT_ONCE = 1 << 20
"""Sparse rows that must be centred, or meet weights laid out for dense ones, go in dense pieces of this size."""


class InputReader:
    def __init__(self, metadata: Metadata, traits: LearnerTraits, dtype: np.dtype[Any]) -> None:
        self.width = traits.sequences.channels if traits.sequences else math.prod(traits.shapes[0])
        self._metadata = metadata
        self._traits = traits
        self._dtype = dtype

    def read(self, X: Any) -> Rows:
        """Checked, but not yet scaled."""
        if self._traits.sequences is not None:
            return self._traits.sequences.read(each_in_order(X, self._metadata.columns))
        metadata = self._metadata
        rows = as_inputs(X, self.width, metadata.columns, self._traits.row_shapes)
        if not metadata.sparse or isinstance(rows, SparseRows):
            return rows
        # The statistics of sparse columns can only learn from sparse rows.
        if self._traits.takes_dense_rows and (metadata.scaler is None or metadata.scaler.is_settled):
            return rows
        from scipy.sparse import csr_array

        return as_sparse_rows(csr_array(cast(Any, rows)[:]))

    def read_for_training(self, X: Any) -> Rows:
        """Epochs shuffle all the rows, so they cannot take them in dense pieces."""
        if self.must_densify(rows := self.read(X)):
            raise TypeError("X is sparse, but this model was trained on dense rows: pass X.toarray()")
        return rows

    def for_engine(self, X: Rows) -> Rows:
        """An engine scales dense rows as it reads them. Sparse ones are scaled here."""
        if not isinstance(X, SparseRows) or not self._traits.takes_sparse_rows:
            return X
        scaler = self._metadata.scaler
        return X.narrowed(self._dtype, None if scaler is None else scaler.factors)

    def must_densify(self, X: Rows) -> bool:
        return isinstance(X, SparseRows) and not self._traits.takes_sparse_rows

    def pieces(self, data: Dataset) -> Iterator[Dataset]:
        """The rows in order, in whole batches, and dense if they must be."""
        if not self.must_densify(data.inputs):
            yield data
            return
        for rows, dense in self.dense_pieces(data.inputs, data.kept, self._metadata.batching.rows_in_batch(len(data))):
            yield Dataset(data.spec, dense, data.targets[rows], of_rows(data.row_weights, rows))

    def dense_pieces(
        self, X: Any, rows: NDArray[np.int64] | None, batch_size: int = 1
    ) -> Iterator[tuple[NDArray[np.int64], Rows]]:
        """Some of these sparse rows at a time: their numbers, and their dense copy."""
        X.narrowed(np.dtype(np.float64))  # so that a bad value is named by its own row
        rows = np.arange(len(X), dtype=np.int64) if rows is None else rows
        step = max(1, NUMBERS_AT_ONCE // self.width // batch_size) * batch_size
        for start in range(0, len(rows), step):
            piece = rows[start : start + step]
            yield piece, as_inputs(X.take(piece).to_scipy().toarray())
