"""The names that compiled kernels are cached under, and the care of that cache, for every device.

Numba checks a cached kernel against its own file alone, and two processes that add to one entry can corrupt it. So
each variant has an entry to itself, named by a digest of the package's sources and one of all else that shapes it.
"""

import hashlib
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from backjit.utils.notices import say_once

Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILING = threading.RLock()


def once(factory: Function) -> Function:
    """Make a factory of kernels compile each variant once, however many threads ask for it."""
    cached = cache(factory)

    @wraps(factory)
    def locked(*variant: Any) -> Any:
        with _COMPILING:
            return cached(*variant)

    return cast(Function, locked)


def open_entry(kind: Callable[[Any], Any], function: Callable[..., Any], variant: tuple[object, ...]) -> Any:
    """Give the function a name of its own, and open its entry with one of Numba's classes, if there is a cache."""
    owner = function.__qualname__.partition(".")[0]
    function.__qualname__ = f"{owner}_{_digest(_describe(variant).encode())}_{_source_digest()}"
    try:
        return kind(function)
    except RuntimeError:
        say_once("no cache folder can be written, so each process compiles its kernels. NUMBA_CACHE_DIR names one.")
        return None


def before_compiling(folder: str) -> None:
    """Tell the user, and clear out what older sources left."""
    say_once("compiling kernels for this machine. That takes a few seconds, and later runs reuse them.")
    for entry in Path(folder).glob("*.nb[ci]"):
        if _source_digest() not in entry.name:
            with suppress(OSError):  # another process may be clearing up too
                entry.unlink()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


@cache
def _source_digest() -> str:
    return _digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def _describe(constant: object) -> str:
    """Text that is the same in every process."""
    if isinstance(constant, tuple):
        return f"({','.join(map(_describe, constant))})"
    return f"{constant.__module__}.{constant.__qualname__}" if inspect.isfunction(constant) else repr(constant)
