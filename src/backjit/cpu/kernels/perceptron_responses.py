"""What a block of neurons does with one row, once it has scored it."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.jit import helper
from backjit.cpu.kernels.neurons import Neurons, settle_dense, shrink_dense
from backjit.cpu.simd.vectors import at, pointer
from backjit.graph import perceptron_rules
from backjit.graph.perceptron_rules import AMOUNT, BIAS_RATE, GAINS, MARGIN, RATE, SHARE

best_rival = helper(perceptron_rules.best_rival)
falls_short = helper(perceptron_rules.falls_short)
loses_to = helper(perceptron_rules.loses_to)


class Kind(NamedTuple):
    """Constants of the kernel, as in `perceptron_rule.Variant`."""

    lone: bool
    joint: bool
    delta: bool
    averages: bool
    owes: bool


class Block(NamedTuple):
    """Neurons that learn together: one group, or all those of a joint perceptron."""

    number: int
    first: int
    members: int


class Example(NamedTuple):
    label: int
    weight: Any
    seen: int  # the rows before it


@helper
def respond(
    neurons: Neurons,
    block: Block,
    row: Any,
    scores_address: int,
    example: Example,
    kind: Kind,
    add: Any,
    real: Any,
    lanes: int,
) -> tuple[bool, int, float]:
    """Add the row to the neurons that fell short. Returns whether any was wrong, how many changed, and their loss."""
    settings = pointer(neurons.settings, np.float64)
    scores = pointer(scores_address, real)
    margin = real(settings[MARGIN])
    label = example.label - (1 if kind.lone else block.first)
    mistaken = False
    changes = 0
    loss = 0.0
    rival = 0
    if kind.joint:
        rival = best_rival(scores, block.members, label)
        mistaken = loses_to(scores[label], label, scores[rival], rival, real(0))
        if not loses_to(scores[label], label, scores[rival], rival, margin):
            return mistaken, changes, loss
    for member in range(block.members):
        score = scores[member]
        wanted = member == label
        if (wanted or member == rival) if kind.joint else (kind.delta or falls_short(score, wanted, margin)):
            mistaken |= not kind.joint and falls_short(score, wanted, real(0))
            wish = real(settings[GAINS + block.first + member]) if wanted else real(-1)
            error = wish - (score if kind.delta else real(0))
            step = real(settings[RATE]) * example.weight * error
            changes += 1
            if kind.delta:
                loss += 0.5 * example.weight * error * error
            group, place = divmod(member, neurons.group_size) if kind.joint else (block.number, member)
            top = group * neurons.group_rows
            bias_rate = real(settings[BIAS_RATE])
            add(row, at(neurons.weights, top, 0), place, neurons.bias, step, bias_rate, lanes)
            if kind.averages:
                add(row, at(neurons.sums, top, 0), place, neurons.bias, step * real(example.seen), bias_rate, lanes)
    return mistaken, changes, loss


@helper
def penalise_dense(neurons: Neurons, block: Block, seen: int, kind: Kind, real: Any, lanes: int) -> None:
    settings = pointer(neurons.settings, np.float64)
    share = real(settings[SHARE])
    stop = block.first + block.members
    if kind.owes:
        settle_dense(neurons, block.first, stop, share, real(settings[AMOUNT] * (seen + 1)), lanes)
    else:
        shrink_dense(neurons, block.first, stop, real(seen), share, real(settings[AMOUNT]), kind.averages, lanes)
