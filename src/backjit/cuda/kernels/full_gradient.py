"""Steps that need the whole gradient first: add the penalties, measure the norm, and apply the rule."""

from typing import Any, NamedTuple

from numba import cuda

from backjit.cuda.jit import kernel
from backjit.cuda.kernels.rules import rule_applier
from backjit.cuda.kernels.stage import Parameters, Stage, slice_of
from backjit.cuda.primitives import lift, raw, warp_sum
from backjit.graph.descent import clip_factor, penalty
from backjit.graph.engines import LOSS, NETWORK_TOTALS
from backjit.optimizers import Rule


class FullGradient(NamedTuple):
    size: int
    penalised: Any  # 1 for a weight that penalties apply to, else 0
    l1: Any
    l2: Any
    l2_per_row: int
    loss_divisor: int
    clip_norm: Any  # 0 for none
    sums: Any  # the factor on the gradient; then each thread's penalty, and each thread's squares


@kernel
def measure(real: Any, threads: int) -> Any:
    penalise = lift(penalty, 2)

    def measure_parts(stage: Stage, parameters: Parameters, whole: FullGradient) -> None:
        weights = raw(parameters.optimizer_state)
        gradient = raw(parameters.gradient)
        penalties = real(0)
        squares = real(0)
        batch = slice_of(stage)
        l2 = whole.l2 / real(batch.batch_rows) if whole.l2_per_row else whole.l2
        if batch.closes:
            for at in range(cuda.grid(1), whole.size, cuda.gridsize(1)):
                value, slope = penalise(weights[at] * whole.penalised[at], whole.l1, l2)
                gradient[at] = total = gradient[at] + slope
                penalties = penalties + value
                squares = squares + total * total
        whole.sums[1 + cuda.grid(1)] = penalties
        whole.sums[1 + cuda.gridsize(1) + cuda.grid(1)] = squares

    return measure_parts, threads


@kernel
def tally(real: Any, lanes: int) -> Any:
    """One warp. Each of the batch's rows bears the penalty, which is booked to this slice's first."""
    factor_for = lift(clip_factor, 1)

    def add_parts(stage: Stage, whole: FullGradient, marks: Any) -> None:
        batch = slice_of(stage)
        count = whole.sums.size // 2
        penalties = real(0)
        squares = real(0)
        for part in range(1 + cuda.threadIdx.x, 1 + count, lanes):
            penalties = penalties + whole.sums[part]
            squares = squares + whole.sums[count + part]
        penalties = warp_sum(penalties)
        squares = warp_sum(squares)
        if cuda.threadIdx.x == 0:
            marks[batch.start * NETWORK_TOTALS + LOSS] += penalties * real(batch.targets * whole.loss_divisor)
            whole.sums[0] = factor_for(squares, whole.clip_norm)[0] if whole.clip_norm > real(0) else real(1)

    return add_parts, lanes


@kernel
def step(real: Any, rule: Rule, scaled: bool, threads: int) -> Any:
    """If `scaled`, the gradient is multiplied by the first number of `factor`."""
    coefficients_at, step_weight = rule_applier(rule)

    def step_all(stage: Stage, parameters: Parameters, factor: Any, start: int, stop: int) -> None:
        batch = slice_of(stage)
        optimizer_state = raw(parameters.optimizer_state)
        coefficients = coefficients_at(parameters.coefficients, batch.step)
        if batch.closes:
            for at in range(start + cuda.grid(1), stop, cuda.gridsize(1)):
                gradient = factor[0] * parameters.gradient[at] if scaled else parameters.gradient[at]
                step_weight(optimizer_state, optimizer_state, at, parameters.state_stride, gradient, coefficients)

    return step_all, threads
