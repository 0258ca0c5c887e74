"""Checks on single arguments. Each error names the argument, the value seen and what is allowed."""

import math
import numbers
import re
from collections.abc import Collection

import numpy as np


def whole_number(name: str, value: object, at_least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < at_least:
        raise ValueError(f"{name} must be at least {at_least}, not {value}")
    return int(value)


def real_number(name: str, value: object, *, positive: bool = False, below: float = math.inf) -> float:
    """A finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not 0 <= number < below or (positive and number == 0):
        upper = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be {'above 0' if positive else 'at least 0'} and {upper}, not {value}")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def float_type(value: object) -> np.dtype[np.floating]:
    for dtype in (np.dtype(np.float32), np.dtype(np.float64)):
        if value in (dtype.name, dtype.type) or (isinstance(value, np.dtype) and value == dtype):
            return dtype
    raise ValueError(f"dtype must be 'float32' or 'float64', not {value!r}")


def device_name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"cpu|cuda(:[0-9]+)?", value):
        raise ValueError(f"device must be 'cpu', 'cuda', or a numbered GPU such as 'cuda:1', not {value!r}")
    return value
