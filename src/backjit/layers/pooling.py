"""Pooling, over images and sequences."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from backjit.layers.base import Builder, Shape, StepWindow, Tensor
from backjit.layers.steps import SlideSteps
from backjit.layers.windows import Window, WindowLayer, brief, extents_of, slide


@dataclass(frozen=True, repr=False)
class Pooling(WindowLayer):
    size: Any = 2

    averages: ClassVar[bool]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", extents_of("size", self.size, self.axes))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({brief(self.size)})"

    def window(self, shape: Shape) -> Window:
        return slide(shape, self.size, self.size, same=False, filters=None)

    def connect(self, builder: Builder[Tensor], tensor: Tensor) -> Tensor:
        if self.axes > 1 or not builder.has_steps(tensor):
            return super().connect(builder, tensor)
        window = StepWindow(self.size[0], self.size[0], same=False)
        [output] = builder.add(SlideSteps(window, "mean" if self.averages else "max", self.output_gain(1.0)), tensor)
        return output

    def output_gain(self, gain: float) -> float:
        if self.averages:
            return gain
        return float(gain / math.prod(self.size) ** 0.8)  # about how the mean square of the largest grows


class MaxPool2D(Pooling):
    """Each channel's largest value in windows that lie side by side. Rows and columns that fill none are dropped."""

    axes = 2
    averages = False


class AvgPool2D(Pooling):
    """`MaxPool2D`, with the mean."""

    axes = 2
    averages = True


class MaxPool1D(Pooling):
    """`MaxPool2D` for a sequence."""

    axes = 1
    averages = False


class AvgPool1D(Pooling):
    """`AvgPool2D` for a sequence."""

    axes = 1
    averages = True
