"""A perceptron's learning: score a row, decide, and add the row to the neurons that fell short.

Against the rest, no neuron depends on another, so each group of them goes through a slice alone and tasks share out
the groups. A joint perceptron's groups go together, as one team.
"""

from typing import Any, NamedTuple

import numpy as np

from backjit import rules
from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.machine import lanes_of
from backjit.cpu.memory import parts
from backjit.cpu.ops.gather import prefetch_bytes, row_address, rows_to_come
from backjit.cpu.ops.neurons import (
    Neurons,
    add_dense,
    add_sparse,
    score_sparse,
    shrink_dense,
    shrink_sparse,
    sparse_row,
)
from backjit.cpu.tiles import dots
from backjit.cpu.vectors import Matrix, at, matrix, pointer, prefetch
from backjit.rules import CHANGES, LOSS, MISTAKES

falls_short, loses_to = helper(rules.falls_short), helper(rules.loses_to)

ROWS_AHEAD = 4
"""How far ahead sparse rows are prefetched."""


class Notes(NamedTuple):
    """What is known of each row of a slice."""

    labels: int  # int32 (rows)
    row_weights: Matrix  # (1, rows)
    spans: int  # int64 (rows, 2): where a sparse row's non-zeros start and stop
    wrong: int  # uint8 (teams, pitch): the rows that a team got wrong
    totals: int  # float64 (teams, pitch / 8): a team's CHANGES and LOSS
    pitch: int
    teams: int
    seen: int  # as in `Neurons`
    stops: int  # whether an epoch that changes nothing is the last


@helper
def is_over(task: Task, notes: Notes) -> bool:
    epoch = task.slice.epoch
    return bool(notes.stops and epoch > 0 and matrix(task.job.results, 3, np.float64)[epoch - 1, CHANGES] == 0)


@op(Notes)
def look_up(real: Real) -> Kernel:
    """Fetch each row's label, weight and span, so that these cache misses overlap and learning waits for none."""

    def kernel(arguments: Any, task: Task) -> None:
        notes, job = arguments[0], task.job
        spans, starts = matrix(notes.spans, 2, np.int64), pointer(job.inputs.row_starts, np.int64)
        for row in range(task.first, task.stop):
            source = source_row(task, row)
            pointer(notes.labels, np.int32)[row] = pointer(job.targets, np.int32)[source]
            notes.row_weights[0, row] = pointer(job.row_weights, real)[source] if job.row_weights else real(1)
            if job.inputs.row_starts:
                spans[row, 0], spans[row, 1] = starts[source], starts[source + 1]

    return kernel


@helper
def best_rival(scores: Any, count: int, label: int) -> int:
    rival = 1 if label == 0 else 0
    for neuron in range(rival + 1, count):
        if neuron != label and scores[0, neuron] > scores[0, rival]:
            rival = neuron
    return rival


class Learn(NamedTuple):
    neurons: Neurons
    notes: Notes
    rows: Matrix  # (rows, inputs), if they are dense
    row_bytes: int  # of the caller's dense data


@op(Learn)
def learn(
    real: Real, index: type[np.integer[Any]] | None, delta: bool, joint: bool, averages: bool, shrinks: bool
) -> Kernel:
    """`index` is the type of sparse rows' columns, and None for dense rows."""
    lanes, size, sparse = lanes_of(real), np.dtype(real).itemsize, index is not None
    index_size, add = np.dtype(index).itemsize, add_sparse if sparse else add_dense

    def kernel(arguments: Any, task: Task) -> None:
        neurons, notes, rows, row_bytes = arguments[0]
        if is_over(task, notes):
            return
        settings, labels = pointer(neurons.settings, np.float64), pointer(notes.labels, np.int32)
        rate, margin, spans = real(settings[0]), real(settings[1]), matrix(notes.spans, 2, np.int64)
        scores, seen = matrix(task.scratch, 0, real), pointer(neurons.seen, np.int64)[0]
        first_class = 1 if neurons.number == 1 else 0  # a lone neuron stands for the second of two classes
        team_size = neurons.number if joint else neurons.group_size
        teams = range(parts(notes.teams * task.share, task.shares), parts(notes.teams * (task.share + 1), task.shares))
        # The dense rows that this task gathers next are prefetched piece by piece, a piece with each row scored.
        fetching, fetch_stop, piece = task.first, 0 if sparse else min(task.stop, rows_to_come(task)), 0
        pieces = max(1, len(teams) * task.slice.rows // max(1, fetch_stop - fetching))
        piece_bytes = parts(row_bytes, pieces)
        fetch_step = parts(piece_bytes, neurons.bias // lanes) if not sparse else 0
        for team in teams:
            first, stop = team * team_size, min(neurons.number, (team + 1) * team_size)
            first_group, wrong = first // neurons.group_size, matrix(notes.wrong, notes.pitch, np.uint8)
            changes, loss = 0, 0.0
            for number in range(task.slice.rows):
                if sparse:
                    row = sparse_row(task, spans[number, 0], spans[number, 1], index, real)
                    if number + ROWS_AHEAD < task.slice.rows:
                        start = spans[number + ROWS_AHEAD, 0]
                        length = spans[number + ROWS_AHEAD, 1] - start
                        prefetch_bytes(task.job.inputs.columns + start * index_size, length * index_size)
                        prefetch_bytes(task.job.inputs.values + start * size, length * size)
                else:
                    row, upcoming = at(rows, number, 0), matrix(task.scratch, 0, np.uint8)
                    if fetching < fetch_stop:
                        start = row_address(task, task.slice.rows + fetching) + piece * piece_bytes
                        upcoming, piece = matrix(start, fetch_step, np.uint8), piece + 1
                        prefetch(start + piece_bytes - 1)
                        if piece == pieces:
                            fetching, piece = fetching + 1, 0

                group, leader = first_group, first
                while leader < stop:
                    count = min(neurons.group_size, stop - leader)
                    weights = at(neurons.weights, group * neurons.group_rows, 0)
                    if sparse:
                        if shrinks:
                            shrink_sparse(neurons, row, group, count, seen + number, averages)
                        score_sparse(row, weights, neurons.bias, count, at(scores, 0, leader), lanes)
                    else:
                        dots(row, weights, count, neurons.bias, at(scores, 0, leader), upcoming)
                        for neuron in range(count):
                            scores[0, leader + neuron] += weights[neuron, neurons.bias]
                    group, leader = group + 1, leader + count

                label, mistaken, rival, beaten = labels[number] - first_class, False, 0, True
                if joint:
                    rival = best_rival(scores, stop, label)
                    mistaken = loses_to(scores[0, label], label, scores[0, rival], rival, real(0))
                    beaten = loses_to(scores[0, label], label, scores[0, rival], rival, margin)
                for neuron in range(first, stop if beaten else first):
                    score, wanted = scores[0, neuron], neuron == label
                    error = real(1) if wanted else real(-1)
                    learns = (wanted or neuron == rival) if joint else (delta or falls_short(score, wanted, margin))
                    if learns:
                        mistaken |= not joint and falls_short(score, wanted, real(0))
                        if delta:
                            error -= score
                            loss += 0.5 * notes.row_weights[0, number] * error * error
                        amount, changes = rate * notes.row_weights[0, number] * error, changes + 1
                        group = neuron // neurons.group_size if joint else first_group
                        top, member = group * neurons.group_rows, neuron - group * neurons.group_size
                        add(row, at(neurons.weights, top, 0), member, neurons.bias, amount, lanes)
                        if averages:
                            add(
                                row, at(neurons.sums, top, 0), member, neurons.bias, amount * real(seen + number), lanes
                            )
                wrong[team, number] = mistaken
                if shrinks and not sparse:
                    shrink_dense(
                        neurons, first, stop, real(seen + number), real(settings[2]), real(settings[3]), averages, lanes
                    )
            totals = matrix(notes.totals, notes.pitch // 8, np.float64)
            totals[team, CHANGES], totals[team, LOSS] = changes, loss
        for number in range(fetching, fetch_stop):  # a task with no team has time to spare
            prefetch_bytes(row_address(task, task.slice.rows + number), row_bytes)

    return kernel


@op(Notes)
def tally(real: Real) -> Kernel:
    """Add a slice's counts to its epoch's, team by team, so that threads do not change the sums."""

    def kernel(arguments: Any, task: Task) -> None:
        notes, epoch = arguments[0], task.slice.epoch
        if task.share or is_over(task, notes):
            return
        wrong, totals = matrix(notes.wrong, notes.pitch, np.uint8), matrix(notes.totals, notes.pitch // 8, np.float64)
        results, mistakes = matrix(task.job.results, 3, np.float64), 0
        for team in range(notes.teams):
            results[epoch, CHANGES] += totals[team, CHANGES]
            results[epoch, LOSS] += totals[team, LOSS]
            for row in range(task.slice.rows if team else 0):
                wrong[0, row] |= wrong[team, row]
        for row in range(task.slice.rows):
            mistakes += wrong[0, row]
        results[epoch, MISTAKES] += mistakes
        pointer(notes.seen, np.int64)[0] += task.slice.rows

    return kernel
