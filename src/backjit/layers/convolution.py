"""Convolution, over images and sequences."""

from dataclasses import dataclass, field
from typing import Any

from backjit.activations import Nonlinearity
from backjit.custom import CustomActivation
from backjit.layers.base import (
    NEWER_THAN_CHECKPOINTS,
    Builder,
    Padding,
    Parameter,
    Shape,
    StepWindow,
    matrix_and_bias,
    nonlinearity_of,
)
from backjit.layers.steps import SlideSteps, StepFilters
from backjit.layers.windows import Window, WindowLayer, brief, extents_of, slide
from backjit.utils.arguments import one_of, whole_number


@dataclass(frozen=True, repr=False)
class Convolution(WindowLayer):
    filters: int
    size: Any
    activation: str | CustomActivation | None = None
    stride: Any = 1
    padding: Padding = "valid"
    dilation: Any = field(default=1, metadata=NEWER_THAN_CHECKPOINTS)

    def __post_init__(self) -> None:
        object.__setattr__(self, "filters", whole_number("filters", self.filters, at_least=1))
        object.__setattr__(self, "size", extents_of("size", self.size, self.axes))
        object.__setattr__(self, "stride", extents_of("stride", self.stride, self.axes))
        dilation = extents_of("dilation", self.dilation, self.axes)
        object.__setattr__(self, "dilation", dilation[0] if len(set(dilation)) == 1 else dilation)
        one_of("padding", self.padding, ["valid", "same", "causal"] if self.axes == 1 else ["valid", "same"])
        nonlinearity_of(self.activation)

    def __repr__(self) -> str:
        arguments = [str(self.filters), brief(self.size)]
        if self.activation is not None:
            arguments.append(repr(self.activation))
        if max(self.stride) > 1:
            arguments.append(f"stride={brief(self.stride)}")
        if self.padding != "valid":
            arguments.append(f"padding={self.padding!r}")
        if self.dilation != 1:
            arguments.append(f"dilation={self.dilation}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def nonlinearity(self) -> Nonlinearity:
        return nonlinearity_of(self.activation)

    def window(self, shape: Shape) -> Window:
        return slide(shape, self.size, self.stride, self.filters, self.padding, self.dilation)

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        return matrix_and_bias((*self.size, self.window(shape).channels, self.filters))

    def multiplies(self, shape: Shape) -> int:
        window = self.window(shape)
        return window.depth * window.filters * window.pixels


class Conv2D(Convolution):
    """Filters over images of (rows, columns, channels). Its weights: (rows, columns, channels, filters), and biases.

    `size`, `stride` and `dilation` are a number or a pair. "same" pads with zeros, so that the output is
    ⌈input / stride⌉, and puts an odd row or column of them last. `dilation` is the distance between a filter's taps.
    """

    axes = 2


class Conv1D(Convolution):
    """`Conv2D` for a sequence of (length, channels). Its weights are (size, channels, filters), and biases.

    `padding="causal"` puts all the zeros first, so that no output depends on a later step.
    """

    axes = 1

    def connect[Tensor](self, builder: Builder[Tensor], tensor: Tensor) -> Tensor:
        if not builder.has_steps(tensor):
            return super().connect(builder, tensor)
        window = StepWindow(self.size[0], self.stride[0], self.padding, self.dilation)
        [windows] = builder.add(SlideSteps(window, "all"), tensor)
        [output] = builder.add(StepFilters(self.filters, self.activation, *self.size), windows)
        return output
