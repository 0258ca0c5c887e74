"""The geometry of a window that slides over an image. A sequence is an image of one row."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

from backjit.layers.base import Layer, Padding, Shape
from backjit.utils.arguments import whole_number

LARGEST_POOL = 2**24
"""Kernels hold a place in the window in a float32."""


class Window(NamedTuple):
    """An image lies flat, by rows, columns and channels, with no gaps."""

    height: int
    width: int
    channels: int
    rows: int  # of the window
    columns: int
    down: int  # its strides
    across: int
    top: int  # the zeros before the image
    left: int
    out_height: int
    out_width: int
    filters: int  # the output's channels
    row_dilation: int  # the distance between the rows that the window sees
    column_dilation: int

    @property
    def span(self) -> tuple[int, int]:
        """The rows and the columns from the window's first to its last."""
        return (self.rows - 1) * self.row_dilation + 1, (self.columns - 1) * self.column_dilation + 1

    @property
    def depth(self) -> int:
        """The inputs of one filter."""
        return self.rows * self.columns * self.channels

    @property
    def pixels(self) -> int:
        """Of the output."""
        return self.out_height * self.out_width


class WindowLayer(Layer):
    """A convolution or a pool."""

    axes: ClassVar[int]

    @abstractmethod
    def window(self, shape: Shape) -> Window: ...

    def output_shape(self, shape: Shape) -> Shape:
        window = self.window(shape)
        return (window.out_height, window.out_width, window.filters)[-1 - self.axes :]

    def image_shape(self, shape: Shape) -> Shape:
        return (*shape[: self.axes], self.window(shape).channels)


def extents_of(name: str, value: Any, axes: int) -> Shape:
    """One number stands for all the axes."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * axes
    if len(values) != axes:
        raise ValueError(f"{name} must be a whole number, or {axes} of them, not {value!r}")
    return tuple(whole_number(name, number, at_least=1) for number in values)


def brief(extents: Shape) -> str:
    return repr(extents[0] if len(set(extents)) == 1 else extents)


def slide(
    shape: Shape, size: Shape, stride: Shape, filters: int | None, padding: Padding = "valid", dilation: Any = 1
) -> Window:
    """An input with as many axes as the window has one channel. "Same" puts an odd zero last, as TensorFlow does."""
    axes = len(size)
    if len(shape) not in (axes, axes + 1):
        names = "rows, columns" if axes == 2 else "length"
        raise ValueError(f"({names}) or ({names}, channels)")
    extents = shape[:axes]
    channels = shape[axes] if len(shape) > axes else 1
    dilation = extents_of("dilation", dilation, axes)
    spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True))
    if padding == "valid" and any(extent < span for extent, span in zip(extents, spans, strict=True)):
        raise ValueError(f"at least {(*spans, channels)}")
    if filters is None and math.prod(size) > LARGEST_POOL:
        raise ValueError(f"a window of at most {LARGEST_POOL:,} values")
    extents, size, stride, spans, dilation = ((1, *pair)[-2:] for pair in (extents, size, stride, spans, dilation))
    outs = []
    pads = []
    for extent, span, step in zip(extents, spans, stride, strict=True):
        outs.append((extent - span) // step + 1 if padding == "valid" else -(-extent // step))
        pads.append(span - 1 if padding == "causal" else max(0, (outs[-1] - 1) * step + span - extent) // 2)
    steps = [min(step, extent) for step, extent in zip(stride, extents, strict=True)]  # a longer one is never taken
    return Window._make([*extents, channels, *size, *steps, *pads, *outs, filters or channels, *dilation])
