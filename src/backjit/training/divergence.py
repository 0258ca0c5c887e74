"""Telling training that has blown up from training that is merely slow."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.engine import Engine, Learner
from backjit.data.dataset import Dataset
from backjit.errors import DivergenceError

AT_THE_END = 10
ON_THE_WAY = 10_000
"""Training has diverged if its loss ends at, or ever passes, these multiples of the untrained loss."""
SAMPLE_ROWS = 32


class Watch:
    """A few rows raise the suspicion. Only then are all the rows measured, so sound training pays next to nothing."""

    def __init__(
        self, engine: Engine, learner: Learner, data: Dataset, start: Callable[[], Iterable[tuple[NDArray[Any], ...]]]
    ) -> None:
        self._engine, self._learner, self._data, self._start = engine, learner, data, start
        count = min(SAMPLE_ROWS, len(data))
        self._sample = data.rows_at(np.arange(count) * len(data) // count)
        self._usual = learner.loss(self._sample)

    def allows(self, loss: float) -> bool:
        """Whether training may go on from an epoch, or the start of one, with this loss."""
        return math.isfinite(loss) and (loss <= ON_THE_WAY * self._usual or loss <= ON_THE_WAY * self._untrained)

    def check_epoch(self, epoch: int, loss: float) -> None:
        if not self.allows(loss):
            self._fail(epoch, loss)

    def check_end(self, losses: list[float]) -> None:
        """The last step can blow up too, so this measures the final weights."""
        bound = AT_THE_END * self._usual
        if losses[-1] <= bound and self._learner.loss(self._sample) <= bound:
            return
        if not (loss := self._learner.loss()) <= AT_THE_END * self._untrained:
            high = (epoch for epoch, seen in enumerate(losses, 1) if seen > AT_THE_END * self._untrained)
            self._fail(next(high, len(losses)), loss)

    @cached_property
    def _untrained(self) -> float:
        """The loss of the starting weights or of zero weights, whichever is worse: the start may be trained already."""
        engine = self._engine
        blank = Engine(engine.network, engine.optimizer, engine.dtype, engine.threads)
        learner = blank.learner(self._data, len(self._data))
        of_zeros = learner.loss()
        blank.load(self._start())
        if not math.isfinite(of_start := learner.loss()):
            raise ValueError(f"the loss overflows {engine.dtype} before any training: rescale X or y")
        return max(of_zeros, of_start)

    def _fail(self, epoch: int, loss: float) -> NoReturn:
        raise DivergenceError(
            f"training diverged in epoch {epoch}: the loss went from {self._untrained:.3g} to {loss:.3g}. "
            f"Try a rate below {self._engine.optimizer.rate:g}."
        )
