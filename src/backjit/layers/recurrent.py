"""Recurrent layers, and the embedding that turns tokens into their inputs."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from backjit.custom import CustomActivation
from backjit.layers import cells
from backjit.layers.base import Layer, Parameter, Shape, Traits, nonlinearity_of, zeros
from backjit.utils.arguments import flag, whole_number

MOST_TOKENS = 2**31 - 1
FORGET_GATE = 1
"""Its place among the gates. A GRU's update gate is there, and has the same job."""


def glorot_uniform(shape: Shape, generator: np.random.Generator, gain: float) -> NDArray[np.float32]:
    """Small enough that no gate starts saturated, however few the inputs are (Glorot and Bengio, 2010)."""
    return (generator.random(shape, np.float32) - np.float32(0.5)) * np.float32(math.sqrt(24 / sum(shape)))


def orthogonal(shape: Shape, generator: np.random.Generator, gain: float) -> NDArray[np.float32]:
    """An orthogonal block for each gate, so that a state neither fades nor grows (Saxe and others, 2014).

    Each is Hartley's transform, with its rows and columns shuffled and their signs drawn. Unlike a QR decomposition,
    that takes one pass, and has the same bits under any BLAS.
    """
    units = shape[0]
    angles = np.arange(units) * (2 * math.pi / units)
    wave = ((np.cos(angles) + np.sin(angles)) / math.sqrt(units)).astype(np.float32)
    blocks = []
    for _ in range(shape[1] // units):
        rows, columns = (generator.permutation(units) for _ in range(2))
        signs = generator.choice(np.array([-1, 1], np.float32), (2, units))
        blocks.append(wave[np.outer(rows, columns) % units] * np.outer(*signs))
    return np.hstack(blocks)


def open_forget_gate(units: int, shape: Shape, generator: np.random.Generator, gain: float) -> NDArray[np.float32]:
    """A bias of 1 lets a new net remember (Jozefowicz, Zaremba and Sutskever, 2015)."""
    biases = np.zeros(shape, np.float32)
    biases[FORGET_GATE * units : (FORGET_GATE + 1) * units] = 1
    return biases


def standard_normal(shape: Shape, generator: np.random.Generator, gain: float) -> NDArray[np.float32]:
    return generator.standard_normal(shape, np.float32)


@dataclass(frozen=True, repr=False)
class Recurrent(Layer):
    units: int
    _: KW_ONLY
    sequences: bool = False
    bidirectional: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", whole_number("units", self.units, at_least=1))
        object.__setattr__(self, "sequences", flag("sequences", self.sequences))
        object.__setattr__(self, "bidirectional", flag("bidirectional", self.bidirectional))

    def __repr__(self) -> str:
        flags = [f"{name}=True" for name in ("sequences", "bidirectional") if getattr(self, name)]
        return f"{type(self).__name__}({', '.join([*self._arguments(), *flags])})"

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(steps="along", ends_steps=not self.sequences, carries_state=not self.bidirectional)

    @property
    @abstractmethod
    def cell(self) -> cells.Cell: ...

    @property
    def directions(self) -> tuple[str, ...]:
        """What the names of each direction's parameters start with."""
        return ("", "reverse_") if self.bidirectional else ("",)

    def output_shape(self, shape: Shape) -> Shape:
        return (len(self.directions) * self.units,)

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        sums = self.cell.gates * self.units
        parameters = []
        for direction in self.directions:
            weight = f"{direction}weight"
            recurrent = f"{direction}recurrent"
            parameters += [
                Parameter(weight, (shape[0], sums), glorot_uniform, penalised=True, is_matrix=True),
                Parameter(recurrent, (self.units, sums), orthogonal, penalised=True, is_matrix=True),
                Parameter(f"{direction}bias", (sums,), partial(open_forget_gate, self.units), bias_of=weight),
            ]
            if self.cell.keeps_sums_apart:
                parameters.append(Parameter(f"{recurrent}_bias", (sums,), zeros, bias_of=recurrent))
        return tuple(parameters)

    def output_gain(self, gain: float) -> float:
        return 1.0

    def multiplies(self, shape: Shape) -> int:
        return len(self.directions) * (shape[0] + self.units) * self.cell.gates * self.units

    def working_numbers(self, shape: Shape) -> int:
        return len(self.directions) * (self.cell.slopes + 2) * self.units

    def _arguments(self) -> list[str]:
        return [str(self.units)]


@dataclass(frozen=True, repr=False)
class RNN(Recurrent):
    """A plain recurrent layer: h ← activation(x @ W + h @ U + b), from h = 0. Its weights are (W, U, b).

    It gives a sequence's last state, or with `sequences` every step's. With `bidirectional`, a second layer reads the
    steps in reverse. Its states lie after the first's, and so do its arrays.
    """

    activation: str | CustomActivation = "tanh"

    def __post_init__(self) -> None:
        super().__post_init__()
        nonlinearity_of(self.activation)

    @property
    def cell(self) -> cells.Cell:
        return cells.PLAIN._replace(activation=nonlinearity_of(self.activation).formula)

    def _arguments(self) -> list[str]:
        return [str(self.units)] if self.activation == "tanh" else [str(self.units), repr(self.activation)]


class GRU(Recurrent):
    """`RNN` with gated recurrent units. Its weights are (W, U, b, U's biases), with columns for gates r, z and n."""

    cell = cells.GATED


class LSTM(Recurrent):
    """`RNN` with long short-term memory. Its weights are (W, U, b), with columns for the gates i, f, g and o."""

    cell = cells.LONG_SHORT_TERM


@dataclass(frozen=True)
class Embedding(Layer):
    """A first layer that turns whole numbers, from 0 to `tokens` − 1, into rows of its one array, (tokens, units)."""

    tokens: int
    units: int

    traits = Traits(steps="along", carries_state=True, is_lookup=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokens", whole_number("tokens", self.tokens, at_least=1))
        object.__setattr__(self, "units", whole_number("units", self.units, at_least=1))
        if self.tokens > MOST_TOKENS:
            raise ValueError(f"tokens must be at most {MOST_TOKENS:,}, not {self.tokens:,}")

    def __repr__(self) -> str:
        return f"Embedding({self.tokens}, {self.units})"

    def output_shape(self, shape: Shape) -> Shape:
        if shape != (1,):
            raise ValueError("tokens, which are one whole number for each step and have no channels")
        return (self.units,)

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        return (Parameter("weight", (self.tokens, self.units), standard_normal, penalised=True, is_matrix=True),)

    def output_gain(self, gain: float) -> float:
        return 1.0
