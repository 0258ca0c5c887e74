"""A perceptron's scores. They come from a table of (inputs + 1, neurons) whose last row is the biases."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.kernels.dense import UNCHANGED
from backjit.cpu.kernels.neurons import Neurons, overdue, paid, score_sparse, sparse_row
from backjit.cpu.machine import TILE_ROWS, lanes_of
from backjit.cpu.packing import panel_width
from backjit.cpu.simd.tiles import add_product, dots, finish, load_tile
from backjit.cpu.simd.vectors import Matrix, at, matrix, pointer, with_pitch
from backjit.cpu.sizes import parts


class Settle(NamedTuple):
    neurons: Neurons
    table: Matrix


@op(Settle)
def settle(real: Real, sparse: bool, averages: bool, shrinks: bool, owes: bool) -> Kernel:
    """Bring the table up to date with learning, which stays as it is. The job's rows are the table's."""

    def kernel(arguments: Any, task: Task) -> None:
        neurons, table = arguments[0]
        seen = pointer(neurons.seen, np.int64)[0]
        per_row = 1 / max(1, seen)
        for group in range(parts(neurons.number, neurons.group_size)):
            top = group * neurons.group_rows
            first = group * neurons.group_size
            for row in range(task.first, task.stop):
                column = source_row(task, row)
                is_bias = column == neurons.inputs
                place = neurons.bias if is_bias else column
                times = 0
                decays = 0.0
                if sparse and shrinks and not is_bias:
                    times, decays = overdue(neurons, group, column, seen)
                for member in range(min(neurons.group_size, neurons.number - first)):
                    index = (top + place, member) if sparse else (top + member, place)
                    weight = 0.0 + neurons.weights[index]
                    change = 0.0
                    if sparse and shrinks:
                        weight, change = paid(neurons, weight, 0.0 + neurons.sums[index], times, decays, seen, owes)
                    table[column, first + member] = (
                        weight - (neurons.sums[index] + change) * per_row if averages else weight
                    )

    return kernel


class Score(NamedTuple):
    rows: Matrix  # (rows, inputs), if they are dense
    table: Matrix
    scores: Matrix  # (rows, neurons)
    inputs: int
    neurons: int


@op(Score)
def score_dense_rows(real: Real) -> Kernel:
    """Vectors reach past a row of the table into the next. Those lanes are never used."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        rows, table, scores, inputs, neurons = arguments[0]
        nothing = with_pitch(table, 0)
        column = 0
        if neurons == 1:  # the table is then one contiguous row, and the bias meets the padding's zero
            for row in range(task.first, task.stop):
                dots(at(rows, row, 0), table, 1, inputs, at(scores, row, 0), nothing)
                scores[row, 0] += table[inputs, 0]
            return
        while column < neurons:
            width = panel_width(neurons - column, lanes)
            for row in range(task.first, task.stop, TILE_ROWS):
                tile = load_tile(with_pitch(at(table, inputs, column), 0), width)
                tile = add_product(
                    tile, task.stop - row, at(rows, row, 0), at(table, 0, column), inputs, nothing, False
                )
                finish(tile, TILE_ROWS, UNCHANGED, (), (at(scores, row, column),))
            column += width

    return kernel


@op(Score)
def score_sparse_rows(real: Real, index: type[np.integer[Any]]) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        _, table, scores, inputs, neurons = arguments[0]
        starts = pointer(task.job.inputs.row_starts, np.int64)
        spans = matrix(task.scratch, 2, np.int64)
        for row in range(task.first, task.stop):
            spans[row, 0] = starts[source_row(task, row)]
            spans[row, 1] = starts[source_row(task, row) + 1]
        for row in range(task.first, task.stop):
            entries = sparse_row(task, spans, row, task.stop, index, real)
            score_sparse(entries, table, inputs, neurons, at(scores, row, 0), lanes)

    return kernel
