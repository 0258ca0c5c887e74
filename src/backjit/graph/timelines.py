"""How many steps each sequence has at each place in a graph.

A tensor of steps has a row of its buffer for each real step: those of a slice's first sequence, then of its second, and
so on. Nothing is padded, so layers that act on each step are the same kernels as on rows. Tensors whose steps match
share a timeline. The functions here are scalar, and every device compiles them.
"""

from typing import NamedTuple

ROWS = -1
"""The timeline of a tensor that has one row for each row of the data."""
ANY_LENGTH = 0


class Timeline(NamedTuple):
    """The data's own steps; or those of a window over a parent's; or a fixed number of them."""

    length: int  # of every sequence in training, or ANY_LENGTH
    parent: int = ROWS
    size: int = 1  # from the window's first step to its last
    stride: int = 1
    same: int = 0  # whether the window is padded
    is_fixed: int = 0


def windows_in(length: int, size: int, stride: int, same: int) -> int:
    """A sequence that is shorter than an unpadded window has none."""
    return (length + stride - 1) // stride if same else max(0, (length - size + stride) // stride)


def zeros_before(length: int, windows: int, span: int, stride: int, is_causal: int) -> int:
    """An odd zero goes last, as for images."""
    return span - 1 if is_causal else max(0, (windows - 1) * stride + span - length) // 2


def piece_of(length: int, piece_start: int, piece_steps: int) -> tuple[int, int]:
    """A sequence's first step in a piece, and how many it has there. A negative start counts from the end."""
    start = piece_start + length if piece_start < 0 else piece_start
    first = min(length, max(0, start))
    return first, min(length, max(0, start + piece_steps)) - first


def random_offset(rows_before: int, piece_start: int) -> int:
    """What dropout counts a slice's steps from, so that no two slices or pieces of a batch draw alike."""
    return (rows_before << 46) + (piece_start << 20)
