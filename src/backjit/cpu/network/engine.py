"""The CPU's `devices.NetworkEngine`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Job
from backjit.cpu.engine import CpuEngine, job_on, size_of
from backjit.cpu.feeding import Feeder
from backjit.cpu.machine import SLICE_ROWS, TILE_ROWS, UNIT
from backjit.cpu.memory import address, padded, parts
from backjit.cpu.network.coefficients import Coefficients
from backjit.cpu.network.parameters import Parameters
from backjit.cpu.network.planning import NetworkPlanner
from backjit.cpu.planning import Source
from backjit.cpu.program import Plan, Program
from backjit.data.dataset import Dataset
from backjit.data.sparse import Rows
from backjit.descent import Descent
from backjit.devices import Setup
from backjit.layers import BatchNorm
from backjit.network import Mode, Network, Weights


class CpuNetwork(CpuEngine):
    def __init__(self, network: Network, descent: Descent, setup: Setup) -> None:
        super().__init__(setup, network.widths)
        self.network = network
        self.descent = descent
        self.steps = 0
        self._parameters = Parameters(network, setup.dtype, descent.rule.states)
        self.coefficients = Coefficients(descent, setup.dtype)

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
        return size_of(self._parameters.planes if whole_state else self._parameters.weights)()

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        epochs, rows = orders.shape
        steps = epochs * parts(rows, batch_size)
        job = job_on(data, rows, min(batch_size, rows), totals, orders)._replace(
            steps_done=self.steps, coefficients=self.coefficients.address(self.steps, steps)
        )
        key, planner = self._planner_for(data, batch_size)
        if (*key, "stepping") not in self._learning:
            self._learning[*key, "stepping"] = self._program(planner.learning(data.labelled, Mode.LEARNING, key[-1]))
        try:
            yield from self._learning[*key, "stepping"].runs(job, epochs)
        except BaseException:
            self.rest()  # a batch that was cut short may have left a sparse gradient behind
            raise
        self.steps += steps

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        key, planner = self._planner_for(data, batch_size)
        if (*key, "measuring") not in self._learning:
            self._learning[*key, "measuring"] = self._program(planner.measuring(data.labelled))
        return self._mean_loss(self._learning[*key, "measuring"], data, rows)

    def prober(self, data: Dataset) -> Callable[[], tuple[float, Weights]]:
        planner = self._planner(data, len(data))
        program = self._program(planner.learning(data.labelled, Mode.PROBING, len(data)))
        gradient = planner.gradient
        assert gradient is not None
        return lambda: (self._mean_loss(program, data, data.kept), self._parameters.unpack(gradient))

    def stepper(self, data: Dataset, most_rows: int) -> "NetworkStepper":
        if (key := ("stepper", data, most_rows)) not in self._learning:
            planner = self._planner(data, most_rows)
            halves = planner.learning(data.labelled, Mode.LEARNING, most_rows, halves=True), planner.stepping()
            self._learning[key] = NetworkStepper(planner, data, *map(self._program, halves))
        stepper: NetworkStepper = self._learning[key]
        return stepper

    def feeder(self, data: Dataset, batch_size: int) -> Feeder:
        batch_size = min(batch_size, len(data) + 1)
        program = self._program(self._planner(data, batch_size).learning(data.labelled, Mode.LEARNING, batch_size))
        return NetworkFeeder(self, program, data, batch_size, self._parameters)

    def rest(self) -> None:
        super().rest()
        self.coefficients = Coefficients(self.descent, self.setup.dtype)

    def _answering(self, source: Source, slice_rows: int, kind: str, depth: int) -> Plan:
        return NetworkPlanner(
            self.network, self.descent, self._parameters, source, slice_rows, wants_slopes=False
        ).answering(kind, depth)

    def _program(self, plan: Plan) -> Program:
        return Program(plan, self.setup.threads)

    def _planner_for(self, data: Dataset, batch_size: int) -> tuple[tuple[Any, ...], NetworkPlanner]:
        """A planner that is kept, under a key that ends in the largest batch that it serves."""
        source = self._source(data.inputs)
        key = source.dtype, source.sparse, data.labelled, min(batch_size, 1 << len(data).bit_length())
        if key not in self._learning:
            self._learning[key] = self._planner(data, key[-1])
        return key, self._learning[key]

    def _planner(self, data: Dataset, batch_size: int) -> NetworkPlanner:
        source = self._source(data.inputs)
        slices = 1 if self.network.has(BatchNorm) else parts(batch_size, self._most_rows(SLICE_ROWS, source))
        slice_rows = padded(parts(batch_size, slices), TILE_ROWS)
        return NetworkPlanner(
            self.network, self.descent, self._parameters, source, slice_rows, True, self.setup.precision
        )

    def _mean_loss(self, program: Program, data: Dataset, order: NDArray[np.int64] | None) -> float:
        total = np.zeros(1)
        rows = len(data.inputs if order is None else order)
        program.run(job_on(data, rows, rows, total, order))
        return float(total[0]) / rows


class NetworkStepper:
    def __init__(self, planner: NetworkPlanner, data: Dataset, measuring: Program, stepping: Program) -> None:
        assert planner.gradient is not None
        self._weights = planner.parameters.weights
        self._data = data
        self._total = np.zeros(1)
        self.gradient = planner.gradient[: len(self._weights)]
        self.layout = f"for {UNIT.name}"
        self._measuring = measuring
        self._stepping = stepping
        self._one_row = job_on(data, 1, 1, self._total, None)

    def measure(self, rows: NDArray[np.int64], among: int, key: int) -> float:
        job = job_on(self._data, len(rows), len(rows), self._total, rows)
        return self._run(self._measuring, job._replace(team_rows=among, steps_done=key))

    def step(self, coefficients: NDArray[Any]) -> float:
        return self._run(self._stepping, self._one_row._replace(coefficients=address(coefficients)))

    def weights(self) -> NDArray[Any]:
        return self._weights

    def set_weights(self, weights: NDArray[Any]) -> None:
        """They were changed where they lie."""

    def _run(self, program: Program, job: Job) -> float:
        self._total[0] = 0
        program.run(job)
        return float(self._total[0])


class NetworkFeeder(Feeder):
    def __init__(
        self, engine: CpuNetwork, program: Program, data: Dataset, batch_size: int, parameters: Parameters
    ) -> None:
        super().__init__(program, data, batch_size, parameters.planes, parameters.weights, totals=1)
        self._engine = engine
        self._last_step = engine.descent.last_step

    def __call__(self, rows: int, most_loss: float, most_size: float) -> bool:
        engine = self._engine
        steps = (rows - 1) // self._batch_size + 1
        if engine.steps + steps > self._last_step:
            return False
        if sound := self._try(
            rows, engine.steps, engine.coefficients.address(engine.steps, steps), most_loss, most_size
        ):
            engine.steps += steps
        return sound
