"""Optimisers. Formulas and defaults are those of `torch.optim`, but for `LBFGS`, which is SciPy's.

An optimiser is a rule and its coefficients. The rule is a formula for one weight, from its gradient and its state to
its new state. The state is the weight itself, then whatever the rule remembers about it; all of it stays zero under
a gradient of zero. Coefficients are the numbers that all weights share at one step. They are worked out ahead, in
float64, for many steps at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.formulas import Math, Value
from backjit.schedules import FromFunction, Schedule
from backjit.utils.arguments import flag, real_number, whole_number

__all__ = ["LBFGS", "SGD", "AdaMax", "Adadelta", "Adagrad", "Adam", "AdamW", "Nadam", "RMSprop"]

type Values = tuple[Value, ...]
type ByStep = NDArray[np.float64] | float
type Rate = float | Schedule | Callable[[int], float]


def descent(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """w ← w − rate·g"""
    (weight,) = state
    (rate,) = coefficients
    return (weight - rate * gradient,)


def heavy_ball(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """v ← μ·v + g;  w ← w − rate·v  (Polyak, 1964)."""
    (weight, velocity) = state
    (rate, momentum) = coefficients
    velocity = momentum * velocity + gradient
    return weight - rate * velocity, velocity


def nesterov(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """v ← μ·v + g;  w ← w − rate·(g + μ·v)  (Nesterov, 1983, as put by Sutskever and others, 2013)."""
    (weight, velocity) = state
    (rate, momentum) = coefficients
    velocity = momentum * velocity + gradient
    return weight - rate * (gradient + momentum * velocity), velocity


def follow(average: Value, latest: Value, pull: Value) -> Value:
    """A moving average, whose decay is 1 − pull."""
    return average + pull * (latest - average)


def adagrad(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """s ← s + g²;  w ← w − rate·g / (√s + ε)  (Duchi, Hazan and Singer, 2011)."""
    (weight, squares) = state
    (rate, eps) = coefficients
    squares = squares + gradient * gradient
    return weight - rate * (gradient / (xp.sqrt(squares) + eps)), squares


def adadelta(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """v and u follow g² and Δ², where Δ = g·√((u + ε)/(v + ε));  w ← w − rate·Δ  (Zeiler, 2012)."""
    (weight, power, moved) = state
    (rate, eps, pull) = coefficients
    power = follow(power, gradient * gradient, pull)
    change = gradient * xp.sqrt((moved + eps) / (power + eps))
    return weight - rate * change, power, follow(moved, change * change, pull)


def rmsprop(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """v follows g²; then momentum on g / (√v + ε)  (Tieleman and Hinton, 2012)."""
    (weight, power, *velocity) = state
    (rate, eps, pull, *momentum) = coefficients
    power = follow(power, gradient * gradient, pull)
    step = heavy_ball if momentum else descent
    weight, *velocity = step(xp, gradient / (xp.sqrt(power) + eps), (weight, *velocity), (rate, *momentum))
    return weight, power, *velocity


def adam(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """m and v follow g and g²;  w ← w − rate·m / (√v + ε)  (Kingma and Ba, 2014).

    With a fourth state, v's peak takes its place: AMSGrad (Reddi, Kale and Kumar, 2018). With a fifth coefficient,
    w first loses that share of itself: AdamW (Loshchilov and Hutter, 2017).
    """
    (weight, mean, power, *peak) = state
    (rate, eps, mean_pull, power_pull, *decay) = coefficients
    mean = follow(mean, gradient, mean_pull)
    power = follow(power, gradient * gradient, power_pull)
    peak = [xp.maximum(power, highest) for highest in peak]
    weight = weight - decay[0] * weight if decay else weight
    return weight - rate * (mean / (xp.sqrt(peak[0] if peak else power) + eps)), mean, power, *peak


def adamax(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """m follows g;  u ← max(β₂·u, |g| + ε);  w ← w − rate·m / u  (Kingma and Ba, 2014)."""
    (weight, mean, size) = state
    (rate, eps, pull, decay) = coefficients
    mean = follow(mean, gradient, pull)
    size = xp.maximum(xp.abs(gradient) + eps, decay * size)
    return weight - rate * (mean / size), mean, size


def nadam(xp: Math, gradient: Value, state: Values, coefficients: Values) -> Values:
    """Adam with Nesterov's look ahead:  w ← w − (a·g + b·m) / (√v + ε)  (Dozat, 2016)."""
    (weight, mean, power) = state
    (of_gradient, of_mean, eps, mean_pull, power_pull) = coefficients
    mean = follow(mean, gradient, mean_pull)
    power = follow(power, gradient * gradient, power_pull)
    return weight - (of_gradient * gradient + of_mean * mean) / (xp.sqrt(power) + eps), mean, power


class Rule(NamedTuple):
    """A formula, with the lengths of the tuples that it takes."""

    formula: Callable[[Math, Value, Values, Values], Values]
    states: int
    coefficients: int

    @property
    def coasts(self) -> bool:
        """Whether a gradient of zero can change the weight or the state."""
        return self.formula not in (descent, adagrad)

    @property
    def rests(self) -> bool:
        """Whether it is known to change neither while the state is zero. AdamW's decay and AdaMax's ε do."""
        if self.formula is adam:
            return self.coefficients == Adam().rule.coefficients
        return self.formula in (descent, heavy_ball, nesterov, adagrad, adadelta, rmsprop, nadam)


@dataclass(frozen=True)
class Optimizer(ABC):
    """`rate` is a number, one of `schedules`, or a function of the step's number, which counts from 0."""

    rate: Rate = 1e-3

    def __post_init__(self) -> None:
        if callable(self.rate):
            object.__setattr__(self, "rate", FromFunction(self.rate))
        elif not isinstance(self.rate, Schedule):
            real_number("rate", self.rate)
        for name in {"momentum", "rho", "alpha"} & vars(self).keys():
            real_number(name, getattr(self, name), below=1)
        for name in {"eps", "weight_decay", "momentum_decay"} & vars(self).keys():
            real_number(name, getattr(self, name), positive=name == "eps")
        if "betas" in vars(self):
            betas = vars(self)["betas"]
            if np.shape(betas) != (2,):
                raise ValueError(f"betas must be a pair of numbers, not {betas!r}")
            object.__setattr__(self, "betas", tuple(real_number("betas", beta, below=1) for beta in betas))

    @property
    @abstractmethod
    def rule(self) -> Rule: ...

    @abstractmethod
    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        """The rule's coefficients at these steps, which count from 1."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent: plain, with momentum, or with Nesterov's momentum."""

    momentum: float = 0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if flag("nesterov", self.nesterov) and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0, such as 0.9")

    @property
    def rule(self) -> Rule:
        if not self.momentum:
            return Rule(descent, states=1, coefficients=1)
        return Rule(nesterov if self.nesterov else heavy_ball, states=2, coefficients=2)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        return (rate, self.momentum) if self.momentum else (rate,)


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Each weight's steps shrink with all the gradient that it has had. Rare inputs keep large ones."""

    rate: Rate = 1e-2
    _: KW_ONLY
    eps: float = 1e-10
    rule = Rule(adagrad, states=2, coefficients=2)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        return rate, self.eps


@dataclass(frozen=True)
class Adadelta(Optimizer):
    """Steps sized by the recent steps, so that the rate hardly matters."""

    rate: Rate = 1.0
    _: KW_ONLY
    rho: float = 0.9
    eps: float = 1e-6
    rule = Rule(adadelta, states=3, coefficients=3)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        return rate, self.eps, 1 - self.rho


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """Steps scaled, weight by weight, by the recent size of the gradient."""

    rate: Rate = 1e-2
    _: KW_ONLY
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0

    @property
    def rule(self) -> Rule:
        return Rule(rmsprop, states=2 + bool(self.momentum), coefficients=3 + bool(self.momentum))

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        return (rate, self.eps, 1 - self.alpha, self.momentum)[: self.rule.coefficients]


@dataclass(frozen=True)
class Adam(Optimizer):
    """RMSprop's scaling on a moving average of the gradient."""

    amsgrad: bool = False
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    @property
    def rule(self) -> Rule:
        return Rule(adam, states=3 + flag("amsgrad", self.amsgrad), coefficients=4)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        # Both averages start at zero. Their corrections for that fold into the rate and ε.
        first, second = self.betas
        root = np.sqrt(1 - second**steps)
        return rate * root / (1 - first**steps), self.eps * root, 1 - first, 1 - second


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with each weight and bias losing rate·weight_decay of itself at each step."""

    _: KW_ONLY
    weight_decay: float = 1e-2

    @property
    def rule(self) -> Rule:
        return super().rule._replace(coefficients=5)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        return *super().coefficients(rate, steps), rate * self.weight_decay


@dataclass(frozen=True)
class AdaMax(Optimizer):
    """Adam, scaled by the gradient's recent peak."""

    rate: Rate = 2e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    rule = Rule(adamax, states=3, coefficients=4)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        return rate / (1 - self.betas[0] ** steps), self.eps, 1 - self.betas[0], self.betas[1]


@dataclass(frozen=True)
class Nadam(Optimizer):
    """Adam with Nesterov's momentum, which warms up from β₁/2."""

    rate: Rate = 2e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    momentum_decay: float = 4e-3
    rule = Rule(nadam, states=3, coefficients=5)

    def coefficients(self, rate: ByStep, steps: NDArray[np.float64]) -> tuple[ByStep, ...]:
        first, second = self.betas

        def momentum(steps: NDArray[np.float64]) -> NDArray[np.float64]:
            return first * (1 - 0.5 * 0.96 ** (steps * self.momentum_decay))

        # The product of all the momenta so far is soon too small to change 1 − product.
        products = momentum(np.arange(1, min(steps[-1], 40 / (1 - first)) + 1)).cumprod()
        product = products[np.minimum(steps, len(products)).astype(int) - 1]
        root = np.sqrt(1 - second**steps)
        of_gradient = (1 - momentum(steps)) / (1 - product)
        of_mean = momentum(steps + 1) / (1 - product * momentum(steps + 1))
        return rate * root * of_gradient, rate * root * of_mean, self.eps * root, 1 - first, 1 - second


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS-B on the full batch. An epoch is one iteration, and `memory` is the corrections that it keeps.

    It stops when no part of the gradient is above `tolerance`, or the loss stops falling, or an iteration ends past
    this many `evaluations` of the loss.
    """

    memory: int = 10
    tolerance: float = 1e-5
    evaluations: int = 2**31 - 1

    wall: ClassVar[float] = 10
    """A trial step whose loss passes this multiple of the first meets a flat wall: SciPy cannot leave an overflow."""

    def __post_init__(self) -> None:
        whole_number("memory", self.memory, at_least=1)
        whole_number("evaluations", self.evaluations, at_least=1)
        real_number("tolerance", self.tolerance)
