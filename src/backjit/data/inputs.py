"""`X`: a table of numbers, left where it lies whenever a kernel can read it there."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backjit.data.arrays import CHUNK, READABLE, as_numbers, as_readable
from backjit.data.chunks import NO_CHUNKS
from backjit.data.frames import Columns, as_frame, as_scipy_if_sparse, column_names, each_in_order, in_order
from backjit.data.gpu_arrays import as_gpu_rows
from backjit.data.sequences import as_sequences, is_ragged
from backjit.data.sparse import Rows, as_sparse_rows, is_sparse
from backjit.layers.base import Shape
from backjit.utils.limits import SURELY_FITS

ROWS_TO_TURN = 64


def as_shaped_inputs(X: Any) -> tuple[Rows, Shape]:
    """The rows, and the shape of each if it is an image or a sequence. Unequal lengths are given as 0."""
    if as_frame(X) is not None:
        return as_inputs(X), ()
    X = each_in_order(X, column_names(X))
    if is_ragged(X):
        sequences = as_sequences(X)
        length = int(sequences.lengths[0]) if np.ptp(sequences.lengths) == 0 else 0
        if not length:
            return sequences, (0, sequences.shape[1]) if sequences.has_channels else (0,)
        X = sequences.steps.reshape(len(sequences), length, *sequences.shape[1:] * sequences.has_channels)
    X = as_numbers("X", X) if isinstance(X, list | tuple) else X
    shape = tuple(getattr(X, "__cuda_array_interface__", {}).get("shape") or np.shape(X))
    input_shape = shape[1:] if len(shape) in (3, 4) else ()
    return as_inputs(X, input_shapes=[input_shape]), input_shape


def as_inputs(X: Any, width: int | None = None, columns: Columns = None, input_shapes: Sequence[Shape] = ()) -> Rows:
    """Check the shape and the type. The values of dense rows are checked by the device, as it reads them.

    Rows that have the shape of one of the `input_shapes` are flattened.
    """
    if (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.shape[1] == width
        and len(X)
        and X.dtype in READABLE
        and X.flags.aligned
    ):
        return X
    if type(X) is not np.ndarray and (on_gpu := as_gpu_rows("X", X)) is not None:
        on_gpu = on_gpu.flattened() if _is_shaped(on_gpu.shape, input_shapes) else on_gpu
        check_shape(on_gpu.shape, width)
        return on_gpu
    if callable(X):
        raise TypeError(NO_CHUNKS)
    if (frame := as_frame(X)) is not None:
        X = as_scipy_if_sparse(frame if columns is None else in_order(frame, columns))
    if is_sparse(X):
        check_shape(X.shape, width)
        return as_sparse_rows(X)
    array = as_numbers("X", X)
    if array.ndim > 2 and _is_shaped(array.shape, input_shapes):
        array = array.reshape(len(array), math.prod(array.shape[1:]))
    elif array.ndim == 2 and array.shape[1] != width and {array.shape, (*array.shape, 1)} & {*input_shapes}:
        raise ValueError(f"X has the shape {array.shape} of one image or sequence: pass X[None]")
    check_shape(array.shape, width)
    return as_readable(array)


def in_row_order(X: Rows) -> Rows:
    """For training. A frame lies by columns, so each number of a shuffled row would be a cache miss of its own."""
    if not isinstance(X, np.ndarray) or abs(X.strides[0]) >= abs(X.strides[1]) or X.nbytes > SURELY_FITS:
        return X
    copy = np.empty(X.shape, X.dtype)
    step = max(ROWS_TO_TURN, CHUNK // X.shape[1])
    for start in range(0, len(X), step):  # a block at a time stays in the cache
        copy[start : start + step] = X[start : start + step]
    return copy


def _is_shaped(shape: Shape, input_shapes: Sequence[Shape]) -> bool:
    """A lone channel may be left out."""
    if len(shape) <= 2 or not any(input_shapes):
        return False
    if not any(
        input_shape in (shape[1:], (*shape[1:], 1)) or shape[1:] == (*input_shape, 1) for input_shape in input_shapes
    ):
        takes = next(filter(None, reversed(input_shapes)))
        advice = ". If it is one image, pass [X]" if shape == takes else ""
        raise ValueError(f"X has rows of shape {shape[1:]}, but the model takes {takes}{advice}")
    return True


def check_shape(shape: tuple[int, ...], width: int | None) -> None:
    if len(shape) != 2:
        advice = (
            "np.array(X).reshape(1, -1) for one row, np.array(X).reshape(-1, 1) for one column, or a whole frame"
            if len(shape) < 2
            else "X.reshape(len(X), -1)"
        )
        raise ValueError(f"X must have 2 dimensions, rows and columns, but its shape is {shape}: pass {advice}")
    if 0 in shape:
        raise ValueError(f"X has {shape[0]} rows and {shape[1]} columns, but needs at least 1 of each")
    if width is not None and shape[1] != width:
        raise ValueError(f"X has {shape[1]} columns, but the model was trained on {width}")
