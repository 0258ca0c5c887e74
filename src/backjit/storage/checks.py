"""A checksum shows that a file is as it was written, not who wrote it. So all that a kernel will trust is checked."""

from typing import Any

import numpy as np

from backjit.utils.arguments import whole_number

MOST_STEPS = 2**60


def require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is not as it must be")


def check_count(name: str, value: Any, least: int = 0) -> int:
    require(whole_number(name, value, least) < MOST_STEPS, name)
    return int(value)


def check_array(array: Any, shape: tuple[int, ...], dtype: Any) -> None:
    fits = isinstance(array, np.ndarray) and array.shape == shape and array.dtype == dtype
    require(fits and not np.isnan(array).any(), f"an array that should be {np.dtype(dtype)} of shape {shape}")
