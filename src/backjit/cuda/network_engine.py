"""The GPU's `devices.NetworkEngine`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.chains import Learning
from backjit.cuda.engine import CudaEngine, walk
from backjit.cuda.feed import Feed
from backjit.cuda.layout import Layout
from backjit.cuda.programs import Net, Persistent, Program
from backjit.cuda.running import slice_table
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.graph.descent import Descent
from backjit.graph.engines import LOSS, NETWORK_TOTALS, Output, Setup
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.graph.step import Mode, Step, gradient_step, prediction_step, split_training_step, training_step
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

        def make() -> Program:
            resident = Persistent.states_that_fit(self.net, feed.source, batch_size)
            if resident is None:
                step = training_step(self.network.graph, self.descent)
                return Learning(self.net, feed.source, data.labelled, step, batch_size)
            return Persistent(self.net, feed.source, data.labelled, batch_size, resident)

        program = self._program((feed.source, data.labelled, batch_size), make)
        coefficients = self.descent.table(self.steps, epochs * -(-rows // batch_size), self.setup.dtype)
        slices = slice_table(epochs, rows, batch_size, program.slice_rows, steps_done=self.steps)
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

    def split_step(self, data: Dataset, most_rows: int) -> "CudaSplitStep":
        feed = self.feed_for(data, keep=True)
        first, second = split_training_step(self.network.graph, self.descent)
        make = partial(Learning, self.net, feed.source, data.labelled, first, most_rows, second)
        return CudaSplitStep(self.net, feed, cast(Learning, self._program(("split", feed.source, most_rows), make)))

    def free_buffers(self) -> None:
        super().free_buffers()
        self._programs.clear()

    def _measurer(
        self, data: Dataset, rows: NDArray[np.int64] | None, step: Step
    ) -> tuple[Callable[[], NDArray[np.float64]], Learning]:
        order = np.arange(len(data.inputs), dtype=np.int64) if rows is None else rows
        feed = self.feed_for(data, rows=len(order))
        make = partial(Learning, self.net, feed.source, data.labelled, step, len(order))
        if feed is self._kept and step.mode == Mode.PREDICT:  # whoever is learning has the engine to itself
            program = cast(Learning, self._program(("loss", feed.source, data.labelled, len(order)), make))
        else:
            with self._card:
                program = make()
        slices = slice_table(1, len(order), len(order), program.slice_rows)

        return lambda: _totals_of(walk(self._card, program, feed, order, slices, None)) / len(order), program

    def _program(self, key: tuple[Any, ...], make: Callable[[], Program]) -> Program:
        """Only the latest few are kept, since a stream's chunks may come in every size."""
        if key not in self._programs:
            with self._card:
                self._programs = dict([*self._programs.items()][1 - KEPT_PROGRAMS :]) | {key: make()}
        return self._programs[key]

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

    def __init__(self, net: Net, feed: Feed, program: Learning) -> None:
        self._net = net
        self._card = net.card
        self._feed = feed
        self._program = program
        self.gradient = np.zeros(net.layout.trained_size, net.optimizer_state.dtype)

    def measure(self, rows: NDArray[np.int64], among: int, key: int) -> NDArray[np.float64]:
        slices = slice_table(1, len(rows), len(rows), self._program.slice_rows, steps_done=key)
        totals = _totals_of(walk(self._card, self._program, self._feed, rows, slices, None))
        with self._card:
            self.gradient[...] = self._card.read(self._program.gradient, 0, len(self.gradient))
        self.gradient *= len(rows) / among
        return totals

    def step(self, coefficients: NDArray[Any]) -> float:
        with self._card:
            self._card.write(self._program.gradient, self.gradient)
            return self._program.finish_step(coefficients)

    def weights(self) -> NDArray[Any]:
        with self._card:
            return self._card.read(self._net.optimizer_state, 0, len(self.gradient))

    def set_weights(self, weights: NDArray[Any]) -> None:
        with self._card:
            self._card.write(self._net.optimizer_state, weights)
