"""Short digests that tell one training from another."""

import hashlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.randomness import GOLDEN, scramble
from backjit.data.arrays import CHUNK
from backjit.data.dataset import Dataset
from backjit.data.sequences import Sequences, spans, starts_of
from backjit.data.sparse import SparseRows
from backjit.layers.base import NEWER_THAN_CHECKPOINTS
from backjit.learning.learner import Learner


class Record(NamedTuple):
    """It has the fingerprint of a description with this name and these fields."""

    name: str
    fields: list[Any]


def learner_fingerprint(learner: Learner) -> str:
    """Learners that agree in this learn the same from the same rows and scaling.

    Checkpoints hold it, so its parts keep the names and the order that they had in format 1.
    """
    metadata = learner.metadata
    batching = metadata.batching
    course = Record("Course", [batching.batch_size, batching.shuffle, batching.seed])
    judging = None
    if selection := metadata.selection:
        how = [selection.fold, selection.brings_rows, selection.metric, selection.patience]
        judging = Record(
            "Judging", [*how, selection.since, selection.patient_from, selection.steps, selection.shows_best]
        )
    scaling = metadata.scaler and metadata.scaler.kind
    state = [learner.settings(), learner.export_state(), learner.setup.dtype.name]
    return fingerprint([*state, course, metadata.spec.classes, scaling, judging, metadata.epochs])


def fingerprint(value: Any) -> str:
    """Of arrays, descriptions and containers of them. A function counts only as being one."""
    content: bytes | str
    if isinstance(value, np.ndarray):
        content = np.ascontiguousarray(value).tobytes() if value.dtype.kind in "iuf" else repr(value.tolist())
    elif isinstance(value, Record):
        content = value.name + fingerprint(value.fields)
    elif is_dataclass(value):
        own = [(field, getattr(value, field.name)) for field in fields(value)]
        counted = [item for field, item in own if field.metadata != NEWER_THAN_CHECKPOINTS or item != field.default]
        content = type(value).__name__ + fingerprint(counted)
    elif isinstance(value, dict):
        content = "".join(sorted(map(fingerprint, value.items())))
    elif isinstance(value, list | tuple):
        content = "".join(map(fingerprint, value))
    else:
        content = "function" if callable(value) else repr(value)
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()[:16]


def sum_of_rows(data: Dataset) -> int:
    """Each row adds a hash of its own, so neither their order nor their spread over ranks matters."""
    return sum(int(hashes.sum(dtype=np.uint64)) for hashes in hashes_of_rows(data))


def hashes_of_rows(data: Dataset) -> Iterator[Any]:
    """Of the kept rows, with their targets and weights, some at a time."""
    X = data.inputs
    step = CHUNK if isinstance(X, SparseRows) else max(1, CHUNK // X.shape[1])
    parts = (data.rows_at(np.arange(start, min(len(data), start + step))) for start in range(0, len(data), step))
    for rows in X.in_parts(data.kept) if isinstance(X, Sequences) else parts:
        if isinstance(X, SparseRows):
            keys = sparse_row_keys(X.take(rows))
        elif isinstance(X, Sequences):
            keys = _sums_in_order(_row_keys(X.take(rows).packed().steps, np.arange(X.shape[1])), X.lengths[rows])
        else:
            keys = _row_keys(X[rows], np.arange(X.shape[1]))
        targets = data.targets[places := data.targets_of(rows)]
        rest = np.column_stack(
            [np.ones(len(targets)) if data.row_weights is None else data.row_weights[places], targets]
        )
        of_targets = _row_keys(rest, ~np.arange(rest.shape[1]))
        keys += of_targets if data.targets_per_row is None else _sums_in_order(of_targets, data.targets_per_row[rows])
        yield scramble(keys)


def sparse_row_keys(rows: SparseRows) -> Any:
    """A hash of each row's entries."""
    return _sums_between(_mixed(rows.values, rows.columns), rows.row_starts)


def _row_keys(table: NDArray[Any], places: NDArray[Any]) -> Any:
    return _mixed(table, places).sum(axis=1, dtype=np.uint64)


def _sums_between(keys: NDArray[np.uint64], starts: NDArray[np.int64]) -> Any:
    return np.diff(np.append(np.uint64(0), keys.cumsum(dtype=np.uint64))[starts])


def _sums_in_order(keys: NDArray[np.uint64], lengths: NDArray[np.int64]) -> Any:
    """Of each sequence's steps, in a way that their order changes."""
    steps: Any = spans(np.zeros_like(lengths), lengths).astype(np.uint64)
    return _sums_between(scramble(keys + GOLDEN * steps), starts_of(lengths))  # type: ignore[arg-type]


def _mixed(values: NDArray[Any], places: NDArray[Any]) -> Any:
    return scramble(values.astype(np.float64).view(np.uint64) + GOLDEN * places.astype(np.uint64))  # type: ignore[arg-type]
