"""Feeding a stream a few rows at a time, and taking them back if they do harm."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.engine import job_on, size_of
from backjit.cpu.program import Program
from backjit.data.dataset import Dataset


class Feeder(ABC):
    """Learns from the first rows of a dataset that the caller refills, with all else worked out beforehand."""

    def __init__(
        self, program: Program, data: Dataset, batch_size: int, planes: NDArray[Any], weights: NDArray[Any], totals: int
    ) -> None:
        self._program = program
        self._data = data
        self._batch_size = batch_size
        self._planes = planes
        self._saved = planes.copy()
        self._totals = np.zeros(totals)
        self._largest = size_of(weights)
        self._largest_state = size_of(planes.ravel()[weights.size :])
        self._loss = cast(Any, self._totals[-1:].data)
        self._pinned = dict[int, Callable[[int, int], bool]]()

    @abstractmethod
    def __call__(self, rows: int, most_loss: float, most_size: float) -> bool:
        """Learn, unless the mean loss or a weight passes its limit. Then change nothing, and return False."""

    def _try(self, rows: int, steps_done: int, coefficients: int, most_loss: float, most_size: float) -> bool:
        if (run := self._pinned.get(rows)) is None:
            run = self._pinned[rows] = self._program.pin(job_on(self._data, rows, self._batch_size, self._totals, None))
        self._saved[...] = self._planes
        self._loss[0] = 0.0
        sound = False
        try:
            sound = run(steps_done, coefficients) and self._loss[0] <= most_loss * rows and self._largest() <= most_size
            sound = sound and self._largest_state() < math.inf
        finally:
            if not sound:
                self._planes[...] = self._saved
        return sound
