"""An optimiser's rule on one weight, however many things it remembers and however many coefficients it takes."""

from typing import Any

from backjit.cuda.jit import helper
from backjit.cuda.primitives import lift
from backjit.optimizers import Rule

# A tuple's length is fixed when a kernel is compiled, so the next two recurse in Python, once for each number.


def tuple_reader(count: int) -> Any:
    """`read(array, at, stride)` gives this many numbers."""
    if count == 0:
        return helper(lambda array, at, stride: ())
    rest = tuple_reader(count - 1)
    return helper(lambda array, at, stride: (array[at],) + rest(array, at + stride, stride))  # noqa: RUF005


def tuple_writer(first: int, stop: int) -> Any:
    """`write(array, at, stride, numbers)` stores each numbers[i] at `at + i * stride`, for i from `first` to `stop`."""
    if first == stop:
        return helper(lambda array, at, stride, numbers: None)
    rest = tuple_writer(first + 1, stop)

    @helper
    def write(array: Any, at: int, stride: int, numbers: Any) -> None:
        array[at + first * stride] = numbers[first]
        rest(array, at, stride, numbers)

    return write


def rule_applier(rule: Rule) -> Any:
    states = rule.states
    count = rule.coefficients
    formula = lift(lambda xp, gradient, *rest: rule.formula(xp, gradient, rest[:states], rest[states:]), states)
    read_coefficients = tuple_reader(count)
    read_others = tuple_reader(states - 1)
    write_others = tuple_writer(1, states)

    @helper
    def coefficients_at(table: Any, step: int) -> Any:
        return read_coefficients(table, step * count, 1)

    @helper
    def step_weight(weights: Any, others: Any, at: int, state_stride: int, gradient: Any, coefficients: Any) -> None:
        """The rest of the optimiser's state is in `others`, at steps of `state_stride`."""
        state = (weights[at],) + read_others(others, at + state_stride, state_stride)  # noqa: RUF005
        stepped = formula(gradient, *(state + coefficients))
        weights[at] = stepped[0]
        write_others(others, at, state_stride, stepped)

    return coefficients_at, step_weight
