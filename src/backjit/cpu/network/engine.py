"""The CPU's `devices.NetworkEngine`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backjit import optimizers
from backjit.cpu.calls import Inputs, Job
from backjit.cpu.engine import CpuEngine, job_on, size_of
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import SLICE_ROWS, TASK_ROWS, TILE_ROWS, UNIT
from backjit.cpu.memory import address
from backjit.cpu.network.coefficients import Coefficients
from backjit.cpu.network.planning import NetworkPlanner
from backjit.cpu.online_step import OnlineStep
from backjit.cpu.packing import PackedParameters
from backjit.cpu.planning import Source
from backjit.cpu.program import Plan, Program
from backjit.cpu.sizes import padded, parts
from backjit.data.dataset import Dataset
from backjit.graph.descent import Descent
from backjit.graph.engines import LOSS, NETWORK_TOTALS, Output, Setup
from backjit.graph.network import Network
from backjit.graph.parameters import Weights
from backjit.graph.step import gradient_step, prediction_step, split_training_step, training_step

Measure = Callable[[NDArray[np.int64], int, int], NDArray[np.float64]]

FEW_COLUMNS = 16
"""Picking out one input's weights costs about as much as passing over this many inputs'."""


class CpuNetwork(CpuEngine):
    _planner_type = NetworkPlanner

    def __init__(self, network: Network, descent: Descent, setup: Setup) -> None:
        super().__init__(setup, network.widths, network.graph.buffer_sizes)
        self.network = network
        self.descent = descent
        self.steps = 0
        self.coefficients = Coefficients(setup.dtype)
        self.parameters = PackedParameters(network, setup.dtype, descent.rule.states)

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        for flat, weights in zip(self.parameters.optimizer_state, state, strict=False):
            self.parameters.pack(flat, weights)

    def weights(self) -> Weights:
        return self.parameters.unpack(self.parameters.optimizer_state[0])

    def state(self) -> list[Weights]:
        return [self.parameters.unpack(flat) for flat in self.parameters.optimizer_state]

    def copy_from(self, other: Self, columns: NDArray[np.int64] | None = None) -> None:
        if columns is not None and self._moves_only(columns):
            for part in self.parameters.around(columns):
                self.parameters.optimizer_state[0, part] = other.parameters.optimizer_state[0, part]
        else:
            self.parameters.state_bytes[:] = other.parameters.state_bytes
        self.steps = other.steps

    def largest(self, columns: NDArray[np.int64] | None = None, whole_state: bool = False) -> float:
        flat = self.parameters.optimizer_state[0] if whole_state else self.parameters.trained
        if columns is not None and self._moves_only(columns):
            return size_of(np.concatenate([flat[part] for part in self.parameters.around(columns)]))
        return size_of(self.parameters.optimizer_state if whole_state else flat)

    def _moves_only(self, columns: NDArray[np.int64]) -> bool:
        """Whether sparse rows with these few columns leave the other inputs' weights alone, as plain descent does."""
        is_plain = self.descent.rule.formula is optimizers.descent and not self.descent.penalises
        return is_plain and not self.network.frozen and FEW_COLUMNS * len(columns) < self.network.inputs

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        epochs, rows = orders.shape
        steps = epochs * parts(rows, batch_size)
        job = job_on(data, rows, min(batch_size, rows), totals, orders)._replace(
            steps_done=self.steps, coefficients=self.coefficients.address(self.descent, self.steps, steps)
        )
        try:
            yield from self._kept_program(data, batch_size, trains=True).runs(job, epochs)
        except BaseException:
            self.free_buffers()  # a batch that was cut short may have left a sparse gradient behind
            raise
        self.steps += steps

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        return float(self._means(self._kept_program(data, batch_size, trains=False), data, rows)[LOSS])

    def gradient_function(self, data: Dataset) -> Callable[[], tuple[NDArray[np.float64], Weights]]:
        planner = self._planner(data, len(data))
        program = self._program(planner.learning(gradient_step(self.network.graph, self.descent), data.labelled))
        gradient = planner.gradient
        return lambda: (self._means(program, data, data.kept), self.parameters.unpack(gradient))

    def input_gradients(self, data: Dataset) -> NDArray[Any]:
        count = len(data)
        source = self._source(data.inputs)
        size = min(1 << (count - 1).bit_length(), self._most_rows(TASK_ROWS, source))
        idle = self._idle["jacobian", source.dtype, size]
        try:
            program = idle.pop()
        except IndexError:
            program = self._program(self.differentiating(source, size))
        results = np.empty((count, self.network.inputs), self.setup.dtype)
        program.run(job_on(data, count, count, results, None)._replace(step_rows=1))
        idle.append(program)
        return results

    def differentiating(self, source: Source, rows: int, steps: int = 0) -> Plan:
        workspace = Workspace(self.network.for_jacobian, self.descent, self.parameters, source, rows, True, None, steps)
        return NetworkPlanner(workspace, rows).differentiating()

    def split_step(self, data: Dataset, most_rows: int) -> "CpuSplitStep":
        if (key := ("split", data, most_rows)) not in self._learning:
            planner = self._planner(data, most_rows)
            first, second = split_training_step(self.network.graph, self.descent)
            measuring = self._program(planner.learning(first, data.labelled))

            def measure(rows: NDArray[np.int64], among: int, key: int) -> NDArray[np.float64]:
                totals = np.zeros(NETWORK_TOTALS)
                measuring.run(
                    job_on(data, len(rows), len(rows), totals, rows)._replace(step_rows=among, steps_done=key)
                )
                return totals

            updating = self._program(planner.updating(second))
            self._learning[key] = CpuSplitStep(self.parameters.trained, planner.gradient, measure, updating)
        split_step: CpuSplitStep = self._learning[key]
        return split_step

    def online_step(self, data: Dataset, batch_size: int) -> Callable[[int, float, float], bool]:
        batch_size = min(batch_size, len(data) + 1)
        step = training_step(self.network.graph, self.descent)
        program = self._program(self._planner(data, batch_size).learning(step, data.labelled))
        return NetworkOnlineStep(self, program, data, batch_size, self.parameters).step

    def free_buffers(self) -> None:
        super().free_buffers()
        self.coefficients = Coefficients(self.setup.dtype)

    def _predicting(self, source: Source, slice_rows: int, output: Output, layers: int) -> Plan:
        workspace = Workspace(self.network, self.descent, self.parameters, source, slice_rows, False, None)
        return NetworkPlanner(workspace, slice_rows).predicting(output, layers)

    def _program(self, plan: Plan) -> Program:
        return Program(plan, self.setup.threads)

    def _kept_program(self, data: Dataset, batch_size: int, trains: bool) -> Program:
        """One that trains, or one that measures the loss in the same buffers."""
        source = self._source(data.inputs)
        largest_batch = min(batch_size, 1 << len(data).bit_length())
        key = source.dtype, source.sparse, data.labelled, largest_batch
        if (key, trains) not in self._learning:
            if key not in self._learning:
                self._learning[key] = self._planner(data, largest_batch)
            graph = self.network.graph
            step = training_step(graph, self.descent) if trains else prediction_step(graph, len(self.network.layers))
            self._learning[key, trains] = self._program(self._learning[key].learning(step, data.labelled))
        program: Program = self._learning[key, trains]
        return program

    def _planner(self, data: Dataset, batch_size: int) -> NetworkPlanner:
        source = self._source(data.inputs)
        slices = 1 if self.network.needs_whole_batch else parts(batch_size, self._most_rows(SLICE_ROWS, source))
        slice_rows = padded(parts(batch_size, slices), TILE_ROWS)
        precision = self.setup.precision
        workspace = Workspace(self.network, self.descent, self.parameters, source, slice_rows, True, precision)
        return self._planner_type(workspace, batch_size)

    def _means(self, program: Program, data: Dataset, order: NDArray[np.int64] | None) -> NDArray[np.float64]:
        totals = np.zeros(NETWORK_TOTALS)
        rows = len(data.inputs if order is None else order)
        program.run(job_on(data, rows, rows, totals, order))
        return totals / rows


class CpuSplitStep:
    layout = f"for {UNIT.name}"

    def __init__(self, weights: NDArray[Any], gradient: NDArray[Any], measure: Measure, updating: Program) -> None:
        self.gradient = gradient[: len(weights)]
        self._weights = weights
        self._measure = measure
        self._updating = updating

    def measure(self, rows: NDArray[np.int64], among: int, key: int) -> NDArray[np.float64]:
        return self._measure(rows, among, key)

    def step(self, coefficients: NDArray[Any]) -> float:
        totals = np.zeros(NETWORK_TOTALS)
        self._updating.run(Job(1, 1, Inputs(0), address(totals), coefficients=address(coefficients)))
        return float(totals[LOSS])

    def weights(self) -> NDArray[Any]:
        return self._weights

    def set_weights(self, weights: NDArray[Any]) -> None:
        """They were changed where they lie."""


class NetworkOnlineStep(OnlineStep):
    def __init__(
        self, engine: CpuNetwork, program: Program, data: Dataset, batch_size: int, parameters: PackedParameters
    ) -> None:
        super().__init__(program, data, batch_size, parameters.optimizer_state, parameters.trained, NETWORK_TOTALS)
        self._engine = engine
        self._last_step = engine.descent.last_step

    def step(self, rows: int, most_loss: float, most_size: float) -> bool:
        engine = self._engine
        steps_done = engine.steps
        steps = (rows - 1) // self._batch_size + 1
        if steps_done + steps > self._last_step:
            return False
        engine.steps += steps
        coefficients = engine.coefficients.address(engine.descent, steps_done, steps)
        return self._run(rows, steps_done, coefficients, most_loss, most_size)
