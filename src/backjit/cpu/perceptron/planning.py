"""Which ops a perceptron needs, in what order, on which buffers."""

import numpy as np

from backjit.cpu.calls import Call
from backjit.cpu.machine import lanes_of
from backjit.cpu.memory import ALIGNMENT, address, as_matrix, padded
from backjit.cpu.ops import linear, perceptron
from backjit.cpu.perceptron.state import State
from backjit.cpu.planning import ABSENT, Planner, Source
from backjit.cpu.program import Plan

SPARSE_ROW_MULTIPLIES = 4096
"""A guess at a sparse row's cost for each group. The clock corrects it."""


class PerceptronPlanner(Planner):
    def __init__(self, state: State, source: Source, slice_rows: int) -> None:
        self.state, self.perceptron = state, (described := state.perceptron)
        super().__init__(
            state.dtype, source, slice_rows, (0 if described.sparse else described.inputs, described.neurons), state
        )
        self.multiplies = (
            SPARSE_ROW_MULTIPLIES * state.groups if described.sparse else 2 * described.inputs * described.neurons
        )

    def answering(self, kind: str) -> Plan:
        described, scores = self.perceptron, self.buffer(self.perceptron.neurons)
        rows = ABSENT if described.sparse else self.buffer(described.inputs)
        arguments = linear.Score(rows, as_matrix(self.state.table), scores, described.inputs, described.neurons)
        if described.sparse:
            calls = [Call(linear.score_sparse_rows(self.real, self.source.dtype.type), arguments)]
        else:
            calls = [self.gather(rows), Call(linear.score_dense_rows(self.real), arguments)]
        return self.plan([[*calls, self.write(kind, scores, described.neurons, "identity")]], self.multiplies)

    def settling(self, averages: bool) -> Plan:
        described = self.perceptron
        op = linear.settle(self.real, described.sparse, averages, described.shrinks)
        call = Call(op, linear.Settle(self.state.neurons(), as_matrix(self.state.table)))
        return Plan([[call]], self.slice_rows, ALIGNMENT, 64 * described.neurons, self.buffers, self.slice_rows)

    def learning(self) -> Plan:
        """Rows are shared out to be gathered, and then neurons to learn from them."""
        described, state = self.perceptron, self.state
        teams, pitch = 1 if described.joint else state.groups, padded(self.slice_rows, ALIGNMENT)
        notes = perceptron.Notes(
            labels=address(self.array((self.slice_rows,), np.int32)),
            row_weights=self.buffer(self.slice_rows, rows=1),
            spans=address(self.array((self.slice_rows, 2), np.int64)),
            wrong=address(self.array((teams, pitch), np.uint8)),
            totals=address(self.array((teams, pitch // 8), np.float64)),
            pitch=pitch,
            teams=teams,
            seen=address(state.seen),
            stops=described.rule != "delta",
        )
        rows = ABSENT if described.sparse else self.buffer(0, pitch=padded(described.inputs, lanes_of(self.dtype)))
        index = self.source.dtype.type if described.sparse else None
        learn = perceptron.learn(
            self.real, index, described.rule == "delta", described.joint, described.averages, described.shrinks
        )
        phases = [
            [Call(perceptron.look_up(self.real), notes), *([] if described.sparse else [self.gather(rows)])],
            [Call(learn, perceptron.Learn(state.neurons(), notes, rows, self.row_bytes))],
            [Call(perceptron.tally(self.real), notes)],
        ]
        return self.plan(phases, self.multiplies, task_rows=self.slice_rows)
