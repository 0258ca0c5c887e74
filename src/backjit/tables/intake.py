"""From the user's table to what the nets train on, and the `Features` that later rows will go through."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_array
from backjit.data.dataset import Dataset, evenly_spaced, make_dataset, of_rows
from backjit.data.sparse import SparseRows, is_sparse
from backjit.data.targets import TargetSpec
from backjit.tables.encoding import find_encoder
from backjit.tables.features import Features, numbers_of, read_sparse
from backjit.tables.schema import Schema, Table, find_schema, split_columns
from backjit.tables.trend import find_trend, without_strays
from backjit.utils.communicator import Communicator

SMALL_TABLE = 1000
"""In a table of no more rows, whole weights become repeats and the rows are sorted. Folds and batches sway so small a
table's model, and then do not depend on how it was written down."""


class Intake(NamedTuple):
    """The rows that have any weight."""

    schema: Schema | None
    rows: Table | SparseRows
    y: NDArray[Any]
    data: Dataset  # with no inputs


def as_targets(y: Any) -> NDArray[Any]:
    targets = as_array("y", y.toarray() if is_sparse(y) else y)
    return targets[:, 0] if targets.shape[1:] == (1,) else targets


def take_in(
    X: Any, y: NDArray[Any], spec: Any, sample_weight: Any, comm: Communicator, known: Features | None = None
) -> Intake:
    """`meaning` is as `make_dataset` takes it."""
    comm.require_same("whether X is sparse", is_sparse(X))
    cells = known.read(X) if known else read_sparse(X, None) if is_sparse(X) else split_columns(X)
    count = len(cells[0].values if isinstance(cells, list) else cells.numbers if isinstance(cells, Table) else cells)
    data = make_dataset(np.empty((count, 0)), y, spec, np.dtype(np.float64), sample_weight)
    schema = None
    kept = data.kept
    weights = of_rows(data.row_weights, data.kept)
    total, whole = (len(data), True) if weights is None else (weights.sum(), (weights == np.floor(weights)).all())
    if small := total <= SMALL_TABLE and whole and comm.size == 1:
        kept = data.rows_at(np.arange(len(data))).repeat(1 if weights is None else weights.astype(int))
        weights = None
    if isinstance(cells, SparseRows):
        cells.narrowed(np.dtype(np.float64))  # so that a bad value is named by its own row
        rows: Table | SparseRows = cells
    elif isinstance(cells, Table):
        rows = cells
    else:
        schema = find_schema(cells, hasattr(X, "columns"), slice(None) if kept is None else kept, comm)
        rows = schema.table_of(cells)
    if small and kept is not None:
        kept = np.array(sorted(kept.tolist(), key=partial(_content, rows, data.targets)), np.int64)
    if kept is not None:
        rows = rows.take(kept)
        y = y[kept]
    return Intake(schema, rows, y, Dataset(data.spec, np.empty((len(y), 0)), of_rows(data.targets, kept), weights))


def find_features(
    intake: Intake, scaling: str | None, bins: int, sample_rows: int, robust: bool, comm: Communicator
) -> Features:
    """With a `robust` loss, stray targets must not set the trend or the unit."""
    schema, rows, _, data = intake
    places = evenly_spaced(len(data), -(-sample_rows * len(data) // comm.total(len(data))))
    weights = np.ones(len(places)) if data.row_weights is None else data.row_weights[places]
    parts = comm.gather((numbers_of(rows)[places], data.targets[places], weights))
    sample, targets, weights = map(partial(np.concatenate, dtype=np.float64), zip(*parts, strict=True))
    if schema is None or isinstance(rows, SparseRows):
        features = Features(rows.shape[1], None, None)  # type: ignore[union-attr]
    else:
        categories = tuple(len(column.categories) for column in schema.categorical)
        features = Features(len(schema.columns), schema, find_encoder(rows, sample, categories, scaling, bins, comm))
        if features.encoder is not None and not features.encoder.width:
            raise ValueError("X has nothing to learn from: in each column all values are missing, or none comes twice")
    if _regresses_freely(data.spec):
        features = replace(
            features, trend=find_trend(sample, without_strays(targets) if robust else targets, weights / weights.max())
        )
    return comm.gather(features)[0]  # different processors may round differently


def _regresses_freely(spec: TargetSpec) -> bool:
    return spec.task == "regression" and spec.link == "identity"


def _content(rows: Table | SparseRows, targets: NDArray[Any], row: int) -> bytes:
    if isinstance(rows, SparseRows):
        span = slice(*rows.row_starts[row : row + 2])
        parts = rows.columns[span], rows.values[span]
    else:
        parts = np.fmin(rows.numbers[row], np.inf), rows.codes[row]
    return np.concatenate([*parts, targets[row : row + 1].ravel()], dtype=np.float64).tobytes()
