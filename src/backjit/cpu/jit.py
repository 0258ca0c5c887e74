"""All compile policy: Numba's flags, the names that compiled code is cached under, and the care of that cache.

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

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from backjit.cpu.machine import FEATURES, UNIT
from backjit.notices import say_once

Function = TypeVar("Function", bound=Callable[..., Any])

# No fast-math, so NaN gets through. No reference counts, since kernels own no memory.
FLAGS = {"error_model": "numpy", "_nrt": False}
_COMPILING = threading.RLock()


def helper(function: Function) -> Function:
    """Let kernels call this function. It is compiled into each of them, and Python may still call it."""
    return cast(Function, register_jitable(forceinline=True, **FLAGS)(function))


def once(factory: Function) -> Function:
    """Make a factory of kernels compile each variant once, however many threads ask for it."""
    cached = cache(factory)

    @wraps(factory)
    def locked(*variant: Any) -> Any:
        with _COMPILING:
            return cached(*variant)

    return cast(Function, locked)


def compile_kernel(function: Callable[..., Any], signature: Any, *variant: object) -> Any:
    """Compile a function with C's calling convention. `variant` is every constant that it closes over."""
    cache = _cache_for(function, variant)
    kernel: Any = CFunc(function, (signature.args, signature.return_type), locals={}, options=FLAGS)
    kernel._cache = cache
    kernel.compile()
    return kernel


def compile_parallel(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that has a `prange`."""
    cache = _cache_for(function, ())
    kernel = numba.njit(parallel=True, nogil=True, **FLAGS)(function)
    kernel._cache = cache
    return kernel.compile(signature)


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all its typing rules, and SciPy's BLAS: a third of a warm start, for nothing."""
        with self._guard_against_spurious_io_errors():
            if (found := self._load_overload(signature, context)) is not None:
                return found
        say_once("compiling kernels for this machine. That takes a few seconds, and later runs reuse them.")
        for entry in Path(self.cache_path).glob("*.nb[ci]"):
            if _source_digest() not in entry.name:
                with suppress(OSError):  # another process may be clearing up too
                    entry.unlink()
        return None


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


def _cache_for(function: Callable[..., Any], variant: tuple[object, ...]) -> Any:
    """Give the function a name of its own, and open its entry."""
    machine = numba.__version__, numba.config.CPU_NAME or binding.get_host_cpu_name(), FEATURES, UNIT
    owner = function.__qualname__.partition(".")[0]
    function.__qualname__ = f"{owner}_{_digest(_describe((variant, machine)).encode())}_{_source_digest()}"
    try:
        return _Cache(function)
    except RuntimeError:
        say_once("no cache folder can be written, so each process compiles its kernels. NUMBA_CACHE_DIR names one.")
        return NullCache()
