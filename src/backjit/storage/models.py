"""`save` and `load`. docs/saving.md describes the format."""

import os
from collections.abc import Callable
from typing import Any

from backjit.arguments import device_name
from backjit.model import FORMAT, Model
from backjit.storage import codec, files
from backjit.storage.checks import check_features, check_model
from backjit.tables.ensemble import Ensemble


def save(model: Model, path: str | os.PathLike[str]) -> None:
    plain = model.__getstate__()
    tensors = dict[str, Any]()
    for own in plain.get("members", [plain]):
        del own["setup"]["device"], own["setup"]["threads"]
    description = codec.encode(plain, "model", tensors)
    files.write_atomically(path, files.pack(FORMAT, description, tensors))


def load(path: str | os.PathLike[str], device: str, schedule: Callable[[int], float] | None) -> Model:
    device_name(device)
    if schedule is not None and not callable(schedule):
        raise TypeError(f"schedule must be a function of the step's number, not {schedule!r:.80}")
    description, tensors = files.unpack(path, newest=FORMAT)
    try:
        plain = codec.decode(description, tensors, schedule)
        check_features(plain["features"], plain["members"]) if "members" in plain else check_model(plain)
        for own in plain.get("members", [plain]):
            own["setup"] |= {"device": device, "threads": None}
        return (Ensemble if "members" in plain else Model)._from_plain(plain, device)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{path} does not describe a sound model: {type(error).__name__}: {error}") from None
