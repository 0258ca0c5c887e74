"""The GPU's `devices.NetworkEngine`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.chains import Learning
from backjit.cuda.engine import CudaEngine, answer_by_chain, walk
from backjit.cuda.feed import Feed
from backjit.cuda.layout import Layout
from backjit.cuda.programs import Net, Persistent, Program
from backjit.cuda.running import slice_table
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.descent import Descent
from backjit.devices import Setup
from backjit.limits import require_memory
from backjit.network import Mode, Network, Weights


class CudaNetwork(CudaEngine):
    def __init__(self, network: Network, descent: Descent, setup: Setup) -> None:
        super().__init__(setup)
        self.network = network
        self.descent = descent
        self.steps = 0
        self._layout = Layout(network)
        self._programs: dict[tuple[Any, ...], Program] = {}
        size = descent.rule.states * self._layout.plane
        require_memory(size * setup.dtype.itemsize, f"layers of widths {network.widths}")
        with self._card.current():
            self._planes = self._card.upload(np.zeros(size, setup.dtype))
        self.net = Net(self._card, network, descent, self._layout, self._planes, setup.precision)

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        with self._card.current():
            for number, weights in enumerate(state):
                self._card.write(
                    self._planes, self._layout.pack(weights, self.setup.dtype), number * self._layout.plane
                )

    def weights(self) -> Weights:
        return self._layout.unpack(self._plane(0))

    def state(self) -> list[Weights]:
        return [self._layout.unpack(self._plane(number)) for number in range(self.descent.rule.states)]

    def checkpoint(self, X: Rows | None = None) -> Any:
        with self._card.current():
            return self._card.copy(self._planes), self.steps

    def restore(self, checkpoint: Any) -> None:
        with self._card.current():
            self._card.copy(checkpoint[0], into=self._planes)
        self.steps = checkpoint[1]

    def largest(self, X: Rows | None = None, whole_state: bool = False) -> float:
        with self._card.current():
            return float(
                np.abs(
                    self._card.read(self._planes, 0, self._planes.size if whole_state else self._layout.stepped)
                ).max()
            )

    def answer(self, X: Rows, kind: str, depth: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        return answer_by_chain(self.net, self.setup, X, kind, depth, rows)

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        (epochs, rows) = orders.shape
        feed = self.feed_for(data, keep=True)
        batch_size = min(batch_size, len(data))

        def make() -> Program:
            resident = Persistent.planes_that_fit(self.net, feed.source, batch_size)
            if resident is None:
                return Learning(self.net, feed.source, data.labelled, Mode.LEARNING, batch_size)
            return Persistent(self.net, feed.source, data.labelled, batch_size, resident)

        program = self._program((feed.source, data.labelled, batch_size), make)
        coefficients = self.descent.table(self.steps, epochs * -(-rows // batch_size), self.setup.dtype)
        slices = slice_table(epochs, rows, batch_size, program.slice_rows, steps_done=self.steps)
        for start, losses in walk(self._card, program, feed, orders.ravel(), slices, coefficients):
            np.add.at(totals[:, 0], np.arange(start, start + len(losses)) // rows, losses.astype(np.float64))
            yield (start + len(losses)) / orders.size
        self.steps += len(coefficients)

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        return self._measurer(data, rows, Mode.ANSWERING)[0]()

    def prober(self, data: Dataset) -> Callable[[], tuple[float, Weights]]:
        measure, program = self._measurer(data, data.kept, Mode.PROBING)

        def probe() -> tuple[float, Weights]:
            with self._card.current():
                return measure(), self._layout.unpack(self._card.read(program.gradient, 0, self._layout.plane))

        return probe

    def stepper(self, data: Dataset, most_rows: int) -> "CudaStepper":
        feed = self.feed_for(data, keep=True)
        make = partial(Learning, self.net, feed.source, data.labelled, Mode.LEARNING, most_rows, halves=True)
        return CudaStepper(self.net, feed, cast(Learning, self._program(("halves", feed.source, most_rows), make)))

    def rest(self) -> None:
        super().rest()
        self._programs.clear()

    def _measurer(
        self, data: Dataset, rows: NDArray[np.int64] | None, mode: Mode
    ) -> tuple[Callable[[], float], Learning]:
        order = np.arange(len(data.inputs), dtype=np.int64) if rows is None else rows
        feed = self.feed_for(data, rows=len(order))
        with self._card.current():
            program = Learning(self.net, feed.source, data.labelled, mode, len(order))
        slices = slice_table(1, len(order), len(order), program.slice_rows)

        def measure() -> float:
            runs = walk(self._card, program, feed, order, slices, None)
            return float(sum(losses.sum(dtype=np.float64) for _, losses in runs)) / len(order)

        return measure, program

    def _program(self, key: tuple[Any, ...], make: Callable[[], Program]) -> Program:
        """Only the latest is kept, since a stream's chunks may come in every size."""
        if key not in self._programs:
            with self._card.current():
                self._programs = {key: make()}
        return self._programs[key]

    def _plane(self, number: int) -> NDArray[Any]:
        with self._card.current():
            return self._card.read(self._planes, number * self._layout.plane, (number + 1) * self._layout.plane)


class CudaStepper:
    """Gradients pass through the host, so that any MPI will do."""

    layout = "for CUDA"

    def __init__(self, net: Net, feed: Feed, program: Learning) -> None:
        self._net = net
        self._card = net.card
        self._feed = feed
        self._program = program
        self.gradient = np.zeros(net.layout.stepped, net.planes.dtype)

    def measure(self, rows: NDArray[np.int64], among: int, key: int) -> float:
        slices = slice_table(1, len(rows), len(rows), self._program.slice_rows, steps_done=key)
        runs = walk(self._card, self._program, self._feed, rows, slices, None)
        loss = float(sum(losses.sum(dtype=np.float64) for _, losses in runs))
        with self._card.current():
            self.gradient[...] = self._card.read(self._program.gradient, 0, len(self.gradient))
        self.gradient *= len(rows) / among
        return loss

    def step(self, coefficients: NDArray[Any]) -> float:
        with self._card.current():
            self._card.write(self._program.gradient, self.gradient)
            return self._program.step(coefficients)

    def weights(self) -> NDArray[Any]:
        with self._card.current():
            return self._card.read(self._net.planes, 0, len(self.gradient))

    def set_weights(self, weights: NDArray[Any]) -> None:
        with self._card.current():
            self._card.write(self._net.planes, weights)
