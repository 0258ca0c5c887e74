"""Short digests that tell one training from another."""

import hashlib
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import CHUNK
from backjit.data.dataset import Dataset
from backjit.data.sparse import SparseRows
from backjit.randomness import GOLDEN, scramble


def fingerprint(value: Any) -> str:
    """Of arrays, descriptions and containers of them. A function counts only as being one."""
    content: bytes | str
    if isinstance(value, np.ndarray):
        content = np.ascontiguousarray(value).tobytes() if value.dtype.kind in "iuf" else repr(value.tolist())
    elif is_dataclass(value):
        content = type(value).__name__ + fingerprint([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, dict):
        content = "".join(sorted(map(fingerprint, value.items())))
    elif isinstance(value, list | tuple):
        content = "".join(map(fingerprint, value))
    else:
        content = "function" if callable(value) else repr(value)
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()[:16]


def sum_of_rows(data: Dataset) -> int:
    """Each row adds a hash of its own, so neither their order nor their spread over ranks matters."""
    total = 0
    X = data.inputs
    step = CHUNK if isinstance(X, SparseRows) else max(1, CHUNK // X.shape[1])
    for start in range(0, len(data), step):
        rows = data.rows_at(np.arange(start, min(len(data), start + step)))
        if isinstance(X, SparseRows):
            part = X.take(rows)
            running = np.append(np.uint64(0), _mixed(part.values, part.columns).cumsum(dtype=np.uint64))
            keys = np.diff(running[part.row_starts])
        else:
            keys = _mixed(X[rows], np.arange(X.shape[1])).sum(axis=1, dtype=np.uint64)
        weights = np.ones(len(rows)) if data.row_weights is None else data.row_weights[rows]
        rest = np.column_stack([weights, data.targets[rows]])
        keys += _mixed(rest, ~np.arange(rest.shape[1])).sum(axis=1, dtype=np.uint64)
        total += int(scramble(keys).sum(dtype=np.uint64))  # type: ignore[arg-type]
    return total


def _mixed(values: NDArray[Any], places: NDArray[Any]) -> Any:
    return scramble(values.astype(np.float64).view(np.uint64) + GOLDEN * places.astype(np.uint64))  # type: ignore[arg-type]
