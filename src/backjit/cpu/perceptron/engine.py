"""The CPU's `devices.PerceptronEngine`."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Inputs, Job
from backjit.cpu.engine import CpuEngine, job_on, size_of
from backjit.cpu.machine import PERCEPTRON_SLICE_BYTES, SLICE_ROWS, TILE_ROWS
from backjit.cpu.memory import address
from backjit.cpu.online_step import OnlineStep
from backjit.cpu.perceptron.planning import PerceptronPlanner
from backjit.cpu.perceptron.state import State
from backjit.cpu.planning import Source
from backjit.cpu.program import Plan, Program
from backjit.cpu.sizes import padded
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows, SparseRows
from backjit.graph.engines import Output, PerceptronState, Setup, WaitingPrediction
from backjit.graph.perceptron_rules import Perceptron


class CpuPerceptron(CpuEngine):
    def __init__(self, perceptron: Perceptron, setup: Setup) -> None:
        widths = (0 if perceptron.sparse else perceptron.inputs, perceptron.neurons)
        super().__init__(setup, widths, widths)
        self.perceptron = perceptron
        self.memory = State(perceptron, setup.dtype)
        self.version = 0  # it rises after every change
        self._settled_version = -1
        self._settlers = dict[bool, Program]()
        # Slices follow from the shape alone, since the delta rule's loss is summed slice by slice.
        rows = min(SLICE_ROWS, PERCEPTRON_SLICE_BYTES // (max(1, self._widths[0]) * setup.dtype.itemsize))
        self._slice_rows = padded(max(1, rows), 2 * TILE_ROWS)

    @property
    def steps(self) -> int:
        return self.memory.seen[0]

    def load(self, state: PerceptronState) -> None:
        for index, table in enumerate(state.tables):
            self.memory.pack(index, table)
        self.memory.seen[0] = state.seen
        self.memory.shrunk_to[...] = state.seen if state.shrunk_to is None else state.shrunk_to
        self.version += 1

    def state(self) -> PerceptronState:
        tables = range(len(self.memory.tables))
        shrunk_to = self.memory.shrunk_to[0]
        return PerceptronState(
            [*map(self.memory.unpack, tables)], self.steps, shrunk_to.copy() if len(shrunk_to) else None
        )

    def table(self, averaged: bool = True) -> NDArray[Any]:
        self._settle(None, averaged)
        return self.memory.table.copy()

    def copy_from(self, other: Self, columns: NDArray[np.int64] | None = None) -> None:
        ours = self.memory
        theirs = other.memory
        rows = None if columns is None else self._table_rows(columns)
        if rows is None:
            ours.table_bytes[:] = theirs.table_bytes
        else:
            ours.tables[:, :, rows] = theirs.tables[:, :, rows]
        ours.seen[0] = theirs.seen[0]
        if ours.shrunk_to.size:
            changed = slice(None) if rows is None else columns
            ours.shrunk_to[:, changed] = theirs.shrunk_to[:, changed]
        self.version += 1

    def largest(self, columns: NDArray[np.int64] | None = None, whole_state: bool = False) -> float:
        rows = self._table_rows(columns)
        tables = self.memory.tables if whole_state else self.memory.tables[:1]
        return size_of(tables if rows is None else tables.take(rows, axis=2))

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        if (key := (self._source(data.inputs).dtype,)) not in self._learning:
            self._learning[key] = self._learning_program(data)
        job = job_on(data, orders.shape[1], self._slice_rows, totals, orders)
        try:
            for fraction in self._learning[key].runs(job, len(orders)):
                self.version += 1
                yield fraction
        finally:
            self.version += 1

    def predict(self, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        if self._settled_version != self.version:
            columns = None
            if isinstance(X, SparseRows):
                columns = X.columns if rows is None or len(rows) > SLICE_ROWS else X.take(rows).columns
            self._settle(self._table_rows(columns))
        return super().predict(X, output, layers, rows)

    def waiting_prediction(self, X: Rows, output: Output, layers: int) -> WaitingPrediction | None:
        waiting = super().waiting_prediction(X, output, layers)
        if waiting is None:
            return None

        def settle_and_run() -> bool:
            if self._settled_version != self.version:
                self._settle(None)
            return waiting.run()

        return waiting._replace(run=settle_and_run)

    def online_step(self, data: Dataset, batch_size: int) -> Callable[[int, float, float], bool]:
        return PerceptronOnlineStep(self, self._learning_program(data), data, self._slice_rows, self.memory).step

    def _predicting(self, source: Source, slice_rows: int, output: Output, layers: int) -> Plan:
        return PerceptronPlanner(self.memory, source, slice_rows).predicting(output)

    def _learning_program(self, data: Dataset) -> Program:
        planner = PerceptronPlanner(self.memory, self._source(data.inputs), self._slice_rows)
        return Program(planner.learning(), self.setup.threads)

    def _table_rows(self, columns: NDArray[Any] | None) -> NDArray[np.int64] | None:
        """Those of a few sparse columns, and then the bias's. None stands for all."""
        if columns is None or not self.perceptron.sparse or len(columns) >= self.perceptron.inputs // 2:
            return None
        return np.append(columns, self.perceptron.inputs).astype(np.int64)

    def _settle(self, rows: NDArray[np.int64] | None, averaged: bool = True) -> None:
        """Bring these rows of the table that predicts up to date. Threads that do so at once write the same numbers."""
        averages = averaged and self.perceptron.averages
        count = len(self.memory.table if rows is None else rows)
        program = self._settlers.pop(averages, None)  # taken out, so that no two threads share it
        if program is None:
            planner = PerceptronPlanner(self.memory, Source(self.setup.dtype, None), SLICE_ROWS)
            program = Program(planner.settling(averages), self.setup.threads)
        program.run(Job(count, count, Inputs(0), results=0, order=address(rows)))
        self._settlers[averages] = program
        if averages != self.perceptron.averages:
            self._settled_version = -1
        elif rows is None:
            self._settled_version = self.version


class PerceptronOnlineStep(OnlineStep):
    def __init__(self, engine: CpuPerceptron, program: Program, data: Dataset, slice_rows: int, state: State) -> None:
        super().__init__(program, data, slice_rows, state.tables, state.tables[0], totals=3)
        self._engine = engine

    def step(self, rows: int, most_loss: float, most_size: float) -> bool:
        self._engine.version += 1
        return self._run(rows, 0, 0, most_loss, most_size)
