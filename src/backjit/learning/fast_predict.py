"""The fast path of prediction, for a few rows: copy them to where a waiting job will find them, and run it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.sequences import Sequences
from backjit.data.sparse import Rows
from backjit.graph.engines import Output, WaitingPrediction

MOST_ROWS = 64
MOST_NUMBERS = 1 << 15
"""An array up to both these sizes may take this path, or that of `fast_update`."""
MOST_FORMS = 64
"""The shapes and dtypes that have a job waiting. Any more take the usual path."""

Prepare = Callable[[Rows, Output], WaitingPrediction | None]


class FastPredict:
    """It explains nothing. Whatever is unusual, it returns None, and the caller starts again with every check."""

    def __init__(self, read: Callable[[Any], Rows], prepare: Prepare) -> None:
        self._read = read
        self._prepare = prepare
        # Each caller takes a job of its own, so that threads never share buffers. None marks a form that has no job.
        self._idle: dict[tuple[Any, ...], list[Any] | None] = {}

    def results(self, X: NDArray[Any], output: Output, classes: NDArray[Any] | None = None) -> NDArray[Any] | None:
        """With `classes`, it gives labels in place of their numbers, which spares a copy."""
        idle = self._idle.get(form := (output, X.shape, X.dtype), ())
        try:
            job = idle.pop()  # type: ignore[union-attr]
        except (AttributeError, IndexError):
            if idle is None or (job := self._new_job(X, form)) is None:
                return None
            idle = self._idle.setdefault(form, [])
        rows, run, results, _ = job
        rows[...] = X
        copy: NDArray[Any] | None = (results.copy() if classes is None else classes[results]) if run() else None
        idle.append(job)  # type: ignore[union-attr]
        return copy

    def _new_job(self, X: NDArray[Any], form: tuple[Any, ...]) -> tuple[Any, ...] | None:
        is_small = X.ndim > 1 and len(X) <= MOST_ROWS and X.size <= MOST_NUMBERS
        if not is_small or (form not in self._idle and len(self._idle) >= MOST_FORMS):
            return None
        own = X.copy()
        rows = self._read(own)
        memory = rows.steps if isinstance(rows, Sequences) else rows
        is_read_in_place = isinstance(memory, np.ndarray) and np.may_share_memory(memory, own)
        waiting = self._prepare(rows, form[0]) if is_read_in_place else None
        if waiting is None:
            self._idle[form] = None
            return None
        return own, *waiting
