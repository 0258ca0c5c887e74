"""A table's features: each number scaled and softly clipped, ramps between its quantiles, and a flag for each category.

A dense layer on a number's ramps is a learned piecewise linear embedding of it (Gorishniy, Rubachev and Babenko, 2022),
and on a column's flags it is a learned embedding of the categories.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.scans import ROUNDING
from backjit.scaling import NORMAL_IQR
from backjit.tables.schema import Table
from backjit.utils.communicator import Communicator
from backjit.utils.limits import require_memory

FILL, LOW, HIGH, CENTRE, FACTOR, MEAN = range(6)
"""The rows of `Encoder.numbers`."""
START, SLOPE, RAMP_MEAN = range(3)
"""The rows of `Encoder.ramps`."""

SOFT_LIMIT = 3.0
RAMP_HEIGHT = 0.8
MOST_DENSE_FLAGS = 256
"""With more categories than this, features are sparse rows."""
NUMBERS_AT_ONCE = 1 << 15


@dataclass(frozen=True, eq=False)
class Encoder:
    """Features come in this order: the numbers, their ramps, flags for missing numbers, and the categories' flags."""

    numbers: NDArray[np.float64]  # (6, numbers)
    softness: float  # z becomes z / √(1 + softness·z²)
    ramp_counts: NDArray[np.int64]  # (numbers,)
    ramps: NDArray[np.float64]  # (3, ramps): each is clip((x − start)·slope, 0, RAMP_HEIGHT) − its mean
    gaps: NDArray[np.int64]  # the numbers that training sometimes lacked
    categories: tuple[int, ...]  # how many each column has
    settings: tuple[str | None, int]  # the scaling and the bins that it was made with

    @cached_property
    def dense_width(self) -> int:
        return int(self.numbers.shape[1] + self.ramps.shape[1] + len(self.gaps))

    @cached_property
    def width(self) -> int:
        return self.dense_width + sum(self.categories)

    @cached_property
    def first_flags(self) -> NDArray[np.int64]:
        return np.cumsum([self.dense_width, *self.categories], dtype=np.int64)[:-1]

    @property
    def is_sparse(self) -> bool:
        return sum(self.categories) > MOST_DENSE_FLAGS

    @property
    def stored_width(self) -> int:
        return self.dense_width + len(self.categories) if self.is_sparse else self.width

    def encode(self, table: Table, dtype: np.dtype[Any]) -> Any:
        rows = len(table.numbers)
        width = self.dense_width
        stored = self.stored_width
        require_memory(rows * stored * dtype.itemsize * (1 + 2 * self.is_sparse), f"the features of {rows:,} rows")
        features = np.zeros((rows, stored), dtype)
        for part in _parts(rows, width):
            self._write_numbers(table.numbers[part], features[part])
        if not self.categories:
            return features
        known = table.codes >= 0
        places = self.first_flags + np.maximum(table.codes, 0)
        if not self.is_sparse:
            np.put_along_axis(features, places, known, axis=1)
            return features
        from scipy.sparse import csr_array

        features[:, width:], index = known, np.int32 if features.size < 2**31 else np.int64
        columns = np.hstack([np.broadcast_to(np.arange(width), (rows, width)), places], dtype=index)
        return csr_array(
            (features.ravel(), columns.ravel(), np.arange(rows + 1, dtype=index) * stored), (rows, self.width)
        )

    def _write_numbers(self, numbers: NDArray[Any], features: NDArray[Any]) -> None:
        stats = self.numbers
        count = numbers.shape[1]
        values = np.minimum(np.maximum(np.where(np.isnan(numbers), stats[FILL], numbers), stats[LOW]), stats[HIGH])
        scaled = (values - stats[CENTRE]) * stats[FACTOR]
        with np.errstate(over="ignore"):  # a device names any that its floats cannot hold
            features[:, :count] = scaled / np.sqrt(1 + self.softness * scaled * scaled) - stats[MEAN]
        ramps = values.repeat(self.ramp_counts, axis=1)
        ramps -= self.ramps[START]
        ramps *= self.ramps[SLOPE]
        stop = count + ramps.shape[1]
        np.subtract(ramps.clip(0, RAMP_HEIGHT, out=ramps), self.ramps[RAMP_MEAN], out=features[:, count:stop])
        features[:, stop : self.dense_width] = np.isnan(numbers[:, self.gaps])


def find_encoder(
    table: Table,
    sample: NDArray[np.float64],
    categories: tuple[int, ...],
    scaling: str | None,
    bins: int,
    comm: Communicator,
) -> Encoder:
    """`sample` has rows of numbers from the whole team. Numbers are held within the range that training had."""
    numbers = table.numbers
    count = table.numbers.shape[1]
    ends = comm.gather((np.fmin.reduce(numbers), np.fmax.reduce(numbers), np.isnan(numbers.min(axis=0))))
    lows, highs, lacks = (np.array(part, np.float64) for part in zip(*ends, strict=True))
    stats = np.zeros((6, count))  # missing ones come last
    ordered = np.sort(sample.T)
    stats[LOW], stats[HIGH] = np.nan_to_num([np.fmin.reduce(lows), np.fmax.reduce(highs)])
    if (largest := np.abs(stats).max(initial=0)) > 1e150:
        raise ValueError(f"X holds {largest:.3g}, which is too large to scale: rescale it")
    present = np.count_nonzero(~np.isnan(ordered), axis=1)[:, None]

    def quantiles(shares: Any) -> NDArray[np.float64]:
        places = np.maximum(0, np.round(shares * (present - 1))).astype(np.intp)
        return np.where(present > 0, np.take_along_axis(ordered, places, axis=1), stats[LOW, :, None]).T

    low, stats[FILL], high = quantiles(np.array([0.25, 0.5, 0.75]))
    filled = np.where(np.isnan(sample), stats[FILL], sample)
    deviation = filled.std(axis=0)
    least = ROUNDING * np.abs(stats[FILL])
    # A column that is constant in the sample may still have rare values.
    spread = np.where(deviation > least, deviation, (stats[HIGH] - stats[LOW]) / SOFT_LIMIT)
    if scaling == "robust":
        spread = np.where(high - low > least, (high - low) / NORMAL_IQR, spread)
    if scaling is None:
        stats[FACTOR] = 1
        stats[LOW] = -np.finfo(float).max
        stats[HIGH] = np.finfo(float).max
    else:
        stats[CENTRE] = stats[FILL] if scaling == "robust" else filled.mean(axis=0)
        np.divide(1, spread, out=stats[FACTOR], where=spread > least)
    knots = [np.unique(column) for column in quantiles(np.linspace(0, 1, bins + 1)).T] if bins > 1 else []
    knots = [column if len(column) > 2 else column[:1] for column in knots] or [np.zeros(1)] * count
    starts = np.concatenate([[], *(column[:-1] for column in knots)])
    ramps = np.array([starts, RAMP_HEIGHT / np.concatenate([[], *map(np.diff, knots)]), np.zeros_like(starts)])
    counts = np.array([len(column) - 1 for column in knots], np.int64)
    gaps = np.flatnonzero(lacks.any(axis=0))
    encoder = Encoder(stats, SOFT_LIMIT**-2 * (scaling == "robust"), counts, ramps, gaps, categories, (scaling, bins))
    if scaling is not None:
        _centre(encoder, sample)
    return encoder


def _centre(encoder: Encoder, sample: NDArray[np.float64]) -> None:
    totals = np.zeros(encoder.dense_width)
    count = sample.shape[1]
    for part in _parts(len(sample), len(totals)):
        encoder._write_numbers(sample[part], features := np.empty((len(sample[part]), len(totals))))
        totals += features.sum(axis=0) / len(sample)
    encoder.numbers[MEAN] = totals[:count]
    encoder.ramps[RAMP_MEAN] = totals[count : count + encoder.ramps.shape[1]]


def _parts(rows: int, width: int) -> Iterator[slice]:
    """Few enough rows that NumPy's passes over them stay in the cache."""
    step = max(1, NUMBERS_AT_ONCE // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))
