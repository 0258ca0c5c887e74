"""Nodes that a graph puts in where it works on the steps of sequences. Users never name them."""

from dataclasses import dataclass
from typing import Literal

from backjit.layers.base import Layer, Parameter, Shape, StepWindow, Traits, matrix_and_bias
from backjit.layers.dense import Dense


@dataclass(frozen=True)
class SplitSteps(Layer):
    """A row of (steps, channels) becomes that many steps."""

    traits = Traits(starts_steps=True)

    def output_shape(self, shape: Shape) -> Shape:
        return shape[1:] or (1,)

    def image_shape(self, shape: Shape) -> Shape:
        return (shape[0], *self.output_shape(shape))


@dataclass(frozen=True)
class JoinSteps(Layer):
    """The reverse, for sequences that all have this length."""

    length: int

    traits = Traits(steps="along", ends_steps=True, fixes_length=True)

    def output_shape(self, shape: Shape) -> Shape:
        return (self.length, *shape)


@dataclass(frozen=True)
class SlideSteps(Layer):
    """A window that slides along each sequence. It gives its steps side by side, or each channel's largest or mean."""

    window: StepWindow
    gives: Literal["all", "max", "mean"]
    gain: float = 1.0

    traits = Traits(steps="along")

    @property
    def step_window(self) -> StepWindow:
        return self.window

    def output_shape(self, shape: Shape) -> Shape:
        return (self.window.size * shape[0],) if self.gives == "all" else shape

    def output_gain(self, gain: float) -> float:
        return gain * self.gain


@dataclass(frozen=True)
class PoolSteps(Layer):
    """Each channel's mean, or its largest value, over all of a sequence's steps."""

    averages: bool

    traits = Traits(steps="along", ends_steps=True)

    def output_shape(self, shape: Shape) -> Shape:
        return shape


@dataclass(frozen=True, repr=False)
class StepFilters(Dense):
    """A convolution's filters, as a dense layer on windows of this many steps."""

    size: int = 1

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        return matrix_and_bias((self.size, shape[0] // self.size, self.units))
