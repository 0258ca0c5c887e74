"""Checks on arrays of numbers. An error names the argument, and the row and column at fault."""

import numbers
from dataclasses import replace
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.data.gpu_arrays import GpuRows, as_gpu_rows

READABLE = frozenset(map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
CHUNK = 1 << 16
"""Whole arrays are searched this many numbers at a time, to bound memory."""


def place(name: str, index: tuple[Any, ...]) -> str:
    """For example "X at row 3, column 1"."""
    where = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
    return f"{name} at {where}" if where else name


def first_true(mask: NDArray[np.bool_]) -> tuple[Any, ...]:
    return np.unravel_index(mask.argmax(), mask.shape)


def as_array(name: str, value: Any) -> NDArray[Any]:
    """An array of any dtype, without a copy where there is one already."""
    if type(value) is np.ndarray:
        return value
    if (on_gpu := as_gpu_rows(name, value)) is not None and len(on_gpu.shape) in (1, 2) and all(on_gpu.shape):
        table = replace(on_gpu, shape=(*on_gpu.shape, 1)[:2], strides=(*on_gpu.strides, 0)[:2])
        return table[:].reshape(on_gpu.shape).view(np.dtype(str(value.__cuda_array_interface__["typestr"])))
    if hasattr(value, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix, but a dense array is needed here: pass {name}.toarray()")
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(
            f"{place(name, first_true(np.ma.getmaskarray(value)))} is masked: fill in or drop missing values"
        )
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length") from error
    if array.ndim == 0:
        advice = f". If it is one row, pass [{name}]" if isinstance(value, dict) else ""
        raise TypeError(f"{name} must be an array, not {value!r:.80}{advice}")
    # NumPy turns a list's numbers into text if any item is text. Keep them apart.
    return np.asarray(value, object) if array.dtype.kind in "US" and isinstance(value, list | tuple) else array


def as_numbers(name: str, value: Any) -> NDArray[Any]:
    """An array of booleans, integers or floats."""
    array = as_array(name, value)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind not in "OUST":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    strangers = {kind for kind in set(map(type, array.flat)) if not issubclass(kind, numbers.Real | Decimal | np.bool_)}
    if strangers:
        index = next(index for index, item in np.ndenumerate(array) if type(item) in strangers)
        named = (index[0], repr(value.columns[int(index[1])])) if hasattr(value, "columns") else index
        advice = ": encode it, or call train_mlp, which takes text, dates and gaps" if name == "X" else ""
        raise ValueError(f"{place(name, named)} is {array.item(index)!r:.80}, which is not a number{advice}")
    return array.astype(np.float64)


def as_readable(array: NDArray[Any]) -> NDArray[Any]:
    """An array of numbers as it is, if a kernel can read it where it lies."""
    if array.dtype in READABLE and array.flags.aligned:
        return array
    if array.dtype == np.bool_:
        return array.view(np.uint8)
    with np.errstate(over="ignore"):
        return array.astype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64, order="C")


def require_finite(
    name: str, array: NDArray[Any] | GpuRows, dtype: np.dtype[Any], rows: NDArray[np.int64] | None = None
) -> None:
    """Refuse NaN, infinity and numbers too large for `dtype`, in these rows or in all."""
    if array.dtype.kind != "f":
        return
    count = len(array if rows is None else rows)
    step = max(1, CHUNK * len(array) // max(1, array.size))
    for start in range(0, count, step):
        chunk = array[start : start + step] if rows is None else array[rows[start : start + step]]
        with np.errstate(over="ignore"):
            finite = np.isfinite(chunk.astype(dtype, copy=False))
        if not finite.all():
            row, *column = first_true(~finite)
            index = (start + row if rows is None else rows[start + row], *column)
            refuse_value(name, index, chunk[row, *column], dtype)


def refuse_value(name: str, index: tuple[Any, ...], value: Any, dtype: np.dtype[Any]) -> NoReturn:
    if np.isfinite(value):
        advice = "rescale it" + (", or pass dtype='float64'" if dtype == np.float32 else "")
        raise ValueError(f"{place(name, index)} is {value}, which is too large for {dtype}: {advice}")
    seen = "NaN" if np.isnan(value) else "infinite"
    raise ValueError(f"{place(name, index)} is {seen}: replace the value, or drop the row")


def as_finite(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An aligned, C-ordered array of finite floats."""
    array = as_numbers(name, value)
    require_finite(name, array, dtype)
    return np.require(array, dtype, ("C", "A"))
