"""Arrays that another library keeps on a GPU, as `__cuda_array_interface__` describes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class GpuRows:
    """Indexing by rows copies those rows to the host."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    stream: int | None
    owner: object

    fetch: ClassVar[Callable[["GpuRows", NDArray[np.int64]], NDArray[Any]]]
    """Copying takes a kernel, which this package may not import. `backjit.devices` sets it."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def flattened(self) -> "GpuRows":
        """Images as rows."""
        axes = [(length, stride) for length, stride in zip(self.shape[1:], self.strides[1:], strict=True) if length > 1]
        if any(outer != length * inner for (_, outer), (length, inner) in pairwise(axes)):
            raise ValueError(f"images on a GPU must be contiguous, but X has strides {self.strides}")
        step = axes[-1][1] if axes else self.dtype.itemsize
        return replace(self, shape=(len(self), math.prod(self.shape[1:])), strides=(self.strides[0], step))

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> NDArray[Any]:
        return GpuRows.fetch(self, np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)


def as_gpu_rows(name: str, value: Any) -> GpuRows | None:
    """None for anything that is not on a GPU."""
    if (interface := getattr(value, "__cuda_array_interface__", None)) is None:
        return None
    dtype = np.dtype(interface["typestr"])
    shape = tuple(interface["shape"])
    if dtype.kind not in "biuf" or dtype == np.float16 or interface.get("mask") is not None:
        raise TypeError(f"{name} on a GPU must hold booleans, integers, float32 or float64 with no mask, not {dtype}")
    strides = interface.get("strides") or tuple(
        dtype.itemsize * int(np.prod(shape[i + 1 :])) for i in range(len(shape))
    )
    if any(number % dtype.itemsize for number in (interface["data"][0], *strides)):
        raise ValueError(f"{name} on a GPU must be aligned, but has strides {strides} for {dtype}")
    dtype = np.dtype(np.uint8) if dtype == np.bool_ else dtype
    return GpuRows(interface["data"][0], shape, tuple(strides), dtype, interface.get("stream"), value)
