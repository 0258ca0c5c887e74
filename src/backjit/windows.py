"""The geometry of a window that slides over an image. A sequence is an image of one row."""

import math
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]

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
