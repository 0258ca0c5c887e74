"""Layers that show the net each image a little differently every time. They do nothing in prediction."""

from dataclasses import dataclass
from typing import NamedTuple

from backjit.layers.base import Layer, Shape, Traits
from backjit.utils.arguments import whole_number

MOST_PIXELS = 1 << 15


class Moves(NamedTuple):
    """What may be done to the images of one shape."""

    height: int
    width: int
    channels: int
    flips: int  # whether half of them are mirrored
    most_shift: int


class Augmentation(Layer):
    traits = Traits(storage="in_place", is_random=True, augments=True)

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2:
            raise ValueError("(rows, columns) or (rows, columns, channels): put a Reshape before it")
        return shape

    def moves(self, shape: Shape) -> Moves:
        height, width, channels = (*shape, 1)[:3]
        return Moves(height, width, channels, flips=0, most_shift=0)


@dataclass(frozen=True)
class RandomFlip(Augmentation):
    """In training, each image is mirrored from left to right with a chance of one half."""

    def moves(self, shape: Shape) -> Moves:
        return super().moves(shape)._replace(flips=1)


@dataclass(frozen=True)
class RandomShift(Augmentation):
    """In training, each image moves by up to this many pixels along each axis. Its edge is repeated to fill the gap."""

    pixels: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "pixels", whole_number("pixels", self.pixels, at_least=0))
        if self.pixels > MOST_PIXELS:
            raise ValueError(f"pixels must be at most {MOST_PIXELS:,}, not {self.pixels:,}")

    def __repr__(self) -> str:
        return f"RandomShift({self.pixels})"

    def moves(self, shape: Shape) -> Moves:
        return super().moves(shape)._replace(most_shift=self.pixels)
