"""A few small boosted trees, grown only to learn where a table's targets change, and which columns matter."""

import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.kernels.splits import BIN, COLUMN, GAIN, split_searcher
from backjit.cpu.memory import address

BINS = 128
TREES = 8
LEAVES = 24
LEAF_ROWS = 5
REPEAT_SHARE = 0.02
"""In filling the bins, a repeat of a value counts for this much."""
SHRINKAGE = 0.5


class Split(NamedTuple):
    column: int
    below: float  # a value on its left, and one on its right
    above: float
    gain: float  # the fall in squared error, over all the trees


def find_splits(values: NDArray[np.float64], targets: NDArray[np.float64], weights: NDArray[np.float64]) -> list[Split]:
    """The best first. `values` is (rows, columns), with none missing. `targets` is (rows, outputs), centred."""
    rows, columns = values.shape
    ordered = np.sort(values.T)
    bins = min(BINS, rows)
    # A value that many rows share takes up few bins, so that the rare values beside it have some too.
    sizes = np.where(np.diff(ordered, append=np.inf) > 0, 1, REPEAT_SHARE).cumsum(axis=1)
    shares = np.arange(1, bins + 1) / bins
    tops = np.empty((columns, bins))  # each bin's largest value
    binned = np.empty((columns, rows), np.uint8)
    for column in range(columns):
        tops[column] = ordered[column, sizes[column].searchsorted(shares * sizes[column, -1])]
        binned[column] = tops[column].searchsorted(values[:, column])
    weights = weights / weights.mean()
    residuals = targets.copy()
    gains = defaultdict[tuple[int, int], float](float)
    for _ in range(TREES):
        for leaf in _grow(binned, bins, np.column_stack([weights, residuals * weights[:, None]]), gains):
            residuals[leaf] -= SHRINKAGE * np.average(residuals[leaf], axis=0, weights=weights[leaf])
    splits = []
    for (column, last), gain in gains.items():
        below = tops[column, last]
        above = ordered[column, ordered[column].searchsorted(below, "right")]
        splits.append(Split(column, float(below), float(above), gain))
    return sorted(splits, key=lambda split: -split.gain)


def _grow(
    binned: NDArray[np.uint8], bins: int, weighted: NDArray[np.float64], gains: dict[tuple[int, int], float]
) -> list[NDArray[np.int64]]:
    """One tree, always splitting the leaf that gains most. Returns each leaf's rows, and adds to `gains`."""
    columns, rows = binned.shape
    weighted = np.ascontiguousarray(weighted)
    scratch = np.empty((bins + 2, weighted.shape[1]))
    found = np.zeros(3)
    search = split_searcher()
    table = address(binned), columns, rows, bins, address(weighted), weighted.shape[1] - 1
    leaves: list[tuple[float, int, int, int, NDArray[np.int64]]] = []

    def add(leaf: NDArray[np.int64]) -> None:
        search(*table, address(leaf), len(leaf), LEAF_ROWS, address(scratch), address(found))
        heapq.heappush(leaves, (-found[GAIN], int(leaf[0]), int(found[COLUMN]), int(found[BIN]), leaf))

    add(np.arange(rows, dtype=np.int64))
    while len(leaves) < LEAVES and leaves[0][0] < 0:
        loss, _, column, last, leaf = heapq.heappop(leaves)
        gains[column, last] -= loss
        goes_left = binned[column, leaf] <= last
        add(leaf[goes_left])
        add(leaf[~goes_left])
    return [leaf for *_, leaf in leaves]
