"""An ensemble's entries, and the chain rule through its features and its trend. All is in float64, a row at a time."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Callee, Real, op
from backjit.cpu.entries.requests import (
    BAD_ROW,
    BAD_TARGET,
    DONE,
    Entry,
    Operand,
    Request,
    ask,
    entry,
    get,
    put,
    target_at,
)
from backjit.cpu.jit import helper
from backjit.cpu.simd.vectors import Matrix, at, matrix, pointer
from backjit.tables.encoding import CENTRE, FACTOR, FILL, HIGH, LOW, MEAN, RAMP_MEAN, SLOPE, START
from backjit.tables.shapes import RAMP_HEIGHT, clipped, ramp, softened, with_margin

TREND_CENTRE, REACH_LOW, REACH_HIGH = range(3)
"""The rows of `Curves.by_number`."""
TREND_MEAN, SIZE, LINE_LOW, LINE_HIGH, BOUND_LOW, BOUND_HIGH, FLOOR = range(7)
"""The rows of `Curves.by_output`."""
LARGEST = float(np.finfo(np.float64).max)


class Curves(NamedTuple):
    """An `Encoder`'s arrays for numbers, and a `Trend`'s."""

    numbers: int
    outputs: int
    columns: int  # int64 (numbers): where each is in a raw row
    statistics: Matrix
    softness: Matrix  # (1, 1)
    ramp_counts: int  # int64 (numbers)
    ramps: Matrix
    gaps: int  # int64 (gap_count)
    gap_count: int
    emphasis: Matrix
    has_trend: int
    by_number: Matrix
    by_output: Matrix
    slopes: Matrix  # (numbers, outputs), as is the next
    far_slopes: Matrix


@helper
def number_at(curves: Any, x: Operand, number: int) -> Any:
    return get(x, pointer(curves.columns, np.int64)[number])


@helper
def encode(curves: Any, x: Operand, features: Any) -> bool:
    """As `Encoder.of_numbers`. It tells whether no number is infinite."""
    statistics = curves.statistics
    feature = curves.numbers
    for number in range(curves.numbers):
        value = number_at(curves, x, number)
        if abs(value) > LARGEST:
            return False
        value = statistics[FILL, number] if np.isnan(value) else value
        inside = clipped(value, statistics[LOW, number], statistics[HIGH, number])
        scaled = softened((inside - statistics[CENTRE, number]) * statistics[FACTOR, number], curves.softness[0, 0])
        features[0, number] = (scaled - statistics[MEAN, number]) * curves.emphasis[0, number]
        for _ in range(pointer(curves.ramp_counts, np.int64)[number]):
            own = at(curves.ramps, 0, feature - curves.numbers)
            height = ramp(value, own[START, 0], own[SLOPE, 0]) - own[RAMP_MEAN, 0]
            features[0, feature] = height * curves.emphasis[0, feature]
            feature += 1
    for gap in range(curves.gap_count):
        is_missing = np.isnan(number_at(curves, x, pointer(curves.gaps, np.int64)[gap]))
        features[0, feature + gap] = curves.emphasis[0, feature + gap] if is_missing else 0.0
    return True


@helper
def trend_at(curves: Any, x: Operand, output: int) -> tuple[float, float, bool]:
    """As `Trend.parts`, and whether the line is within its bounds."""
    line = curves.by_output[TREND_MEAN, output]
    beyond = 0.0
    for number in range(curves.numbers):
        centred = number_at(curves, x, number) - curves.by_number[TREND_CENTRE, number]
        centred = 0.0 if np.isnan(centred) else centred
        inner = clipped(centred, curves.by_number[REACH_LOW, number], curves.by_number[REACH_HIGH, number])
        line += inner * curves.slopes[number, output]
        beyond += (centred - inner) * curves.far_slopes[number, output]
    bounded = clipped(line, curves.by_output[LINE_LOW, output], curves.by_output[LINE_HIGH, output])
    return bounded, beyond, bounded == line


@helper
def restored(curves: Any, x: Operand, output: int, score: float) -> tuple[float, bool, bool, bool]:
    """As `Trend.restore`; and whether the line, the sum and the floor leave the prediction free to move."""
    own = at(curves.by_output, 0, output)
    line, beyond, line_is_free = trend_at(curves, x, output)
    total = line + score * own[SIZE, 0]
    bounded = clipped(total, own[BOUND_LOW, 0], own[BOUND_HIGH, 0])
    return max(bounded + beyond, own[FLOOR, 0]), line_is_free, bounded == total, bounded + beyond >= own[FLOOR, 0]


@helper
def chain(curves: Any, x: Operand, scores: Any, in_features: Any, out: Operand) -> None:
    """From the derivatives of the nets' mean scores in the features, to those of the predictions in the numbers.

    Where a curve has a corner, it takes the slope to the right.
    """
    statistics = curves.statistics
    for output in range(curves.outputs):
        line_is_free = sum_is_free = is_above_floor = True
        if curves.has_trend:
            _, line_is_free, sum_is_free, is_above_floor = restored(curves, x, output, scores[0, output])
        feature = curves.numbers
        for number in range(curves.numbers):
            value = number_at(curves, x, number)
            slope = 0.0
            if statistics[LOW, number] <= value < statistics[HIGH, number]:
                scaled = (value - statistics[CENTRE, number]) * statistics[FACTOR, number]
                softening = (1 + curves.softness[0, 0] * scaled * scaled) ** -1.5
                slope = (
                    in_features[output, number] * curves.emphasis[0, number] * statistics[FACTOR, number] * softening
                )
            for _ in range(pointer(curves.ramp_counts, np.int64)[number]):
                own = at(curves.ramps, 0, feature - curves.numbers)
                height = (value - own[START, 0]) * own[SLOPE, 0]
                if 0 < height < RAMP_HEIGHT or height == (0 if own[SLOPE, 0] > 0 else RAMP_HEIGHT):
                    slope += in_features[output, feature] * curves.emphasis[0, feature] * own[SLOPE, 0]
                feature += 1
            if curves.has_trend and not np.isnan(value):
                centred = value - curves.by_number[TREND_CENTRE, number]
                is_inner = curves.by_number[REACH_LOW, number] <= centred < curves.by_number[REACH_HIGH, number]
                slope *= curves.by_output[SIZE, output]
                slope += curves.slopes[number, output] if is_inner and line_is_free else 0.0
                slope = slope if sum_is_free else 0.0
                slope += 0.0 if is_inner else curves.far_slopes[number, output]
            put(out, output, pointer(curves.columns, np.int64)[number], slope if is_above_floor else 0.0)


class Rows(NamedTuple):
    curves: Curves
    rows: int
    numbers: int  # float64 (rows, numbers)
    scores: Matrix  # (rows, outputs)
    in_features: Matrix  # (rows × outputs, features)
    results: int  # float64 (rows, outputs, numbers)


@op(Rows, int)
def chain_rows(real: Real) -> Any:
    def kernel(arguments: Any, _: int) -> None:
        curves, rows, numbers, scores, in_features, results = arguments[0]
        row_bytes = 8 * curves.numbers
        for row in range(rows):
            x = Operand(numbers + row * row_bytes, 1, 8, 0)
            out = Operand(results + row * curves.outputs * row_bytes, 1, 8, row_bytes)
            chain(curves, x, at(scores, row, 0), at(in_features, row * curves.outputs, 0), out)

    return kernel


class Members(NamedTuple):
    curves: Curves
    inputs: int
    width: int  # of the features
    features: int  # float64 (width)
    nets: int
    callees: int  # int64 (nets, 2): the same entry of each
    forwards: int  # the same, for their `forward`
    own: int  # float64 (outputs, width): one net's results
    scores: Matrix  # (1, outputs): their mean
    in_features: Matrix  # (outputs, width): the mean of their Jacobians


@helper
def ask_net(members: Members, table: int, net: int, other: Operand, target_bits: int) -> Any:
    callees = matrix(table, 2, np.int64)
    return ask(
        Callee(callees[net, 0], callees[net, 1]), Request(Operand(members.features, 1, 8, 0), other, target_bits)
    )


@helper
def take_mean(members: Members, table: int, mean: Any, rows: int, columns: int) -> int:
    own = matrix(members.own, columns, np.float64)
    for net in range(members.nets):
        status = ask_net(members, table, net, Operand(members.own, 1, 8, 8 * columns), 0)
        if status:
            return int(status)
        for row in range(rows):
            for column in range(columns):
                mean[row, column] = (mean[row, column] if net else 0.0) + own[row, column] / members.nets
    return DONE


@helper
def find_scores(members: Members, x: Operand) -> int:
    if not encode(members.curves, x, matrix(members.features, 0, np.float64)):
        return BAD_ROW
    return take_mean(members, members.forwards, members.scores, 1, members.curves.outputs)


@entry(Members)
def forward(real: Real) -> Entry:
    def kernel(arguments: Any, request: Request) -> int:
        members = arguments[0]
        curves = members.curves
        status = find_scores(members, request.x)
        if status:
            return status
        for output in range(curves.outputs):
            score = members.scores[0, output]
            put(request.other, 0, output, restored(curves, request.x, output, score)[0] if curves.has_trend else score)
        return DONE

    return kernel


@entry(Members)
def jacobian(real: Real) -> Entry:
    def kernel(arguments: Any, request: Request) -> int:
        members = arguments[0]
        outputs = members.curves.outputs
        status = find_scores(members, request.x)
        status = status or take_mean(members, members.callees, members.in_features, outputs, members.width)
        if status:
            return status
        for output in range(outputs):
            for column in range(members.inputs):  # some may be ignored
                put(request.other, output, column, 0.0)
        chain(members.curves, request.x, members.scores, members.in_features, request.other)
        return DONE

    return kernel


@entry(Members)
def update(real: Real) -> Entry:
    def kernel(arguments: Any, request: Request) -> int:
        members = arguments[0]
        curves = members.curves
        if not encode(curves, request.x, matrix(members.features, 0, np.float64)):
            return BAD_ROW
        targets = request.other
        if curves.has_trend:
            targets = Operand(members.own, 1, 8, 0)
            for output in range(curves.outputs):
                line, beyond, _ = trend_at(curves, request.x, output)
                put(targets, 0, output, (target_at(request, output) - line - beyond) / curves.by_output[SIZE, output])
                members.scores[0, output] = beyond
                if not abs(get(targets, output)) <= LARGEST:
                    return BAD_TARGET
        for net in range(members.nets):
            status = ask_net(members, members.callees, net, targets, request.target_bits)
            if status:
                return int(status)
        if curves.has_trend:
            for output in range(curves.outputs):
                allow(at(curves.by_output, 0, output), target_at(request, output), members.scores[0, output])
        return DONE

    return kernel


@helper
def allow(own: Any, target: float, beyond: float) -> None:
    """As `Trend.allowing`, for one output."""
    inner = target - beyond
    low, high = with_margin(min(inner, own[BOUND_LOW, 0]), max(inner, own[BOUND_HIGH, 0]))
    if inner < own[BOUND_LOW, 0]:
        own[BOUND_LOW, 0] = low
    if inner > own[BOUND_HIGH, 0]:
        own[BOUND_HIGH, 0] = high
    if target < own[FLOOR, 0]:
        own[FLOOR, 0] = -LARGEST
