"""The CPU's `devices.NetworkEngine`."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.engine import CpuEngine, Feeder, job_on, size_of
from backjit.cpu.machine import SLICE_ROWS, TILE_ROWS
from backjit.cpu.memory import address, padded, parts
from backjit.cpu.network.parameters import Parameters
from backjit.cpu.network.planning import NetworkPlanner
from backjit.cpu.planning import Source
from backjit.cpu.program import Plan, Program
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.devices import Setup
from backjit.network import Network, Weights
from backjit.optimizers import Optimizer

STEPS_AHEAD = 1024
"""A stream works out the optimiser's coefficients for this many steps at a time."""


class Programs(NamedTuple):
    stepping: Program
    measuring: Program
    gradient: NDArray[Any] | None


class CpuNetwork(CpuEngine):
    def __init__(self, network: Network, optimizer: Optimizer, setup: Setup) -> None:
        super().__init__(setup, network.widths)
        self.network, self.optimizer, self.steps = network, optimizer, 0
        self._parameters = Parameters(network, setup.dtype, optimizer.rule.states)

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        for plane, weights in zip(self._parameters.planes, state, strict=False):
            self._parameters.pack(plane, weights)

    def weights(self) -> Weights:
        return self._parameters.unpack(self._parameters.planes[0])

    def state(self) -> list[Weights]:
        return [self._parameters.unpack(plane) for plane in self._parameters.planes]

    def checkpoint(self, X: Rows | None = None) -> Any:
        return self._parameters.planes.copy(), self.steps

    def restore(self, checkpoint: Any) -> None:
        self._parameters.planes[...], self.steps = checkpoint

    def largest(self, X: Rows | None = None, whole_state: bool = False) -> float:
        return size_of(self._parameters.planes[: None if whole_state else 1])()

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        epochs, rows = orders.shape
        coefficients = self.optimizer.table(self.steps, epochs * parts(rows, batch_size), self.setup.dtype)
        job = job_on(data, rows, min(batch_size, rows), totals, orders)._replace(coefficients=address(coefficients))
        yield from self._kept_programs(data, batch_size).stepping.runs(job, epochs)
        self.steps += len(coefficients)

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        return self._mean_loss(self._kept_programs(data, batch_size).measuring, data, rows)

    def gradients(self, data: Dataset) -> tuple[float, Weights]:
        stepping, _, gradient = self._programs(data, len(data), keeps_gradient=True)
        assert gradient is not None
        return self._mean_loss(stepping, data, data.kept), self._parameters.unpack(gradient)

    def feeder(self, data: Dataset, batch_size: int) -> Feeder:
        batch_size = min(batch_size, len(data) + 1)
        return NetworkFeeder(self, self._programs(data, batch_size).stepping, data, batch_size, self._parameters.planes)

    def _answering(self, source: Source, slice_rows: int, kind: str, depth: int) -> Plan:
        return NetworkPlanner(self.network, self._parameters, source, slice_rows).answering(kind, depth)

    def _kept_programs(self, data: Dataset, batch_size: int) -> Programs:
        key = self._source(data.inputs).dtype, data.labelled, min(batch_size, 1 << len(data).bit_length())
        if key not in self._learning:
            self._learning[key] = self._programs(data, key[2])
        programs: Programs = self._learning[key]
        return programs

    def _programs(self, data: Dataset, batch_size: int, keeps_gradient: bool = False) -> Programs:
        """They serve any batch up to this size."""
        slices = parts(batch_size, self._most_rows(SLICE_ROWS))
        slice_rows = padded(parts(batch_size, slices), TILE_ROWS)
        planner = NetworkPlanner(self.network, self._parameters, self._source(data.inputs), slice_rows)
        gradient = self._parameters.new_plane() if keeps_gradient or slices > 1 else None
        plans = planner.learning(self.optimizer.rule, data.labelled, gradient, batch_size == 1 and not keeps_gradient)
        return Programs(Program(plans[0], self.setup.threads), Program(plans[1], self.setup.threads), gradient)

    def _mean_loss(self, program: Program, data: Dataset, order: NDArray[np.int64] | None) -> float:
        total, rows = np.zeros(1), len(data.inputs if order is None else order)
        program.run(job_on(data, rows, rows, total, order))
        return float(total[0]) / rows


class NetworkFeeder(Feeder):
    def __init__(
        self, engine: CpuNetwork, program: Program, data: Dataset, batch_size: int, planes: NDArray[Any]
    ) -> None:
        super().__init__(program, data, batch_size, planes, totals=1)
        self._engine = engine
        self._look_ahead()

    def __call__(self, rows: int, most_loss: float, most_size: float) -> bool:
        steps, done = (rows - 1) // self._batch_size + 1, self._engine.steps - self._first_step
        if not 0 <= done <= STEPS_AHEAD - steps:
            self._look_ahead()
            done = 0
        if sound := self._try(rows, self._start + done * self._stride, most_loss, most_size):
            self._engine.steps += steps
        return sound

    def _look_ahead(self) -> None:
        self._first_step = self._engine.steps
        self._table = self._engine.optimizer.table(self._first_step, STEPS_AHEAD, self._planes.dtype)
        self._start, self._stride = address(self._table), self._table.strides[0]
