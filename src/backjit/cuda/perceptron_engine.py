"""The GPU's `devices.PerceptronEngine`."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.buffers import Buffer, blocks_for
from backjit.cuda.card import Launch
from backjit.cuda.engine import CudaEngine
from backjit.cuda.feed import Feed
from backjit.cuda.kernels import perceptron_rule as kernels
from backjit.cuda.layout import Layout
from backjit.cuda.programs import Net
from backjit.cuda.running import Runs
from backjit.cuda.tuning import TUNING
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.errors import DeviceError, NotFiniteError
from backjit.graph.descent import Descent
from backjit.graph.engines import Output, PerceptronState, Setup
from backjit.graph.network import Network
from backjit.graph.perceptron_rules import CHANGES, LOSS, MISTAKES, Perceptron
from backjit.layers import Dense
from backjit.optimizers import SGD
from backjit.utils.limits import require_memory

RESULTS_AT_ONCE = 1 << 24
"""A chunk has at most this many scores or losses."""


class CudaPerceptron(CudaEngine):
    def __init__(self, perceptron: Perceptron, setup: Setup) -> None:
        super().__init__(setup)
        self.perceptron = perceptron
        self.steps = 0
        self._runs = Runs(first=1024)
        self._settled: bool | None = None
        """Whether the net holds the averaged weights or the latest. None if it holds neither."""
        inputs = perceptron.inputs
        count = perceptron.neurons
        dtype = setup.dtype
        card = self._card
        self._states = perceptron.tables
        self._catches_up = perceptron.sparse and perceptron.shrinks
        self._table_size = count * (inputs + 1)
        network = Network(inputs, (Dense(count),), "squared")
        layout = Layout(network)
        self._pitch = layout.table(network.graph.nodes[0], "weight").pitch
        require_memory(
            (self._states + 1) * self._table_size * dtype.itemsize, f"{count:,} neurons of {inputs:,} inputs"
        )
        if perceptron.joint and count * dtype.itemsize > card.shared_bytes:
            raise DeviceError(
                f"{count} joint neurons pass the {card.shared_bytes // dtype.itemsize} that fit {setup.device}"
            )
        settings = np.array(perceptron.settings, np.float64)
        with card, np.errstate(over="ignore"):
            tables = np.zeros(self._states * self._table_size, dtype)
            stamps = np.zeros(count * inputs * self._catches_up, np.int64)
            arrays = (
                card.upload(tables),
                card.upload(stamps),
                card.upload(settings.astype(dtype)),
                card.upload(settings),
            )
            self._neurons = kernels.Neurons(*arrays, count, inputs)
            # It predicts as a network of one layer would.
            self._net = Net(
                card,
                network,
                Descent(SGD()),
                layout,
                card.upload(np.zeros(layout.state_stride, dtype)),
                None,
            )
            self._tally = Buffer(card, np.uint8), Buffer(card, np.uint8), Buffer(card, dtype)

    def load(self, state: PerceptronState) -> None:
        self._settled = None
        with self._card:
            for number, table in enumerate(state.tables):
                self._card.write(self._neurons.tables, table.T.astype(self.setup.dtype), number * self._table_size)
            if self._catches_up:
                stamps = np.full(
                    (self.perceptron.neurons, self.perceptron.inputs),
                    state.seen if state.shrunk_to is None else state.shrunk_to,
                )
                self._card.write(self._neurons.shrunk_to, stamps.astype(np.int64))
        self.steps = state.seen

    def state(self) -> PerceptronState:
        with self._card:
            tables = self._card.read(self._neurons.tables, 0, self._states * self._table_size)
            stamps = self._card.read(self._neurons.shrunk_to, 0, self.perceptron.inputs) if self._catches_up else None
        return PerceptronState(
            [index.T.copy() for index in tables.reshape(self._states, self.perceptron.neurons, -1)], self.steps, stamps
        )

    def table(self, averaged: bool = True) -> NDArray[Any]:
        with self._card:
            self._settle(averaged)
            return np.vstack(
                self._net.layout.unpack(self._card.read(self._net.optimizer_state, 0, self._net.layout.state_stride))[0]
            )

    def copy_from(self, other: Self, columns: NDArray[np.int64] | None = None) -> None:
        self._settled = None
        with self._card:
            self._card.copy(other._neurons.tables, into=self._neurons.tables)
            self._card.copy(other._neurons.shrunk_to, into=self._neurons.shrunk_to)
        self.steps = other.steps

    def largest(self, columns: NDArray[np.int64] | None = None, whole_state: bool = False) -> float:
        stop = self._table_size * (self._states if whole_state else 1)
        with self._card:
            return float(np.abs(self._card.read(self._neurons.tables, 0, stop)).max())

    def predict(self, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        with self._card:
            self._settle(averaged=True)
            if not self.perceptron.sparse:
                return self.predict_by_chain(self._net, X, output, layers, rows)
            parts = self._score_sparse(*self.feed_of_rows(X, rows))
            return np.concatenate([scores.argmax(axis=1) if output == "best" else scores for scores in parts])

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        """Blocks cannot tell each other that an epoch changed nothing. Unless weights shrink, going on does no harm."""
        feed = self.feed_for(data, keep=True)
        rows = orders.shape[1]
        places = orders.ravel()
        start = self.steps
        stops = self.perceptron.stops
        chunk = min(feed.chunk_rows, max(1, RESULTS_AT_ONCE // self.perceptron.neurons))
        ends = range(len(orders) + 1) if stops and self.perceptron.shrinks else (0, len(orders))
        for first_epoch, stop_epoch in pairwise(ends):
            for offset in range(first_epoch * rows, stop_epoch * rows, chunk):
                for done, tallies in self._learn_chunk(feed, places[offset : min(offset + chunk, stop_epoch * rows)]):
                    epochs = np.arange(offset + done - tallies.shape[1], offset + done) // rows
                    for column in (MISTAKES, CHANGES, LOSS):
                        totals[:, column] += np.bincount(epochs, tallies[column], len(totals))
                    quiet = np.flatnonzero(totals[: (offset + done) // rows, CHANGES] == 0)
                    if stops and len(quiet):
                        self._settled = None
                        self.steps = start + (int(quiet[0]) + 1) * rows
                        return
                    yield (offset + done) / len(places)

    def _learn_chunk(self, feed: Feed, order: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.float64]]]:
        """After each run: the places that are done, and that run's (3, places) of totals."""
        card = self._card
        described = self.perceptron
        size = self.setup.dtype.itemsize
        members = described.neurons if described.joint else 1
        delta = described.rule == "delta"
        with_weights = members * (1 + self._states * (described.inputs + 1)) * size
        variant = kernels.Variant(
            described.joint,
            delta,
            described.averages,
            described.shrinks,
            described.owes,
            with_weights <= card.shared_bytes,
        )
        kernel = kernels.learn(feed.source, variant, TUNING.warp, TUNING.joint_warps if described.joint else 1)
        with card:
            job = feed.job(order)
            flags = [buffer.fill(np.zeros(len(order), np.uint8)) for buffer in self._tally[:2]]
            tally = kernels.Tally(
                flags[0], flags[1], self._tally[2].hold(described.neurons * len(order) * delta), len(order)
            )
        for first, stop in self._runs.over(len(order)):
            tallies = np.zeros((3, stop - first))
            with card:
                self._settled = None
                arguments = job, self._neurons, tally, first, stop, self.steps
                card.launch(
                    Launch(
                        kernel,
                        described.neurons // members,
                        arguments,
                        with_weights if variant.resident else members * size,
                    )
                )
                self.steps += stop - first
                feed.check()
                tallies[MISTAKES], tallies[CHANGES] = (card.read(flag, first, stop) for flag in flags)
                for neuron in range(described.neurons * delta):
                    tallies[LOSS] += card.read(tally.losses, neuron * len(order) + first, neuron * len(order) + stop)
            yield stop, tallies

    def _settle(self, averaged: bool) -> None:
        if self._settled == averaged:
            return
        kernel = kernels.settle(
            self.setup.dtype.type,
            averaged and self.perceptron.averages,
            self._catches_up,
            self.perceptron.owes,
            TUNING.block,
        )
        arguments = self._neurons, self.steps, self._net.optimizer_state, self._pitch
        self._card.launch(Launch(kernel, blocks_for(self._card, self._table_size), arguments))
        self._settled = averaged

    def _score_sparse(self, feed: Feed, order: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
        card = self._card
        count = self.perceptron.neurons
        results = Buffer(self._card, self.setup.dtype)
        chunk = min(feed.chunk_rows, max(1, RESULTS_AT_ONCE // count))
        for part in (order[start : start + chunk] for start in range(0, len(order), chunk)):
            table = (self._net.optimizer_state, self._pitch, count, self.perceptron.inputs)
            size = len(part) * count
            arguments = feed.job(part), len(part), *table, results.hold(size)
            card.launch(Launch(kernels.score_sparse(feed.source, TUNING.block), blocks_for(card, size), arguments))
            if not np.isfinite(scores := card.read(results.array, 0, size)).all():
                raise NotFiniteError
            yield scores.reshape(-1, count)
