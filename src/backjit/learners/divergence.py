"""Telling training that has blown up from training that is merely slow."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, require_finite_rows
from backjit.data.sparse import SparseRows
from backjit.errors import DivergenceError
from backjit.learners.base import Learner
from backjit.teams import ALONE, Team

AT_THE_END = 10
ON_THE_WAY = 10_000
"""Training has diverged if its loss ends at, or ever passes, these multiples of the untrained loss."""
SAMPLE_ROWS = 32


class Watch:
    """A few rows raise the suspicion. Only then are all the rows measured, so sound training pays next to nothing.

    The untrained loss is that of the starting weights, which `go_back` loads, or `floor` if that is higher: the start
    may be well trained already.
    """

    def __init__(
        self, learner: Learner, data: Dataset, floor: float, go_back: Callable[[], None], team: Team = ALONE
    ) -> None:
        self._team = team
        self._learner = learner
        self.data = data
        self._go_back = go_back
        self.floor = floor

    def allows(self, loss: float) -> bool:
        """Whether training may go on from an epoch, or the start of one, with this loss."""
        return math.isfinite(loss) and (loss <= ON_THE_WAY * self.floor or loss <= ON_THE_WAY * sum(self._start))

    def check_finite(self, when: str) -> None:
        """Whether the model can still answer."""
        if not self._learner.can_diverge:
            if not math.isfinite(self._learner.engine.largest(self.data.inputs)):
                self.blame_rate(when, f"the weights overflowed {self._learner.dtype}")
        elif not math.isfinite(loss := self._loss(self.data.sample(SAMPLE_ROWS))):
            self.fail(when, loss)

    def check_end(self, losses: list[float], name: Callable[[int], str]) -> None:
        """The last step can blow up too, so this measures the final weights. `name` words an index into `losses`."""
        learner = self._learner
        bound = AT_THE_END * self.floor
        if not learner.can_diverge:
            self.check_finite(name(len(losses) - 1))
            return
        if losses[-1] <= bound and self._loss(self.data.sample(SAMPLE_ROWS)) <= bound:
            return
        if not (loss := self._loss(self.data.kept)) <= AT_THE_END * self._untrained:
            high = (index for index, seen in enumerate(losses) if seen > AT_THE_END * self._untrained)
            self.fail(name(next(high, len(losses) - 1)), loss)

    def fail(self, when: str, loss: float) -> NoReturn:
        self.blame_rate(when, f"the loss went from {self._untrained:.3g} to {loss:.3g}")

    def blame_rate(self, when: str, what: str) -> NoReturn:
        raise DivergenceError(f"training diverged in {when}: {what}. {self._learner.advice}")

    def _loss(self, rows: NDArray[np.int64] | None) -> float:
        return float(self._team.mean(self._own_loss(rows), len(self.data)))

    def _own_loss(self, rows: NDArray[np.int64] | None) -> float:
        try:
            if self._learner.keeps_sparse or not isinstance(self.data.inputs, SparseRows):
                return self._learner.loss(self.data, rows)
            pieces = self._learner.pieces(replace(self.data, kept=rows))
            total = sum(self._learner.loss(piece, None) * len(piece) for piece in pieces)
            return total / len(self.data.inputs if rows is None else rows)
        except ValueError:  # the scores overflowed, unless the rows themselves are at fault
            require_finite_rows(self.data.inputs, self._learner.dtype, self.data.kept)
            return math.inf

    @property
    def _untrained(self) -> float:
        return self._start[0]

    @cached_property
    def _start(self) -> tuple[float, float]:
        """The untrained loss, and the penalty on the starting weights."""
        engine = self._learner.engine
        now = engine.checkpoint()
        self._go_back()
        try:
            loss = self._loss(self.data.kept)
            penalty = self._learner.penalty()
        finally:
            engine.restore(now)
        if not math.isfinite(loss):
            raise ValueError(f"the loss overflows {self._learner.dtype} before any training: rescale X or y")
        self.floor = max(self.floor, loss)
        return self.floor, penalty
