"""Stopping once a measure no longer improves by a tolerance."""

import math
from dataclasses import dataclass

from backjit.learners.base import Learner
from backjit.learners.network import NetworkLearner

SMALLEST_RATE = 1e-6
MANY_MISTAKES = 0.25
CHEAP_ROWS = 100_000
"""A perceptron goes through this many rows in a few milliseconds, so it never gives up sooner."""


@dataclass
class Stall:
    """It ends training after `patience` epochs on end in which `history[name]` did not beat its best by `tolerance`."""

    name: str
    tolerance: float
    patience: float
    best: float = math.inf  # a score's is negated
    waited: float = 0

    @property
    def sure_epochs(self) -> float:
        """How many epochs must pass before it can end training. They may go to the device together."""
        return max(1, self.patience - self.waited)

    def ends(self, learner: Learner, epochs: int) -> bool:
        """Take note of the latest epochs."""
        for value in learner.memory.history[self.name][-epochs:]:
            self.note(value)
        return self.waited >= self.patience

    def note(self, value: float, wait: float = 1) -> None:
        value = value if self.name in ("loss", "mistakes") else -value
        self.waited = self.waited + wait if value > self.best - self.tolerance else 0
        self.best = min(self.best, value)


@dataclass(kw_only=True)
class SlowingStall(Stall):
    """A stall first cuts a network's rate to a fifth, for as long as that is above `SMALLEST_RATE`."""

    rate: float

    def ends(self, learner: Learner, epochs: int) -> bool:
        assert isinstance(learner, NetworkLearner)
        stalled = super().ends(learner, epochs)
        descent = learner.engine.descent
        if stalled and self.rate * descent.plateau_cut > SMALLEST_RATE:
            descent.plateau_cut = descent.plateau_cut / 5
            self.waited = 0
            return False
        return stalled


@dataclass(kw_only=True)
class MistakesStall(Stall):
    """A perceptron that makes few mistakes may be about to make none, so such an epoch uses up little patience."""

    rows: int

    @property
    def sure_epochs(self) -> float:
        return max(super().sure_epochs, CHEAP_ROWS / self.rows)

    def ends(self, learner: Learner, epochs: int) -> bool:
        for mistakes in learner.memory.history[self.name][-epochs:]:
            self.note(mistakes / self.rows, wait=min(1, mistakes / self.rows / MANY_MISTAKES))
        return self.waited >= self.patience
