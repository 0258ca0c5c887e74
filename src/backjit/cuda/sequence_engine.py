"""The GPU's `devices.SequenceEngine`. It cuts jobs into the same slices as the CPU's."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.chains import Learning, Predicting
from backjit.cuda.engine import walk
from backjit.cuda.feed import Feed
from backjit.cuda.lowering.base import Room
from backjit.cuda.network_engine import CudaNetwork
from backjit.cuda.programs import Net
from backjit.data.dataset import Dataset
from backjit.data.sequences import Sequences, spans, starts_of
from backjit.data.sparse import Rows
from backjit.graph.engines import Output
from backjit.graph.network import SequenceNetwork
from backjit.graph.slices import PIECE_START, PIECE_STEPS, ROWS, START, Cut, cut_for_stream, cut_rows, cut_sequences
from backjit.graph.step import Mode, Step


class CudaSequenceNetwork(CudaNetwork):
    network: SequenceNetwork

    def predict(self, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        X = cast(Sequences, X)
        X = X if rows is None else X.take(rows)
        lengths = self.network.output_lengths(X.lengths, layers)
        cut = cut_sequences(self.network, Mode.PREDICT, X.lengths[None], lengths, len(X))
        return CudaCarrier(self, layers).run(X, output, cut)

    def carrier(self, rows: int) -> "CudaCarrier":
        return CudaCarrier(self, len(self.network.layers))

    def program_for(
        self, feed: Feed, step: Step, orders: NDArray[np.int64], batch_size: int, steps_done: int, keeps: bool
    ) -> tuple[Learning, NDArray[np.int64]]:
        data: Dataset = feed.data
        cut = cut_rows(self.network, step.mode, data, orders, batch_size, steps_done)
        room = Room(cut.rows, 1 << (cut.steps - 1).bit_length())  # so that it serves for the next shuffle too
        make = partial(Learning, self.net, feed.source, data.labelled, step, room)
        return cast(Learning, self.made(make, (step, feed.source, data.labelled, room) if keeps else None)), cut.table

    def _cut_for_jacobian(self, net: Net, feed: Feed) -> tuple[Room, NDArray[np.int64], NDArray[np.int64]]:
        data = feed.data
        cut = cut_rows(self.network.for_jacobian, Mode.GRADIENTS, data, np.arange(len(data))[None], len(data))
        steps = np.add.reduceat(cast(Sequences, data.inputs).lengths, cut.table[:, START])
        return Room(cut.rows, cut.steps), cut.table, steps


class CudaCarrier:
    """A `devices.Carrier`. All its programs share the arrays that hold the state."""

    def __init__(self, engine: CudaSequenceNetwork, layers: int) -> None:
        self._engine = engine
        self._layers = layers
        self._states: dict[Any, Any] = {}
        self._programs: dict[tuple[Any, ...], Predicting] = {}
        self._feed: Feed | None = None

    def predict(self, X: Sequences, output: Output, continues: bool, is_refilled: bool) -> NDArray[Any]:
        return self.run(X, output, cut_for_stream(X.lengths, continues))

    def run(self, X: Sequences, output: Output, cut: Cut) -> NDArray[Any]:
        engine = self._engine
        net = engine.net
        self._feed, order = engine.feed_of_rows(replace(X, outputs=None), None, self._feed)
        room = Room(cut.rows, 1 << (cut.steps - 1).bit_length(), self._states)
        if (key := (output, self._feed.source, room.steps)) not in self._programs:
            with net.card:
                self._programs[key] = Predicting(net, self._feed.source, room, output, self._layers)
        program = self._programs[key]
        lengths = engine.network.output_lengths(X.lengths, self._layers)
        starts = None if lengths is None else starts_of(lengths)
        dtype = np.int64 if output == "best" else engine.setup.dtype
        predictions = np.empty((len(X) if starts is None else starts[-1], program.width), dtype)
        runs = walk(net.card, program, self._feed, order, cut.table, None)
        for fields, (start, results) in zip(cut.table, runs, strict=True):
            table = results.reshape(-1, program.width)
            if lengths is None or starts is None:
                predictions[start : start + len(table)] = table
                continue
            rows = slice(fields[START], fields[START] + fields[ROWS])
            first = np.minimum(lengths[rows], fields[PIECE_START])
            places = spans(starts[rows] + first, np.minimum(lengths[rows] - first, fields[PIECE_STEPS]))
            predictions[places] = table[: len(places)]
        return predictions[:, 0] if output == "best" else predictions
