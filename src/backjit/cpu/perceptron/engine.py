"""The CPU's `devices.PerceptronEngine`."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Inputs, Job
from backjit.cpu.engine import CpuEngine, job_on, size_of
from backjit.cpu.feeding import Feeder
from backjit.cpu.machine import PERCEPTRON_SLICE_BYTES, SLICE_ROWS, TILE_ROWS
from backjit.cpu.memory import address, padded
from backjit.cpu.perceptron.planning import PerceptronPlanner
from backjit.cpu.perceptron.state import State
from backjit.cpu.planning import Source
from backjit.cpu.program import Plan, Program
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows, SparseRows
from backjit.devices import PerceptronState, Setup
from backjit.rules import Perceptron


class CpuPerceptron(CpuEngine):
    def __init__(self, perceptron: Perceptron, setup: Setup) -> None:
        super().__init__(setup, (0 if perceptron.sparse else perceptron.inputs, perceptron.neurons))
        self.perceptron = perceptron
        self._state = State(perceptron, setup.dtype)
        self.version = 0  # the first rises after every change
        self._settled_version = -1
        self._settling = threading.Lock()
        self._settlers = dict[bool, Program]()
        # Slices follow from the shape alone, since the delta rule's loss is summed slice by slice.
        rows = min(SLICE_ROWS, PERCEPTRON_SLICE_BYTES // (max(1, self._widths[0]) * setup.dtype.itemsize))
        self._slice_rows = padded(max(1, rows), 2 * TILE_ROWS)

    @property
    def steps(self) -> int:
        return int(self._state.seen[0])

    def load(self, state: PerceptronState) -> None:
        for plane, table in enumerate(state.planes):
            self._state.pack(plane, table)
        self._state.seen[0] = state.seen
        self._state.shrunk_to[...] = state.seen if state.shrunk_to is None else state.shrunk_to
        self.version += 1

    def state(self) -> PerceptronState:
        planes = range(len(self._state.planes))
        shrunk_to = self._state.shrunk_to[0]
        return PerceptronState(
            [*map(self._state.unpack, planes)], self.steps, shrunk_to.copy() if len(shrunk_to) else None
        )

    def table(self, averaged: bool = True) -> NDArray[Any]:
        self._settle(None, averaged)
        return self._state.table.copy()

    def checkpoint(self, X: Rows | None = None) -> Any:
        columns = self._touched(X)
        if columns is None:
            return ..., self._state.planes.copy(), ..., self._state.shrunk_to.copy(), self.steps
        inputs = (..., columns[:-1]) if self._state.shrunk_to.size else ...
        where = (..., columns, slice(None))
        return where, self._state.planes[where], inputs, self._state.shrunk_to[inputs], self.steps

    def restore(self, checkpoint: Any) -> None:
        where, planes, inputs, shrunk_to, self._state.seen[0] = checkpoint
        self._state.planes[where] = planes
        self._state.shrunk_to[inputs] = shrunk_to
        self.version += 1

    def largest(self, X: Rows | None = None, whole_state: bool = False) -> float:
        columns = self._touched(X)
        weights = self._state.planes[: None if whole_state else 1]
        return size_of(weights if columns is None else weights.take(columns, axis=2))()

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        if (key := (self._source(data.inputs).dtype,)) not in self._learning:
            self._learning[key] = self._learning_program(data)
        job = job_on(data, orders.shape[1], self._slice_rows, totals, orders)
        try:
            for share in self._learning[key].runs(job, len(orders)):
                self.version += 1
                yield share
        finally:
            self.version += 1

    def answer(self, X: Rows, kind: str, depth: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        if self._settled_version != self.version:
            self._settle(self._touched(X, rows))
        return super().answer(X, kind, depth, rows)

    def feeder(self, data: Dataset, batch_size: int) -> Feeder:
        return PerceptronFeeder(self, self._learning_program(data), data, self._slice_rows, self._state)

    def _answering(self, source: Source, slice_rows: int, kind: str, depth: int) -> Plan:
        return PerceptronPlanner(self._state, source, slice_rows).answering(kind)

    def _learning_program(self, data: Dataset) -> Program:
        planner = PerceptronPlanner(self._state, self._source(data.inputs), self._slice_rows)
        return Program(planner.learning(), self.setup.threads)

    def _touched(self, X: Rows | None, rows: NDArray[np.int64] | None = None) -> NDArray[np.int64] | None:
        """The inputs that a few sparse rows use, and then the bias. None stands for all."""
        if not (isinstance(X, SparseRows) and self.perceptron.sparse):
            return None
        columns = X.columns if rows is None or len(rows) > SLICE_ROWS else X.take(rows).columns
        return np.append(columns, self.perceptron.inputs).astype(np.int64) if len(columns) < X.shape[1] // 2 else None

    def _settle(self, columns: NDArray[np.int64] | None, averaged: bool = True) -> None:
        """Bring these rows of the table of answers up to date. A thread that is reading them sees no change."""
        averages = averaged and self.perceptron.averages
        count = len(self._state.table if columns is None else columns)
        with self._settling:
            version = self.version
            if averages not in self._settlers:
                planner = PerceptronPlanner(self._state, Source(self.setup.dtype, None), SLICE_ROWS)
                self._settlers[averages] = Program(planner.settling(averages), self.setup.threads)
            self._settlers[averages].run(Job(count, count, Inputs(0), results=0, order=address(columns)))
            if averages != self.perceptron.averages:
                self._settled_version = -1
            elif columns is None:
                self._settled_version = version


class PerceptronFeeder(Feeder):
    def __init__(self, engine: CpuPerceptron, program: Program, data: Dataset, slice_rows: int, state: State) -> None:
        super().__init__(program, data, slice_rows, state.planes, state.planes[0], totals=3)
        self._engine = engine
        self._seen = state.seen.data

    def __call__(self, rows: int, most_loss: float, most_size: float) -> bool:
        seen = self._seen[0]
        sound = False
        try:
            sound = self._try(rows, 0, 0, most_loss, most_size)
        finally:
            if not sound:
                self._seen[0] = seen
            self._engine.version += 1
        return sound
