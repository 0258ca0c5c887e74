"""Optimisers. Formulas and defaults are those of `torch.optim`.

An optimiser is a rule and its coefficients. The rule is a formula for one weight, from its gradient and its state to
its new state. The state is the weight itself, then whatever the rule remembers about it. Coefficients are the numbers
that all weights share at one step; they are worked out ahead, in float64, for many steps at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from backjit.arguments import flag, real_number
from backjit.formulas import Math, Value

Values: TypeAlias = tuple[Value, ...]
Steps: TypeAlias = NDArray[np.float64]


def descent(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """w ← w − rate·g"""
    (weight,), (rate,) = state, coefficients
    return (weight - rate * gradient,)


def heavy_ball(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """v ← μ·v + g;  w ← w − rate·v  (Polyak, 1964)."""
    (weight, velocity), (rate, momentum) = state, coefficients
    velocity = momentum * velocity + gradient
    return weight - rate * velocity, velocity


def nesterov(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """v ← μ·v + g;  w ← w − rate·(g + μ·v)  (Nesterov, 1983, as put by Sutskever and others, 2013)."""
    (weight, velocity), (rate, momentum) = state, coefficients
    velocity = momentum * velocity + gradient
    return weight - rate * (gradient + momentum * velocity), velocity


def adam(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """m and v follow g and g²;  w ← w − rate·m / (√v + ε)  (Kingma and Ba, 2014)."""
    (weight, mean, power), (rate, eps, mean_pull, power_pull) = state, coefficients
    mean = mean + mean_pull * (gradient - mean)
    power = power + power_pull * (gradient * gradient - power)
    return weight - rate * (mean / (xp.sqrt(power) + eps)), mean, power


class Rule(NamedTuple):
    """A formula, with the lengths of the tuples that it takes."""

    formula: Callable[[Math, Value, Values, Values], Values]
    states: int
    coefficients: int


@dataclass(frozen=True)
class Optimizer(ABC):
    """What `train` takes as `optimizer`."""

    rate: float = 1e-3

    def __post_init__(self) -> None:
        real_number("rate", self.rate)

    @property
    @abstractmethod
    def rule(self) -> Rule: ...

    @abstractmethod
    def coefficients(self, steps: Steps) -> tuple[Steps | float, ...]:
        """The rule's coefficients at these steps, which count from 1."""

    def table(self, steps_done: int, steps: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """The coefficients of the next steps, a row for each."""
        table = np.empty((steps, self.rule.coefficients), dtype)
        with np.errstate(over="ignore"):  # an infinite rate is reported as divergence
            for column, values in enumerate(self.coefficients(np.arange(steps, dtype=np.float64) + (steps_done + 1))):
                table[:, column] = values
        return table


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent: plain, with momentum, or with Nesterov's momentum."""

    momentum: float = 0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        real_number("momentum", self.momentum, below=1)
        if flag("nesterov", self.nesterov) and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0, such as 0.9")

    @property
    def rule(self) -> Rule:
        if not self.momentum:
            return Rule(descent, states=1, coefficients=1)
        return Rule(nesterov if self.nesterov else heavy_ball, states=2, coefficients=2)

    def coefficients(self, steps: Steps) -> tuple[Steps | float, ...]:
        return (self.rate, self.momentum) if self.momentum else (self.rate,)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Steps scaled, weight by weight, by the recent size of the gradient."""

    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be a pair of numbers, not {self.betas!r}")
        object.__setattr__(self, "betas", tuple(real_number("betas", beta, below=1) for beta in self.betas))
        real_number("eps", self.eps, positive=True)

    @property
    def rule(self) -> Rule:
        return Rule(adam, states=3, coefficients=4)

    def coefficients(self, steps: Steps) -> tuple[Steps | float, ...]:
        # Both averages start at zero. Their corrections for that fold into the rate and ε.
        first, second = self.betas
        root = np.sqrt(1 - second**steps)
        return self.rate * root / (1 - first**steps), self.eps * root, 1 - first, 1 - second
