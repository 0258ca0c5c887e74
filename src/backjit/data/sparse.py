"""SciPy's sparse matrices, with their structure checked before any compiled code walks it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import refuse_value
from backjit.data.gpu_arrays import GpuRows
from backjit.data.sequences import Sequences, spans, starts_of

SCALED_AT_ONCE = 1 << 13
"""Few enough values that NumPy's temporaries stay in the cache."""


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed rows, with no column twice in a row. The arrays are contiguous, and may be the caller's own."""

    values: NDArray[Any]
    columns: NDArray[np.int32] | NDArray[np.int64]
    row_starts: NDArray[np.int64]
    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: NDArray[np.int64]) -> Self:
        lengths = self.row_starts[rows + 1] - self.row_starts[rows]
        entries = spans(self.row_starts[rows], lengths)
        return type(self)(self.values[entries], self.columns[entries], starts_of(lengths), (len(rows), self.shape[1]))

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.row_starts), self.shape)

    def narrowed(self, dtype: np.dtype[Any], factors: NDArray[np.float64] | None = None) -> Self:
        """With values of this dtype, each times its column's factor."""
        with np.errstate(over="ignore"):
            if factors is None:
                values = np.require(self.values, dtype, ("C", "A"))
            else:
                values = np.empty(len(self.values), dtype)
                for part in (slice(start, start + SCALED_AT_ONCE) for start in range(0, len(values), SCALED_AT_ONCE)):
                    np.multiply(self.values[part], factors.take(self.columns[part]), out=values[part])
        if not (finite := np.isfinite(values)).all():
            entry = int(finite.argmin())
            index = (self.row_starts.searchsorted(entry, "right") - 1, self.columns[entry])
            refuse_value("X", index, self.values[entry], dtype)
        return replace(self, values=values)


type Rows = NDArray[Any] | SparseRows | GpuRows | Sequences


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def as_sparse_rows(X: Any) -> SparseRows:
    """The caller's matrix is never changed."""
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, not {X.dtype}")
    if X.format in ("csr", "csc"):
        _check_compressed(X, *(X.shape if X.format == "csr" else X.shape[::-1]))
    elif X.format == "coo":
        for indices, size in zip(X.coords, X.shape, strict=True):
            _check_indices(indices, size, len(X.data))
    elif X.format in ("bsr", "lil", "dia"):
        _check_rarer(X)
    rows = X.tocsr()
    if rows is not X:
        _check_compressed(rows, *rows.shape)
    # A new matrix on the same arrays, since SciPy remembers whether an old one was in order, whatever was done since.
    rows = type(rows)((rows.data, rows.indices, rows.indptr), rows.shape)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    count = int(rows.indptr[-1])
    index = np.int32 if rows.indices.dtype == np.int32 else np.int64
    columns = np.require(rows.indices[:count], index, ("C", "A"))
    starts = np.require(rows.indptr, np.int64, ("C", "A"))
    return SparseRows(rows.data[:count], columns, starts, rows.shape)


def _check_rarer(X: Any) -> None:
    """SciPy's own conversions trust these."""
    if X.format == "bsr":
        if X.data.ndim != 3 or 0 in X.blocksize or np.any(np.mod(X.shape, X.blocksize)):
            raise ValueError(f"X is a damaged sparse matrix: blocks of {X.data.shape[1:]} do not fill {X.shape}")
        _check_compressed(X, X.shape[0] // X.blocksize[0], X.shape[1] // X.blocksize[1], data_axes=3)
    elif X.format == "lil":
        if not len(X.rows) == len(X.data) == X.shape[0] or [*map(len, X.rows)] != [*map(len, X.data)]:
            raise ValueError("X is a damaged sparse matrix: each of its rows must have as many columns as values")
    elif X.data.ndim != 2 or X.offsets.shape != X.data.shape[:1] or len(set(X.offsets.tolist())) < len(X.offsets):
        raise ValueError("X is a damaged sparse matrix: each of its diagonals must have one offset of its own")
    else:
        reach = max(*X.shape, 2**30)  # a diagonal may lie outside, but not so far that SciPy's sums overflow
        _check_indices(X.offsets + np.int64(reach), 2 * reach + 1, len(X.offsets))


def _check_compressed(X: Any, major: int, minor: int, data_axes: int = 1) -> None:
    starts = X.indptr
    whole = starts.shape == (major + 1,) and starts.dtype.kind == "i" and X.data.ndim == data_axes
    if not whole or starts[0] != 0 or starts[-1] > len(X.data) or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"X is a damaged sparse matrix: its indptr must rise from 0 to at most {len(X.data)}")
    _check_indices(X.indices[: starts[-1]], minor, starts[-1])


def _check_indices(indices: NDArray[Any], size: int, count: int) -> None:
    if indices.shape != (count,) or indices.dtype.kind != "i":
        raise ValueError(f"X is a damaged sparse matrix: it has {count} values, but indices of shape {indices.shape}")
    # Seen as unsigned, a negative index is a huge one.
    if count and indices.view(indices.dtype.str.replace("i", "u")).max() >= min(size, np.iinfo(indices.dtype).max + 1):
        raise ValueError(f"X is a damaged sparse matrix: its indices must be from 0 to {size - 1}")
