"""A model's state as JSON and tensors. Decoding builds only the descriptions listed here, and runs no stored code."""

import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit import layers, optimizers, schedules
from backjit.custom import CustomActivation, CustomLoss, restore_custom
from backjit.limits import require_memory
from backjit.losses import Quantile
from backjit.tables.encoding import Encoder
from backjit.tables.features import Features
from backjit.tables.schema import Column, Schema
from backjit.tables.trend import Trend
from backjit.tracing import Recorded

KINDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(getattr(layers, name) for name in layers.__all__),
        *(getattr(optimizers, name) for name in optimizers.__all__),
        *(getattr(schedules, name) for name in schedules.__all__),
        *(CustomActivation, CustomLoss, Recorded, Quantile, Features, Schema, Column, Encoder, Trend),
    )
}


def encode(value: Any, name: str, tensors: dict[str, NDArray[Any]]) -> Any:
    """Arrays of numbers go into `tensors`, each named by its path through the state."""
    if isinstance(value, np.generic):
        value = value.item() if value.dtype.kind in "biuUS" else float(value) if value.dtype.kind == "f" else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, list | tuple):
        items = [encode(item, f"{name}.{place}", tensors) for place, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
            tensors[name] = np.require(value, value.dtype.newbyteorder("<"), "C")
            return {"tensor": name}
        dtype = "T" if value.dtype.kind == "T" else value.dtype.str
        return {"labels": encode(list(value), name, tensors), "dtype": dtype}
    if isinstance(value, dict):
        if all(type(key) is str for key in value):
            return {"dict": {key: encode(item, f"{name}.{key}", tensors) for key, item in value.items()}}
        return {"pairs": encode([*map(list, value.items())], name, tensors)}
    if isinstance(value, schedules.FromFunction):
        return {"function": repr(value)}
    if KINDS.get(type(value).__name__) is not type(value):
        raise TypeError(f"a model's file cannot hold {value!r:.80}, at {name}: name columns by text or numbers")
    own = {key: encode(getattr(value, key), f"{name}.{key}", tensors) for key in field_names(type(value))}
    return {"kind": type(value).__name__, "fields": own}


def field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def decode(value: Any, tensors: dict[str, NDArray[Any]], schedule: Callable[[int], float] | None) -> Any:
    def inner(item: Any) -> Any:
        return decode(item, tensors, schedule)

    match value:
        case list():
            return [*map(inner, value)]
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"bytes": str(text)}:
            return bytes.fromhex(text)
        case {"tuple": list(items)}:
            return tuple(map(inner, items))
        case {"tensor": str(name)}:
            return tensors[name]
        case {"labels": list(items), "dtype": str(text)} if (dtype := np.dtype(text)).kind in "USTOf":
            require_memory(len(items) * dtype.itemsize, "the labels")
            return np.array(inner(items), dtype)
        case {"dict": dict(items)}:
            return {key: inner(item) for key, item in items.items()}
        case {"pairs": list(items)}:
            return dict(inner(items))
        case {"function": str(name)}:
            return schedules.FromFunction(schedule or _Absent(name))
        case {"kind": str(name), "fields": dict(items)}:
            kind = KINDS[name]
            own = {key: inner(item) for key, item in items.items()}
            return restore_custom(kind, **own) if kind in (CustomActivation, CustomLoss) else kind(**own)
        case dict():
            raise ValueError(f"{value!r:.80} has no meaning")
    return value


class _Absent:
    """A schedule's function that `load` was not given. Prediction does not need it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, step: int) -> NoReturn:
        raise ValueError(f"the rate comes from the function {self.__name__}: pass it, as in load(path, schedule=...)")
