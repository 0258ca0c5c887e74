"""The GPU's `devices.NetworkEngine`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cuda.engine import CudaEngine, answer_dense, walk
from backjit.cuda.layout import Layout
from backjit.cuda.programs import Learning, Net, Persistent, Program
from backjit.cuda.running import slice_table
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.devices import Setup
from backjit.limits import require_memory
from backjit.network import Network, Weights
from backjit.optimizers import Optimizer


class CudaNetwork(CudaEngine):
    def __init__(self, network: Network, optimizer: Optimizer, setup: Setup) -> None:
        super().__init__(setup)
        self.network, self.optimizer, self.steps, self._layout = network, optimizer, 0, Layout(network.widths)
        self._programs: dict[tuple[Any, ...], Program] = {}
        size = optimizer.rule.states * self._layout.plane
        require_memory(size * setup.dtype.itemsize, f"layers of widths {network.widths}")
        with self._card.current():
            self._planes = self._card.upload(np.zeros(size, setup.dtype))
        self._net = Net(self._card, network, self._layout, self._planes, setup.precision)

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        with self._card.current():
            for number, weights in enumerate(state):
                self._card.write(
                    self._planes, self._layout.pack(weights, self.setup.dtype), number * self._layout.plane
                )

    def weights(self) -> Weights:
        return self._layout.unpack(self._plane(0))

    def state(self) -> list[Weights]:
        return [self._layout.unpack(self._plane(number)) for number in range(self.optimizer.rule.states)]

    def checkpoint(self, X: Rows | None = None) -> Any:
        with self._card.current():
            return self._card.copy(self._planes), self.steps

    def restore(self, checkpoint: Any) -> None:
        with self._card.current():
            self._card.copy(checkpoint[0], into=self._planes)
        self.steps = checkpoint[1]

    def largest(self, X: Rows | None = None, whole_state: bool = False) -> float:
        return float(
            np.max([np.abs(self._plane(n)).max() for n in range(self.optimizer.rule.states if whole_state else 1)])
        )

    def answer(self, X: Rows, kind: str, depth: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        return answer_dense(self._net, self.setup, X, kind, depth, rows)

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        (epochs, rows), rule, feed = orders.shape, self.optimizer.rule, self._feed_for(data, keep=True)
        batch_size = min(batch_size, len(data))

        def make() -> Program:
            resident = Persistent.planes_that_fit(self._net, rule, batch_size)
            if resident is None:
                return Learning(self._net, feed.source, data.labelled, rule, batch_size, keeps_gradient=False)
            return Persistent(self._net, feed.source, data.labelled, rule, batch_size, resident)

        program = self._program((feed.source, data.labelled, batch_size), make)
        coefficients = self.optimizer.table(self.steps, epochs * -(-rows // batch_size), self.setup.dtype)
        slices = slice_table(epochs, rows, batch_size, program.slice_rows, applies=True)
        for start, losses in walk(self._card, program, feed, orders.ravel(), slices, coefficients):
            np.add.at(totals[:, 0], np.arange(start, start + len(losses)) // rows, losses.astype(np.float64))
            yield (start + len(losses)) / orders.size
        self.steps += len(coefficients)

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        return self._measure(data, rows, with_gradient=False)[0]

    def gradients(self, data: Dataset) -> tuple[float, Weights]:
        loss, program = self._measure(data, data.kept, with_gradient=True)
        with self._card.current():
            return loss, self._layout.unpack(self._card.read(program.gradient, 0, self._layout.plane))

    def rest(self) -> None:
        super().rest()
        self._programs.clear()

    def _measure(self, data: Dataset, rows: NDArray[np.int64] | None, with_gradient: bool) -> tuple[float, Learning]:
        order = np.arange(len(data.inputs), dtype=np.int64) if rows is None else rows
        feed, rule = self._feed_for(data, rows=len(order)), self.optimizer.rule if with_gradient else None
        with self._card.current():
            program = Learning(self._net, feed.source, data.labelled, rule, len(order), with_gradient)
        slices = slice_table(1, len(order), len(order), program.slice_rows, applies=False)
        total = sum(losses.sum(dtype=np.float64) for _, losses in walk(self._card, program, feed, order, slices, None))
        return float(total) / len(order), program

    def _program(self, key: tuple[Any, ...], make: Callable[[], Program]) -> Program:
        """Only the latest is kept, since a stream's chunks may come in every size."""
        if key not in self._programs:
            with self._card.current():
                self._programs = {key: make()}
        return self._programs[key]

    def _plane(self, number: int) -> NDArray[Any]:
        with self._card.current():
            return self._card.read(self._planes, number * self._layout.plane, (number + 1) * self._layout.plane)
