"""Losses: formulas from one output and its target to that output's part of the loss, and the slope in its score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from backjit.activations import softplus
from backjit.compiler.formulas import Math, Value
from backjit.custom import CustomLoss
from backjit.utils.arguments import one_of, real_number

type Link = Literal["softmax", "sigmoid", "sign", "exp", "identity"]


def cross_entropy(xp: Math, log_probability: Value, target: Value) -> tuple[Value, Value]:
    """−t·log p. The slope takes the softmax into account, given targets that sum to 1."""
    return -(target * log_probability), xp.exp(log_probability) - target


def binary_cross_entropy(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """−t·log p − (1 − t)·log(1 − p), where p = sigmoid(z).

    It is the same for (z, t) as for (−z, 1 − t). Taking the pair whose score is negative avoids all cancellation.
    """
    size = xp.abs(score)
    positive = score > 0.0
    miss = xp.where(positive, 1.0 - target, target)
    log_term, probability = softplus(xp, -size)
    return log_term + miss * size, xp.where(positive, miss - probability, probability - miss)


def squared(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """(z − t)² / 2"""
    error = score - target
    return 0.5 * error * error, error


def absolute(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """|z − t|"""
    error = score - target
    return xp.abs(error), xp.where(error > 0.0, 1.0, xp.where(error < 0.0, -1.0, 0.0))


def huber(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """Squared within 1 of the target, and absolute beyond (Huber, 1964)."""
    error = score - target
    slope = xp.maximum(xp.where(error > 1.0, 1.0, error), -1.0)
    return slope * (error - 0.5 * slope), slope


def poisson(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """Half the deviance of a count t whose mean is eᶻ:  eᶻ − t + t·(log t − z)."""
    slope = xp.exp(score) - target
    return slope + target * (xp.log(xp.where(target > 0.0, target, 1.0)) - score), slope


def hinge(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """max(0, 1 − y·z), where y = ±1. Each class stands against the rest."""
    sign = 2.0 * target - 1.0
    shortfall = 1.0 - sign * score
    return xp.maximum(shortfall, 0.0), xp.where(shortfall > 0.0, -sign, 0.0)


def pinball(xp: Math, score: Value, target: Value, q: Value) -> tuple[Value, Value]:
    error = score - target
    slope = xp.where(error > 0.0, 1.0 - q, xp.where(error < 0.0, -q, 0.0))
    return slope * error, slope


def picked_score(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """t·z. Where the targets are one 1 among zeros, its gradient in the input is a row of the Jacobian."""
    return target * score, target


@dataclass(frozen=True)
class Quantile:
    """The pinball loss, which is least where a share `q` of the targets lie below the answer."""

    q: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", real_number("q", self.q, positive=True, below=1))

    def __call__(self, xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
        return pinball(xp, score, target, self.q)


class Loss(NamedTuple):
    """`link` turns scores into answers. Under a softmax, the formula is given log-probabilities for scores."""

    formula: Callable[..., tuple[Value, Value]]
    link: Link
    takes_number: bool = False  # after the score and the target

    @property
    def threshold(self) -> float:
        """A lone score means yes from here up."""
        return 0.5 if self.link == "identity" else 0.0

    def is_multilabel(self, labelled: bool) -> bool:
        """Whether each output is a yes or no of its own. `labelled` says that the targets are class numbers."""
        return self.link in ("sigmoid", "sign") and not labelled

    def apart_from_number(self) -> tuple["Loss", float]:
        """A kernel that is given the number as data serves for every value of it."""
        return (Loss(pinball, self.link, True), self.formula.q) if isinstance(self.formula, Quantile) else (self, 0.0)


LOSSES = {
    "cross_entropy": Loss(cross_entropy, "softmax"),
    "binary_cross_entropy": Loss(binary_cross_entropy, "sigmoid"),
    "squared": Loss(squared, "identity"),
    "absolute": Loss(absolute, "identity"),
    "huber": Loss(huber, "identity"),
    "poisson": Loss(poisson, "exp"),
    "hinge": Loss(hinge, "sign"),
}
PICKED_SCORE = Loss(picked_score, "identity")
type LossChoice = str | Quantile | CustomLoss


def loss_of(choice: LossChoice) -> Loss:
    if isinstance(choice, CustomLoss):
        return Loss(choice.formula, "identity")
    return Loss(choice, "identity") if isinstance(choice, Quantile) else LOSSES[one_of("loss", choice, LOSSES)]
