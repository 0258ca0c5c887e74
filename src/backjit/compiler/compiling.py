"""Compiling each kernel once, in a way that other threads, forks and Ctrl-C cannot harm."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import wraps
from typing import Any, cast

from numba import config
from numba.core.compiler_lock import global_compiler_lock

WAKE_SECONDS = 0.1
"""Windows delivers Ctrl-C only between waits."""

# A child has only the thread that forked. So a fork waits for any compilation, which the child could never finish.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def once[Function: Callable[..., Any]](factory: Function) -> Function:
    """Make a factory of kernels run once for each variant. One that is ready is returned with no lock."""
    ready: dict[tuple[Any, ...], Any] = {}

    def make(variant: tuple[Any, ...]) -> Any:
        with global_compiler_lock:
            if variant not in ready:
                ready[variant] = factory(*variant)
            return ready[variant]

    @wraps(factory)
    def get(*variant: Any) -> Any:
        if (kernel := ready.get(variant)) is not None:
            return kernel
        if config.DISABLE_JIT:
            raise RuntimeError("backjit's kernels cannot run as plain Python: unset NUMBA_DISABLE_JIT")
        # Loading a user's kernel imports their module, which this very thread may be in the middle of importing.
        return out_of_signals_way(make, variant) if factory.__module__.startswith("backjit.") else make(variant)

    return cast(Function, get)


def out_of_signals_way(function: Callable[..., Any], *arguments: Any) -> Any:
    """Signal handlers run in the main thread, where LLVM's callbacks would swallow what they raise.

    So the main thread only waits. If it is interrupted, the work still ends, and its result is there for the next call.
    """
    if threading.current_thread() is not threading.main_thread() or global_compiler_lock.is_locked():
        return function(*arguments)
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=copy_context().run, args=(run,), name="backjit compiler")
    worker.start()
    while not outcome.done():
        worker.join(WAKE_SECONDS)
    return outcome.result()
