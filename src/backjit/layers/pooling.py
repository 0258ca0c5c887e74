"""Pooling, over images and sequences."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from backjit.layers.base import NEWER_THAN_CHECKPOINTS, Builder, Shape, StepWindow
from backjit.layers.steps import PoolSteps, SlideSteps
from backjit.layers.windows import Window, WindowLayer, brief, extents_of, slide


@dataclass(frozen=True, repr=False)
class Pooling(WindowLayer):
    size: Any = 2
    stride: Any = field(default=None, metadata=NEWER_THAN_CHECKPOINTS)

    averages: ClassVar[bool]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", extents_of("size", self.size, self.axes))
        stride = self.size if self.stride is None else extents_of("stride", self.stride, self.axes)
        object.__setattr__(self, "stride", None if stride == self.size else stride)

    def __repr__(self) -> str:
        stride = "" if self.stride is None else f", stride={brief(self.stride)}"
        return f"{type(self).__name__}({brief(self.size)}{stride})"

    def window(self, shape: Shape) -> Window:
        return slide(shape, self.size, self.stride or self.size, filters=None)

    def connect[Tensor](self, builder: Builder[Tensor], tensor: Tensor) -> Tensor:
        if self.axes > 1 or not builder.has_steps(tensor):
            return super().connect(builder, tensor)
        window = StepWindow(self.size[0], (self.stride or self.size)[0])
        [output] = builder.add(SlideSteps(window, "mean" if self.averages else "max", self.output_gain(1.0)), tensor)
        return output

    def output_gain(self, gain: float) -> float:
        if self.averages:
            return gain
        return float(gain / math.prod(self.size) ** 0.8)  # about how the mean square of the largest grows


class MaxPool2D(Pooling):
    """Each channel's largest value in each window. Rows and columns that fill none are dropped.

    `size` and `stride` are a number or a pair. By default the windows lie side by side.
    """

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


@dataclass(frozen=True)
class GlobalPooling(WindowLayer):
    """On an image it is a pool whose window is the whole image."""

    averages: ClassVar[bool]

    axes = 2

    def window(self, shape: Shape) -> Window:
        if len(shape) != 3:
            raise ValueError("(rows, columns, channels) or (steps, channels)")
        return slide(shape, shape[:2], shape[:2], filters=None)

    def output_shape(self, shape: Shape) -> Shape:
        return (self.window(shape).channels,)

    def connect[Tensor](self, builder: Builder[Tensor], tensor: Tensor) -> Tensor:
        if not builder.has_steps(tensor) and len(builder.shape_of(tensor)) != 2:
            return super().connect(builder, tensor)
        [output] = builder.add(PoolSteps(self.averages), tensor)
        return output


class GlobalAvgPool(GlobalPooling):
    """Each channel's mean over an image's pixels, or over a sequence's steps. An empty sequence gives zeros."""

    averages = True


class GlobalMaxPool(GlobalPooling):
    """`GlobalAvgPool`, with the largest value."""

    averages = False
