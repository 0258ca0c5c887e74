"""A perceptron's learning: score a row, decide, and add the row to the neurons that fell short.

Against the rest, no neuron depends on another, so each group of them is a block that goes through a slice alone, and
tasks share out the blocks. A joint perceptron's groups are all one block.
"""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Kernel, Real, Task, op, source_row
from backjit.cpu.jit import helper
from backjit.cpu.kernels.gather import own_rows, prefetch_bytes, prefetch_label, row_address, rows_to_come
from backjit.cpu.kernels.neurons import (
    Neurons,
    add_dense,
    add_sparse,
    score_dense,
    score_sparse,
    shrink_sparse,
    sparse_row,
)
from backjit.cpu.kernels.perceptron_responses import Block, Example, Kind, penalise_dense, respond
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Matrix, at, matrix, pointer, prefetch
from backjit.cpu.sizes import parts
from backjit.graph.perceptron_rules import CHANGES, LOSS, MISTAKES


class Notes(NamedTuple):
    """What is known of each row of a slice."""

    labels: int  # int32 (rows)
    row_weights: Matrix  # (1, rows)
    spans: int  # int64 (rows, 2): where a sparse row's non-zeros start and stop
    wrong: int  # uint8 (blocks, pitch): the rows that a block got wrong
    totals: int  # float64 (blocks, pitch / 8): a block's CHANGES and LOSS
    pitch: int
    blocks: int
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
        notes = arguments[0]
        job = task.job
        spans = matrix(notes.spans, 2, np.int64)
        starts = pointer(job.inputs.row_starts, np.int64)
        for row in range(task.first, task.stop):
            source = source_row(task, row)
            pointer(notes.labels, np.int32)[row] = pointer(job.targets, np.int32)[source]
            notes.row_weights[0, row] = pointer(job.row_weights, real)[source] if job.row_weights else real(1)
            if job.inputs.row_starts:
                spans[row, 0] = starts[source]
                spans[row, 1] = starts[source + 1]

    return kernel


class Learn(NamedTuple):
    neurons: Neurons
    notes: Notes
    rows: Matrix  # (rows, inputs), if they are dense
    row_bytes: int  # of the caller's dense data
    copy_rows: int  # as in `own_rows`


class Variant(NamedTuple):
    """What a learning kernel is compiled for."""

    columns: type[np.integer[Any]] | None  # the type of sparse rows' columns; None for dense rows
    lone: bool  # there is one neuron, which stands for the second of two classes
    joint: bool
    delta: bool
    averages: bool
    shrinks: bool
    owes: bool


@op(Learn)
def learn(real: Real, variant: Variant) -> Kernel:
    index, lone, joint, delta, averages, shrinks, owes = variant
    lanes = lanes_of(real)
    sparse = index is not None
    add = add_sparse if sparse else add_dense

    def kernel(arguments: Any, task: Task) -> None:
        neurons, notes, buffer, row_bytes, copy_rows = arguments[0]
        if is_over(task, notes):
            return
        kind = Kind(lone, joint, delta, averages, owes)
        labels = pointer(notes.labels, np.int32)
        spans = matrix(notes.spans, 2, np.int64)
        wrong = matrix(notes.wrong, notes.pitch, np.uint8)
        scores = matrix(task.scratch, 0, real)
        seen = pointer(neurons.seen, np.int64)[0]
        count, group_size = (1, 1) if lone else (neurons.number, neurons.group_size)
        blocks = range(
            parts(notes.blocks * task.share, task.shares), parts(notes.blocks * (task.share + 1), task.shares)
        )

        # Each row that is scored prefetches a piece of a dense row that this task gathers next.
        rows, fetching, own_stop = own_rows(task, buffer, copy_rows)
        piece = 0
        fetch_stop = min(own_stop, rows_to_come(task)) if not sparse else 0
        pieces = max(1, len(blocks) * task.slice.rows // max(1, fetch_stop - fetching))
        piece_bytes = parts(row_bytes, pieces)
        fetch_step = parts(piece_bytes, max(1, neurons.bias // lanes))

        for block in blocks:
            first, members = (
                (0, count) if joint or lone else (block * group_size, min(group_size, count - block * group_size))
            )
            groups = parts(count, group_size) if joint else 1
            changes = 0
            loss = 0.0
            for number in range(task.slice.rows):
                if sparse:
                    row = sparse_row(task, spans, number, task.slice.rows, index, real)
                else:
                    row = at(rows, number, 0)
                    upcoming = matrix(task.scratch, 0, np.uint8)
                    if fetching < fetch_stop:
                        start = row_address(task, task.slice.rows + fetching) + piece * piece_bytes
                        upcoming = matrix(start, fetch_step, np.uint8)
                        prefetch(start + piece_bytes - 1)
                        prefetch_label(task, task.slice.rows + fetching)
                        fetching, piece = (fetching + 1, 0) if piece + 1 == pieces else (fetching, piece + 1)

                for part in range(groups):
                    group = block + part
                    results = at(scores, 0, part * group_size)
                    weights = at(neurons.weights, group * neurons.group_rows, 0)
                    in_group = min(group_size, members - part * group_size)
                    if sparse:
                        if shrinks:
                            shrink_sparse(neurons, row, group, in_group, seen + number, averages, owes)
                        score_sparse(row, weights, neurons.bias, in_group, results, lanes)
                    else:
                        score_dense(row, weights, neurons.bias, in_group, results, upcoming)

                example = Example(labels[number], notes.row_weights[0, number], seen + number)
                own = Block(block, first, members)
                mistaken, changed, error = respond(neurons, own, row, task.scratch, example, kind, add, real, lanes)
                wrong[block, number] = mistaken
                changes += changed
                loss += error
                if (shrinks or owes) and not sparse:
                    penalise_dense(neurons, own, example.seen, kind, real, lanes)
            totals = matrix(notes.totals, notes.pitch // 8, np.float64)
            totals[block, CHANGES] = changes
            totals[block, LOSS] = loss

        for number in range(task.slice.rows + fetching, task.slice.rows + fetch_stop):  # a task with no block has time
            prefetch_bytes(row_address(task, number), row_bytes)
            prefetch_label(task, number)

    return kernel


@op(Notes)
def tally(real: Real) -> Kernel:
    """Add a slice's counts to its epoch's, block by block, so that threads do not change the sums."""

    def kernel(arguments: Any, task: Task) -> None:
        notes = arguments[0]
        epoch = task.slice.epoch
        if task.share or is_over(task, notes):
            return
        wrong = matrix(notes.wrong, notes.pitch, np.uint8)
        totals = matrix(notes.totals, notes.pitch // 8, np.float64)
        results = matrix(task.job.results, 3, np.float64)
        mistakes = 0
        for block in range(notes.blocks):
            results[epoch, CHANGES] += totals[block, CHANGES]
            results[epoch, LOSS] += totals[block, LOSS]
            if block > 0:
                for row in range(task.slice.rows):
                    wrong[0, row] |= wrong[block, row]
        for row in range(task.slice.rows):
            mistakes += wrong[0, row]
        results[epoch, MISTAKES] += mistakes
        pointer(notes.seen, np.int64)[0] += task.slice.rows

    return kernel
