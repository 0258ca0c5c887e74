"""A restricted Boltzmann machine as a network: its formulas, and the order of its Gibbs sampling.

The first node is a dense layer, which gives the hidden probabilities. The second holds all else that learning needs.
So a device stores, penalises, steps and predicts with a machine as it does with any network.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from backjit.activations import sigmoid, softplus
from backjit.compiler.formulas import Math, Value
from backjit.compiler.randomness import layer_key
from backjit.compiler.series import polynomial
from backjit.graph.network import Network
from backjit.layers import Dense
from backjit.layers.base import Layer, Parameter, Shape, Traits, zeros
from backjit.utils.arguments import flag, one_of, whole_number

METHODS = ("persistent", "contrastive")
SINE_SERIES = [(-1) ** term / math.factorial(2 * term + 1) for term in range(10)]
MOST_PICKS = 32
START_DEVIATION = 0.01
"""Of the starting weights (Hinton, A Practical Guide to Training Restricted Boltzmann Machines, 2010)."""

DATA, DREAM = range(2)
"""A buffer of pairs has a row of the data, and then the row that its chain dreams.

The gradient is then one product, of the visible pairs and the hidden pairs.
"""


def draw_binary(xp: Math, total: Value, uniform: Value, unused: Value) -> Value:
    return xp.where(uniform < sigmoid(xp, total)[0], 1.0, 0.0)


def binary_influence(xp: Math, total: Value, weight: Value, value: Value) -> Value:
    """What one hidden unit adds to the log-odds of one visible unit, given all the others."""
    without = total - value * weight
    return softplus(xp, without + weight)[0] - softplus(xp, without)[0]


def binary_loss(xp: Math, log_odds: Value, value: Value) -> Value:
    return softplus(xp, log_odds)[0] - value * log_odds


def draw_gaussian(xp: Math, mean: Value, first: Value, second: Value) -> Value:
    """With a variance of 1, from two uniform numbers (Box and Muller, 1958)."""
    return mean + xp.sqrt(-2.0 * xp.log(first)) * _cosine_of_turn(xp, second)


def _cosine_of_turn(xp: Math, share: Value) -> Value:
    """cos(2π·share), for a share from 0 to 1. It is a sine's series, and spares the work that any angle would need."""
    angle = math.pi * (xp.abs(2.0 * share - 1.0) - 0.5)
    return angle * polynomial(angle * angle, SINE_SERIES)


def gaussian_influence(xp: Math, total: Value, weight: Value, value: Value) -> Value:
    """What one hidden unit adds to the reconstruction of one visible unit."""
    return sigmoid(xp, total)[0] * weight


def gaussian_loss(xp: Math, mean: Value, value: Value) -> Value:
    return (value - mean) * (value - mean)


class VisibleUnits(NamedTuple):
    """A row's loss is a sum over its visible units, and is estimated from a few. So it needs no product."""

    draw: Callable[..., Value]
    influence: Callable[..., Value]
    loss: Callable[..., Value]
    loss_name: str
    activation: str  # from a unit's total to its mean


VISIBLE_UNITS = {
    "binary": VisibleUnits(draw_binary, binary_influence, binary_loss, "pseudo_likelihood_loss", "sigmoid"),
    "gaussian": VisibleUnits(draw_gaussian, gaussian_influence, gaussian_loss, "reconstruction_loss", "identity"),
}


@dataclass(frozen=True)
class Gibbs(Layer):
    """How a machine samples. It passes the hidden probabilities on unchanged."""

    inputs: int
    chains: int
    visible: str = "binary"
    method: str = "persistent"
    steps: int = 1
    takes_any_values: bool = False  # in binary units, as scikit-learn's machine does

    traits = Traits(storage="view")

    def __post_init__(self) -> None:
        whole_number("inputs", self.inputs, at_least=1)
        whole_number("batch_size", self.chains, at_least=1)
        whole_number("gibbs_steps", self.steps, at_least=1)
        one_of("visible", self.visible, VISIBLE_UNITS)
        one_of("method", self.method, METHODS)
        flag("takes_any_values", self.takes_any_values)

    @property
    def units(self) -> VisibleUnits:
        return VISIBLE_UNITS[self.visible]

    def picks(self, learns: bool) -> int:
        """The visible units that a row's loss is estimated from. Validation has few rows, and decides when to stop."""
        return 1 if learns else min(self.inputs, MOST_PICKS)

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        """The base biases are those of independent units on the first data. Annealing and sampling start from them."""
        return (
            Parameter("visible_bias", (self.inputs,), zeros),
            Parameter("base_bias", (self.inputs,), zeros, trained=False, is_averaged=False),
            Parameter("chains", (self.chains, *shape), zeros, trained=False, is_averaged=False),
        )

    def working_numbers(self, shape: Shape) -> int:
        return 2 * (self.inputs + shape[0] + 8)


@dataclass(frozen=True)
class Machine(Network):
    """Its weights are [(W, hidden biases), (visible biases, base biases, each chain's hidden states)]."""

    @classmethod
    def of(cls, units: int, gibbs: Gibbs) -> "Machine":
        return cls(gibbs.inputs, (Dense(units, "sigmoid"), gibbs), "squared")

    @property
    def units(self) -> int:
        return self.widths[-1]

    @property
    def gibbs(self) -> Gibbs:
        return cast(Gibbs, self.layers[-1])

    def random_matrix(self, seed: int) -> NDArray[np.float32]:
        """Uniform, since that is drawn several times faster than normal."""
        matrix = np.random.default_rng(seed).random((self.inputs, self.units), np.float32)
        matrix -= 0.5
        matrix *= START_DEVIATION * math.sqrt(12)
        return matrix


class Sampling(ABC):
    """The moves of Gibbs sampling, which a device turns into its kernels. Each draw has a key of its own."""

    @abstractmethod
    def up(self, *sides: int) -> None:
        """The hidden units' totals, from the visible units of the data, of the dream, or of both."""

    @abstractmethod
    def draw_hidden(self, side: int, key: int, keeps: bool) -> None:
        """The hidden states, from those totals. If it keeps them, they also become the chains'."""

    @abstractmethod
    def recall(self) -> None:
        """The hidden states, from the chains."""

    @abstractmethod
    def dream(self, key: int) -> None:
        """The dream's visible units, drawn from the hidden states."""

    def run_chains(self, gibbs: Gibbs, seed: int) -> None:
        """The moves of one step of training. They leave the hidden totals of both sides."""
        key = layer_key(seed, 1)
        is_persistent = gibbs.method == "persistent"
        if is_persistent:
            self.recall()
        else:
            self.up(DATA)
            self.draw_hidden(DATA, key, keeps=False)
        for step in range(1, gibbs.steps + 1):
            self.dream(key + 2 * step - 1)
            self.up(*((DATA, DREAM) if is_persistent and step == 1 else (DREAM,)))
            if is_persistent or step < gibbs.steps:
                self.draw_hidden(DREAM, key + 2 * step, keeps=step == gibbs.steps)
