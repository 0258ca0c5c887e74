"""Choosing a table's encoder, from a sample of its rows."""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.scans import ROUNDING
from backjit.scaling import NORMAL_IQR
from backjit.tables.encoding import CENTRE, FACTOR, FILL, HIGH, LOW, MEAN, RAMP_MEAN, Encoder, parts, ramps_between
from backjit.tables.trees import Split, find_splits
from backjit.utils.communicator import Communicator

SOFT_LIMIT = 3.0
LARGEST = 1e150
SPLIT_RAMPS = 80
ROWS_PER_SPLIT_RAMP = 15
SPLIT_WIDTH = 0.02
"""A ramp at a split takes in at most this share of the rows, and of the distinct values, on each side."""
LEAST_EMPHASIS = 0.5
MOST_EMPHASIS = 2.5
MOST_FLAG_EMPHASIS = 1.5
EFFECT_EMPHASIS = 2.0
WORD_EMPHASIS = 0.5
WIDE = 256
"""Past this many columns the least emphasis falls, since a step moves a unit by the sum of all its inputs."""


class Extent(NamedTuple):
    """Of each column of numbers, over the rows of all ranks. A column with no value has NaN for its ends."""

    ends: NDArray[np.float64]  # (2, columns)
    has_gaps: NDArray[np.bool_]


class Sample(NamedTuple):
    numbers: NDArray[np.float64]
    scores: NDArray[np.float64]  # (rows, categorical columns): a number for each category, which a tree can split
    targets: NDArray[np.float64]  # as `effects.standard_targets` gives them
    weights: NDArray[np.float64]


class Flags(NamedTuple):
    """As the encoder's fields of these names."""

    categories: tuple[int, ...]
    effects: tuple[NDArray[np.float64], ...]
    words: int


def extent_of(numbers: NDArray[Any], comm: Communicator, name: str = "X") -> Extent:
    if not len(numbers):
        numbers = np.full((1, numbers.shape[1]), np.nan)
    ends = comm.gather((np.fmin.reduce(numbers), np.fmax.reduce(numbers), np.isnan(numbers.min(axis=0))))
    lows, highs, gaps = (np.array(part, np.float64) for part in zip(*ends, strict=True))
    extent = Extent(np.array([np.fmin.reduce(lows), np.fmax.reduce(highs)]), gaps.max(axis=0) > 0)
    if (largest := np.fmax.reduce(np.abs(extent.ends), axis=None, initial=0)) > LARGEST:
        raise ValueError(f"{name} holds {largest:.3g}, which is too large to scale: rescale it")
    return extent


def find_encoder(sample: Sample, extent: Extent, flags: Flags, scaling: str | None, bins: int, cuts: bool) -> Encoder:
    """Each number gets `bins` ramps between its quantiles. If it `cuts`, it also gets one where a tree splits it."""
    count = sample.numbers.shape[1]
    reach = np.nan_to_num(extent.ends)
    ordered = np.sort(sample.numbers.T)  # missing ones come last
    stats = _statistics(sample.numbers, ordered, reach, scaling)
    filled = np.where(np.isnan(sample.numbers), stats[FILL], sample.numbers)
    columns = np.hstack([filled, sample.scores])
    splits = find_splits(columns, sample.targets, sample.weights) if columns.size else []
    by_column = np.ones(columns.shape[1]) if scaling is None else _emphasis(splits, sample, columns.shape[1])

    ramps: list[tuple[int, float, float, float]] = []  # each one's number, start, stop and emphasis
    if bins > 1:
        for number, column in enumerate(_quantiles(ordered, reach, np.linspace(0, 1, bins + 1)).T):
            if len(knots := np.unique(column)) > 2:
                ramps += [(number, *ends, min(1, by_column[number])) for ends in pairwise(knots)]
    if cuts:
        ramps += _ramps_at(splits, filled)
    owners, starts, stops, heights = np.array(sorted(ramps)).reshape(-1, 4).T

    gaps = np.flatnonzero(extent.has_gaps)
    emphasis = [
        by_column[:count],
        heights,
        np.ones(len(gaps)),
        np.full(sum(effects.shape[1] for effects in flags.effects), EFFECT_EMPHASIS),
        np.minimum(by_column[count:], MOST_FLAG_EMPHASIS).repeat(flags.categories),
        np.full(flags.words, WORD_EMPHASIS),
    ]
    encoder = Encoder(
        numbers=stats,
        softness=SOFT_LIMIT**-2 * (scaling == "robust"),
        ramp_counts=np.bincount(owners.astype(np.int64), minlength=count).astype(np.int64),
        ramps=ramps_between(starts, stops),
        gaps=gaps,
        settings=(scaling, bins),
        emphasis=np.concatenate(emphasis),
        reach=reach,
        **flags._asdict(),
    )
    return encoder if scaling is None else _centred(encoder, sample.numbers)


def _quantiles(ordered: NDArray[np.float64], reach: NDArray[np.float64], shares: Any) -> NDArray[np.float64]:
    """(shares, numbers), of the values that are present."""
    present = np.count_nonzero(~np.isnan(ordered), axis=1)[:, None]
    places = np.maximum(0, np.round(shares * (present - 1))).astype(np.intp)
    return np.where(present > 0, np.take_along_axis(ordered, places, axis=1), reach[0, :, None]).T


def _statistics(
    numbers: NDArray[np.float64], ordered: NDArray[np.float64], reach: NDArray[np.float64], scaling: str | None
) -> NDArray[np.float64]:
    """As `Encoder.numbers`, but for the means."""
    stats = np.zeros((6, numbers.shape[1]))
    low, stats[FILL], high = _quantiles(ordered, reach, np.array([0.25, 0.5, 0.75]))
    if scaling is None:
        stats[FACTOR] = 1
        stats[LOW] = -np.finfo(float).max
        stats[HIGH] = np.finfo(float).max
        return stats
    stats[LOW], stats[HIGH] = reach
    filled = np.where(np.isnan(numbers), stats[FILL], numbers)
    deviation = filled.std(axis=0)
    least = ROUNDING * np.abs(stats[FILL])
    # A column that is constant in the sample may still have rare values.
    spread = np.where(deviation > least, deviation, (stats[HIGH] - stats[LOW]) / SOFT_LIMIT)
    if scaling == "robust":
        spread = np.where(high - low > least, (high - low) / NORMAL_IQR, spread)
    stats[CENTRE] = stats[FILL] if scaling == "robust" else filled.mean(axis=0)
    np.divide(1, spread, out=stats[FACTOR], where=spread > least)
    return stats


def _emphasis(splits: list[Split], sample: Sample, columns: int) -> NDArray[np.float64]:
    """By the root of what each column's splits gain beyond chance. A net is slow to learn to ignore a column."""
    chance = math.log(20 * max(1, columns)) / math.sqrt(sample.targets.shape[1])
    gains = np.zeros(columns)
    for split in splits:
        gains[split.column] += max(0, split.gain - chance)
    crowding = min(1, WIDE / max(1, columns))
    if not gains.any():
        return np.full(columns, crowding)
    earned = (1 - LEAST_EMPHASIS) * np.sqrt(gains / gains.mean())
    emphasis: NDArray[np.float64] = np.minimum(LEAST_EMPHASIS * crowding + earned, MOST_EMPHASIS)
    return emphasis


def _ramps_at(splits: list[Split], numbers: NDArray[np.float64]) -> list[tuple[int, float, float, float]]:
    rows, count = numbers.shape
    ramps: set[tuple[int, float, float, float]] = set()

    @cache
    def orderings(column: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return np.sort(numbers[:, column]), np.unique(numbers[:, column])

    for split in splits:
        if split.column >= count or len(ramps) >= min(SPLIT_RAMPS, rows // ROWS_PER_SPLIT_RAMP):
            continue
        values, distinct = orderings(split.column)
        if len(distinct) > 2:  # else the number is a step already
            lows, highs = zip(_around(values, split.above), _around(distinct, split.above), strict=True)
            ramps.add((split.column, max(lows), min(highs), 1.0))
    return list(ramps)


def _around(ordered: NDArray[np.float64], value: float) -> tuple[float, float]:
    """The ends of a ramp that has this value on its upper half."""
    place = int(ordered.searchsorted(value))
    beside = int(SPLIT_WIDTH * len(ordered))
    return ordered[max(0, place - 1 - beside)], ordered[min(len(ordered) - 1, place + beside)]


def _centred(encoder: Encoder, numbers: NDArray[np.float64]) -> Encoder:
    plain = replace(encoder, emphasis=np.ones(encoder.width))
    totals = sum(plain.of_numbers(numbers[part]).sum(axis=0) for part in parts(len(numbers), encoder.first_effect))
    means = np.split(totals / len(numbers), np.cumsum([numbers.shape[1], encoder.ramps.shape[1]]))
    encoder.numbers[MEAN] = means[0]
    encoder.ramps[RAMP_MEAN] = means[1]
    return encoder
