"""What each of a table's columns holds, and reading a table into numbers, the codes of categories, and words."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.frames import as_frame, in_order
from backjit.tables.categories import Matcher, name_of
from backjit.tables.cells import Cells, Kind, or_none
from backjit.tables.splitting import by_column, refuse_infinity, split_columns
from backjit.tables.text import words_in

CYCLES = ((1, 86_400), (86_400, 7), (86_400, 365.2425))
"""A date's seconds also give floor(seconds / unit) mod period: the time of day, and the day of the week and year."""
FEW_ROWS = 8
"""Up to this many are read cell by cell, which costs less than asking a frame for each of its columns."""
PLAIN_NUMBERS = {float, int, bool, type(None)}


class Table(NamedTuple):
    numbers: NDArray[Any]  # (rows, numbers), with NaN for a missing one
    codes: NDArray[np.int32]  # (rows, categorical columns), with −1 for an unknown category
    words: Any = None  # sparse (rows, the words of all columns), with 1 where a cell has the word

    def take(self, rows: Any) -> "Table":
        return Table(self.numbers[rows], self.codes[rows], None if self.words is None else self.words[rows])


@dataclass(frozen=True)
class Column:
    name: Hashable
    kind: Kind | None  # None if training had no value there
    categories: tuple[str | None, ...] = ()  # None stands for a missing one
    words: tuple[str, ...] = ()  # if it is free text
    is_mostly_known: bool = True  # whether most of training's rows had one of the categories
    seen_once: tuple[str | None, ...] = ()  # by updates, lately. They become categories if they come again.

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.categories)

    @cached_property
    def word_numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @property
    def numbers(self) -> int:
        return {"number": 1, "date": 1 + len(CYCLES)}.get(self.kind or "", 0)

    @property
    def is_used(self) -> bool:
        return bool(self.numbers or self.categories or self.words)

    def find_words(self, names: list[str | None]) -> Any:
        """Sparse (names, words)."""
        from scipy.sparse import csr_array

        known = self.word_numbers
        found = [sorted(known[word] for word in words_in(name or "") if word in known) for name in names]
        starts = np.cumsum([0, *map(len, found)])
        columns = np.fromiter((number for own in found for number in own), np.int64, starts[-1])
        return csr_array((np.ones(len(columns), np.float32), columns, starts), (len(names), len(known)))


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
    def of_numbers(self) -> list[Column]:
        """The column that each of a table's numbers is from."""
        return [column for column in self.columns for _ in range(column.numbers)]

    @cached_property
    def is_numeric(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @cached_property
    def used(self) -> "Schema":
        return Schema(tuple(column for column in self.columns if column.is_used), self.named)

    @cached_property
    def _plain_places(self) -> tuple[list[int], list[int]] | None:
        """Of the numbers and of the categories, if there is nothing else."""
        if any(column.kind == "date" or column.words for column in self.columns):
            return None
        numbers = [place for place, column in enumerate(self.columns) if column.numbers]
        return numbers, [place for place, column in enumerate(self.columns) if column.categories]

    def read(self, X: Any) -> Table:
        """A frame may lack the columns that are ignored."""
        frame = as_frame(X)
        if frame is None or self.used.names is None:
            return self.table_of(split_columns(X, len(self.columns)))
        frame = in_order(frame, self.used.names)
        table = self.used._table_of_few(frame) if 0 < frame.shape[0] <= FEW_ROWS else None
        return table or self.used.table_of(split_columns(frame))

    def table_of(self, cells: NDArray[Any] | list[Cells]) -> Table:
        if isinstance(cells, np.ndarray):
            if self.is_numeric:
                return Table(cells, np.empty((len(cells), 0), np.int32))
            cells = by_column(cells)
        rows = len(cells[0].values)
        numbers = []
        codes = []
        words = []
        for column, held in zip(self.columns, cells, strict=True):
            if column.kind == "category" and column.is_used:
                names, places = held.as_names()
                if column.categories:
                    codes.append(np.array([*map(column.matcher.code_of, names)], np.int32)[places])
                if column.words:
                    words.append(column.find_words(names)[places])
            elif column.kind in ("number", "date"):
                values = held.as_kind(column.kind)
                refuse_infinity(values[:, None], [held.name])
                numbers.append(values)
                if column.kind == "date":
                    numbers += [np.floor(values / unit) % period for unit, period in CYCLES]
        table = Table(np.array(numbers, np.float64).reshape(-1, rows).T, np.array(codes, np.int32).reshape(-1, rows).T)
        if not words:
            return table
        from scipy.sparse import hstack

        return table._replace(words=hstack(words, format="csr"))

    def _table_of_few(self, frame: Any) -> Table | None:
        """None if a cell needs more care."""
        if self._plain_places is None or not (hasattr(frame, "rows") or hasattr(frame, "iloc")):
            return None
        of_numbers, of_categories = self._plain_places
        numbers = []
        codes = []
        for row in frame.to_numpy(object).tolist() if hasattr(frame, "iloc") else frame.rows():
            numbers.append([row[place] for place in of_numbers])
            cells = [row[place] for place in of_categories]
            if not set(map(type, numbers[-1])) <= PLAIN_NUMBERS or not set(map(type, cells)) <= {str, *PLAIN_NUMBERS}:
                return None
            pairs = zip(self.categorical, cells, strict=True)
            codes.append([column.matcher.code_of(name_of(or_none(cell))) for column, cell in pairs])
        table = Table(np.array(numbers, np.float64), np.array(codes, np.int32))
        return None if np.isinf(table.numbers).any() else table
