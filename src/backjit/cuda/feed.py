"""Getting the caller's data to the card: left there if it is there, copied once if it fits, else in chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.card import Array, Card, Launch, card_holding, open_card
from backjit.cuda.kernels.rows import Inputs, Job, Source, copy_rows
from backjit.cuda.tuning import TUNING
from backjit.data.dataset import Dataset, of_rows
from backjit.data.gpu_arrays import GpuRows
from backjit.data.sparse import Rows, SparseRows
from backjit.errors import NotFiniteError
from backjit.graph.engines import Setup


def blocks_for(card: Card, count: int) -> int:
    """Enough blocks to give each thread an element, or to fill the card."""
    return max(1, min(-(-count // TUNING.block), 16 * card.processors))


class Buffer:
    """An array on the card that grows when it must. It keeps its place otherwise, so that graphs stay valid."""

    def __init__(self, card: Card, dtype: Any) -> None:
        self._card = card
        self.array = card.empty(1, dtype)

    def hold(self, size: int) -> Array:
        if size > self.array.size:
            self.array = self._card.empty(size, self.array.dtype)
        return self.array

    def fill(self, host: NDArray[Any]) -> Array:
        self._card.write(self.hold(host.size), host.astype(self.array.dtype, copy=False))
        return self.array


class Feed:
    """One dataset's rows, and the buffers that go with them."""

    def __init__(self, card: Card, setup: Setup, data: Dataset, rows_wanted: int) -> None:
        """If fewer than half the rows are wanted, only those are copied."""
        self._card = card
        self._setup = setup
        self.data = data
        X = data.inputs
        sparse = isinstance(X, SparseRows)
        values, columns = (X.values.dtype, X.columns.dtype.type) if isinstance(X, SparseRows) else (X.dtype, None)
        self.source = Source(setup.dtype.type, values.type, setup.scaling is not None and not sparse, columns)
        kinds = values, columns or np.int32, np.int64, self.source.wide, np.int32, setup.dtype, setup.dtype, np.int64
        names = "values", "columns", "row_starts", "scaling", "labels", "targets", "row_weights", "order"
        self._buffers = {name: Buffer(card, kind) for name, kind in zip(names, kinds, strict=True)}
        self._alarm = card.upload(np.zeros(1, np.int32))
        held = 0
        if isinstance(X, SparseRows):
            held = X.values.nbytes + X.columns.nbytes
        elif not isinstance(X, GpuRows):
            held = X.nbytes
        size = held + data.targets.nbytes + 16 * len(X)
        room = TUNING.resident_share * card.free_bytes()
        stays = isinstance(X, GpuRows) or (size <= room and 2 * rows_wanted > len(X))
        self._whole = self._load(X, data.targets, data.row_weights) if stays else None
        self.chunk_rows = 1 << 62 if stays else int(max(1, min(1 << 62, room / 2 * len(X) / size)))

    def job(self, order: NDArray[np.int64]) -> Job:
        """A job whose places are those of `order`, which has at most `chunk_rows`, or one slice."""
        data = self.data
        job = self._whole
        if job is None:
            X = data.inputs.take(order) if isinstance(data.inputs, SparseRows) else data.inputs[order]
            job = self._load(X, data.targets[order], of_rows(data.row_weights, order))
            order = np.arange(len(order))
        return job._replace(order=self._buffers["order"].fill(order))

    def check(self) -> None:
        """Wait for the card, and pass its alarm on."""
        if self._card.read(self._alarm, 0, 1)[0]:
            self._card.write(self._alarm, np.zeros(1, np.int32))
            raise NotFiniteError

    def _load(self, X: Rows, targets: NDArray[Any], row_weights: NDArray[Any] | None) -> Job:
        buffers = self._buffers
        if isinstance(X, GpuRows):
            values, steps = _borrow(self._card, X)
        elif isinstance(X, SparseRows):
            buffers["columns"].fill(X.columns)
            buffers["row_starts"].fill(X.row_starts)
            values = buffers["values"].fill(X.values)
            steps = (0, 0, 0)
        else:
            values = buffers["values"].hold(X.size)
            steps = (0, X.shape[1], 1)
            rows = 1 + (1 << 22) // X.shape[1]
            for start in range(0, len(X), rows):  # in parts, since one that is not contiguous is copied on its way
                self._card.write(values, X[start : start + rows], start * X.shape[1])
        if self.source.scaled:
            assert self._setup.scaling is not None
            buffers["scaling"].fill(scaling_table(self._setup.scaling, self.source))
        buffers["labels" if targets.ndim == 1 else "targets"].fill(targets)
        if row_weights is not None:
            buffers["row_weights"].fill(row_weights)
        arrays = {name: buffer.array for name, buffer in buffers.items()}
        inputs = Inputs(values, *steps, arrays["columns"], arrays["row_starts"], arrays["scaling"])
        weighted = int(row_weights is not None)
        return Job(
            inputs, arrays["labels"], arrays["targets"], arrays["row_weights"], weighted, arrays["order"], self._alarm
        )


def scaling_table(scaling: NDArray[np.float64], source: Source) -> NDArray[Any]:
    centres, factors = scaling[:2]
    high = centres.astype(source.wide)
    return np.stack([high, centres - high, factors]).astype(source.wide)


def chunks(starts: NDArray[np.int64], rows: NDArray[np.int64], most_rows: int) -> Iterator[slice]:
    """Runs of whole slices that have at most this many rows, unless one slice has more."""
    first = 0
    stops = starts + rows
    while first < len(starts):
        stop = max(first + 1, int(stops.searchsorted(int(starts[first]) + most_rows, "right")))
        yield slice(first, stop)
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
    with card.current():
        (values, steps) = _borrow(card, X)
        target = card.empty(size, X.dtype)
        arguments = values, *steps, card.upload(rows), X.shape[1], target
        card.launch(Launch(copy_rows(X.dtype.type, TUNING.block), blocks_for(card, size), arguments))
        return card.read(target, 0, size).reshape(len(rows), -1)
