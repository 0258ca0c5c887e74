"""The contract of an entry: `entry(arguments, request) -> status`. The caller has checked the arrays' lengths."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from backjit.cpu.calls import Callee, numba_type, op
from backjit.cpu.jit import helper
from backjit.cpu.simd.system import call_for_result
from backjit.cpu.simd.vectors import Intrinsic, pointer, to_pointer

DONE, BAD_ROW, BAD_STEP, BAD_TOKEN, BAD_TARGET, UNKNOWN_LABEL, OUT_OF_RATES, DIVERGED = range(8)
"""The statuses. Only after DIVERGED has a failed update changed anything."""


class Operand(NamedTuple):
    """A row or a table of the caller's, in float32 or float64. Strides are in bytes."""

    address: int
    is_double: int
    stride: int
    row_stride: int


class Request(NamedTuple):
    x: Operand
    other: Operand  # where results go, or the targets. For one target, the address is 0.
    target_bits: int  # of that one, as a float64


type Entry = Callable[[Any, Request], int]


def entry(arguments: type) -> Callable[[Callable[..., Entry]], Callable[..., Any]]:
    return op(arguments, Request, types.int64)


@helper
def ask(callee: Callee, request: Request) -> Any:
    return call_for_result(callee.op, callee.arguments, request)


class InlinedEntry(NamedTuple):
    """An entry that takes about as long as a call would, so that its caller compiles it in."""

    factory: Callable[..., Any]
    arguments: type
    constants: tuple[Any, ...]  # the factory's, from `real` on


@cache
def inlined(entry: InlinedEntry) -> Callable[[Callee, Request], int]:
    """`ask` for this entry alone."""
    kernel = helper(inspect.unwrap(entry.factory)(*entry.constants))
    kind = types.CPointer(numba_type(entry.arguments, entry.constants[0]))

    @intrinsic
    def as_arguments(_: Any, address: Any) -> Intrinsic:
        return kind(types.int64), lambda c, builder, _, values: to_pointer(builder, values[0], c.get_value_type(kind))

    return helper(lambda callee, request: kernel(as_arguments(callee.arguments), request))


@helper
def get(operand: Operand, column: int) -> Any:
    place = operand.address + column * operand.stride
    return pointer(place, np.float64)[0] if operand.is_double else np.float64(pointer(place, np.float32)[0])


@helper
def put(operand: Operand, row: int, column: int, value: Any) -> None:
    place = operand.address + row * operand.row_stride + column * operand.stride
    if operand.is_double:
        pointer(place, np.float64)[0] = value
    else:
        pointer(place, np.float32)[0] = value


@helper
def target_at(request: Request, column: int) -> Any:
    return get(request.other, column) if request.other.address else np.int64(request.target_bits).view(np.float64)
