"""Writing a model's state to a file, and reading it back. docs/saving.md describes the format."""

import os
from collections.abc import Callable
from typing import Any

from backjit.storage import codec, files
from backjit.storage.kinds import FORMAT, from_saved, kind_of


def write(saved: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """A file opens anywhere, so it names no device."""
    for own in saved.get("members") or saved.get("machines") or [saved]:
        del own["setup"]["device"], own["setup"]["threads"]
    tensors: dict[str, Any] = {}
    description = codec.encode(saved, "model", tensors)
    files.write_atomically(path, files.pack(FORMAT, description, tensors))


def read(path: str | os.PathLike[str], device: str = "cpu", schedule: Callable[[int], float] | None = None) -> Any:
    description, tensors = files.unpack(path, newest=FORMAT)
    try:
        saved = codec.decode(description, tensors, schedule)
        kind_of(saved).check(saved)
        return from_saved(saved, device)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{path} does not describe a sound model: {type(error).__name__}: {error}") from None
