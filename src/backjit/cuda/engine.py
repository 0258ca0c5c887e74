"""What the GPU's engines share: the card, the data that is on it, and the walk through a job."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.card import Card, card_holding, open_card
from backjit.cuda.chains import Predicting, room_for
from backjit.cuda.feed import Feed, bytes_to_copy, chunks, source_of
from backjit.cuda.programs import Net, Program
from backjit.data.dataset import Dataset, without_targets
from backjit.data.gpu_arrays import GpuRows
from backjit.data.sparse import Rows
from backjit.errors import DeviceError
from backjit.graph.engines import Output, Setup
from backjit.graph.slices import ROWS, START, slice_table
from backjit.graph.step import Mode

SMALL_BYTES = 1 << 22
"""The buffers that served up to this much data are kept for the next call."""
FEW_ROWS = 256
"""So is a program that predicted up to this many rows."""


class CudaEngine:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._card = open_card(int(setup.device.partition(":")[2] or 0))
        if setup.precision and self._card.capability < (8, 0):
            raise DeviceError(
                f"precision needs compute capability (8, 0), but {setup.device} has {self._card.capability}"
            )
        self._kept: Feed | None = None
        self._idle: defaultdict[tuple[Any, ...], list[tuple[Feed, Predicting]]] = defaultdict(list)

    def online_step(self, data: Dataset, batch_size: int) -> None:
        """A GPU has no fast path for a few rows."""

    def waiting_prediction(self, X: Rows, output: Output, layers: int) -> None:
        """Nor for their prediction: the copies cost far more than Python does."""

    def free_buffers(self) -> None:
        self._kept = None

    def feed_for(self, data: Dataset, keep: bool = False, rows: int | None = None) -> Feed:
        """The data that is being learned from stays on the card from one call to the next, if `keep`."""
        feed = self._kept
        if feed is not None and feed.data is data:
            return feed
        if not keep:
            return self._loaded(None, data, len(data.inputs) if rows is None else rows)
        self._kept = None
        if feed is not None and not _is_small(feed.data):
            feed = None  # so that its memory is free for the next
        self._kept = self._loaded(feed, data, len(data.inputs))
        return self._kept

    def feed_of_rows(
        self, X: Rows, rows: NDArray[np.int64] | None, feed: Feed | None = None
    ) -> tuple[Feed, NDArray[np.int64]]:
        """For predictions, which have no targets."""
        order = np.arange(len(X), dtype=np.int64) if rows is None else rows
        return self._loaded(feed, without_targets(X), len(order)), order

    def predict_by_chain(
        self, net: Net, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None
    ) -> NDArray[Any]:
        """Each caller takes a program of its own, so that threads never share buffers."""
        count = len(X if rows is None else rows)
        most_rows = 1 << (count - 1).bit_length() if count <= FEW_ROWS else count
        key = output, layers, source_of(self.setup, X), most_rows
        try:
            idle_feed, program = self._idle[key].pop()
            feed, order = self.feed_of_rows(X, rows, idle_feed)
        except IndexError:
            feed, order = self.feed_of_rows(X, rows)
            with net.card:
                program = Predicting(
                    net, feed.source, room_for(net, feed.source, most_rows, Mode.PREDICT), output, layers
                )
        predictions = np.empty((count, program.width), np.int64 if output == "best" else self.setup.dtype)
        slices = slice_table(1, count, count, program.slice_rows)
        for start, results in walk(net.card, program, feed, order, slices, None):
            predictions[start : start + len(results) // program.width] = results.reshape(-1, program.width)
        if count <= FEW_ROWS and _is_small(feed.data):
            self._idle[key].append((feed, program))
        else:
            self._idle.pop(key, None)
        return predictions[:, 0] if output == "best" else predictions

    def _loaded(self, feed: Feed | None, data: Dataset, rows: int) -> Feed:
        """This feed if it suits the data, or else a new one."""
        card = self._card
        if isinstance(data.inputs, GpuRows) and (holder := card_holding(data.inputs.address)) != card.number:
            raise ValueError(f"X is on cuda:{holder}, but the model is on cuda:{card.number}")
        source = source_of(self.setup, data.inputs)
        with card:
            if feed is None or feed.source != source:
                feed = Feed(card, self.setup, source)
            feed.load(data, rows)
        return feed


def _is_small(data: Dataset) -> bool:
    """Another library's array is not, since a feed would keep it alive."""
    return bytes_to_copy(data) <= SMALL_BYTES and not isinstance(data.inputs, GpuRows)


def walk(
    card: Card,
    program: Program,
    feed: Feed,
    order: NDArray[np.int64],
    slices: NDArray[np.int64],
    coefficients: NDArray[Any] | None,
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Run these slices. After each run, give its first place and its places' results."""
    for offset, table in chunks(slices, feed.chunk_rows):
        starts = table[:, START].tolist()
        places = starts[-1] + int(table[-1, ROWS])
        starts.append(places)
        with card:
            program.prepare(feed.job(order[offset : offset + places]), places, table, coefficients)
        for first, stop in program.runs_over(len(table)):
            with card:
                program.run(first, stop)
                feed.check()
                results = card.read(program.results.array, *program.span(starts[first], starts[stop]))
            yield offset + starts[first], results
