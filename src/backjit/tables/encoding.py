"""A table's features: numbers that are scaled and softly clipped, ramps on them, and flags for categories and words.

A dense layer on a number's ramps is a learned piecewise linear embedding of it (Gorishniy, Rubachev and Babenko, 2022),
and on a column's flags it is a learned embedding of the categories.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.tables.schema import Table
from backjit.tables.shapes import RAMP_HEIGHT, clipped, ramp, softened
from backjit.utils.limits import require_memory

FILL, LOW, HIGH, CENTRE, FACTOR, MEAN = range(6)
"""The rows of `Encoder.numbers`."""
START, SLOPE, RAMP_MEAN = range(3)
"""The rows of `Encoder.ramps`."""

MOST_DENSE_FLAGS = 256
SPARSE_COST = 5
"""A net takes about as long over one entry of a sparse row as over this many of a dense one."""
NUMBERS_AT_ONCE = 1 << 15


@dataclass(frozen=True, eq=False)
class Encoder:
    """The features are, in order: numbers, ramps, flags for missing numbers, effects, categories' flags, and words."""

    numbers: NDArray[np.float64]  # (6, numbers)
    softness: float  # z becomes z / √(1 + softness·z²)
    ramp_counts: NDArray[np.int64]  # (numbers,)
    ramps: NDArray[np.float64]  # (3, ramps): each is clip((x − start)·slope, 0, RAMP_HEIGHT) − its mean
    gaps: NDArray[np.int64]  # the numbers that training sometimes lacked
    categories: tuple[int, ...]  # how many of each column's have a flag. They are its first.
    settings: tuple[str | None, int]  # the scaling and the bins that it was made with
    # Format 1 lacks the rest, and `saving` fills them in.
    effects: tuple[NDArray[np.float64], ...] = ()  # each categorical column's (categories + 1, outputs); the last is 0
    words: int = 0
    emphasis: NDArray[np.float64] = None  # type: ignore[assignment]  # (width,): each feature's factor
    reach: NDArray[np.float64] = None  # type: ignore[assignment]  # (2, numbers): the range that the features tell apart

    @cached_property
    def first_effect(self) -> int:
        return int(self.numbers.shape[1] + self.ramps.shape[1] + len(self.gaps))

    @cached_property
    def dense_width(self) -> int:
        return self.first_effect + sum(effects.shape[1] for effects in self.effects)

    @cached_property
    def first_word(self) -> int:
        return self.dense_width + sum(self.categories)

    @cached_property
    def width(self) -> int:
        return self.first_word + self.words

    @cached_property
    def first_flags(self) -> NDArray[np.int64]:
        return np.cumsum([self.dense_width, *self.categories], dtype=np.int64)[:-1]

    @cached_property
    def is_sparse(self) -> bool:
        entries = self.dense_width + len(self.categories)
        return self.width - self.dense_width > MOST_DENSE_FLAGS and self.width > SPARSE_COST * entries

    @property
    def cost(self) -> int:
        """About how many dense features a row takes a net as long as."""
        return SPARSE_COST * (self.dense_width + len(self.categories)) if self.is_sparse else self.width

    @cached_property
    def stored_width(self) -> int:
        """Of the array that the features are first written to."""
        return self.dense_width if self.is_sparse else self.width

    def encode(self, table: Table, dtype: np.dtype[Any], effects: NDArray[np.float64] | None = None) -> Any:
        """`effects` are the rows' own, side by side, in place of their categories'."""
        rows = len(table.numbers)
        copies = 3 if self.is_sparse else 1
        require_memory(rows * self.stored_width * dtype.itemsize * copies, f"the features of {rows:,} rows")
        features = np.zeros((rows, self.stored_width), dtype)
        with np.errstate(over="ignore"):  # a device names any that its floats cannot hold
            for part in parts(rows, self.first_effect):
                features[part, : self.first_effect] = self.of_numbers(table.numbers[part])
        if self.dense_width > self.first_effect:
            if effects is None:
                effects = np.hstack([own[codes] for own, codes in zip(self.effects, table.codes.T, strict=True)])
            span = slice(self.first_effect, self.dense_width)
            features[:, span] = effects * self.emphasis[span]
        if self.width == self.dense_width:
            return features
        has_flag = (table.codes >= 0) & (table.codes < self.categories)
        row_numbers, columns = has_flag.nonzero()
        places = self.first_flags[columns] + table.codes[has_flag]
        if self.words:
            words = table.words.tocoo()
            row_numbers = np.concatenate([row_numbers, words.row])
            places = np.concatenate([places, self.first_word + words.col])
        if not self.is_sparse:
            features[row_numbers, places] = self.emphasis[places]
            return features
        from scipy.sparse import csr_array, hstack

        entries = self.emphasis[places].astype(dtype), (row_numbers, places - self.dense_width)
        flags = csr_array(entries, (rows, self.width - self.dense_width))
        return hstack([csr_array(features), flags], format="csr")

    def of_numbers(self, numbers: NDArray[Any]) -> NDArray[np.float64]:
        """The features that come before the effects."""
        stats = self.numbers
        is_missing = np.isnan(numbers)
        values = np.where(is_missing, stats[FILL], numbers)
        scaled = softened((clipped(values, stats[LOW], stats[HIGH]) - stats[CENTRE]) * stats[FACTOR], self.softness)
        scaled -= stats[MEAN]
        ramps = ramp(values.repeat(self.ramp_counts, axis=1), self.ramps[START], self.ramps[SLOPE])
        ramps -= self.ramps[RAMP_MEAN]
        features: NDArray[np.float64] = np.concatenate([scaled, ramps, is_missing[:, self.gaps]], axis=1)
        features *= self.emphasis[: self.first_effect]
        return features


def ramps_between(starts: Any, stops: Any) -> NDArray[np.float64]:
    """As `Encoder.ramps` holds them. One that stops below its start rises to the left."""
    starts = np.asarray(starts, np.float64)
    return np.array([starts, RAMP_HEIGHT / (stops - starts), np.zeros_like(starts)])


def parts(rows: int, width: int) -> Iterator[slice]:
    """Few enough rows that NumPy's passes over them stay in the cache."""
    step = max(1, NUMBERS_AT_ONCE // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))
