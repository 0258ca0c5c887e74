"""From a frame or an array to its columns' cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import CHUNK, as_array, first_true, refuse_value
from backjit.data.frames import Records, as_frame, names_of
from backjit.data.inputs import check_shape
from backjit.data.sparse import is_sparse
from backjit.tables.cells import Cells, cells_of_array, cells_of_objects, cells_of_series


def split_columns(X: Any, width: int | None = None) -> NDArray[Any] | list[Cells]:
    """An array of numbers stays whole, and where it lies."""
    frame = None if type(X) is np.ndarray else as_frame(X)
    if frame is not None:
        check_shape(frame.shape, width)
        return _split_frame(frame)
    if is_sparse(X):
        check_shape(X.shape, width)
        X = X.toarray()
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind in "biuf" else np.array(None), X.data)
    array = as_array("X", X)
    check_shape(array.shape, width)
    if array.dtype.kind not in "biuf":
        return by_column(array)
    refuse_infinity(array, range(array.shape[1]))
    return array


def by_column(cells: NDArray[Any] | list[Cells]) -> list[Cells]:
    return cells if isinstance(cells, list) else [cells_of_array(*numbered) for numbered in enumerate(cells.T)]


def _split_frame(frame: Any) -> list[Cells]:
    names = names_of(frame)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"X has more than one column named {twice!r:.80}")
    if isinstance(frame, Records):
        lists = zip(*frame.rows(), strict=True)
        return [cells_of_objects(name, None, list(cells)) for name, cells in zip(names, lists, strict=True)]
    import narwhals

    if hasattr(frame, "iloc"):  # narwhals would look each column up by its name, and has no type for a sparse one
        columns = (narwhals.from_native(_dense(series).rename(None), series_only=True) for _, series in frame.items())
    else:
        columns = narwhals.from_native(frame, eager_only=True).iter_columns()
    return [cells_of_series(name, series) for name, series in zip(names, columns, strict=True)]


def _dense(series: Any) -> Any:
    return series.sparse.to_dense() if hasattr(series.dtype, "fill_value") else series


def refuse_infinity(numbers: NDArray[Any], names: Any) -> None:
    if numbers.dtype.kind != "f":
        return
    step = max(1, CHUNK // numbers.shape[1])
    for start in range(0, len(numbers), step):
        if (infinite := np.isinf(numbers[start : start + step])).any():
            row, column = first_true(infinite)
            refuse_value("X", (start + row, repr(names[column])), np.inf, np.dtype(np.float64))
