"""Laying out the entries of a dense network, or of a recurrent one's stream."""

import numpy as np
from numpy.typing import NDArray

from backjit.compiled.entries import LearnerEntries, Refusals
from backjit.cpu.calls import Call, Callee, Inputs, Job, Slice, Task, words
from backjit.cpu.entries import networks
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.machine import TILE_ROWS
from backjit.cpu.memory import address, as_matrix
from backjit.cpu.network.engine import CpuNetwork
from backjit.cpu.network.planning import NetworkPlanner
from backjit.cpu.planning import Source
from backjit.cpu.program import STEPS_DONE, Plan
from backjit.cpu.simd.vectors import Matrix
from backjit.graph.descent import Descent
from backjit.graph.engines import NETWORK_TOTALS
from backjit.graph.network import Network
from backjit.graph.slices import WHOLE
from backjit.graph.step import training_step
from backjit.learning.divergence import ON_THE_WAY
from backjit.learning.fast_update import LARGEST_TARGET
from backjit.learning.network_learner import NetworkLearner

MOST_JACOBIAN_NUMBERS = 1 << 24
MOST_RATES = 1 << 20
"""A rate that never stops changing is worked out for this many steps."""


class NetworkEntries(LearnerEntries):
    def __init__(self, learner: NetworkLearner) -> None:
        super().__init__(learner)
        assert isinstance(learner.engine, CpuNetwork)
        self._engine = learner.engine
        self._network = learner.network
        self._source = Source(self.dtype, None)  # an entry has scaled the row
        self._steps_done = np.array([self._engine.steps])
        self.refusals = self._find_refusals()

    def forward(self) -> Callee:
        workspace = self._workspace(self._source, wants_slopes=False)
        script = self._script(NetworkPlanner(workspace, 1).lone_row(), Job(1, 1, Inputs(0), 0))
        scores = workspace.tensors[self._network.tensors[-1].buffer].values
        arguments = networks.Forward(
            self.reader(workspace.tensors[0].values), self._running(script), scores, self.outputs
        )
        return self.callee(Call(networks.forward(self.real), arguments))

    def jacobian(self) -> Callee:
        rows = self.outputs
        reader = self.reader()
        results = self.array((rows, self.inputs), self.dtype)
        labels = self.constants(np.arange(rows) if rows > 1 else [1], np.int32)
        job = Job(rows, rows, self._inputs(reader.row), address(results), targets=address(labels), step_rows=1)
        script = self._script(self._engine.differentiating(self._source, rows), job)
        arguments = networks.Forward(reader, self._running(script), as_matrix(results), rows)
        return self.callee(Call(networks.jacobian(self.real), arguments))

    def update(self) -> Callee:
        engine = self._engine
        reader = self.reader()
        label = self.array((1,), np.int32)
        targets = self.array((1, self.outputs), self.dtype)
        row_weight = self.array((1, 1), self.dtype)
        totals = self.array((NETWORK_TOTALS,), np.float64)
        job = Job(1, 1, self._inputs(reader.row), address(totals), steps_done=engine.steps)
        job = job._replace(targets=address(label if self.takes_label else targets), row_weights=address(row_weight))
        planner = NetworkPlanner(self._workspace(self._source, wants_slopes=True), 1)
        script = self._script(
            planner.learning(training_step(self._network.graph, engine.descent), self.takes_label), job
        )
        self._steps_done = script[STEPS_DONE:][:1]  # the entry counts its steps in the script's job
        link = self.learner.spec.link
        lowest = -LARGEST_TARGET if link == "identity" else 0
        highest = LARGEST_TARGET if link in ("identity", "exp") else 1
        limits = [lowest, highest, 1 / self.learner.metadata.weighting.mean, max(1.0, engine.largest()), ON_THE_WAY]
        arguments = networks.Update(
            reader=reader,
            settling=self.settling(),
            script=self._running(script),
            classes=self.classes(),
            label=address(label),
            targets=as_matrix(targets),
            outputs=self.outputs,
            row_weight=as_matrix(row_weight),
            limits=address(self.constants(limits, np.float64)),
            rates=self._rates(engine.descent, engine.steps),
            totals=address(totals),
            weights=as_matrix(engine.parameters.optimizer_state),
            weight_count=engine.parameters.trained_size,
        )
        return self.callee(Call(networks.update(self.real), arguments))

    def state(self) -> NetworkLearner:
        learner = super().state()
        assert isinstance(learner, NetworkLearner)
        learner.metadata.converged &= learner.engine.steps == self._steps_done[0]
        learner.engine.steps = int(self._steps_done[0])
        return learner

    def _find_refusals(self) -> Refusals:
        _require_dense(self._network)
        refusals = Refusals()
        if self.outputs * sum(self._network.graph.buffer_sizes) > MOST_JACOBIAN_NUMBERS:
            refusals = refusals._replace(jacobian=f"a net of {self.outputs:,} outputs is too large: use model.jacobian")
        if self.learner.traits.line_search:
            refusals = refusals._replace(update="LBFGS needs all the rows at once: train with Adam or SGD")
        elif not self._engine.descent.is_known_ahead:
            refusals = refusals._replace(update="its rate is a Python function: use a number, or one of bj.schedules")
        return refusals

    def _workspace(self, source: Source, wants_slopes: bool) -> Workspace:
        engine = self._engine
        return Workspace(self._network, engine.descent, engine.parameters, source, TILE_ROWS, wants_slopes, None, 1)

    def _inputs(self, row: Matrix) -> Inputs:
        return Inputs(row.address, row_stride=0, column_stride=self.dtype.itemsize)

    def _script(self, plan: Plan, job: Job) -> NDArray[np.int64]:
        """The words of a `networks.Script`. The job is one slice."""
        self.kept.append(plan)
        rows = job.rows
        only = Slice(0, 0, 0, rows, rows, 0, 1, 1, 1, 1, targets=rows, piece_start=0, piece_steps=WHOLE, continues=0)
        scratch = self.array((plan.scratch_bytes,), np.uint8)
        task = Task(job, only, 0, 1, 0, rows, address(scratch), alarm=address(self.array((1,), np.int64)))
        calls = self.constants(
            [(*self.callee(call), call.takes_task) for phase in plan.phases for call in phase], np.int64
        )
        return self.constants(words(networks.Script(task, address(calls), len(calls))), np.int64)

    def _running(self, script: NDArray[np.int64]) -> Callee:
        return Callee(networks.run_script(self.real).address, address(script))

    def _rates(self, descent: Descent, steps_done: int) -> networks.Rates:
        """Up to the step from which they stay the same, as Adam's do once its corrections have faded."""
        steps = int(max(0, min(MOST_RATES, descent.last_step - steps_done)))
        settles = False
        if descent.last_step == np.inf:
            probes = [int(1.5**power) for power in range(1, 70)]
            rows = np.concatenate([descent.table(steps_done + probe, 1, self.dtype) for probe in probes])
            last_to_differ = int(np.flatnonzero((rows != rows[-1]).any(axis=1)).max(initial=0))
            settled_from = probes[last_to_differ + 1]
            settles = settled_from < MOST_RATES
            steps = settled_from + 1 if settles else steps
        table = self.constants(descent.table(steps_done, max(1, steps), self.dtype), self.dtype)
        return networks.Rates(address(table), table.strides[0], steps_done, steps, settles)


class StreamEntries(NetworkEntries):
    def forward(self) -> Callee:
        form = self._network.sequence_form
        assert form is not None
        reader = self.reader()
        source = Source(np.dtype(np.int32), None) if form.tokens else self._source
        plan = NetworkPlanner(self._workspace(source, wants_slopes=False), 1).predicting(
            "values", len(self._network.layers)
        )
        results = self.array((1, self.outputs), self.dtype)
        starts = address(self.constants([0, 1], np.int64))
        inputs = Inputs(reader.row.address, source.dtype.itemsize, source.dtype.itemsize, row_starts=starts)
        job = Job(1, 1, inputs, address(results), lengths=address(self.constants([1], np.int64)), target_starts=starts)
        script = self._running(self._script(plan, job))
        arguments = networks.Forward(reader, script, as_matrix(results), self.outputs, form.tokens)
        return self.callee(Call(networks.step(self.real, bool(form.tokens)), arguments))

    def _find_refusals(self) -> Refusals:
        if blocker := self._network.graph.state_blocker:
            raise TypeError(f"a kernel sees one step at a time, but {blocker} needs whole sequences")
        reason = "a recurrent net's kernel only steps forward: call the model's own method from Python"
        return Refusals(jacobian=reason, update=reason, reset="")


def _require_dense(network: Network) -> None:
    graph = network.graph
    for node in graph.nodes:
        traits = node.layer.traits
        is_on_rows = all(len(tensor.shape) == 1 and not tensor.has_steps for tensor in (*node.inputs, *node.outputs))
        if traits.storage == "buffer" and not is_on_rows:
            layer = network.layers[int(np.searchsorted(graph.layer_ends, node.number, "right"))]
            raise TypeError(f"a kernel takes dense layers, their norms and residual blocks, but not {layer!r}")
