"""An order of the rows that depends only on what they hold, so that no statistic depends on how they were listed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMBERS_AT_ONCE = 1 << 15


def order_by_content(tables: Sequence[NDArray[Any]], rows: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """The places of these rows, or of all, sorted by a hash of their values in all the tables.

    Evenly spaced places in it are a fair sample, in which a row that repeats has its due share.
    """
    count = len(tables[0] if rows is None else rows)
    hashes = np.zeros(count, np.uint64)
    random = np.random.default_rng(0)
    for table in tables:
        factors = random.integers(2**64, size=table.shape[1], dtype=np.uint64) | np.uint64(1)
        step = max(1, NUMBERS_AT_ONCE // max(1, table.shape[1]))
        for start in range(0, count, step):
            part = slice(start, start + step)
            # Every NaN becomes one value, and so do both zeros.
            bits = (np.fmin(table[part if rows is None else rows[part]], np.inf, dtype=np.float64) + 0.0).view(
                np.uint64
            )
            bits ^= bits >> np.uint64(32)
            bits *= factors
            bits ^= bits >> np.uint64(29)
            hashes[part] += bits @ factors
    return hashes.argsort()
