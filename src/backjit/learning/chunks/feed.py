"""The user's chunks as datasets, with the rows for validation told apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.compiler.randomness import scramble
from backjit.data.chunks import Chunk, Chunks, in_chunk
from backjit.data.dataset import Dataset, make_dataset
from backjit.data.folds import Fold
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import TargetSpec
from backjit.data.weighting import Weighting
from backjit.learning.chunks.held_rows import HeldRows
from backjit.learning.fingerprints import hashes_of_rows
from backjit.learning.metadata import Batching


class EpochSize(NamedTuple):
    rows: int = 0
    steps: int = 0

    def with_chunk(self, data: Dataset, batching: Batching) -> "EpochSize":
        return EpochSize(self.rows + len(data), self.steps + (batching.steps(len(data)) if len(data) else 0))


@dataclass
class Feed:
    chunks: Chunks
    read: Callable[[Any], Rows]
    spec: TargetSpec
    dtype: np.dtype[Any]
    batching: Batching
    is_sparse: bool
    fold: Fold | None
    weighting: Weighting = field(default_factory=Weighting)
    known_size: EpochSize | None = None

    def dataset(self, chunk: Chunk) -> Dataset:
        """All of a chunk's rows, with the user's own weights."""
        inputs = self.read(chunk.X)
        if isinstance(inputs, SparseRows) != self.is_sparse:
            raise TypeError("X must be dense in every chunk, or sparse in every chunk")
        return make_dataset(inputs, chunk.y, self.spec, self.dtype, chunk.sample_weight, may_be_empty=True)

    def draws(self, data: Dataset) -> NDArray[np.float64]:
        """A number from 0 to 1 for each row. Rows whose draw is below the fold's share are held out.

        It follows from what the row holds, so the function may shuffle its rows, and none changes sides.
        """
        assert self.fold is not None
        hashes: Any = np.concatenate([np.zeros(0, np.uint64), *hashes_of_rows(replace(data, row_weights=None))])
        draws: NDArray[np.float64] = scramble(hashes + np.uint64(self.fold.seed % 2**64)) / 2.0**64  # type: ignore[assignment]
        return draws

    def epoch(self, held: HeldRows | None = None) -> Iterator[tuple[int, Dataset]]:
        """Each chunk that has rows to learn from, and its number. It counts them, and gives the others to `held`."""
        size = EpochSize()
        for number, chunk in enumerate(self.chunks):
            with in_chunk(number):
                data = self.for_training(self.dataset(chunk), held)
            size = size.with_chunk(data, self.batching)
            if len(data):
                yield number, data
        self.known_size = size

    def for_training(self, data: Dataset, held: HeldRows | None = None) -> Dataset:
        if self.fold is not None:
            draws = self.draws(data)
            if held is not None:
                held.add(data, draws)
            data = replace(data, kept=data.rows_at(np.flatnonzero(draws >= self.fold.share)))
        return self.weighting.apply(data, self.dtype)

    def size(self) -> EpochSize:
        """If no pass has counted them yet, this makes one."""
        if self.known_size is None:
            for _ in self.epoch():
                pass
        assert self.known_size is not None
        return self.known_size
