"""Activations: formulas from a unit's sum z to its value and its slope."""

import math
from collections.abc import Callable
from typing import NamedTuple

from backjit.compiler.formulas import Math, Value

LEAK = 0.01
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def identity(xp: Math, z: Value) -> tuple[Value, Value]:
    """z"""
    return z, 1.0


def relu(xp: Math, z: Value) -> tuple[Value, Value]:
    """max(z, 0)"""
    return xp.maximum(z, 0.0), xp.where(z > 0.0, 1.0, 0.0)


def leaky_relu(xp: Math, z: Value) -> tuple[Value, Value]:
    """z above zero, 0.01·z below."""
    slope = xp.where(z > 0.0, 1.0, LEAK)
    return slope * z, slope


def sigmoid(xp: Math, z: Value) -> tuple[Value, Value]:
    """1 / (1 + e⁻ᶻ), from an exponential that cannot overflow."""
    small = xp.exp(-xp.abs(z))
    larger = 1.0 / (1.0 + small)
    smaller = small * larger
    return xp.where(z < 0.0, smaller, larger), smaller * larger


def tanh(xp: Math, z: Value) -> tuple[Value, Value]:
    """The hyperbolic tangent."""
    value = xp.tanh(z)
    return value, 1.0 - value * value


def elu(xp: Math, z: Value, alpha: float = 1.0) -> tuple[Value, Value]:
    """z above zero, α·(eᶻ − 1) below (Clevert, Unterthiner and Hochreiter, 2015)."""
    below = alpha * xp.expm1(z)
    return xp.where(z > 0.0, z, below), xp.where(z > 0.0, 1.0, below + alpha)


def selu(xp: Math, z: Value) -> tuple[Value, Value]:
    """ELU, scaled so that zero mean and unit variance are a fixed point (Klambauer and others, 2017)."""
    value, slope = elu(xp, z, SELU_ALPHA)
    return SELU_SCALE * value, SELU_SCALE * slope


def gelu(xp: Math, z: Value) -> tuple[Value, Value]:
    """z·Φ(z), with the exact normal distribution (Hendrycks and Gimpel, 2016)."""
    scaled = z * -math.sqrt(0.5)
    below = 0.5 * xp.erfc(scaled)
    density = xp.exp(-(scaled * scaled)) * (1 / math.sqrt(2 * math.pi))
    return z * below, below + z * density


def silu(xp: Math, z: Value) -> tuple[Value, Value]:
    """z·sigmoid(z) (Elfwing, Uchibe and Doya, 2017)."""
    gate, gate_slope = sigmoid(xp, z)
    return z * gate, gate + z * gate_slope


def softplus(xp: Math, z: Value) -> tuple[Value, Value]:
    """log(1 + eᶻ), from an exponential that cannot overflow."""
    return xp.maximum(z, 0.0) + xp.log1p(xp.exp(-xp.abs(z))), sigmoid(xp, z)[0]


class Nonlinearity(NamedTuple):
    """Starting weights of variance `gain` / inputs in the next layer keep the signal's size."""

    formula: Callable[[Math, Value], tuple[Value, Value]]
    gain: float
    never_falls: bool = False  # if so, the largest sum gives the largest value


ACTIVATIONS = {
    "identity": Nonlinearity(identity, gain=1, never_falls=True),
    "relu": Nonlinearity(relu, gain=2, never_falls=True),
    "leaky_relu": Nonlinearity(leaky_relu, gain=2, never_falls=True),
    "sigmoid": Nonlinearity(sigmoid, gain=1, never_falls=True),
    "tanh": Nonlinearity(tanh, gain=1, never_falls=True),
    "elu": Nonlinearity(elu, gain=1.5, never_falls=True),
    "selu": Nonlinearity(selu, gain=1, never_falls=True),
    "gelu": Nonlinearity(gelu, gain=2),
    "silu": Nonlinearity(silu, gain=2),
    "softplus": Nonlinearity(softplus, gain=1, never_falls=True),
}
