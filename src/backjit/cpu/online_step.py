"""A stream's step on a few rows, with all the work of starting it done beforehand."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.engine import job_on
from backjit.cpu.kernels.scans import soundness_checker
from backjit.cpu.memory import address
from backjit.cpu.program import Program
from backjit.data.dataset import Dataset


class OnlineStep(ABC):
    """Learns from the first rows of a dataset that the caller refills, with all else worked out beforehand."""

    def __init__(
        self,
        program: Program,
        data: Dataset,
        batch_size: int,
        optimizer_state: NDArray[Any],
        weights: NDArray[Any],
        totals: int,
    ) -> None:
        self._program = program
        self._data = data
        self._batch_size = batch_size
        self._totals = np.zeros(totals)
        self._optimizer_state = optimizer_state  # kept alive for the next
        check = soundness_checker(optimizer_state.dtype.type)
        self._is_sound = partial(check, address(optimizer_state), weights.size, optimizer_state.size)
        self._loss = cast(Any, self._totals[-1:].data)
        self._pinned = dict[int, Callable[[int, int], bool]]()

    @abstractmethod
    def step(self, rows: int, most_loss: float, most_size: float) -> bool:
        """Learn, and tell whether the mean loss and the weights stayed within their limits."""

    def _run(self, rows: int, steps_done: int, coefficients: int, most_loss: float, most_size: float) -> bool:
        if (run := self._pinned.get(rows)) is None:
            run = self._pinned[rows] = self._program.pin(job_on(self._data, rows, self._batch_size, self._totals, None))
        self._loss[0] = 0.0
        return run(steps_done, coefficients) and self._loss[0] <= most_loss * rows and bool(self._is_sound(most_size))
