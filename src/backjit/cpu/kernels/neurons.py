"""How a perceptron's weights lie in memory, and the three things done to them: score a row, add a row, shrink.

Neurons are stored in groups. For dense rows each neuron's weights are contiguous, and a group is scored in one pass
over the row. For sparse rows each input's weights are contiguous, and a group is as many as fill a cache line. Either
way the bias is the weight of one more input, past the others.

An averaging perceptron keeps a second table, the sum of each change times the rows seen before it. The mean of the
weights over all the rows seen is then weights − sums / seen, so the average costs nothing until it is wanted.
"""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Task
from backjit.cpu.jit import helper
from backjit.cpu.machine import SPARSE_ROWS_AHEAD
from backjit.cpu.simd.system import keep_rolled
from backjit.cpu.simd.tiles import dots
from backjit.cpu.simd.vectors import (
    Formula,
    Matrix,
    add_times,
    apply,
    apply_pair,
    at,
    load,
    matrix,
    pointer,
    prefetch_at,
    splat,
    store,
)
from backjit.graph import perceptron_rules
from backjit.graph.perceptron_rules import AMOUNT, SHARE

decay_sum = helper(perceptron_rules.decay_sum)
_ = helper(perceptron_rules.shrink_often), helper(perceptron_rules.rows_survived)
pay_debts = helper(perceptron_rules.pay_debts)
pay_penalties = helper(perceptron_rules.pay_penalties)
SHRINK_ONCE = Formula(perceptron_rules.shrink_once)
SETTLE_ONCE = Formula(perceptron_rules.settle_once)


class Neurons(NamedTuple):
    weights: Matrix  # (groups × group_rows, pitch)
    sums: Matrix  # the same; for an average, or what cumulative L1 has paid
    shrunk_to: int  # int64 (groups, inputs): for a sparse input, the rows seen when its penalties were last paid
    seen: int  # the address of an int64: the rows seen before this slice
    settings: int  # float64: `Perceptron.settings`
    number: int
    inputs: int
    bias: int  # the input whose weight is the bias
    group_size: int
    group_rows: int


class Row(NamedTuple):
    """A sparse row's non-zeros."""

    columns: Any
    values: Any
    start: int
    stop: int
    to_next: int  # from its first entry to that of the next row
    last_of_next: int
    to_later: int  # and to that of a row some way ahead


@helper
def sparse_row(task: Task, spans: Any, number: int, stop: int, index: Any, real: Any) -> Row:
    """`spans` holds where each row's entries start and stop, up to row `stop`."""
    start = spans[number, 0]
    following = min(number + 1, stop - 1)
    later = min(number + SPARSE_ROWS_AHEAD, stop - 1)
    columns = matrix(task.job.inputs.columns, 0, index)
    values = matrix(task.job.inputs.values, 0, real)
    last_of_next = max(0, spans[following, 1] - 1)
    return Row(
        columns, values, start, spans[number, 1], spans[following, 0] - start, last_of_next, spans[later, 0] - start
    )


@helper
def prefetch_ahead(row: Row, entry: int, weights: Any) -> None:
    """Keep up with an entry: fetch the weights of the next row's, and a later row's own entry."""
    prefetch_at(weights, row.columns[0, min(entry + row.to_next, row.last_of_next)], 0)
    prefetch_at(row.columns, 0, entry + row.to_later)
    prefetch_at(row.values, 0, entry + row.to_later)


@helper
def score_sparse(row: Row, weights: Any, bias: int, count: int, scores: Any, lanes: int) -> None:
    """scores[0, :count] = row @ weights[:, :count] + weights[bias]. It reads and writes whole vectors."""
    if count == 1:
        total = weights[bias, 0]
        for entry in range(row.start, row.stop):
            prefetch_ahead(row, entry, weights)
            total += row.values[0, entry] * weights[row.columns[0, entry], 0]
        scores[0, 0] = total
        return
    for first in range(0, count, 2 * lanes):
        second = first + lanes if first + lanes < count else first
        low = load(weights, bias, first)
        high = load(weights, bias, second)
        for entry in range(row.start, row.stop):
            prefetch_ahead(row, entry, weights)
            value = splat(row.values[0, entry])
            column = row.columns[0, entry]
            low = add_times(low, value, load(weights, column, first))
            high = add_times(high, value, load(weights, column, second))
        store(scores, 0, second, high)
        store(scores, 0, first, low)


@helper
def score_dense(row: Any, weights: Any, bias: int, count: int, scores: Any, upcoming: Any) -> None:
    """The same for a dense row, and one group. `upcoming` is as `dots` takes it."""
    dots(row, weights, count, bias, scores, upcoming)
    for member in range(count):
        scores[0, member] += weights[member, bias]


@helper
def add_sparse(row: Row, group: Any, neuron: int, bias: int, amount: Any, bias_rate: Any, lanes: int) -> None:
    group[bias, neuron] += amount * bias_rate
    for entry in range(row.start, row.stop):
        group[row.columns[0, entry], neuron] += amount * row.values[0, entry]


@helper
def add_dense(row: Any, group: Any, neuron: int, bias: int, amount: Any, bias_rate: Any, lanes: int) -> None:
    """The row is padded with zeros up to the bias."""
    group[neuron, bias] += amount * bias_rate
    column = 0
    while column < bias:
        keep_rolled()
        store(group, neuron, column, add_times(load(group, neuron, column), splat(amount), load(row, 0, column)))
        column += lanes


@helper
def shrink_dense(
    neurons: Neurons, first: int, stop: int, seen: Any, share: Any, amount: Any, averages: bool, lanes: int
) -> None:
    """One row's penalty on some neurons."""
    for neuron in range(first, stop):
        for column in range(0, neurons.bias, lanes):
            before = load(neurons.weights, neuron, column)
            after = apply(SHRINK_ONCE, before, splat(share), splat(amount))
            store(neurons.weights, neuron, column, after)
            if averages:
                store(
                    neurons.sums,
                    neuron,
                    column,
                    add_times(load(neurons.sums, neuron, column), splat(seen), after - before),
                )


@helper
def settle_dense(neurons: Neurons, first: int, stop: int, share: Any, due: Any, lanes: int) -> None:
    """The same, with cumulative L1."""
    for neuron in range(first, stop):
        for column in range(0, neurons.bias, lanes):
            weight = load(neurons.weights, neuron, column)
            so_far = load(neurons.sums, neuron, column)
            weight, so_far = apply_pair(SETTLE_ONCE, weight, so_far, splat(share), splat(due))
            store(neurons.weights, neuron, column, weight)
            store(neurons.sums, neuron, column, so_far)


@helper
def overdue(neurons: Neurons, group: int, column: int, seen: int) -> tuple[int, float]:
    """How many rows' penalties a sparse input has not paid, and their `decay_sum`."""
    times = seen - pointer(neurons.shrunk_to, np.int64)[group * neurons.inputs + column]
    return times, decay_sum(pointer(neurons.settings, np.float64)[SHARE], float(times))


@helper
def paid(
    neurons: Neurons, weight: float, total: float, times: int, decays: float, seen: int, owes: bool
) -> tuple[float, float]:
    """The weight, and the change to its `total` in the second table."""
    settings = pointer(neurons.settings, np.float64)
    if owes:
        return pay_debts(weight, total, times, seen, settings[SHARE], settings[AMOUNT])
    return pay_penalties(weight, times, decays, seen, settings[SHARE], settings[AMOUNT])


@helper
def shrink_sparse(neurons: Neurons, row: Row, group: int, count: int, seen: int, averages: bool, owes: bool) -> None:
    """Pay the overdue penalties of a row's inputs. That costs the row's non-zeros, however long they have waited."""
    weights = at(neurons.weights, group * neurons.group_rows, 0)
    sums = at(neurons.sums, group * neurons.group_rows, 0)
    for entry in range(row.start, row.stop):
        column = row.columns[0, entry]
        times, decays = overdue(neurons, group, column, seen)
        pointer(neurons.shrunk_to, np.int64)[group * neurons.inputs + column] = seen
        for neuron in range(count):
            weight = np.float64(weights[column, neuron])
            total = np.float64(sums[column, neuron]) if owes else 0.0
            weights[column, neuron], change = paid(neurons, weight, total, times, decays, seen, owes)
            if averages or owes:
                sums[column, neuron] += change
