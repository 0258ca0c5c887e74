"""A dense perceptron's entries. An average is taken as it is needed, so they all see the latest update."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Real
from backjit.cpu.entries.requests import BAD_ROW, DIVERGED, DONE, UNKNOWN_LABEL, Entry, Request, entry, put, target_at
from backjit.cpu.entries.rows import Classes, Reader, Settling, find_class, in_raw_units, learn_and_read_row, read_row
from backjit.cpu.jit import helper
from backjit.cpu.kernels.neurons import Neurons, add_dense, score_dense
from backjit.cpu.kernels.perceptron_responses import Block, Example, Kind, penalise_dense, respond
from backjit.cpu.kernels.perceptron_rule import Variant
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import at, matrix, pointer, with_pitch


class Scorer(NamedTuple):
    reader: Reader
    neurons: Neurons
    scores: int  # room for two for each neuron


@helper
def score_all(own: Scorer, table: Any, scores: Any, count: int) -> None:
    neurons = own.neurons
    first = 0
    while first < count:
        in_group = 1 if count == 1 else min(neurons.group_size, count - first)
        nothing = with_pitch(table, 0)
        score_dense(own.reader.row, at(table, first, 0), neurons.bias, in_group, at(scores, 0, first), nothing)
        first += in_group


@helper
def share_of_sums(neurons: Neurons, averages: bool) -> float:
    return 1 / max(1, pointer(neurons.seen, np.int64)[0]) if averages else 0.0


@entry(Scorer)
def forward(real: Real, averages: bool) -> Entry:
    lanes = lanes_of(real)

    def kernel(arguments: Any, request: Request) -> int:
        own = arguments[0]
        neurons = own.neurons
        if not read_row(own.reader, request.x, real, lanes):
            return BAD_ROW
        scores = matrix(own.scores, neurons.number, real)
        score_all(own, neurons.weights, scores, neurons.number)
        if averages:
            score_all(own, neurons.sums, at(scores, 1, 0), neurons.number)
        share = share_of_sums(neurons, averages)
        zero_if_finite = 0.0
        for neuron in range(neurons.number):
            score = scores[0, neuron] - share * scores[1, neuron]
            put(request.other, 0, neuron, score)
            zero_if_finite += score - score
        return DONE if zero_if_finite == 0 else BAD_ROW

    return kernel


@entry(Scorer)
def jacobian(real: Real, averages: bool) -> Entry:
    lanes = lanes_of(real)

    def kernel(arguments: Any, request: Request) -> int:
        reader, neurons, _ = arguments[0]
        if not read_row(reader, request.x, real, lanes):
            return BAD_ROW
        share = share_of_sums(neurons, averages)
        for neuron in range(neurons.number):
            for column in range(reader.width):
                weight = neurons.weights[neuron, column] - share * neurons.sums[neuron, column]
                put(request.other, neuron, column, in_raw_units(reader, column, weight))
        return DONE

    return kernel


class Update(NamedTuple):
    scorer: Scorer
    settling: Settling
    classes: Classes


@entry(Update)
def update(real: Real, variant: Variant) -> Entry:
    _, lone, joint, delta, averages, shrinks, owes = variant
    lanes = lanes_of(real)
    largest = float(np.finfo(real).max)

    def kernel(arguments: Any, request: Request) -> int:
        own, settling, classes = arguments[0]
        neurons = own.neurons
        label, weight = find_class(Classes(classes.table, 2) if lone else classes, target_at(request, 0))
        if weight < 0:
            return UNKNOWN_LABEL
        if weight == 0:
            return DONE
        if not learn_and_read_row(own.reader, settling, request.x, weight, real, lanes):
            return BAD_ROW
        count = 1 if lone else neurons.number
        score_all(own, neurons.weights, matrix(own.scores, 0, real), count)
        seen = pointer(neurons.seen, np.int64)
        example = Example(label, real(weight), seen[0])
        kind = Kind(lone, joint, delta, averages, owes)
        # Each neuron has a row of the table to itself, so all of them can stand as one group.
        everyone = Block(0, 0, count)
        loss = respond(neurons, everyone, own.reader.row, own.scores, example, kind, add_dense, real, lanes)[2]
        if shrinks or owes:
            penalise_dense(neurons, everyone, seen[0], kind, real, lanes)
        seen[0] += 1
        return DONE if loss < largest else DIVERGED

    return kernel
