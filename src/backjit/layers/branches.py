"""The residual block, and the two nodes that let a graph branch."""

from collections.abc import Sequence
from dataclasses import dataclass

from backjit.layers.base import Builder, Layer, Shape, Traits, check_layers


@dataclass(frozen=True)
class Residual(Layer):
    """layers(x) + shortcut(x), where an empty shortcut is x itself (He and others, 2016). Blocks may nest.

    `Model.weights` stays one flat list: those of the block's layers, then those of its shortcut.
    """

    layers: Sequence[Layer]
    shortcut: Sequence[Layer] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", check_layers("layers", self.layers))
        object.__setattr__(self, "shortcut", check_layers("shortcut", self.shortcut))

    def __repr__(self) -> str:
        shortcut = f", shortcut={list(self.shortcut)}" if self.shortcut else ""
        return f"Residual({list(self.layers)}{shortcut})"

    def output_shape(self, shape: Shape) -> Shape:
        for layer in self.layers:
            shape = layer.output_shape(shape)
        return shape

    def connect[Tensor](self, builder: Builder[Tensor], tensor: Tensor) -> Tensor:
        main, shortcut = builder.add(Fork(), tensor)
        main = builder.chain("layers", self.layers, main)
        shortcut = builder.chain("shortcut", self.shortcut, shortcut)
        [total] = builder.add(Sum(), main, shortcut)
        return total


@dataclass(frozen=True)
class Fork(Layer):
    """Two copies of its input. Kernels overwrite what they read, so a tensor may have only one reader."""

    outputs = 2
    traits = Traits(steps="any")

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def image_shape(self, shape: Shape) -> None:
        return None


@dataclass(frozen=True)
class Sum(Layer):
    """The sum of its two inputs."""

    traits = Traits(steps="any")

    def output_shape(self, shape: Shape, *others: Shape) -> Shape:
        for other in others:
            if other != shape:
                raise ValueError(f"branches of one shape, not {shape} and {other}: add a shortcut that gives {shape}")
        return shape

    def output_gain(self, *gains: float) -> float:
        """The mean squares add up."""
        return 1 / sum(1 / gain for gain in gains)
