"""Tables with named columns: pandas and Polars frames, Arrow tables, and lists of dicts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Columns = tuple[Hashable, ...] | None


class Records:
    """A list of dicts, with as much of a frame's interface as backjit uses. A key that a record lacks is missing."""

    def __init__(self, records: Sequence[Mapping[Hashable, Any]], columns: list[Hashable] | None = None) -> None:
        if not all(isinstance(record, Mapping) for record in records):
            raise TypeError("X must be a list of dicts, or a list of rows, but it mixes the two")
        self._records = records
        self.columns = list(dict.fromkeys(key for record in records for key in record)) if columns is None else columns
        self.shape = len(records), len(self.columns)

    def __getitem__(self, index: tuple[slice, list[int]]) -> "Records":
        return Records(self._records, [self.columns[place] for place in index[1]])

    def rows(self) -> list[list[Any]]:
        return [[record.get(name) for name in self.columns] for record in self._records]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        cells = (cell for row in self.rows() for cell in row)
        return np.fromiter(cells, object, self.shape[0] * self.shape[1]).reshape(self.shape)


class NamedWindows(np.ndarray[Any, Any]):
    """(windows, steps, channels), cut from a frame. Only a choice of whole windows keeps the channels' names."""

    names: Columns = None

    def __getitem__(self, index: Any) -> Any:
        part = np.asarray(self)[index]
        return named_windows(part, self.names) if not isinstance(index, tuple) and np.ndim(part) == 3 else part

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def named_windows(windows: NDArray[Any], names: Columns) -> NDArray[Any]:
    if names is None:
        return windows
    named = windows.view(NamedWindows)
    named.names = names
    return named


def as_frame(X: Any) -> Any:
    """Something with `columns` and `shape` that NumPy can convert, or None if `X` has no named columns."""
    if isinstance(X, list | tuple):
        return Records(X) if X and isinstance(X[0], Mapping) else None
    if hasattr(type(X), "collect"):
        raise TypeError(f"X is a lazy frame ({type(X).__name__}), which has no rows yet: pass X.collect()")
    if hasattr(type(X), "column_names") and type(X).__module__.startswith("pyarrow"):  # its `columns` are the data
        import narwhals
        import pyarrow

        return narwhals.from_native(pyarrow.table(X), eager_only=True)
    return X if hasattr(X, "columns") else None


def column_names(X: Any) -> Columns:
    """Those of a frame, or of the first in a list of sequences, if they tell its columns apart."""
    if isinstance(X, NamedWindows):
        return X.names
    frame = as_frame(X[0] if _lists_frames(X) else X)
    names = () if frame is None else names_of(frame)
    return names if names and len(set(names)) == len(names) else None


def names_of(frame: Any) -> tuple[Hashable, ...]:
    names = frame.columns.tolist() if hasattr(frame.columns, "tolist") else frame.columns
    return tuple(names if set(map(type, names)) <= {str, int} else map(_plain_name, names))


def in_order(frame: Any, columns: tuple[Hashable, ...]) -> Any:
    """The frame's columns of these names."""
    found = names_of(frame)
    return frame if found == columns else getattr(frame, "iloc", frame)[:, _places_of(columns, found)]


def _places_of(columns: tuple[Hashable, ...], found: tuple[Hashable, ...]) -> list[Any]:
    places: dict[Hashable, int | None] = {}
    for place, name in enumerate(found):
        places[name] = None if name in places else place
    wanted = [_plain_name(name) for name in columns]
    if missing := [name for name in wanted if name not in places]:
        raise ValueError(f"X has {len(found)} columns, and of the {len(columns)} in use it lacks {missing!r:.200}")
    if twice := [name for name in wanted if places[name] is None]:
        raise ValueError(f"X has more than one column named {twice[0]!r:.80}")
    return [places[name] for name in wanted]


def each_in_order(X: Any, columns: Columns) -> Any:
    """A list of frames, or a frame's windows, with the columns of these names. Anything else is returned as it is."""
    if columns and isinstance(X, NamedWindows) and X.names and X.names != columns:
        return X[..., _places_of(columns, X.names)]
    if columns is None or not _lists_frames(X):
        return X
    return [in_order(frame, columns) if hasattr(frame, "columns") else frame for frame in X]


def _lists_frames(X: Any) -> bool:
    return isinstance(X, list | tuple) and bool(X) and hasattr(X[0], "columns")


def as_scipy_if_sparse(frame: Any) -> Any:
    """A pandas frame whose columns all leave out their zeros, as a sparse matrix. Any other is returned as it is."""
    if hasattr(frame, "iloc") and frame.shape[1] and hasattr(frame.iloc[:, 0].dtype, "fill_value"):
        dtypes = frame.dtypes.tolist()
        if all(getattr(dtype, "fill_value", None) == 0 and dtype.kind in "biuf" for dtype in dtypes):
            return frame.sparse.to_coo()
    return frame


def _plain_name(name: Any) -> Any:
    """One that equals itself and that a file can hold. A date, or NaN, goes by its text."""
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    if isinstance(name, np.number | np.bool_ | np.str_):
        name = name.item()
    is_plain = name is None or (isinstance(name, str | bytes | int | float) and name == name)
    return name if is_plain else str(name)
