"""A model's current state, which readers never see half changed.

A change is made to a draft, and committed by one assignment. So readers take no lock and never wait, whether they are
threads, signal handlers or forked children, and an error or Ctrl-C leaves the state either as it was or as it would be.
The version before is kept as the next draft, so that a stream of small updates allocates nothing.
"""

import os
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, Protocol, Self


class Versioned(Protocol):
    def copy(self) -> Self: ...

    def catch_up(self, newer: Self) -> None:
        """Become equal to a version that is one change ahead."""


class Versions[State: Versioned]:
    def __init__(self, state: State) -> None:
        # A version is a state, and a list with an item for each reader that is inside it.
        self._current: tuple[State, list[None]] = state, []
        self._spare: tuple[State, list[None]] | None = None
        self._lock = threading.RLock()
        self._is_changing = False
        _ALL.add(self)

    def read[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(state, *arguments)`. The state stays as it is until that returns, and must not be kept."""
        while True:
            state, readers = version = self._current
            readers.append(None)
            try:
                if version is self._current:  # else it may have become a draft before this reader was counted
                    return function(state, *arguments)
            finally:
                readers.pop()

    def change(self, function: Callable[..., State], *arguments: Any, drafts: bool = True) -> None:
        """Commit `function(draft, state, *arguments)`. It may change in the draft what `catch_up` copies.

        With `drafts=False` it is given None for a draft, and must return a new state.
        """
        if self._is_changing and self in _ENCLOSING.get():  # from a thread that the change itself is waiting for
            raise RuntimeError(_NESTED)
        with self._lock:
            if self._is_changing:
                raise RuntimeError(_NESTED)
            try:
                self._is_changing = True
                current = self._current
                draft = self._spare
                self._spare = None  # a draft that fails is of no more use
                if not drafts:
                    context = copy_context()
                    context.run(_ENCLOSING.set, (*_ENCLOSING.get(), self))
                    self._current = context.run(function, None, current[0], *arguments), []
                    return
                if draft is None or draft[1]:
                    draft = current[0].copy(), []
                else:
                    draft[0].catch_up(current[0])
                result = function(draft[0], current[0], *arguments)
                if result is draft[0]:
                    self._current = draft
                    self._spare = current
                else:
                    self._current = result, []
            finally:
                self._is_changing = False

    def _unlock(self) -> None:
        self._lock = threading.RLock()
        self._is_changing = False


_NESTED = "a model cannot be changed from inside its own update or resume, as by a callback or a signal handler"
_ENCLOSING: ContextVar[tuple[Versions[Any], ...]] = ContextVar("enclosing_changes", default=())
_ALL: weakref.WeakSet[Versions[Any]] = weakref.WeakSet()


def _unlock_all() -> None:
    """The thread that was changing a model does not exist in a forked child."""
    for versions in _ALL:
        versions._unlock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
