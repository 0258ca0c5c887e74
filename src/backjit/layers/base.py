"""What a layer tells about itself. Nothing outside the lowering tables asks for a layer's type."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from backjit.activations import ACTIVATIONS, Nonlinearity
from backjit.custom import CustomActivation
from backjit.utils.arguments import one_of

type Shape = tuple[int, ...]
"""The shape of one row. It leaves out the rows of the batch."""

type Initializer = Callable[[Shape, np.random.Generator, float], NDArray[np.float32]]
"""Makes a parameter's starting value from its shape, a generator, and the gain of the layer's input."""

type Padding = Literal["valid", "same", "causal"]


NEWER_THAN_CHECKPOINTS = {"newer_than_checkpoints": True}
"""The metadata of a field that fingerprints leave out at its default, so that older checkpoints still match."""

MULTIPLIES_PER_VALUE = 32
"""A layer that only streams its values takes about as long as this many multiplies for each."""


def zeros(shape: Shape, generator: np.random.Generator, gain: float) -> NDArray[np.float32]:
    return np.zeros(shape, np.float32)


def ones(shape: Shape, generator: np.random.Generator, gain: float) -> NDArray[np.float32]:
    return np.ones(shape, np.float32)


def he_uniform(shape: Shape, generator: np.random.Generator, gain: float) -> NDArray[np.float32]:
    """Uniform weights that make up for the activation before them (He and others, 2015).

    They are drawn in float32, so that a seed starts either precision from the same place.
    """
    weights = generator.random(shape, np.float32)
    weights -= 0.5
    weights *= math.sqrt(12 * gain / math.prod(shape[:-1]))
    return weights


class Parameter(NamedTuple):
    """One of a layer's arrays."""

    name: str
    shape: Shape
    start: Initializer
    trained: bool = True  # whether the optimiser steps it
    penalised: bool = False  # whether l1 and l2 apply to it
    is_matrix: bool = False  # whether it is that of a product, with the units on its last axis
    bias_of: str | None = None  # the name of the matrix that it goes with, if it is a bias
    minimum: float = -math.inf
    is_averaged: bool = True  # whether ranks take their mean of it after an epoch, if it is not trained

    @property
    def is_statistic(self) -> bool:
        return self.is_averaged and not self.trained


class Traits(NamedTuple):
    """What a layer needs from the rest of the library, and what it offers."""

    storage: Literal["buffer", "in_place", "view"] = "buffer"
    """Its output has a buffer of its own; or overwrites its input; or is its input in another shape."""
    needs_whole_batch: bool = False
    """In training a row's output depends on the other rows, so a batch cannot be cut into slices."""
    is_random: bool = False
    """It draws random numbers in training, and does nothing otherwise."""
    is_dense: bool = False
    """It is one product of whole rows. So it takes sparse rows, and steps its weights as it sums their gradient."""
    is_lookup: bool = False
    """It picks rows of its weights by the input's tokens, and steps those as it sums their gradient."""
    steps: Literal["joined", "any", "each", "along"] = "joined"
    """What it makes of a sequence. It needs all the steps joined in one row; or takes rows and steps alike; or acts on
    each step, even where they were joined; or runs along them."""
    starts_steps: bool = False
    """It gives steps for a row."""
    ends_steps: bool = False
    """It gives one row for a whole sequence."""
    fixes_length: bool = False
    """Its output's size depends on the number of steps."""
    carries_state: bool = False
    """Though it runs along the steps, it needs no more of the earlier ones than a state, and none of the later."""
    augments: bool = False
    """It changes the data and passes no gradient back, so it must come before every layer with weights."""


class StepWindow(NamedTuple):
    """A window that slides along sequences."""

    size: int
    stride: int
    padding: Padding = "valid"
    dilation: int = 1

    @property
    def span(self) -> int:
        """The steps from its first to its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def starts_at_every_stride(self) -> bool:
        """Whether there are ⌈length / stride⌉ windows, whatever their size."""
        return self.padding != "valid" or self.size == 1

    @property
    def keeps_length(self) -> bool:
        return self.stride == 1 and self.starts_at_every_stride


class Builder[Tensor](Protocol):
    """What a layer is given to add itself to a graph."""

    def add(self, layer: "Layer", *inputs: Tensor) -> tuple[Tensor, ...]:
        """Add one node, and return its outputs."""

    def chain(self, name: str, layers: Sequence["Layer"], tensor: Tensor) -> Tensor:
        """Add layers one after another. Errors call the list by this name."""

    def has_steps(self, tensor: Tensor) -> bool:
        """Whether it holds the steps of sequences. Its shape is then that of one step."""

    def shape_of(self, tensor: Tensor) -> Shape: ...


class Layer(ABC):
    """A subclass is a frozen dataclass. Only `output_shape` has no default."""

    traits: ClassVar[Traits] = Traits()
    outputs: ClassVar[int] = 1
    """How many tensors its node writes. All have the same shape."""

    @abstractmethod
    def output_shape(self, shape: Shape, /) -> Shape:
        """For an input that does not fit, raise a `ValueError` that says what is needed."""

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        """Its arrays for an input of this shape, in the order of `Model.weights`."""
        return ()

    @property
    def nonlinearity(self) -> Nonlinearity | None:
        """The activation that it ends in, if it has one."""
        return None

    @property
    def step_window(self) -> StepWindow | None:
        """The window that gives its output's steps, if they are not its input's."""
        return None

    def working_numbers(self, shape: Shape) -> int:
        """What training keeps for a row or a step, besides the input and the output."""
        return 0

    def output_gain(self, gain: float, /) -> float:
        """A tensor's gain is 1 over its expected mean square. Starting weights are scaled by it."""
        return gain if self.nonlinearity is None else self.nonlinearity.gain

    def multiplies(self, shape: Shape) -> int:
        """The work for one row, in multiplies. It guides the number of threads."""
        return MULTIPLIES_PER_VALUE * math.prod(shape) if self.traits.storage == "buffer" else 0

    def image_shape(self, shape: Shape) -> Shape | None:
        """The input as an image that ends in its channels; () for a plain row; or None to let a later layer say."""
        if self.traits.storage != "buffer":
            return None
        return shape if len(shape) > 1 else ()

    def with_units(self, units: int) -> "Layer | None":
        """The same layer with this many outputs, if it is one that can grow for a new class."""
        return None

    def connect[Tensor](self, builder: Builder[Tensor], tensor: Tensor) -> Tensor:
        """Add the layer to a graph, and return its output. A layer that is made of others adds those."""
        [output] = builder.add(self, tensor)
        return output


def check_layers(name: str, layers: object) -> tuple[Layer, ...]:
    if not isinstance(layers, Sequence) or not all(isinstance(layer, Layer) for layer in layers):
        raise TypeError(f"{name} must be a list of layers, such as [Dense(100, 'relu'), Dense(10)], not {layers!r}")
    return tuple(layers)


def matrix_and_bias(shape: Shape) -> tuple[Parameter, Parameter]:
    """The parameters of a product, whose units are the last axis of `shape`."""
    matrix = Parameter("weight", shape, he_uniform, penalised=True, is_matrix=True)
    return matrix, Parameter("bias", shape[-1:], zeros, bias_of="weight")


def require_row(shape: Shape) -> None:
    if len(shape) > 1:
        raise ValueError(f"a row, such as {(math.prod(shape),)}: put Flatten() before it")


def nonlinearity_of(activation: str | CustomActivation | None) -> Nonlinearity:
    if isinstance(activation, CustomActivation):
        return Nonlinearity(activation.formula, gain=1)
    if callable(activation):
        raise TypeError(f"activation must be a name, or CustomActivation(function, derivative), not {activation!r}")
    if isinstance(activation, str) and activation == "softmax":
        raise ValueError("softmax is not an activation here: leave it out, and loss='cross_entropy' applies it")
    return ACTIVATIONS[one_of("activation", "identity" if activation is None else activation, ACTIVATIONS)]
