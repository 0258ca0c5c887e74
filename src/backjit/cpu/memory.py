"""Buffers for kernels: aligned, zeroed and padded."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backjit.cpu.machine import CACHE_LINE
from backjit.cpu.simd.vectors import Matrix
from backjit.cpu.sizes import parts

ALIGNMENT = 2 * CACHE_LINE  # lines are fetched in pairs


def pitch_for(width: int, dtype: np.dtype[Any]) -> int:
    """An odd number of cache lines, so that a walk down a column visits every set of the cache."""
    per_line = CACHE_LINE // dtype.itemsize
    return (parts(width, per_line) | 1) * per_line


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Every buffer that a kernel writes comes from here."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, offset=-address(raw) % ALIGNMENT)


def address(array: NDArray[Any] | None) -> int:
    """Where an array starts. Kernels take 0 for an array that is absent.

    The pointer is read where NumPy's C interface keeps it, which is ten times as fast as `array.ctypes.data`.
    """
    if array is None:
        return 0
    assert isinstance(array, np.ndarray)
    return ctypes.c_int64.from_address(id(array) + object.__basicsize__).value


def as_matrix(array: NDArray[Any]) -> Matrix:
    return Matrix(address(array), array.shape[1])
