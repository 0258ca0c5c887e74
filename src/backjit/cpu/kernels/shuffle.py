"""The order of rows in each epoch. It depends on the seed and the epoch's number alone."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from backjit.compiler.compiling import once
from backjit.compiler.randomness import GOLDEN, scramble
from backjit.cpu.jit import compile_kernel, helper
from backjit.cpu.memory import address
from backjit.cpu.simd.vectors import matrix, prefetch_to_write

SWAPS_AHEAD = 48

helper(scramble)


def shuffle(target: int, rows: int, key: np.uint64, first_epoch: int, epochs: int) -> None:
    """Fisher and Yates's shuffle, in the form that fills an empty array."""
    orders = matrix(target, rows, np.int64)
    for epoch in range(epochs):
        counter = scramble(scramble(key) + GOLDEN * np.uint64(first_epoch + epoch + 1))
        for row in range(rows):  # each row's partner is drawn first, so that its place can be fetched early
            counter += GOLDEN
            fraction = np.int64(scramble(counter) >> np.uint64(12)) * 2.0**-52
            orders[epoch, row] = np.int64(fraction * (row + 1))
        for row in range(rows):
            prefetch_to_write(orders, epoch, orders[epoch, min(row + SWAPS_AHEAD, rows - 1)])
            other = orders[epoch, row]
            orders[epoch, row] = orders[epoch, other]
            orders[epoch, other] = row


@once
def _compiled() -> Any:
    return compile_kernel(shuffle, types.void(types.int64, types.int64, types.uint64, types.int64, types.int64)).ctypes


def shuffled(rows: int, seed: int, first_epoch: int, epochs: int) -> NDArray[np.int64]:
    """(epochs, rows): a permutation for each epoch."""
    orders = np.empty((epochs, rows), np.int64)
    _compiled()(address(orders), rows, seed % 2**64, first_epoch, epochs)
    return orders
