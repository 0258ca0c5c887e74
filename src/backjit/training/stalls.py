"""scikit-learn's stopping rules: training ends once a measure no longer improves by a tolerance.

Pickled estimators hold these, under this module's name and with these attributes.
"""

import math
from dataclasses import dataclass, replace
from typing import cast

from backjit.learning.learner import Learner
from backjit.learning.network_learner import NetworkLearner
from backjit.utils.patience import Patience

SMALLEST_RATE = 1e-6
MANY_MISTAKES = 0.25
CHEAP_ROWS = 100_000
"""A perceptron goes through this many rows in a few milliseconds, so it never gives up sooner."""


@dataclass(kw_only=True)
class Stall(Patience):
    """A `stopping.StoppingRule`. An epoch is an improvement if `history[name]` beats its best by `tolerance`."""

    name: str
    tolerance: float
    best: float = math.inf  # a score's is negated

    def sure_epochs(self, rows: int) -> float:
        return max(1, self.patience - self.waited)

    def ends(self, learner: Learner, epochs: int, rows: int) -> bool:
        for value in learner.metadata.history[self.name][-epochs:]:
            self._compare(value if self.name == "loss" else -value)
        return self.has_run_out

    def _compare(self, value: float, cost: float = 1) -> None:
        self.note(improved=not value > self.best - self.tolerance, cost=cost)
        self.best = min(self.best, value)


@dataclass(kw_only=True)
class SlowingStall(Stall):
    """A stall first cuts a network's rate to a fifth, for as long as that is above `SMALLEST_RATE`."""

    rate: float

    def ends(self, learner: Learner, epochs: int, rows: int) -> bool:
        engine = cast(NetworkLearner, learner).engine
        if super().ends(learner, epochs, rows) and self.rate * engine.descent.plateau_cut > SMALLEST_RATE:
            engine.descent = replace(engine.descent, plateau_cut=engine.descent.plateau_cut / 5)
            self.waited = 0
        return self.has_run_out


@dataclass(kw_only=True)
class MistakesStall(Stall):
    """A perceptron that makes few mistakes may be about to make none, so such an epoch uses up little patience."""

    def sure_epochs(self, rows: int) -> float:
        return max(super().sure_epochs(rows), CHEAP_ROWS / rows)

    def ends(self, learner: Learner, epochs: int, rows: int) -> bool:
        for mistakes in learner.metadata.history[self.name][-epochs:]:
            self._compare(mistakes / rows, cost=min(1, mistakes / rows / MANY_MISTAKES))
        return self.has_run_out
