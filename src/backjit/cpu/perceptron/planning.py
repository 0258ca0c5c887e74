"""Which ops a perceptron needs, in what order, on which buffers."""

from typing import Any

import numpy as np

from backjit.cpu.calls import Call
from backjit.cpu.kernels import perceptron_rule, perceptron_scores
from backjit.cpu.machine import MOST_THREADS, lanes_of
from backjit.cpu.memory import ALIGNMENT, address, as_matrix
from backjit.cpu.perceptron.state import State
from backjit.cpu.planning import ABSENT, Planner, Source
from backjit.cpu.program import Plan
from backjit.cpu.sizes import padded
from backjit.graph.engines import Output
from backjit.graph.perceptron_rules import Perceptron

SPARSE_ROW_MULTIPLIES = 4096
"""A guess at a sparse row's cost for each group. The clock corrects it."""


def variant_of(perceptron: Perceptron, columns: Any) -> perceptron_rule.Variant:
    return perceptron_rule.Variant(
        columns=columns,
        lone=perceptron.neurons == 1,
        joint=perceptron.joint,
        delta=perceptron.rule == "delta",
        averages=perceptron.averages,
        shrinks=perceptron.shrinks,
        owes=perceptron.owes,
    )


class PerceptronPlanner(Planner):
    def __init__(self, state: State, source: Source, slice_rows: int) -> None:
        self.state = state
        self.perceptron = (described := state.perceptron)
        super().__init__(
            state.dtype, source, slice_rows, (0 if described.sparse else described.inputs, described.neurons), state
        )
        self.multiplies = (
            SPARSE_ROW_MULTIPLIES * state.groups if described.sparse else 2 * described.inputs * described.neurons
        )

    def predicting(self, output: Output) -> Plan:
        described = self.perceptron
        scores = self.buffer(self.perceptron.neurons)
        rows = ABSENT if described.sparse else self.buffer(described.inputs)
        arguments = perceptron_scores.Score(
            rows, as_matrix(self.state.table), scores, described.inputs, described.neurons
        )
        if described.sparse:
            calls = [Call(perceptron_scores.score_sparse_rows(self.real, self.source.dtype.type), arguments)]
        else:
            calls = [self.gather(rows), Call(perceptron_scores.score_dense_rows(self.real), arguments)]
        return self.plan([[*calls, self.write(output, scores, described.neurons, "identity")]], self.multiplies)

    def settling(self, averages: bool) -> Plan:
        described = self.perceptron
        op = perceptron_scores.settle(self.real, described.sparse, averages, described.shrinks, described.owes)
        call = Call(op, perceptron_scores.Settle(self.state.neurons(), as_matrix(self.state.table)))
        return Plan([[call]], self.slice_rows, ALIGNMENT, 64 * described.neurons, self.buffers, self.slice_rows)

    def learning(self) -> Plan:
        """Tasks share out the blocks of neurons. If there is one block, they share out the gathering of its rows."""
        described = self.perceptron
        state = self.state
        blocks = 1 if described.joint else state.groups
        pitch = padded(self.slice_rows, ALIGNMENT)
        notes = perceptron_rule.Notes(
            labels=address(self.array((self.slice_rows,), np.int32)),
            row_weights=self.buffer(self.slice_rows, rows=1),
            spans=address(self.array((self.slice_rows, 2), np.int64)),
            wrong=address(self.array((blocks, pitch), np.uint8)),
            totals=address(self.array((blocks, pitch // 8), np.float64)),
            pitch=pitch,
            blocks=blocks,
            seen=state.neurons().seen,
            stops=described.stops,
        )
        learn = perceptron_rule.learn(
            self.real, variant_of(described, self.source.dtype.type if described.sparse else None)
        )
        most = min(blocks, MOST_THREADS) if blocks > 1 or described.sparse else MOST_THREADS
        first = [Call(perceptron_rule.look_up(self.real), notes)]
        second = list[Call]()
        rows = ABSENT
        copy_rows = 0
        if not described.sparse:
            copy_rows, copies = (self.slice_rows, most) if blocks > 1 else (0, 1)
            rows = self.buffer(0, copies * self.slice_rows, pitch=padded(described.inputs, lanes_of(self.dtype)))
            (second if copy_rows else first).insert(0, self.gather(rows, copy_rows))
        second.append(Call(learn, perceptron_rule.Learn(state.neurons(), notes, rows, self.row_bytes, copy_rows)))
        plan = self.plan([first, second, [Call(perceptron_rule.tally(self.real), notes)]], self.multiplies)
        return plan._replace(task_rows=self.slice_rows, most_threads=most)
