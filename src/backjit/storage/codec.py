"""A model's state as JSON and tensors. Decoding builds only the classes that `keys` lists, and runs no stored code."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit import schedules
from backjit.custom import CustomActivation, CustomLoss, restore_custom
from backjit.storage.keys import DESCRIPTIONS
from backjit.utils.limits import require_memory


def encode(value: Any, name: str, tensors: dict[str, NDArray[Any]]) -> Any:
    """Arrays of numbers go into `tensors`, each named by its path through the state."""
    if isinstance(value, np.generic):
        if value.dtype.kind == "f":
            value = float(value)
        elif value.dtype.kind in "biuUS":
            value = value.item()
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
    keys = DESCRIPTIONS.get(type(value).__name__)
    if keys is None or keys.owner is not type(value):
        raise TypeError(f"a model's file cannot hold {value!r:.80}, at {name}: see `storage.keys.allow_in_files`")
    own = {key: encode(item, f"{name}.{key}", tensors) for key, item in keys.write(value).items()}
    return {"kind": type(value).__name__, "fields": own}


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
            return schedules.FromFunction(schedule or schedules.AbsentFunction(name))
        case {"kind": str(name), "fields": dict(items)}:
            if name not in DESCRIPTIONS:
                raise ValueError(f"it names {name!r:.80}: import the module that adds that class, and load it again")
            keys = DESCRIPTIONS[name]
            own = {key: inner(item) for key, item in items.items()}
            is_custom = keys.owner in (CustomActivation, CustomLoss)
            return restore_custom(keys.owner, **keys.arguments(own)) if is_custom else keys.read(own)
        case dict():
            raise ValueError(f"{value!r:.80} has no meaning")
    return value
