"""All compile policy for the GPU."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from numba import config, cuda

from backjit.compiler.cache import KernelCache
from backjit.compiler.compiling import once

SIMULATED = bool(config.ENABLE_CUDASIM)
ALIGNED = None if SIMULATED else 16
"""For shared arrays, so that neighbouring numbers come in one load."""


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call this function. It must not use `cuda` itself, which the simulator lends to kernels alone."""
    if SIMULATED:
        return function
    from numba.cuda.extending import register_jitable

    return cast(Function, register_jitable(forceinline=True)(function))


def kernel(factory: Callable[..., tuple[Callable[..., None], int]]) -> Callable[..., "Kernel"]:
    """Turn `factory(*constants) -> (function, threads in a block)` into a function that returns the kernel.

    The constants must fix the types of the arguments.
    """

    @once
    @wraps(factory)
    def make(*constants: object) -> Kernel:
        return Kernel(*factory(*constants), constants)

    return make


class Kernel:
    def __init__(self, function: Callable[..., None], threads: int, constants: tuple[object, ...]) -> None:
        self.threads = threads
        self.constants = constants
        if SIMULATED:
            self.dispatcher = cuda.jit(function)
        else:
            cache = _Cache(function, constants)
            # Without the 1, ptxas spills to make room for more blocks.
            self.dispatcher = cuda.jit(launch_bounds=(threads, 1))(function)
            self.dispatcher._cache = cache


class _Cache(KernelCache):
    def pack(self, compiled: Any) -> Any:
        return compiled._reduce_states()

    def unpack(self, packed: Any, context: Any) -> Any:
        from numba.cuda.dispatcher import _Kernel

        context.refresh()
        return _Kernel._rebuild(**packed)

    def target(self, context: Any) -> Any:
        import numba_cuda

        return super().target(context), numba_cuda.__version__
