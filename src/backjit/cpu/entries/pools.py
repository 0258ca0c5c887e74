"""One entry that many threads may call at once, made of copies that each have buffers of their own."""

from typing import Any, NamedTuple

import numpy as np

from backjit.cpu.calls import Callee, Real
from backjit.cpu.entries.requests import Entry, Request, ask, entry
from backjit.cpu.memory import ALIGNMENT
from backjit.cpu.simd.system import atomic_swap, atomic_write, relax, stack_address
from backjit.cpu.simd.vectors import matrix

OP, ARGUMENTS, LAST_USER = range(3)
STACK_BITS = 18
"""Threads' stacks lie further apart than this."""


class Pool(NamedTuple):
    copies: int  # int64 (number + 1, 3). The last row's LAST_USER is the copy that was last given to a newcomer.
    number: int
    locks: int  # int64s, ALIGNMENT bytes apart


@entry(Pool)
def share(real: Real) -> Entry:
    """A thread goes back to the copy that it used last, whose memory is in its own cache."""

    def kernel(arguments: Any, request: Request) -> int:
        pool = arguments[0]
        copies = matrix(pool.copies, 3, np.int64)
        user = stack_address() >> STACK_BITS
        own = 0
        while own < pool.number and copies[own, LAST_USER] != user:
            own += 1
        while own == pool.number or atomic_swap(pool.locks + own * ALIGNMENT, 1):
            relax()
            own = (copies[pool.number, LAST_USER] + 1) % pool.number
            copies[pool.number, LAST_USER] = own
        if copies[own, LAST_USER] != user:
            copies[own, LAST_USER] = user
        status: int = ask(Callee(copies[own, OP], copies[own, ARGUMENTS]), request)
        atomic_write(pool.locks + own * ALIGNMENT, 0)
        return status

    return kernel
