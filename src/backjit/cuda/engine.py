"""What the GPU's engines share: the card, the data that is on it, and the walk through a job."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.card import Card, card_holding, open_card
from backjit.cuda.chains import Predicting
from backjit.cuda.feed import Feed, chunks
from backjit.cuda.kernels.rows import ROWS, START
from backjit.cuda.programs import Net, Program
from backjit.cuda.running import slice_table
from backjit.data.dataset import Dataset, without_targets
from backjit.data.gpu_arrays import GpuRows
from backjit.data.sparse import Rows
from backjit.errors import DeviceError
from backjit.graph.engines import Output, Setup


class CudaEngine:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._card = open_card(int(setup.device.partition(":")[2] or 0))
        if setup.precision and self._card.capability < (8, 0):
            raise DeviceError(
                f"precision needs compute capability (8, 0), but {setup.device} has {self._card.capability}"
            )
        self._kept: Feed | None = None

    def online_step(self, data: Dataset, batch_size: int) -> None:
        """A GPU has no fast path for a few rows."""

    def free_buffers(self) -> None:
        self._kept = None

    def feed_for(self, data: Dataset, keep: bool = False, rows: int | None = None) -> Feed:
        """The data that is being learned from stays on the card from one call to the next."""
        if self._kept is not None and self._kept.data is data:
            return self._kept
        if keep:
            self._kept = None
        feed = make_feed(self._card, self.setup, data, len(data.inputs) if rows is None else rows)
        self._kept = feed if keep else self._kept
        return feed


def make_feed(card: Card, setup: Setup, data: Dataset, rows: int) -> Feed:
    if isinstance(data.inputs, GpuRows) and (holder := card_holding(data.inputs.address)) != card.number:
        raise ValueError(f"X is on cuda:{holder}, but the model is on cuda:{card.number}")
    with card.current():
        return Feed(card, setup, data, rows)


def feed_of_rows(card: Card, setup: Setup, X: Rows, rows: NDArray[np.int64] | None) -> tuple[Feed, NDArray[np.int64]]:
    """For predictions, which have no targets."""
    order = np.arange(len(X), dtype=np.int64) if rows is None else rows
    data = without_targets(X)
    return make_feed(card, setup, data, len(order)), order


def walk(
    card: Card,
    program: Program,
    feed: Feed,
    order: NDArray[np.int64],
    slices: NDArray[np.int64],
    coefficients: NDArray[Any] | None,
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Run these slices. After each run, give its first place and its places' results."""
    for chunk in chunks(slices[:, START], slices[:, ROWS], feed.chunk_rows):
        table = slices[chunk].copy()
        offset = int(slices[chunk.start, START])
        table[:, START] -= offset
        starts = np.append(table[:, START], table[-1, START] + table[-1, ROWS]).tolist()
        with card.current():
            program.prepare(feed.job(order[offset : offset + starts[-1]]), starts[-1], table, coefficients)
        for first, stop in program.runs_over(len(table)):
            with card.current():
                program.run(first, stop)
                feed.check()
                results = card.read(program.results.array, *program.span(starts[first], starts[stop]))
            yield offset + starts[first], results


def predict_by_chain(
    net: Net, setup: Setup, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None
) -> NDArray[Any]:
    feed, order = feed_of_rows(net.card, setup, X, rows)
    with net.card.current():
        program = Predicting(net, feed.source, len(order), output, layers)
    predictions = np.empty((len(order), program.width), np.int64 if output == "best" else setup.dtype)
    slices = slice_table(1, len(order), len(order), program.slice_rows)
    for start, results in walk(net.card, program, feed, order, slices, None):
        predictions[start : start + len(results) // program.width] = results.reshape(-1, program.width)
    return predictions[:, 0] if output == "best" else predictions
