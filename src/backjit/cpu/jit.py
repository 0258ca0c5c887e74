"""All compile policy for the CPU."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from backjit.compiler.cache import Function, before_compiling, open_entry
from backjit.cpu.machine import FEATURES, UNIT

# No fast-math, so NaN gets through. No reference counts, since kernels own no memory.
FLAGS = {"error_model": "numpy", "_nrt": False}


def helper(function: Function) -> Function:
    """Let kernels call this function. It is compiled into each of them, and Python may still call it."""
    return cast(Function, register_jitable(forceinline=True, **FLAGS)(function))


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


def cache_folder() -> str | None:
    return getattr(_cache_for(lambda: None, ()), "cache_path", None)


class _Cache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba's own key would pickle the closure, which may differ between processes. The name stands for it."""
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all its typing rules, and SciPy's BLAS: half of a warm start, for nothing."""
        with self._guard_against_spurious_io_errors():
            if (found := self._load_overload(signature, context)) is not None:
                return found
        before_compiling(self.cache_path)
        return None


def _cache_for(function: Callable[..., Any], variant: tuple[object, ...]) -> Any:
    machine = numba.__version__, numba.config.CPU_NAME or binding.get_host_cpu_name(), FEATURES, UNIT
    return open_entry(_Cache, function, (variant, machine)) or NullCache()
