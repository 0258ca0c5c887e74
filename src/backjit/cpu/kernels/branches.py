"""A fork, which leads a trunk into two branches, and a sum, which adds two branches into a trunk."""

from typing import Any, NamedTuple

from backjit.cpu.calls import Kernel, Real, Task, op
from backjit.cpu.jit import helper
from backjit.cpu.machine import lanes_of
from backjit.cpu.simd.vectors import Matrix, load, splat, store


class Junction(NamedTuple):
    trunk: Matrix  # (rows, width), as are the next five
    trunk_deltas: Matrix
    first: Matrix
    first_deltas: Matrix
    second: Matrix
    second_deltas: Matrix
    width: int
    wants_slopes: int
    copies: int = 0  # whether either branch of a fork has values of its own


@helper
def clear_padding(deltas: Any, row: int, width: int, lanes: int) -> None:
    """A product reads whole vectors of deltas, so what lies past the last column would reach its sums."""
    for column in range(width, width + -width % lanes):
        deltas[row, column] = 0


@op(Junction)
def fork_forward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        junction = arguments[0]
        for row in range(task.first, task.stop):
            for column in range(0, junction.width, lanes):
                if junction.copies:
                    values = load(junction.trunk, row, column)
                    store(junction.first, row, column, values)
                    store(junction.second, row, column, values)
                if junction.wants_slopes:
                    store(junction.first_deltas, row, column, splat(real(1)))
                    store(junction.second_deltas, row, column, splat(real(1)))

    return kernel


@op(Junction)
def fork_backward(real: Real) -> Kernel:
    """trunk_deltas *= first_deltas + second_deltas"""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        junction = arguments[0]
        for row in range(task.first, task.stop):
            for column in range(0, junction.width, lanes):
                total = load(junction.first_deltas, row, column) + load(junction.second_deltas, row, column)
                store(junction.trunk_deltas, row, column, load(junction.trunk_deltas, row, column) * total)
            clear_padding(junction.trunk_deltas, row, junction.width, lanes)

    return kernel


@op(Junction)
def sum_forward(real: Real) -> Kernel:
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        junction = arguments[0]
        for row in range(task.first, task.stop):
            for column in range(0, junction.width, lanes):
                total = load(junction.first, row, column) + load(junction.second, row, column)
                store(junction.trunk, row, column, total)
                if junction.wants_slopes:
                    store(junction.trunk_deltas, row, column, splat(real(1)))

    return kernel


@op(Junction)
def sum_backward(real: Real) -> Kernel:
    """Each branch's deltas *= trunk_deltas"""
    lanes = lanes_of(real)

    def kernel(arguments: Any, task: Task) -> None:
        junction = arguments[0]
        for row in range(task.first, task.stop):
            for branch in (junction.first_deltas, junction.second_deltas):
                for column in range(0, junction.width, lanes):
                    store(branch, row, column, load(branch, row, column) * load(junction.trunk_deltas, row, column))
                clear_padding(branch, row, junction.width, lanes)

    return kernel
