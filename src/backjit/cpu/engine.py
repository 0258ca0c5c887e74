"""A network on the CPU: the few verbs that everything above a device uses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Job
from backjit.cpu.machine import SLICE_BYTES, SLICE_ROWS, TASK_ROWS, TILE_ROWS
from backjit.cpu.memory import address, padded, parts, require
from backjit.cpu.parameters import Parameters
from backjit.cpu.planning import Planner
from backjit.cpu.program import Program
from backjit.data.dataset import Dataset
from backjit.network import Network, Weights
from backjit.optimizers import Optimizer


def _job(X: NDArray[Any], results: NDArray[Any], rows: int, batch_size: int, *rest: NDArray[Any] | None) -> Job:
    return Job(rows, batch_size, address(X), X.strides[0], X.strides[1], address(results), *map(address, rest))


class Engine:
    """Arrays reach it checked: of the network's widths and dtype, with labels and row numbers in range."""

    def __init__(self, network: Network, optimizer: Optimizer, dtype: np.dtype[Any], threads: int | None) -> None:
        self.network, self.optimizer, self.dtype, self.threads = network, optimizer, dtype, threads
        self._parameters = Parameters(network, dtype, optimizer.rule.states)
        self._idle: defaultdict[tuple[Any, ...], list[Program]] = defaultdict(list)

    def load(self, *state: Iterable[tuple[NDArray[Any], ...]]) -> None:
        """Take the weights, and the rest of the optimiser's state if it is given."""
        for plane, weights in zip(self._parameters.planes, state, strict=False):
            self._parameters.pack(plane, weights)

    def weights(self) -> Weights:
        return self._parameters.unpack(self._parameters.planes[0])

    def state(self) -> list[Weights]:
        """What `load` takes."""
        return [self._parameters.unpack(plane) for plane in self._parameters.planes]

    def answer(self, X: NDArray[Any], kind: str, depth: int) -> NDArray[Any]:
        """What the first `depth` layers make of these rows: "values", "probabilities" or the "best" class."""
        rows, width = len(X), self.network.widths[depth]
        if kind == "best":
            results = np.empty(rows, np.int32)
        else:
            results = np.empty((rows, max(width, 2) if kind == "probabilities" else width), self.dtype)
        # Each caller takes a program of its own, so that threads never share buffers.
        size = min(1 << (rows - 1).bit_length(), self._most_rows(TASK_ROWS))
        idle = self._idle[kind, depth, X.dtype, size]
        try:
            program = idle.pop()
        except IndexError:
            program = Program(self.planner(X.dtype, size).answering(kind, depth), self.threads)
        program.run(_job(X, results, rows, rows))
        idle.append(program)
        return results

    def learner(self, data: Dataset, batch_size: int) -> "Learner":
        return Learner(self, data, batch_size)

    def gradients(self, data: Dataset) -> tuple[float, Weights]:
        """The mean loss of these rows, and its gradient."""
        learner = Learner(self, data, len(data), keeps_gradient=True)
        assert learner.gradient is not None
        return learner.sum_gradient(), self._parameters.unpack(learner.gradient)

    def planner(self, source: np.dtype[Any], slice_rows: int) -> Planner:
        require(slice_rows * self._row_bytes, f"the buffers for layers of widths {self.network.widths}")
        return Planner(self.network, self._parameters, source, slice_rows)

    @property
    def _row_bytes(self) -> int:
        return 2 * sum(self.network.widths) * self.dtype.itemsize

    def _most_rows(self, at_least: int) -> int:
        """The longest slice."""
        wanted = max(at_least, TASK_ROWS * min(self.threads or 1 << 30, numba.config.NUMBA_NUM_THREADS))
        return max(TILE_ROWS, min(wanted, SLICE_BYTES // self._row_bytes))


class Learner:
    """An engine's buffers and plans for one dataset."""

    def __init__(self, engine: Engine, data: Dataset, batch_size: int, keeps_gradient: bool = False) -> None:
        self._engine, self._data, self._batch_size = engine, data, batch_size
        slices = parts(batch_size, engine._most_rows(SLICE_ROWS))
        planner = engine.planner(data.inputs.dtype, padded(parts(batch_size, slices), TILE_ROWS))
        self.gradient = engine._parameters.new_plane() if keeps_gradient or slices > 1 else None
        plans = planner.learning(engine.optimizer.rule, data.labelled, self.gradient)
        self._stepping, self._measuring = (Program(plan, engine.threads) for plan in plans)

    def learn(self, orders: NDArray[np.int64], first_step: int, losses: NDArray[np.float64]) -> Iterator[float]:
        """Go through each row of `orders` in batches, adding to its entry in `losses`. Gives the share done."""
        optimizer, rows = self._engine.optimizer, orders.shape[1]
        steps = np.arange(len(losses) * parts(rows, self._batch_size), dtype=np.float64) + (first_step + 1)
        coefficients = np.empty((len(steps), optimizer.rule.coefficients), self._engine.dtype)
        for column, values in enumerate(optimizer.coefficients(steps)):
            coefficients[:, column] = values
        yield from self._stepping.runs(self._job(losses, rows, self._batch_size, orders, coefficients), len(losses))

    def loss(self, rows: NDArray[np.int64] | None = None) -> float:
        """The mean loss of these rows, or of all."""
        return self._mean_loss(self._measuring, self._data.kept if rows is None else rows)

    def sum_gradient(self) -> float:
        return self._mean_loss(self._stepping, self._data.kept)

    def _mean_loss(self, program: Program, order: NDArray[np.int64] | None) -> float:
        total, rows = np.zeros(1), len(self._data if order is None else order)
        program.run(self._job(total, rows, rows, order, None))
        return float(total[0]) / rows

    def _job(self, losses: NDArray[np.float64], rows: int, batch_size: int, order: Any, coefficients: Any) -> Job:
        data = self._data
        return _job(data.inputs, losses, rows, batch_size, order, data.targets, data.row_weights, coefficients)
