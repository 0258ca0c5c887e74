"""Layers that give the same values another shape. They cost nothing."""

import math
from dataclasses import dataclass
from typing import ClassVar

from backjit.layers.base import Layer, Shape, Traits
from backjit.utils.arguments import whole_number


@dataclass(frozen=True)
class Reshape(Layer):
    """The same values in another shape, which leaves out the rows of the batch. One length may be −1."""

    shape: Shape

    traits = Traits(storage="view")

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or not 1 <= len(self.shape) <= 3:
            raise ValueError(f"shape must be a tuple of 1 to 3 lengths, such as (28, 28, 1), not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(whole_number("shape", length, at_least=-1) for length in self.shape))
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise ValueError(f"shape must have lengths of at least 1, or one of -1, not {self.shape}")

    def __repr__(self) -> str:
        return f"Reshape({self.shape})"

    def output_shape(self, shape: Shape) -> Shape:
        size = math.prod(shape)
        known = abs(math.prod(self.shape))
        output = tuple(size // known if length == -1 else length for length in self.shape)
        if math.prod(output) != size:
            raise ValueError(f"as many values as fill {self.shape}")
        return output


@dataclass(frozen=True)
class Flatten(Layer):
    """An image as a row, in the order of rows, columns and channels. It costs nothing."""

    shape: ClassVar[Shape] = (-1,)
    traits = Traits(storage="view")

    def output_shape(self, shape: Shape) -> Shape:
        return Reshape(self.shape).output_shape(shape)
