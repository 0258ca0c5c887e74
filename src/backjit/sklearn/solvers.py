"""scikit-learn's optimisers, where their formulas differ from PyTorch's."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.formulas import Math, Value
from backjit.optimizers import LBFGS, Adam, ByStep, Optimizer, Rule, Values
from backjit.schedules import Clock, Schedule


def coasting(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """v ← μ·v − rate·g;  w ← w + v, or with Nesterov's look ahead w ← w + μ·v − rate·g.

    The velocity holds past rates, so a new rate takes hold gradually.
    """
    (weight, velocity) = state
    (rate, momentum, of_velocity, of_gradient) = coefficients
    velocity = momentum * velocity - rate * gradient
    return weight + of_velocity * velocity - of_gradient * gradient, velocity


@dataclass(frozen=True)
class CoastingSGD(Optimizer):
    inertia: float = 0.9  # the momentum, which may be 1
    nesterov: bool = True

    rule = Rule(coasting, states=2, coefficients=4)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        return rate, self.inertia, *((self.inertia, rate) if self.nesterov else (1.0, 0.0))


@dataclass(frozen=True)
class PlainAdam(Adam):
    """ε is added to the root before that is corrected for its start at zero."""

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        rate, _, *pulls = super().coefficients(rate, steps)
        return rate, self.eps, *pulls


@dataclass(frozen=True)
class BoldLBFGS(LBFGS):
    """Its line search sees every trial step that is far from overflow."""

    wall: ClassVar[float] = 1e12


@dataclass(frozen=True)
class InverseScaling(Schedule):
    """rate / (rows seen + 1)^power, which is worked out after each epoch."""

    rate: float
    power: float
    epoch_rows: int
    rows_before: int

    def at(self, clock: Clock) -> NDArray[np.float64]:
        epochs = clock.steps // clock.epoch_steps
        return self.rate / np.where(epochs > 0, self.rows_before + epochs * self.epoch_rows + 1, 1.0) ** self.power
