"""What a tiled product multiplies, as functions that its kernel compiles in; and those of a dense layer.

A number's place in an operand is the sum of two parts: one from its line, which is its row or column of the result, and
one from its term of the sum. So a thread works out its lines' parts once, and a product's loop only adds.
"""

from typing import Any, NamedTuple

from backjit.cuda.jit import helper
from backjit.cuda.kernels.dense import BACKWARD, FORWARD, UPDATE, Slice, finish_backward, finish_forward, product_of
from backjit.cuda.kernels.rules import rule_applier
from backjit.cuda.kernels.stage import Parameters, Stage
from backjit.cuda.primitives import lift, raw, shifted

OFFSET, Y, X, FILL, PART_FIELDS = range(5)
"""The fields of a part of a place. A place whose Y or X lies outside the limits holds FILL, and is not read."""


class Side(NamedTuple):
    """`geometry` is whatever else the launch passes."""

    start: Any  # (stage, parameters) -> a pointer
    line: Any  # (stage, geometry, row or column) -> a part
    term: Any  # (stage, geometry, k) -> a part. k may lie past the depth.
    limits: Any  # (geometry) -> those of Y and X


class Operands(NamedTuple):
    size: Any  # (stage, geometry, the slice's rows) -> rows, columns, depth
    left: Side
    right: Side
    finish: Any  # (stage, parameters, geometry, slice, row, column, the sum)


@helper
def no_limits(geometry: Any) -> tuple[int, int]:
    return 1, 1


@helper
def only_offset(offset: int) -> tuple[int, int, int, int]:
    return offset, 0, 0, 0


def left_side(kind: int) -> Side:
    return Side(
        helper(lambda stage, _: shifted(raw(stage.buffers), product_of(kind, stage.layer, 0).left[0])),
        helper(lambda stage, _, i: only_offset(i * product_of(kind, stage.layer, 0).left[1])),
        helper(lambda stage, _, k: only_offset(k * product_of(kind, stage.layer, 0).left[2])),
        no_limits,
    )


def right_side(kind: int) -> Side:
    @helper
    def start(stage: Stage, parameters: Parameters) -> Any:
        array = stage.buffers if kind == UPDATE else parameters.optimizer_state
        return shifted(raw(array), product_of(kind, stage.layer, 0).right[0])

    return Side(
        start,
        helper(lambda stage, _, j: only_offset(j * product_of(kind, stage.layer, 0).right[2])),
        helper(lambda stage, _, k: only_offset(k * product_of(kind, stage.layer, 0).right[1])),
        no_limits,
    )


def epilogue(kind: int, formula: Any) -> Any:
    """`formula` is forward's activation, or the optimiser's rule."""
    if kind == FORWARD:
        activate = lift(formula, 2)
        return helper(
            lambda stage, _, __, batch, i, j, z: finish_forward(raw(stage.buffers), stage.layer, i, j, activate(z))
        )
    if kind == BACKWARD:
        return helper(
            lambda stage, _, __, batch, i, j, total: finish_backward(raw(stage.buffers), stage.layer, i, j, total)
        )
    coefficients_at, step_weight = rule_applier(formula)

    @helper
    def finish_update(stage: Stage, parameters: Parameters, _: Any, batch: Slice, i: int, j: int, total: Any) -> None:
        at = stage.layer.weights + i * stage.layer.weight_pitch + j
        gradient = total if batch.opens else total + parameters.gradient[at]
        if batch.closes and parameters.applies:
            state = raw(parameters.optimizer_state)
            coefficients = coefficients_at(parameters.coefficients, batch.step)
            step_weight(state, state, at, parameters.state_stride, gradient, coefficients)
        else:
            parameters.gradient[at] = gradient

    return finish_update


def dense_operands(kind: int, formula: Any) -> Operands:
    @helper
    def size(stage: Stage, _: Any, rows: int) -> tuple[int, int, int]:
        product = product_of(kind, stage.layer, rows)
        return product.rows, product.columns, product.depth

    return Operands(size, left_side(kind), right_side(kind), epilogue(kind, formula))
