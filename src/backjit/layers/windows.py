"""The geometry of a window that slides over an image. A sequence is an image of one row."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

from backjit.layers.base import Layer, Shape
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


def slide(shape: Shape, size: Shape, stride: Shape, same: bool, filters: int | None) -> Window:
    """An input with as many axes as the window has one channel. "Same" puts an odd zero last, as TensorFlow does."""
    axes = len(size)
    if len(shape) not in (axes, axes + 1):
        names = "rows, columns" if axes == 2 else "length"
        raise ValueError(f"({names}) or ({names}, channels)")
    extents = shape[:axes]
    channels = shape[axes] if len(shape) > axes else 1
    if not same and any(extent < reach for extent, reach in zip(extents, size, strict=True)):
        raise ValueError(f"at least {(*size, channels)}")
    extents, size, stride = ((1, *pair)[-2:] for pair in (extents, size, stride))
    outs = []
    pads = []
    for extent, reach, step in zip(extents, size, stride, strict=True):
        outs.append(-(-extent // step) if same else (extent - reach) // step + 1)
        pads.append(max(0, (outs[-1] - 1) * step + reach - extent) // 2)
    if filters is None and math.prod(size) > LARGEST_POOL:
        raise ValueError(f"a window of at most {LARGEST_POOL:,} values")
    steps = [min(step, extent) for step, extent in zip(stride, extents, strict=True)]  # a longer one is never taken
    return Window._make([*extents, channels, *size, *steps, *pads, *outs, filters or channels])
