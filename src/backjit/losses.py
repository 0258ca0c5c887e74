"""Losses: formulas from one output and its target to that output's part of the loss, and the slope in its score."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from backjit.activations import softplus
from backjit.formulas import Math, Value

Link: TypeAlias = Literal["softmax", "sigmoid", "identity"]


def cross_entropy(xp: Math, log_probability: Value, target: Value) -> tuple[Value, Value]:
    """−t·log p. The slope takes the softmax into account, given targets that sum to 1."""
    return -(target * log_probability), xp.exp(log_probability) - target


def binary_cross_entropy(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """−t·log p − (1 − t)·log(1 − p), where p = sigmoid(z).

    It is the same for (z, t) as for (−z, 1 − t). Taking the pair whose score is negative avoids all cancellation.
    """
    size, positive = xp.abs(score), score > 0.0
    miss = xp.where(positive, 1.0 - target, target)
    log_term, probability = softplus(xp, -size)
    return log_term + miss * size, xp.where(positive, miss - probability, probability - miss)


def squared(xp: Math, score: Value, target: Value) -> tuple[Value, Value]:
    """(z − t)² / 2"""
    error = score - target
    return 0.5 * error * error, error


class Loss(NamedTuple):
    """`link` turns scores into answers. Under a softmax, the formula is given log-probabilities for scores."""

    formula: Callable[[Math, Value, Value], tuple[Value, Value]]
    link: Link


LOSSES = {
    "cross_entropy": Loss(cross_entropy, "softmax"),
    "binary_cross_entropy": Loss(binary_cross_entropy, "sigmoid"),
    "squared": Loss(squared, "identity"),
}
