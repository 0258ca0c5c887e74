"""Layers that work on each value alone."""

from dataclasses import dataclass

from backjit.activations import Nonlinearity
from backjit.custom import CustomActivation
from backjit.layers.base import Layer, Shape, Traits, nonlinearity_of
from backjit.utils.arguments import real_number


@dataclass(frozen=True)
class Activation(Layer):
    """An activation by itself, to follow a normalising layer or a residual block."""

    name: str | CustomActivation

    traits = Traits(storage="in_place", steps="any")

    def __post_init__(self) -> None:
        nonlinearity_of(self.name)

    def __repr__(self) -> str:
        return f"Activation({self.name!r})"

    @property
    def nonlinearity(self) -> Nonlinearity:
        return nonlinearity_of(self.name)

    def output_shape(self, shape: Shape) -> Shape:
        return shape


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, each value is zeroed with this chance, and the rest grow to make up for it (Srivastava, 2014)."""

    rate: float

    traits = Traits(storage="in_place", is_random=True, steps="any")

    def __post_init__(self) -> None:
        real_number("rate", self.rate, below=1)

    def __repr__(self) -> str:
        return f"Dropout({self.rate!r})"

    @property
    def threshold(self) -> int:
        """The chance, out of 2³²."""
        return int(self.rate * 2**32)

    def output_shape(self, shape: Shape) -> Shape:
        return shape
