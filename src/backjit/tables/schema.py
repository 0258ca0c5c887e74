"""What each of a table's columns holds, and reading a table into numbers and the codes of categories."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import CHUNK, as_array, first_true, refuse_value
from backjit.data.inputs import check_shape, in_order
from backjit.data.sparse import is_sparse
from backjit.tables.cells import Cells, Kind, alias_of, cells_of_array, cells_of_series
from backjit.utils.communicator import Communicator

MOST_CATEGORIES = 10_000
FEW_CATEGORIES = 8
"""In a column of more, one that was seen only once counts as unknown. So a column of unique names adds nothing."""

CYCLES = ((1, 86_400), (86_400, 7), (86_400, 365.2425))
"""A date's seconds also give floor(seconds / unit) mod period: the time of day, and the day of the week and year."""


class Table(NamedTuple):
    """(rows, numbers), with NaN for a missing one; and (rows, categorical columns), with −1 for an unknown one."""

    numbers: NDArray[Any]
    codes: NDArray[np.int32]

    def take(self, rows: Any) -> "Table":
        return Table(self.numbers[rows], self.codes[rows])


@dataclass(frozen=True)
class Column:
    name: Hashable
    kind: Kind | None  # None if training had no value there
    categories: tuple[str | None, ...] = ()  # None stands for a missing one

    @cached_property
    def codes(self) -> dict[str | None, int]:
        return {name: code for code, name in enumerate(self.categories)}

    @cached_property
    def _aliases(self) -> dict[str | None, int]:
        return {alias_of(name): code for name, code in reversed(self.codes.items())}

    def code_of(self, name: str | None) -> int:
        code = self.codes.get(name)
        return self._aliases.get(alias_of(name), -1) if code is None else code

    @property
    def numbers(self) -> int:
        return {"number": 1, "date": 1 + len(CYCLES)}.get(self.kind or "", 0)

    @property
    def is_used(self) -> bool:
        return bool(self.numbers or self.categories)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool  # whether they came from a frame, so that a later frame's are matched by name

    @cached_property
    def names(self) -> tuple[Hashable, ...] | None:
        return tuple(column.name for column in self.columns) if self.named else None

    @cached_property
    def categorical(self) -> list[Column]:
        return [column for column in self.columns if column.categories]

    @cached_property
    def is_numeric(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @cached_property
    def _used(self) -> "Schema":
        return Schema(tuple(column for column in self.columns if column.is_used), self.named)

    def read(self, X: Any) -> Table:
        """A frame may lack the columns that are ignored."""
        if (names := self._used.names) is not None and hasattr(X, "columns"):
            return self._used.table_of(split_columns(in_order(X, names)))
        return self.table_of(split_columns(X, len(self.columns)))

    def table_of(self, cells: NDArray[Any] | list[Cells]) -> Table:
        if isinstance(cells, np.ndarray):
            if self.is_numeric:
                return Table(cells, np.empty((len(cells), 0), np.int32))
            cells = [cells_of_array(*numbered) for numbered in enumerate(cells.T)]
        rows = len(cells[0].values)
        numbers = list[NDArray[Any]]()
        codes = list[NDArray[Any]]()
        for column, held in zip(self.columns, cells, strict=True):
            if column.categories:
                names, places = held.as_names()
                codes.append(np.array([*map(column.code_of, names)], np.int32)[places])
            elif column.kind in ("number", "date"):
                numbers.append(values := held.as_kind(column.kind))
                _refuse_infinity(values[:, None], [held.name])
                numbers += [np.floor(values / unit) % period for unit, period in CYCLES if column.kind == "date"]
        return Table(np.array(numbers, np.float64).reshape(-1, rows).T, np.array(codes, np.int32).reshape(-1, rows).T)


def split_columns(X: Any, width: int | None = None) -> NDArray[Any] | list[Cells]:
    """An array of numbers stays whole, and where it lies."""
    if type(X) is not np.ndarray and hasattr(X, "columns"):
        import narwhals

        frame = narwhals.from_native(X, eager_only=True)
        check_shape(frame.shape, width)
        return [cells_of_series(series) for series in frame.iter_columns()]
    if is_sparse(X):
        check_shape(X.shape, width)
        X = X.toarray()
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind in "biuf" else np.array(None), X.data)
    check_shape((array := as_array("X", X)).shape, width)
    if array.dtype.kind not in "biuf":
        return [cells_of_array(*numbered) for numbered in enumerate(array.T)]
    _refuse_infinity(array, range(array.shape[1]))
    return array


def find_schema(cells: NDArray[Any] | list[Cells], named: bool, rows: Any, comm: Communicator) -> Schema:
    """`rows` are those whose categories count."""
    if isinstance(cells, np.ndarray):
        described: list[tuple[Hashable, Kind | None]] = [(number, "number") for number in range(cells.shape[1])]
    else:
        described = [(held.name, held.find_kind()) for held in cells]
    comm.require_same("the columns of X", [name for name, _ in described])
    found = [{kind for _, kind in kinds} - {None} for kinds in zip(*comm.gather(described), strict=True)]
    kinds: list[Any] = ["category" if len(kinds) > 1 else next(iter(kinds), None) for kinds in found]
    counts = [_count(cells, number, rows) if kind == "category" else Counter() for number, kind in enumerate(kinds)]
    totals = [sum(parts, Counter[str | None]()) for parts in zip(*comm.gather(counts), strict=True)]
    columns = zip(described, kinds, totals, strict=True)
    return Schema(tuple(Column(name, kind, _usual(total)) for (name, _), kind, total in columns), named)


def _count(cells: NDArray[Any] | list[Cells], number: int, rows: Any) -> Counter[str | None]:
    held = cells_of_array(number, cells[:, number]) if isinstance(cells, np.ndarray) else cells[number]
    (names, places) = held.as_names()
    counts = Counter[str | None]()
    for name, count in zip(names, np.bincount(places[rows], minlength=len(names)).tolist(), strict=True):
        counts[name] += count
    return +counts


def _usual(counts: Counter[str | None]) -> tuple[str | None, ...]:
    seen = [name for name, count in counts.items() if count > 1 or len(counts) <= FEW_CATEGORIES]
    return tuple(sorted(seen, key=lambda name: (-counts[name], name or ""))[:MOST_CATEGORIES])


def _refuse_infinity(numbers: NDArray[Any], names: Any) -> None:
    step = max(1, CHUNK // numbers.shape[1])
    if numbers.dtype.kind == "f":
        for start in range(0, len(numbers), step):
            if (infinite := np.isinf(numbers[start : start + step])).any():
                row, column = first_true(infinite)
                refuse_value("X", (start + row, repr(names[column])), np.inf, np.dtype(np.float64))
