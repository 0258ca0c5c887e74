"""From the user's table to the rows that the nets train on."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, make_dataset, of_rows
from backjit.data.frames import as_frame, as_scipy_if_sparse, column_names
from backjit.data.sparse import SparseRows, is_sparse
from backjit.tables.features import Features, read_sparse
from backjit.tables.schema import Table
from backjit.tables.splitting import split_columns
from backjit.tables.vocabulary import find_schema
from backjit.utils.communicator import Communicator

SMALL_TABLE = 1000
"""In a table of no more rows, whole weights become repeats and the rows are sorted. Folds and batches sway so small a
table's model, and then do not depend on how it was written down."""


class Intake(NamedTuple):
    """The rows that have any weight."""

    features: Features  # those that were known, or else only how to read the table
    rows: Table | SparseRows
    y: NDArray[Any]
    data: Dataset  # with no inputs


def take_in(
    X: Any, y: NDArray[Any], spec: Any, sample_weight: Any, comm: Communicator, features: Features | None = None
) -> Intake:
    """`spec` is as `make_dataset` takes it."""
    matrix = X if features else as_scipy_if_sparse(X)
    comm.require_same("whether X is sparse", is_sparse(matrix))
    cells = features.read(X) if features else read_sparse(matrix, None) if is_sparse(matrix) else split_columns(X)
    count = len(cells[0].values if isinstance(cells, list) else cells.numbers if isinstance(cells, Table) else cells)
    data = make_dataset(np.empty((count, 0)), y, spec, np.dtype(np.float64), sample_weight)
    kept = data.kept
    weights = of_rows(data.row_weights, data.kept)
    total = len(data) if weights is None else weights.sum()
    is_small = total <= SMALL_TABLE and (weights is None or (weights == np.floor(weights)).all()) and comm.size == 1
    if is_small:
        kept = data.rows_at(np.arange(len(data))).repeat(1 if weights is None else weights.astype(int))
        weights = None
    if isinstance(cells, SparseRows):
        cells.narrowed(np.dtype(np.float64))  # so that a bad value is named by its own row
        rows: Table | SparseRows = cells
        features = features or Features(cells.shape[1], None, None, sparse_names=column_names(X))
    elif isinstance(cells, Table):
        rows = cells
    else:
        schema = find_schema(cells, as_frame(X) is not None, slice(None) if kept is None else kept, comm)
        rows = schema.table_of(cells)
        features = Features(len(schema.columns), schema, None)
    assert features is not None
    if is_small and kept is not None:
        kept = np.array(sorted(kept.tolist(), key=partial(_content, rows, data.targets)), np.int64)
    if kept is not None:
        rows = rows.take(kept)
        y = y[kept]
    return Intake(features, rows, y, Dataset(data.spec, np.empty((len(y), 0)), of_rows(data.targets, kept), weights))


def _content(rows: Table | SparseRows, targets: NDArray[Any], row: int) -> bytes:
    if isinstance(rows, SparseRows):
        span = slice(*rows.row_starts[row : row + 2])
        parts = [rows.columns[span], rows.values[span]]
    else:
        parts = [np.fmin(rows.numbers[row], np.inf), rows.codes[row]]
        if rows.words is not None:
            parts.append(rows.words.indices[slice(*rows.words.indptr[row : row + 2])])
    return np.concatenate([*parts, targets[row : row + 1].ravel()], dtype=np.float64).tobytes()
