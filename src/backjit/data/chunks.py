"""`X` as a function that yields chunks, for data that is larger than memory or is made on the fly."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

NO_CHUNKS = "X is a function, but only the networks of train learn from chunks: call update on each chunk"


class Chunk(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any = None


class Chunks:
    """Each pass over it calls the function once. The call that gave `first` also serves the first pass."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function
        chunks = self._call()
        self.first = next(chunks)
        self._begun: Iterator[Chunk] | None = chain([self.first], chunks)

    def __iter__(self) -> Iterator[Chunk]:
        chunks = self._begun or self._call()
        self._begun = None
        return chunks

    def _call(self) -> Iterator[Chunk]:
        items = self._function()
        if not isinstance(items, Iterable):
            raise TypeError(f"X is a function, so it must yield (X, y) pairs, but it returned {items!r:.80}")
        is_empty = True
        for item in items:
            if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                raise TypeError(f"X must yield (X, y) or (X, y, sample_weight), but it yielded {item!r:.80}")
            if _has_rows(item[0]):
                is_empty = False
                yield Chunk(*copy.deepcopy(item))  # the function may refill its arrays while these are learned from
        if is_empty:
            raise ValueError("X yielded no rows. It is called for each epoch, and must start again each time")


def first_arrays(X: Any, y: Any) -> tuple[Any, Any, Chunks | None]:
    """X and y, or if X is a function, those of its first chunk and then the chunks."""
    if isinstance(X, Iterator):
        raise TypeError("X is an iterator, which one epoch would use up: pass the function that makes it, uncalled")
    if not callable(X):
        return X, y, None
    if y is not None:
        raise ValueError("X is a function that yields (X, y), so y must be None")
    chunks = Chunks(X)
    return chunks.first.X, chunks.first.y, chunks


@contextmanager
def in_chunk(number: int) -> Iterator[None]:
    """The rows that an error names are those of one chunk."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"in chunk {number}, {error}") from None


def _has_rows(X: Any) -> bool:
    """A filter or a query may leave a chunk empty."""
    return bool(X) if isinstance(X, list) else tuple(getattr(X, "shape", ()))[:1] != (0,)
