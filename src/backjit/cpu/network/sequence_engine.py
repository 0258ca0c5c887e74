"""The CPU's `devices.SequenceEngine`. Its jobs come with a table of slices, since those depend on the lengths."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.calls import Job
from backjit.cpu.engine import as_inputs, job_on
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import TILE_ROWS
from backjit.cpu.memory import address
from backjit.cpu.network.engine import CpuNetwork, CpuSplitStep
from backjit.cpu.network.planning import NetworkPlanner
from backjit.cpu.program import Program
from backjit.cpu.sizes import parts
from backjit.data.dataset import Dataset
from backjit.data.sequences import Sequences, starts_of
from backjit.data.sparse import Rows
from backjit.errors import NotFiniteError
from backjit.graph.engines import LOSS, NETWORK_TOTALS, Output, WaitingPrediction
from backjit.graph.network import SequenceNetwork
from backjit.graph.parameters import Weights
from backjit.graph.slices import CONTINUES, PREDICTED_STEPS, Cut, cut_for_stream, cut_rows, cut_sequences
from backjit.graph.step import Mode, Step, gradient_step, prediction_step, split_training_step, training_step


class Runnable(NamedTuple):
    """A program, with the sequences and steps that its buffers hold."""

    planner: NetworkPlanner
    program: Program
    rows: int
    steps: int

    def holds(self, cut: Cut) -> bool:
        return cut.rows <= self.rows and cut.steps <= self.steps


class CpuSequenceNetwork(CpuNetwork):
    network: SequenceNetwork

    def predict(self, X: Rows, output: Output, layers: int, rows: NDArray[np.int64] | None = None) -> NDArray[Any]:
        X = cast(Sequences, X)
        X = X if rows is None else X.take(rows)
        cut = cut_sequences(
            self.network, Mode.PREDICT, X.lengths[None], self.network.output_lengths(X.lengths, layers), len(X)
        )
        idle = self._idle[key := (output, layers, X.dtype, (cut.rows - 1).bit_length(), (cut.steps - 1).bit_length())]
        try:
            program = idle.pop()
        except IndexError:
            program = self.predicting(X, output, layers, rows=1 << key[-2], steps=1 << key[-1])
        results = self.run_prediction(program, X, output, layers, cut)
        if cut.steps <= 2 * PREDICTED_STEPS:
            idle.append(program)
        return results

    def waiting_prediction(self, X: Rows, output: Output, layers: int) -> WaitingPrediction | None:
        X = cast(Sequences, X)
        cut = cut_sequences(self.network, Mode.PREDICT, X.lengths[None], None, len(X))
        if X.outputs is not None or len(cut.table) > 1:
            return None
        program = self.predicting(X, output, layers, cut.rows, cut.steps)
        if len(X) > 1 and not program.is_short(len(X)):
            return None
        job, results, _ = self.prediction_job(X, output, layers, cut)
        return WaitingPrediction(program.pin(job), results, (X, cut))

    def learn(
        self, data: Dataset, orders: NDArray[np.int64], batch_size: int, totals: NDArray[np.float64]
    ) -> Iterator[float]:
        epochs, rows = orders.shape
        steps = epochs * parts(rows, batch_size)
        cut = cut_rows(self.network, Mode.TRAIN, data, orders, batch_size)
        program = self._kept("train", data, cut, training_step(self.network.graph, self.descent)).program
        job = _job_on(data, orders, cut, totals)._replace(
            steps_done=self.steps, coefficients=self.coefficients.address(self.descent, self.steps, steps)
        )
        try:
            yield from program.runs(job, epochs, len(cut.table))
        except BaseException:
            self.free_buffers()  # a batch that was cut short may have left an embedding's gradient behind
            raise
        self.steps += steps

    def loss(self, data: Dataset, batch_size: int, rows: NDArray[np.int64] | None) -> float:
        order = np.arange(len(data.inputs)) if rows is None else rows
        cut = cut_rows(self.network, Mode.PREDICT, data, order[None], len(order))
        step = prediction_step(self.network.graph, len(self.network.layers))
        totals = _totals(self._kept("measure", data, cut, step).program, data, order, cut)
        return float(totals[LOSS]) / max(1, data.count_targets(rows))

    def gradient_function(self, data: Dataset) -> Callable[[], tuple[NDArray[np.float64], Weights]]:
        order = data.rows_at(np.arange(len(data)))
        cut = cut_rows(self.network, Mode.GRADIENTS, data, order[None], len(order))
        planner, program, _, _ = self._runnable(data, cut, gradient_step(self.network.graph, self.descent))
        count = max(1, data.target_count)
        return lambda: (_totals(program, data, order, cut) / count, self.parameters.unpack(planner.gradient))

    def input_gradients(self, data: Dataset) -> NDArray[Any]:
        X = cast(Sequences, data.inputs)
        order = np.arange(len(X))
        cut = cut_rows(self.network.for_jacobian, Mode.GRADIENTS, data, order[None], len(X))
        program = self._program(self.differentiating(self._source(X), cut.rows, cut.steps))
        results = np.empty(X.steps.shape, self.setup.dtype)
        program.run(_job_on(data, order, cut, results)._replace(step_rows=1), slices=len(cut.table))
        return results

    def split_step(self, data: Dataset, most_rows: int) -> CpuSplitStep:
        if (key := ("split", data, most_rows)) not in self._learning:
            self._learning[key] = self._new_split_step(data)
        return cast(CpuSplitStep, self._learning[key])

    def online_step(self, data: Dataset, batch_size: int) -> None:  # type: ignore[override]
        """Sequences have no fast path."""

    def carrier(self, rows: int) -> "CpuCarrier":
        return CpuCarrier(self, rows)

    def predicting(
        self, X: Sequences, output: Output, layers: int, rows: int, steps: int, states: dict[Any, Any] | None = None
    ) -> Program:
        workspace = Workspace(self.network, self.descent, self.parameters, self._source(X), rows, False, None, steps)
        workspace.states = {} if states is None else states
        return self._program(NetworkPlanner(workspace, rows).predicting(output, layers))

    def prediction_job(self, X: Sequences, output: Output, layers: int, cut: Cut) -> tuple[Job, NDArray[Any], Any]:
        """With its results, and what else it needs kept alive."""
        lengths = self.network.output_lengths(X.lengths, layers)
        starts = None if lengths is None else starts_of(lengths)
        results = self._results(len(X) if starts is None else starts[-1], output, layers)
        job = Job(len(X), len(X), as_inputs(X), address(results))
        return (
            job._replace(slices=address(cut.table), lengths=address(X.lengths), target_starts=address(starts)),
            results,
            starts,
        )

    def run_prediction(self, program: Program, X: Sequences, output: Output, layers: int, cut: Cut) -> NDArray[Any]:
        job, results, _starts = self.prediction_job(X, output, layers, cut)
        program.run(job, slices=len(cut.table))
        return results

    def _runnable(self, data: Dataset, cut: Cut, step: Step) -> Runnable:
        lengths = cast(Sequences, data.inputs).lengths
        steps = cut.steps if lengths.min() == lengths.max() else cut.steps + cut.steps // 4  # for the next shuffle
        source = self._source(data.inputs)
        wants_slopes = step.mode != Mode.PREDICT
        workspace = Workspace(self.network, self.descent, self.parameters, source, cut.rows, wants_slopes, None, steps)
        planner = NetworkPlanner(workspace, cut.rows)
        return Runnable(planner, self._program(planner.learning(step, data.labelled)), cut.rows, steps)

    def _kept(self, purpose: str, data: Dataset, cut: Cut, step: Step) -> Runnable:
        key = purpose, self._source(data.inputs).dtype, data.labelled
        kept: Runnable | None = self._learning.get(key)
        if kept is None or not kept.holds(cut):
            self._learning[key] = kept = self._runnable(data, cut, step)
        return kept

    def _new_split_step(self, data: Dataset) -> CpuSplitStep:
        first, second = split_training_step(self.network.graph, self.descent)
        workspace = Workspace(self.network, self.descent, self.parameters, self._source(data.inputs), 1, False, None, 1)
        planner = NetworkPlanner(workspace, 1)

        def measure(rows: NDArray[np.int64], among: int, key: int) -> NDArray[np.float64]:
            cut = cut_rows(self.network, Mode.TRAIN, data, rows[None], len(rows))
            own, program, _, _ = self._kept("split", data, cut, first)
            totals = _totals(program, data, rows, cut, step_rows=among, steps_done=key)
            planner.gradient[:] = own.gradient  # whose buffers are made again when a batch has more steps
            return totals

        return CpuSplitStep(self.parameters.trained, planner.gradient, measure, self._program(planner.updating(second)))


def _job_on(data: Dataset, orders: NDArray[np.int64], cut: Cut, totals: NDArray[np.float64]) -> Job:
    rows = orders.shape[-1]
    return job_on(data, rows, rows, totals, orders)._replace(
        slices=address(cut.table),
        lengths=address(cast(Sequences, data.inputs).lengths),
        target_starts=address(data.target_starts),
    )


def _totals(program: Program, data: Dataset, order: NDArray[np.int64], cut: Cut, **fields: int) -> NDArray[np.float64]:
    totals = np.zeros(NETWORK_TOTALS)
    program.run(_job_on(data, order, cut, totals)._replace(**fields), slices=len(cut.table))  # type: ignore[arg-type]
    return totals


class CpuCarrier:
    """A `devices.Carrier`. All its programs share the arrays that hold the state."""

    def __init__(self, engine: CpuSequenceNetwork, rows: int) -> None:
        self._engine = engine
        self._rows = rows
        self._layers = len(engine.network.layers)
        self._states: dict[Any, NDArray[Any]] = {}
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._refilled: Sequences | None = None
        self._waiting: dict[Output, tuple[Any, ...]] = {}

    def predict(self, X: Sequences, output: Output, continues: bool, is_refilled: bool) -> NDArray[Any]:
        if not is_refilled or self._rows > TILE_ROWS:
            cut = cut_for_stream(X.lengths, continues)
            return self._engine.run_prediction(self._program(X, output, cut), X, output, self._layers, cut)
        if X is not self._refilled:
            self._refilled = X
            self._waiting = {}
        if (waiting := self._waiting.get(output)) is None:
            cut = cut_for_stream(X.lengths, continues)
            job, results, starts = self._engine.prediction_job(X, output, self._layers, cut)
            run = self._program(X, output, cut).pin(job)
            waiting = self._waiting[output] = run, results, cut.table[0].data, starts
        run, results, only_slice, _ = waiting
        only_slice[CONTINUES] = continues
        if not run():
            raise NotFiniteError
        copy: NDArray[Any] = results.copy()
        return copy

    def _program(self, X: Sequences, output: Output, cut: Cut) -> Program:
        steps = 1 << (cut.steps - 1).bit_length()
        if (key := (output, X.dtype, steps)) not in self._programs:
            self._programs[key] = self._engine.predicting(X, output, self._layers, self._rows, steps, self._states)
        return self._programs[key]
