"""Telling training that has blown up from training that is merely slow."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import Dataset, require_finite_rows
from backjit.errors import DivergenceError
from backjit.learning.learner import Learner
from backjit.utils.communicator import SINGLE_PROCESS, Communicator

AT_THE_END = 10
ON_THE_WAY = 10_000
"""Training has diverged if its loss ends at, or ever passes, these multiples of the untrained loss."""
SAMPLE_ROWS = 32


class DivergenceCheck:
    """A few rows raise the suspicion. Only then are all the rows measured, so sound training pays next to nothing.

    The untrained loss is that of the learner that `make_start` gives, or `floor` if that is higher: the start may be
    well trained already.
    """

    def __init__(
        self,
        learner: Learner,
        data: Dataset,
        floor: float,
        make_start: Callable[[], Learner],
        comm: Communicator = SINGLE_PROCESS,
    ) -> None:
        self.data = data
        self.floor = floor
        self._learner = learner
        self._make_start = make_start
        self._comm = comm

    def allows(self, loss: float) -> bool:
        """Whether training may go on from an epoch, or the start of one, with this loss."""
        return math.isfinite(loss) and (loss <= ON_THE_WAY * self.floor or loss <= ON_THE_WAY * sum(self._start))

    def check_finite(self, when: str) -> None:
        """Whether the model can still predict."""
        learner = self._learner
        if not learner.traits.has_loss:
            if not math.isfinite(learner.engine.largest(learner.changed_columns)):
                self.blame_rate(when, f"the weights overflowed {learner.setup.dtype}")
        elif not math.isfinite(loss := self._loss(learner, self.data.sample(SAMPLE_ROWS))):
            self.fail(when, loss)

    def check_end(self, losses: list[float], name: Callable[[int], str]) -> None:
        """The last step can blow up too, so this measures the final weights. `name` words an index into `losses`."""
        learner = self._learner
        bound = AT_THE_END * self.floor
        if not learner.traits.has_loss:
            self.check_finite(name(len(losses) - 1))
            return
        self._check_alive(name(len(losses) - 1))
        if losses[-1] <= bound and self._loss(learner, self.data.sample(SAMPLE_ROWS)) <= bound:
            return
        loss = self._loss(learner, self.data.kept)
        bound = AT_THE_END * self._start[0]
        if not loss <= bound:
            first_high = next((index for index, seen in enumerate(losses) if seen > bound), len(losses) - 1)
            self.fail(name(first_high), loss)

    def _check_alive(self, when: str) -> None:
        """Under a bounded output the loss cannot show a blow-up. Huge weights that no longer have a gradient do."""
        learner = self._learner
        if not learner.traits.bounds_scores or learner.inputs.must_densify(self.data.inputs):
            return
        if (size := learner.engine.largest(learner.changed_columns)) > ON_THE_WAY:
            means, gradient = learner.gradient_function(replace(self.data, kept=self.data.sample(SAMPLE_ROWS)))()
            if all(self._comm.gather(means[-1] > 0 and not any(array.any() for array in gradient[0]))):
                self.blame_rate(when, f"a weight reached {size:.3g}, and the outputs no longer respond")

    def fail(self, when: str, loss: float) -> NoReturn:
        self.blame_rate(when, f"the loss went from {self._start[0]:.3g} to {loss:.3g}")

    def blame_rate(self, when: str, what: str) -> NoReturn:
        raise DivergenceError(f"training diverged in {when}: {what}. {self._learner.divergence_advice()}")

    def _loss(self, learner: Learner, rows: NDArray[np.int64] | None) -> float:
        return float(self._comm.mean(self._own_loss(learner, rows), len(self.data)))

    def _own_loss(self, learner: Learner, rows: NDArray[np.int64] | None) -> float:
        data = self.data
        try:
            if not learner.inputs.must_densify(data.inputs):
                return learner.loss(data, rows)
            pieces = learner.inputs.pieces(replace(data, kept=rows))
            total = sum(learner.loss(piece, None) * len(piece) for piece in pieces)
            return total / len(data.inputs if rows is None else rows)
        except ValueError:  # the scores overflowed, unless the rows themselves are at fault
            require_finite_rows(data.inputs, learner.setup.dtype, data.kept)
            return math.inf

    @cached_property
    def _start(self) -> tuple[float, float]:
        """The untrained loss, and the penalty on the starting weights."""
        start = self._make_start()
        loss = self._loss(start, self.data.kept)
        if not math.isfinite(loss):
            raise ValueError(f"the loss overflows {start.setup.dtype} before any training: rescale X or y")
        self.floor = max(self.floor, loss)
        return self.floor, start.penalty()
