"""`intrinsics.py` for Numba's simulator, which runs kernels as Python threads and knows nothing of warps."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from backjit.compiler.formulas import on_numpy
from backjit.cuda.tuning import TUNING

_OFFERS: dict[int, Any] = {}


def _exchange(offer: Any, lanes: int) -> tuple[int, list[Any]]:
    """This thread's lane, and what each lane of its warp offers. The whole block must call it together."""
    thread: Any = threading.current_thread()
    _OFFERS[thread.thread_id] = offer
    lane = thread.thread_id % lanes
    thread.syncthreads()
    offers = [_OFFERS[thread.thread_id - lane + other] for other in range(lanes)]
    thread.syncthreads()
    return lane, offers


def lift(formula: Callable[..., Any], results: int) -> Any:
    def run(*numbers: Any) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            return tuple(map(type(numbers[0]), formula(on_numpy(), *numbers)))

    return run


class raw:
    """Unlike an array, it refuses a negative index."""

    def __init__(self, array: Any, start: int = 0) -> None:
        self.array = array
        self.start = start

    def __getitem__(self, index: int) -> Any:
        return self.array[self._checked(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.array[self._checked(index)] = value

    def _checked(self, index: int) -> int:
        if self.start + index < 0:
            raise IndexError(f"index {index} is before the array")
        return self.start + index


def shifted(pointer: raw, count: int) -> raw:
    return raw(pointer.array, pointer.start + count)


def vector_reader(count: int) -> Any:
    return lambda pointer, index: tuple(pointer[index + offset] for offset in range(count))


def warp_sum(number: Any) -> Any:
    return sum(_exchange(number, TUNING.warp)[1])


def warp_max(number: Any) -> Any:
    return max(_exchange(number, TUNING.warp)[1])


def prefetch(array: Any, index: int) -> None:
    array[index]  # so that the simulator checks the index


def matrix_unit(precision: str) -> Any:
    dropped = 13 if precision == "tf32" else 16

    def multiply(*arguments: Any) -> tuple[Any, ...]:
        lane, offers = _exchange(arguments[1:], 32)
        bits = np.array(offers, np.float32).view(np.uint32)
        rounded = ((bits + (1 << dropped - 1)) >> dropped << dropped).view(np.float32)
        upper, lower, right = rounded.reshape(8, 4, 3, 4).transpose(2, 0, 3, 1).reshape(3, 8, 16)
        g, t = divmod(lane, 4)
        return tuple(
            np.array(arguments[0], np.float32) + (np.array([upper[g], lower[g]]) @ right[2 * t : 2 * t + 2].T).ravel()
        )

    return multiply
