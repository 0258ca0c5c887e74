"""A network's entries. Each runs a plan's calls as one task, with none of the runner's claims and phases."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Callee, Job, Real, Slice, Task, op
from backjit.cpu.entries.requests import (
    BAD_ROW,
    BAD_STEP,
    BAD_TARGET,
    BAD_TOKEN,
    DIVERGED,
    DONE,
    OUT_OF_RATES,
    UNKNOWN_LABEL,
    Entry,
    Request,
    entry,
    get,
    put,
    target_at,
)
from backjit.cpu.entries.rows import Classes, Reader, Settling, find_class, in_raw_units, learn_and_read_row, read_row
from backjit.cpu.jit import helper
from backjit.cpu.machine import lanes_of
from backjit.cpu.program import COEFFICIENTS, JOB_WORDS, STEPS_DONE
from backjit.cpu.simd.system import FLUSH_DENORMALS, call, keep_rolled, swap_float_mode
from backjit.cpu.simd.vectors import Matrix, matrix, pointer
from backjit.graph.engines import LOSS

INPUT_VALUES = Job._fields.index("inputs")
ALARM = JOB_WORDS + len(Slice._fields) + Task._fields.index("alarm") - 2
CONTINUES = JOB_WORDS + Slice._fields.index("continues")
LOWEST, HIGHEST, ROW_WEIGHT, USUAL_SIZE, SIZE_FACTOR = range(5)
"""The places of `Update.limits`."""


class Script(NamedTuple):
    task: Task  # it comes first, so that an entry can set its job's fields
    calls: int  # int64 (call_count, 3): an op's address, that of its arguments, and whether it takes the task
    call_count: int


@op(Script, int)
def run_script(real: Real) -> Any:
    def kernel(arguments: Any, _: int) -> None:
        calls = matrix(arguments[0].calls, 3, np.int64)
        for number in range(arguments[0].call_count):
            if calls[number, 2]:
                call(calls[number, 0], calls[number, 1], arguments[0].task)
            else:  # copying a task takes a tenth as long as a small layer
                call(calls[number, 0], calls[number, 1], 0)

    return kernel


@helper
def run(script: Callee) -> None:
    call(script.op, script.arguments, 0)


class Forward(NamedTuple):
    reader: Reader
    script: Callee
    results: Matrix
    outputs: int
    tokens: int = 0  # how many there are, if a stream's step is one


@helper
def give_scores(own: Any, request: Request) -> int:
    zero_if_finite = 0.0
    for output in range(own.outputs):
        keep_rolled()
        score = own.results[0, output]
        put(request.other, 0, output, score)
        zero_if_finite += score - score
    return DONE if zero_if_finite == 0 else BAD_ROW


@entry(Forward)
def forward(real: Real) -> Entry:
    lanes = lanes_of(real)

    def kernel(arguments: Any, request: Request) -> int:
        own = arguments[0]
        if not read_row(own.reader, request.x, real, lanes):
            return BAD_ROW
        run(own.script)
        return give_scores(own, request)

    return kernel


@entry(Forward)
def step(real: Real, takes_tokens: bool) -> Entry:
    """A recurrent net's. With no x, it forgets the steps so far."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, request: Request) -> int:
        own = arguments[0]
        task = pointer(own.script.arguments, np.int64)
        if not request.x.address:
            task[CONTINUES] = 0
            return DONE
        if takes_tokens:
            token = get(request.x, 0)
            if not (0 <= token < own.tokens and token == int(token)):
                return BAD_TOKEN
            pointer(task[INPUT_VALUES], np.int32)[0] = np.int32(token)
        elif not read_row(own.reader, request.x, real, lanes):
            return BAD_STEP
        pointer(task[ALARM], np.int64)[0] = 0  # an earlier overflow would keep the state from being stored
        run(own.script)
        task[CONTINUES] = 1
        return DONE if give_scores(own, request) == DONE else BAD_STEP

    return kernel


@entry(Forward)
def jacobian(real: Real) -> Entry:
    """Its script has the same row for each output."""
    lanes = lanes_of(real)

    def kernel(arguments: Any, request: Request) -> int:
        own = arguments[0]
        reader = own.reader
        if not read_row(reader, request.x, real, lanes):
            return BAD_ROW
        run(own.script)
        zero_if_finite = 0.0
        for output in range(own.outputs):
            for column in range(reader.width):
                slope = in_raw_units(reader, column, own.results[output, column])
                put(request.other, output, column, slope)
                zero_if_finite += slope - slope
        return DONE if zero_if_finite == 0 else BAD_ROW

    return kernel


class Rates(NamedTuple):
    """The optimiser's coefficients, worked out ahead."""

    table: int  # a row for each step
    row_bytes: int
    first_step: int
    steps: int
    settles: int  # whether the last row holds for good


class Update(NamedTuple):
    reader: Reader
    settling: Settling
    script: Callee
    classes: Classes  # none, if the targets are numbers
    label: int  # the address of an int32
    targets: Matrix  # (1, outputs)
    outputs: int
    row_weight: Matrix  # (1, 1)
    limits: int  # float64
    rates: Rates
    totals: int  # float64
    weights: Matrix  # (1, weight_count)
    weight_count: int


@entry(Update)
def update(real: Real) -> Entry:
    lanes = lanes_of(real)

    def kernel(arguments: Any, request: Request) -> int:
        own = arguments[0]
        rates = own.rates
        task = pointer(own.script.arguments, np.int64)
        limits = pointer(own.limits, np.float64)
        totals = pointer(own.totals, np.float64)
        weight = limits[ROW_WEIGHT]
        size = limits[USUAL_SIZE]
        if own.classes.number:
            label, weight = find_class(own.classes, target_at(request, 0))
            if weight < 0:
                return UNKNOWN_LABEL
            pointer(own.label, np.int32)[0] = label
        else:
            for output in range(own.outputs):
                target = target_at(request, output)
                if not limits[LOWEST] <= target <= limits[HIGHEST]:
                    return BAD_TARGET
                own.targets[0, output] = target
                size = max(size, abs(target))
        if weight == 0:
            return DONE
        steps = task[STEPS_DONE] - rates.first_step
        if steps >= rates.steps and not rates.settles:
            return OUT_OF_RATES
        if not learn_and_read_row(own.reader, own.settling, request.x, weight, real, lanes):
            return BAD_ROW
        own.row_weight[0, 0] = weight
        totals[LOSS] = 0
        task[COEFFICIENTS] = rates.table + min(steps, rates.steps - 1) * rates.row_bytes
        callers_mode = swap_float_mode(FLUSH_DENORMALS)
        run(own.script)
        swap_float_mode(callers_mode)
        task[STEPS_DONE] += 1
        limits[USUAL_SIZE] = size
        most_size = real(limits[SIZE_FACTOR] * size + task[STEPS_DONE])
        is_sound = totals[LOSS] < np.inf
        for place in range(own.weight_count):
            is_sound &= abs(own.weights[0, place]) <= most_size
        return DONE if is_sound else DIVERGED

    return kernel
