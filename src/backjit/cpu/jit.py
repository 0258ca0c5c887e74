"""All compile policy for the CPU."""

from collections.abc import Callable
from typing import Any, cast

from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.extending import register_jitable

from backjit.compiler.cache import KernelCache
from backjit.cpu.machine import FEATURES, UNIT

# No fast-math, so NaN gets through. No reference counts, since kernels own no memory.
FLAGS = {"error_model": "numpy", "_nrt": False}


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call this function. It is compiled into each of them, and Python may still call it."""
    return cast(Function, register_jitable(forceinline=True, **FLAGS)(function))


def compile_kernel(function: Callable[..., Any], signature: Any, *variant: object) -> Any:
    """Compile a function with C's calling convention. `variant` is every constant that it closes over."""
    cache = _Cache(function, (variant, FEATURES, UNIT))
    kernel: Any = CFunc(function, (signature.args, signature.return_type), locals={}, options=FLAGS)
    kernel._cache = cache
    kernel.compile()
    return kernel


class _Cache(KernelCache):
    def pack(self, compiled: Any) -> Any:
        return compiled._reduce()

    def unpack(self, packed: Any, context: Any) -> Any:
        """Numba would first import all its typing rules, and SciPy's BLAS: half of a warm start, for nothing."""
        return CompileResult._rebuild(context, *packed)
