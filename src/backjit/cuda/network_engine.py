"""The GPU's `devices.NetworkEngine`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.chains import Differentiating, Learning, room_for
from backjit.cuda.engine import CudaEngine, walk
from backjit.cuda.feed import Feed
from backjit.cuda.kernels.rows import Source
from backjit.cuda.layout import Layout
from backjit.cuda.lowering.base import Room
from backjit.cuda.programs import Net, Persistent, Program
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.graph.descent import Descent
from backjit.graph.engines import LOSS, NETWORK_TOTALS, Output, Setup
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.graph.slices import ROWS, TARGETS, slice_table
from backjit.graph.step import (
    Mode,
    Step,
    gradient_step,
    jacobian_step,
    prediction_step,
    split_training_step,
    training_step,
)
from backjit.utils.limits import require_memory

KEPT_PROGRAMS = 4


class CudaNetwork(CudaEngine):
    def __init__(self, network: Network, descent: Descent, setup: Setup) -> None:
        super().__init__(setup)
        self.network = network
        self.descent = descent
        self.steps = 0
        self._layout = Layout(network)
        self._programs: dict[tuple[Any, ...], Program] = {}
        size = descent.rule.states * self._layout.state_stride
        require_memory(size * setup.dtype.itemsize, f"layers of widths {network.widths}")
        with self._card:
            self._optimizer_state = self._card.upload(np.zeros(size, setup.dtype))
        self.net = Net(self._card, network, descent, self._layout, self._optimizer_state, setup.precision)

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        with self._card:
            for number, weights in enumerate(state):
                self._card.write(
                    self._optimizer_state,
                    self._layout.pack(weights, self.setup.dtype),
                    number * self._layout.state_stride,
                )

    def weights(self) -> Weights:
        return self._layout.unpack(self._read_state(0))

    def state(self) -> list[Weights]:
        return [self._layout.unpack(self._read_state(number)) for number in range(self.descent.rule.states)]

    def copy_from(self, other: Self, columns: NDArray[np.int64] | None = None) -> None:
        with self._card:
            self._card.copy(other._optimizer_state, into=self._optimizer_state)
        self.steps = other.steps

    def largest(self, columns: NDArray[np.int64] | None = None, whole_state: bool = False) -> float:
        stop = self._optimizer_state.size if whole_state else self._layout.trained_size
        with self._card:
            return float(np.abs(self._card.read(self._optimizer_state, 0, stop)).max())

    def predict(self, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        return self.predict_by_chain(self.net, X, output, layers, rows)

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        (epochs, rows) = orders.shape
        feed = self.feed_for(data, keep=True)
        batch_size = min(batch_size, len(data))

        step = training_step(self.network.graph, self.descent)
        program, slices = self.program_for(feed, step, orders, batch_size, self.steps, keeps=True)
        coefficients = self.descent.table(self.steps, epochs * -(-rows // batch_size), self.setup.dtype)
        for start, results in walk(self._card, program, feed, orders.ravel(), slices, coefficients):
            marks = results.reshape(-1, NETWORK_TOTALS).astype(np.float64)
            epoch_of = np.arange(start, start + len(marks)) // rows
            for column in range(NETWORK_TOTALS):  # one by one, so that the lengths of the runs change no bit
                np.add.at(totals[:, column], epoch_of, marks[:, column])
            yield (start + len(marks)) / orders.size
        self.steps += len(coefficients)

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        measure, _ = self._measurer(data, rows, prediction_step(self.network.graph, len(self.network.layers)))
        return float(measure()[LOSS])

    def gradient_function(self, data: Dataset) -> Callable[[], tuple[NDArray[np.float64], Weights]]:
        measure, program = self._measurer(data, data.kept, gradient_step(self.network.graph, self.descent))

        def loss_and_gradient() -> tuple[NDArray[np.float64], Weights]:
            with self._card:
                return measure(), self._layout.unpack(self._card.read(program.gradient, 0, self._layout.state_stride))

        return loss_and_gradient

    def input_gradients(self, data: Dataset) -> NDArray[Any]:
        network = self.network.for_jacobian
        net = self.net._replace(network=network, layout=Layout(network))
        feed = self.feed_for(data)
        room, slices, counts = self._cut_for_jacobian(net, feed)
        slices[:, TARGETS] = 1  # each row's gradient is its own, and no part of a mean
        with self._card:
            program = Differentiating(net, feed.source, True, jacobian_step(network.graph), room)
        runs = walk(self._card, program, feed, np.arange(len(data), dtype=np.int64), slices, None)
        return np.concatenate([program.input_deltas(count) for _, count in zip(runs, counts.tolist(), strict=True)])

    def _cut_for_jacobian(self, net: Net, feed: Feed) -> tuple[Room, NDArray[np.int64], NDArray[np.int64]]:
        """The room, the slices, and the rows that each has in the input's buffer."""
        rows = len(feed.data)
        room = room_for(net, feed.source, rows, Mode.PREDICT)
        slices = slice_table(1, rows, rows, room.rows)
        return room, slices, slices[:, ROWS]

    def split_step(self, data: Dataset, most_rows: int) -> "CudaSplitStep":
        return CudaSplitStep(self, self.feed_for(data, keep=True), most_rows)

    def free_buffers(self) -> None:
        super().free_buffers()
        self._programs.clear()

    def program_for(
        self, feed: Feed, step: Step, orders: NDArray[np.int64], batch_size: int, steps_done: int, keeps: bool
    ) -> tuple[Program, NDArray[np.int64]]:
        """A program for epochs that take the feed's rows in these orders, and its table of slices."""
        labelled = feed.data.labelled
        make = partial(self._learning_program, feed.source, labelled, step, batch_size)
        program = self.made(make, (step, feed.source, labelled, batch_size) if keeps else None)
        return program, slice_table(len(orders), orders.shape[1], batch_size, program.slice_rows, steps_done)

    def made(self, make: Callable[[], Program], key: tuple[Any, ...] | None) -> Program:
        """One that has a key is kept. Only the latest few are, since a stream's chunks may come in every size."""
        if key is not None:
            step, *rest = key
            key = step.mode, len(step.forward), len(step.fused), len(step.unfused), step.adjusts_gradient, *rest
        if key in self._programs:
            return self._programs[key]
        with self._card:
            program = make()
        if key is not None:
            self._programs = dict([*self._programs.items()][1 - KEPT_PROGRAMS :]) | {key: program}
        return program

    def _learning_program(self, source: Source, labelled: bool, step: Step, batch_size: int) -> Program:
        if step.is_plain and (resident := Persistent.states_that_fit(self.net, source, batch_size)):
            return Persistent(self.net, source, labelled, batch_size, resident)
        return Learning(self.net, source, labelled, step, room_for(self.net, source, batch_size, step.mode))

    def _measurer(
        self, data: Dataset, rows: NDArray[np.int64] | None, step: Step
    ) -> tuple[Callable[[], NDArray[np.float64]], Learning]:
        order = np.arange(len(data.inputs), dtype=np.int64) if rows is None else rows
        feed = self.feed_for(data, rows=len(order))
        keeps = feed is self._kept and step.mode == Mode.PREDICT  # whoever is learning has the engine to itself
        program, slices = self.program_for(feed, step, order[None], len(order), 0, keeps)
        count = max(1, data.count_targets(rows))
        return lambda: _totals_of(walk(self._card, program, feed, order, slices, None)) / count, cast(Learning, program)

    def _read_state(self, number: int) -> NDArray[Any]:
        with self._card:
            return self._card.read(
                self._optimizer_state, number * self._layout.state_stride, (number + 1) * self._layout.state_stride
            )


def _totals_of(runs: Iterable[tuple[int, NDArray[Any]]]) -> NDArray[np.float64]:
    marks = np.concatenate([results for _, results in runs]).reshape(-1, NETWORK_TOTALS)
    totals: NDArray[np.float64] = marks.sum(axis=0, dtype=np.float64)
    return totals


class CudaSplitStep:
    """Gradients pass through the host, so that any MPI will do."""

    layout = "for CUDA"

    def __init__(self, engine: CudaNetwork, feed: Feed, most_rows: int) -> None:
        self._engine = engine
        self._net = net = engine.net
        self._card = net.card
        self._feed = feed
        self._most_rows = most_rows
        self._first_half, second_half = split_training_step(net.network.graph, net.descent)
        make = partial(Learning, net, feed.source, feed.data.labelled, second_half, Room(1, 1))
        self._updating = cast(Learning, engine.made(make, (second_half,)))
        self.gradient = np.zeros(net.layout.trained_size, net.optimizer_state.dtype)

    def measure(self, rows: NDArray[np.int64], among: int, key: int) -> NDArray[np.float64]:
        program, slices = self._engine.program_for(self._feed, self._first_half, rows[None], self._most_rows, key, True)
        totals = _totals_of(walk(self._card, program, self._feed, rows, slices, None))
        with self._card:
            self.gradient[...] = self._card.read(cast(Learning, program).gradient, 0, len(self.gradient))
        self.gradient *= self._feed.data.count_targets(rows) / among
        return totals

    def step(self, coefficients: NDArray[Any]) -> float:
        with self._card:
            self._card.write(self._updating.gradient, self.gradient)
            return self._updating.finish_step(coefficients)

    def weights(self) -> NDArray[Any]:
        with self._card:
            return self._card.read(self._net.optimizer_state, 0, len(self.gradient))

    def set_weights(self, weights: NDArray[Any]) -> None:
        with self._card:
            self._card.write(self._net.optimizer_state, weights)
