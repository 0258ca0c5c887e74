"""A perceptron's loop over rows in one launch, and its scores.

A block takes one neuron against the rest, or all of a joint perceptron's. A warp works on one neuron at a
time, with its lanes spread over the row. The average is kept as on the CPU, by a second table of sums.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda, from_dtype

from backjit.cuda.jit import helper, kernel
from backjit.cuda.kernels.rows import Job, Source, place_of, reader
from backjit.cuda.primitives import lift, prefetch, raw, warp_sum
from backjit.graph import perceptron_rules
from backjit.graph.perceptron_rules import AMOUNT, BIAS_RATE, GAINS, MARGIN, RATE, SHARE

best_rival = helper(perceptron_rules.best_rival)
falls_short = helper(perceptron_rules.falls_short)
loses_to = helper(perceptron_rules.loses_to)
decay_sum = helper(perceptron_rules.decay_sum)
_ = helper(perceptron_rules.shrink_often), helper(perceptron_rules.rows_survived)
pay_debts = helper(perceptron_rules.pay_debts)
pay_penalties = helper(perceptron_rules.pay_penalties)

ROWS_AHEAD = 4


class Neurons(NamedTuple):
    tables: Any  # (states, neurons, inputs + 1)
    shrunk_to: Any  # (neurons, inputs), for sparse rows under a penalty
    settings: Any  # `Perceptron.settings`
    exact_settings: Any  # the same in float64, which the closed form of many shrinkings needs
    number: int
    inputs: int


class Tally(NamedTuple):
    """For each place in the job's order. Flags are only ever set, so blocks need not take turns."""

    wrong: Any
    changed: Any
    losses: Any  # (neurons, places), for the delta rule
    places: int


class Variant(NamedTuple):
    joint: bool
    delta: bool
    averages: bool
    shrinks: bool
    owes: bool
    resident: bool  # whether a block's weights are kept in shared memory


@helper
def catch_up(neurons: Neurons, weight: Any, total: Any, stamp: int, seen: int, owes: bool) -> tuple[float, float]:
    times = seen - neurons.shrunk_to[stamp]
    share = neurons.exact_settings[SHARE]
    amount = neurons.exact_settings[AMOUNT]
    if owes:
        return pay_debts(np.float64(weight), np.float64(total), times, seen, share, amount)
    return pay_penalties(np.float64(weight), times, decay_sum(share, np.float64(times)), seen, share, amount)


@kernel
def learn(source: Source, variant: Variant, lanes: int, warps: int) -> Any:
    joint, delta, averages, shrinks, owes, resident = variant
    real = source.real
    numba_real = from_dtype(source.real)
    sparse = source.columns is not None
    read = reader(source)
    settle_once = lift(perceptron_rules.settle_once, 2)
    shrink_once = lift(lambda xp, *numbers: (perceptron_rules.shrink_once(xp, *numbers),), 1)
    states = 2 if averages or owes else 1

    @helper
    def span(job: Job, row: int, width: int) -> tuple[int, int]:
        return (job.inputs.row_starts[row], job.inputs.row_starts[row + 1]) if sparse else (0, width)

    @helper
    def entry_at(job: Job, row: int, entry: int, width: int) -> tuple[Any, Any]:
        if sparse:
            return np.int64(raw(job.inputs.columns)[entry]), real(raw(job.inputs.values)[entry])
        return entry, read(job, row, entry, width)

    def learn_rows(job: Job, neurons: Neurons, tally: Tally, first: int, stop: int, seen_at_first: int) -> None:
        shared = raw(cuda.shared.array(0, numba_real))
        thread = cuda.threadIdx.x
        width = neurons.inputs
        lane = thread % lanes
        warp = thread // lanes
        pitch = width + 1
        members = neurons.number if joint else 1
        leader = 0 if joint else cuda.blockIdx.x
        # Shared memory holds the block's scores, then perhaps its weights and their sums.
        scores = shared
        home = leader * pitch
        home_size = neurons.number * pitch
        weights = shared if resident else raw(neurons.tables)
        base, table_size = (members, members * pitch) if resident else (home, home_size)
        if resident:
            for number in range(thread, states * table_size, lanes * warps):
                shared[base + number] = neurons.tables[home + number // table_size * home_size + number % table_size]
        rate = neurons.settings[RATE]
        bias_rate = neurons.settings[BIAS_RATE]
        margin = neurons.settings[MARGIN]
        share = neurons.settings[SHARE]
        amount = neurons.settings[AMOUNT]
        cuda.syncthreads()

        for place in range(first, stop):
            row = job.order[place]
            seen = seen_at_first + place - first
            start, end = span(job, row, width)
            ahead = job.order[min(place + ROWS_AHEAD, stop - 1)]
            ahead_start, ahead_end = span(job, ahead, width)
            for entry in range(ahead_start + 8 * thread, ahead_end, 8 * lanes * warps):
                prefetch(job.inputs.values, entry if sparse else place_of(job.inputs, ahead, entry))
                if sparse:
                    prefetch(job.inputs.columns, entry)

            for round_start in range(0, members, warps):
                member = round_start + warp
                total = real(0)
                own = base + min(member, members - 1) * pitch
                if member < members:
                    for entry in range(start + lane, end, lanes):
                        column, value = entry_at(job, row, entry, width)
                        if sparse and shrinks:
                            stamp = (leader + member) * width + column
                            paid = weights[own + table_size + column] if owes else real(0)
                            weights[own + column], change = catch_up(
                                neurons, weights[own + column], paid, stamp, seen, owes
                            )
                            neurons.shrunk_to[stamp] = seen
                            if averages or owes:
                                weights[own + table_size + column] += change
                        total += value * weights[own + column]
                total = warp_sum(total)
                if lane == 0 and member < members:
                    scores[member] = total + weights[own + width]
            cuda.syncthreads()

            label = job.labels[row] - (1 if neurons.number == 1 else leader)
            rival = 0
            beaten = True
            row_weight = job.row_weights[row] if job.is_weighted else real(1)
            if joint:
                rival = best_rival(scores, members, label)
                beaten = loses_to(scores[label], label, scores[rival], rival, margin)
                if thread == 0 and loses_to(scores[label], label, scores[rival], rival, real(0)):
                    tally.wrong[place] = 1
            for member in range(warp, members, warps):
                score = scores[member]
                wanted = member == label
                own = base + member * pitch
                if (beaten and (wanted or member == rival)) if joint else (delta or falls_short(score, wanted, margin)):
                    wish = neurons.settings[GAINS + leader + member] if wanted else real(-1)
                    error = wish - (score if delta else real(0))
                    step = rate * row_weight * error
                    if lane == 0:
                        tally.changed[place] = 1
                        if not joint and falls_short(score, wanted, real(0)):
                            tally.wrong[place] = 1
                        if delta:
                            tally.losses[leader * tally.places + place] = real(0.5) * row_weight * error * error
                    for entry in range(start + lane, end + 1, lanes):  # the bias is one entry more
                        column, value = entry_at(job, row, entry, width) if entry < end else (width, bias_rate)
                        weights[own + column] += step * value
                        if averages:
                            weights[own + table_size + column] += step * real(seen) * value
                if shrinks and (not sparse):
                    for column in range(lane, width, lanes):
                        before = weights[own + column]
                        if owes:
                            settled = settle_once(
                                before, weights[own + table_size + column], share, amount * real(seen + 1)
                            )
                            weights[own + column], weights[own + table_size + column] = settled
                        else:
                            weights[own + column] = shrink_once(before, share, amount)[0]
                        if averages:
                            weights[own + table_size + column] += real(seen) * (weights[own + column] - before)
            cuda.syncthreads()

        if resident:
            for number in range(thread, states * table_size, lanes * warps):
                neurons.tables[home + number // table_size * home_size + number % table_size] = shared[base + number]

    return learn_rows, lanes * warps


@kernel
def settle(real: Any, averages: bool, catches_up: bool, owes: bool, threads: int) -> Any:
    """The weights that predict, as a table of (inputs + 1, neurons)."""

    def settle_weights(neurons: Neurons, seen: int, table: Any, table_pitch: int) -> None:
        pitch = neurons.inputs + 1
        for at in range(cuda.grid(1), neurons.number * pitch, cuda.gridsize(1)):
            neuron = at // pitch
            column = at % pitch
            weight = neurons.tables[at]
            total = neurons.tables[neurons.number * pitch + at] if averages or owes else real(0)
            if catches_up and column < neurons.inputs:
                paid, change = catch_up(neurons, weight, total, neuron * neurons.inputs + column, seen, owes)
                weight = real(paid)
                total = real(total + change)
            table[column * table_pitch + neuron] = weight - total / real(seen) if averages and seen else weight

    return settle_weights, threads


@kernel
def score_sparse(source: Source, threads: int) -> Any:
    def score_rows(job: Job, rows: int, table: Any, table_pitch: int, neurons: int, inputs: int, results: Any) -> None:
        for at in range(cuda.grid(1), rows * neurons, cuda.gridsize(1)):
            row = job.order[at // neurons]
            neuron = at % neurons
            total = table[inputs * table_pitch + neuron]
            for entry in range(job.inputs.row_starts[row], job.inputs.row_starts[row + 1]):
                total += job.inputs.values[entry] * table[job.inputs.columns[entry] * table_pitch + neuron]
            results[at] = total

    return score_rows, threads
