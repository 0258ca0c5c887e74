"""The plain values that pass between an engine and the code above it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset

type Output = Literal["values", "probabilities", "best"]
"""What a prediction gives: a layer's values, each class's probability, or the number of the best class."""

CORRECT, LOSS, NETWORK_TOTALS = range(3)
"""What a network's engine adds up over rows, each by its weight: those that it gets right, and their losses."""


class Setup(NamedTuple):
    """Where and how an engine computes."""

    device: str
    dtype: np.dtype[Any]
    threads: int | None
    precision: str | None = None  # for products, where the device has it
    scaling: NDArray[np.float64] | None = None  # dense columns' centres and factors, which may change between calls


class PerceptronState(NamedTuple):
    tables: list[NDArray[Any]]  # (inputs + 1, neurons): the weights, then the sums behind their average, if any
    seen: int
    shrunk_to: NDArray[np.int64] | None = None  # (inputs,): the rows seen when each last paid its penalties


class WaitingPrediction(NamedTuple):
    """A prediction from rows that the caller refills, with all the work of starting it done beforehand."""

    run: Callable[[], bool]  # it tells whether every number was finite
    results: NDArray[Any]
    kept: object  # all else that it points into


class EpochJob(NamedTuple):
    """An engine, and the arguments of its `learn`."""

    engine: Any
    data: Dataset
    orders: NDArray[np.int64]
    totals: NDArray[np.float64]
    batch_size: int
