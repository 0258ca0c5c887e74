"""Getting the caller's data to the card: left there if it is there, copied once if it fits, else in chunks."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.buffers import Buffer, Table, blocks_for, column_ranges
from backjit.cuda.card import Array, Card, Launch, card_holding, open_card
from backjit.cuda.kernels.rows import Inputs, Job, Source, copy_rows
from backjit.cuda.tuning import TUNING
from backjit.data.dataset import Dataset, evenly_spaced, of_rows
from backjit.data.gpu_arrays import GpuRows
from backjit.data.sequences import Sequences, starts_of
from backjit.data.sparse import Rows, SparseRows
from backjit.errors import NotFiniteError
from backjit.graph.engines import Setup
from backjit.graph.slices import ROWS, START

SAMPLED_ENTRIES = 4096


@cache
def _source(real: Any, values: Any, scaled: bool, columns: Any) -> Source:
    return Source(real.type, values.type, scaled, None if columns is None else columns.type)


def source_of(setup: Setup, X: Rows) -> Source:
    if isinstance(X, SparseRows):
        return _source(setup.dtype, X.values.dtype, False, X.columns.dtype)
    return _source(setup.dtype, X.dtype, setup.scaling is not None, None)


class Feed:
    """Buffers for the rows of one source, and for what goes with them. They serve one dataset after another."""

    data: Dataset

    def __init__(self, card: Card, setup: Setup, source: Source) -> None:
        self._card = card
        self._setup = setup
        self.source = source
        self._values = Buffer(card, source.values)
        self._columns = Buffer(card, source.columns or np.int32)
        self._row_starts = Buffer(card, np.int64)
        self._column_bounds = Buffer(card, np.int64)
        self._scaling = Table(card, source.wide)
        self._labels = Buffer(card, np.int32)
        self._targets = Buffer(card, setup.dtype)
        self._row_weights = Buffer(card, setup.dtype)
        self._lengths = Table(card, np.int64)
        self._target_starts = Buffer(card, np.int64)
        self._order = Table(card, np.int64)
        self._alarm = card.upload(np.zeros(1, np.int32))
        self._whole: Job | None = None
        self._bytes_that_fit = 0
        self.chunk_rows = 0

    def load(self, data: Dataset, rows_wanted: int) -> None:
        """If fewer than half the rows are wanted, only those are copied."""
        X = data.inputs
        size = bytes_to_copy(data)
        self.chunk_rows = 1 << 62
        stays = 2 * rows_wanted > len(X) or isinstance(X, GpuRows)
        if size > self._bytes_that_fit and not isinstance(X, GpuRows):
            room = TUNING.resident_share * self._card.free_bytes()
            if size <= room:
                self._bytes_that_fit = size
            else:
                stays = False
                self.chunk_rows = int(max(1, room / 2 * len(X) / size))
        self._whole = self._load(X, data.targets, data.row_weights) if stays else None
        self.data = data

    @property
    def holds_all_rows(self) -> bool:
        """Else each job brings its own rows, and numbers them anew."""
        return self._whole is not None

    def job(self, order: NDArray[np.int64]) -> Job:
        """A job whose places are those of `order`, which has at most `chunk_rows`, or one slice."""
        data = self.data
        job = self._whole
        if job is None:
            X = data.inputs.take(order) if isinstance(data.inputs, SparseRows | Sequences) else data.inputs[order]
            places = data.targets_of(order)
            job = self._load(
                X.packed() if isinstance(X, Sequences) else X, data.targets[places], of_rows(data.row_weights, places)
            )
            order = np.arange(len(order))
        return job._replace(order=self._order.fill(order))

    def check(self) -> None:
        """Wait for the card, and pass its alarm on."""
        if self._card.read(self._alarm, 0, 1)[0]:
            self._card.write(self._alarm, np.zeros(1, np.int32))
            raise NotFiniteError

    def _load(self, X: Rows, targets: NDArray[Any], row_weights: NDArray[Any] | None) -> Job:
        if isinstance(X, Sequences):
            self._row_starts.fill(X.firsts)
            self._lengths.fill(X.lengths)
            if X.outputs is not None:
                self._target_starts.fill(starts_of(X.outputs))
            X = X.steps
            if X.dtype == np.int32 and targets.size:  # they may be tokens, whose gradient is sparse
                self._column_bounds.fill(_balanced_bounds(X[:, 0], column_ranges(self._card)))
        if isinstance(X, GpuRows):
            values, steps = _borrow(self._card, X)
        elif isinstance(X, SparseRows):
            self._columns.fill(X.columns)
            self._row_starts.fill(X.row_starts)
            self._column_bounds.fill(_balanced_bounds(X.columns, column_ranges(self._card)))
            values = self._values.fill(X.values)
            steps = (0, 0, 0)
        else:
            values = self._values.hold(X.size)
            steps = (0, X.shape[1], 1)
            rows = 1 + (1 << 22) // X.shape[1]
            for start in range(0, len(X), rows):  # in parts, since one that is not contiguous is copied on its way
                self._card.write(values, X[start : start + rows], start * X.shape[1])
        if self.source.scaled:
            assert self._setup.scaling is not None
            self._scaling.fill(scaling_table(self._setup.scaling, self.source))
        if targets.size:
            (self._labels if targets.ndim == 1 else self._targets).fill(targets)
        if row_weights is not None:
            self._row_weights.fill(row_weights)
        sparse = self._columns.array, self._row_starts.array, self._column_bounds.array
        inputs = Inputs(values, *steps, *sparse, self._scaling.array)
        weights = self._row_weights.array, int(row_weights is not None)
        lengths = self._lengths.array, self._target_starts.array
        return Job(inputs, self._labels.array, self._targets.array, *weights, self._order.array, self._alarm, *lengths)


def bytes_to_copy(data: Dataset) -> int:
    X = data.inputs
    size = data.targets.nbytes + 16 * len(X)
    if isinstance(X, SparseRows):
        return size + X.values.nbytes + X.columns.nbytes
    if isinstance(X, Sequences):
        return size + 16 * len(X) + int(X.lengths.sum()) * X.shape[1] * X.dtype.itemsize
    return size if isinstance(X, GpuRows) else size + X.nbytes


def _balanced_bounds(columns: NDArray[Any], ranges: int) -> NDArray[np.int64]:
    """Common columns tend to lie together, so ranges of one width would leave most of the work to a few blocks."""
    sample = np.sort(columns[evenly_spaced(len(columns), SAMPLED_ENTRIES)]) if len(columns) else np.zeros(1)
    return np.array([0, *sample[np.arange(1, ranges) * len(sample) // ranges], np.iinfo(np.int64).max], np.int64)


def scaling_table(scaling: NDArray[np.float64], source: Source) -> NDArray[Any]:
    centres, factors = scaling[:2]
    high = centres.astype(source.wide)
    return np.array([high, centres - high, factors], source.wide)


def chunks(slices: NDArray[np.int64], most_rows: int) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Runs of whole slices that have at most this many rows, unless one slice has more.

    Each comes with its first place, from which its own table counts.
    """
    if slices[-1, START] + slices[-1, ROWS] <= most_rows:
        yield 0, slices
        return
    first = 0
    stops = slices[:, START] + slices[:, ROWS]
    while first < len(slices):
        offset = int(slices[first, START])
        stop = int(stops.searchsorted(max(stops[first], offset + most_rows), "right"))  # with all of a slice's pieces
        table = slices[first:stop].copy()
        table[:, START] -= offset
        yield offset, table
        first = stop


def _borrow(card: Card, X: GpuRows) -> tuple[Array, tuple[int, int, int]]:
    """The memory that the rows span, with the place of the first and the steps."""
    row_step, column_step = (stride // X.dtype.itemsize for stride in X.strides)
    reaches = (len(X) - 1) * row_step, (X.shape[1] - 1) * column_step
    first = -sum(min(0, reach) for reach in reaches)
    span = sum(map(abs, reaches)) + 1
    return card.borrow(X.address - first * X.dtype.itemsize, span, X.dtype, X.stream, X.owner), (
        first,
        row_step,
        column_step,
    )


def fetch_rows(X: GpuRows, rows: NDArray[np.int64]) -> NDArray[Any]:
    """Copy some of another library's rows to the host."""
    card = open_card(card_holding(X.address))
    size = len(rows) * X.shape[1]
    with card:
        (values, steps) = _borrow(card, X)
        target = card.empty(size, X.dtype)
        arguments = values, *steps, card.upload(rows), X.shape[1], target
        card.launch(Launch(copy_rows(X.dtype.type, TUNING.block), blocks_for(card, size), arguments))
        return card.read(target, 0, size).reshape(len(rows), -1)
