"""Scores turned on their side, so that each lane of a vector is one row of the batch.

A loop over the outputs then reads like scalar code for one row, needs no reduction across lanes, and wastes no lane
when the outputs are few.
"""

from typing import Any

from backjit.compiler.formulas import Math, Value
from backjit.cpu.jit import helper
from backjit.cpu.simd.vectors import Formula, apply, at, load, store, transpose


def exp(xp: Math, x: Value) -> Value:
    return xp.exp(x)


def log(xp: Math, x: Value) -> Value:
    return xp.log(x)


def maximum(xp: Math, x: Value, y: Value) -> Value:
    return xp.maximum(x, y)


EXP = Formula(exp)
LOG = Formula(log)
MAXIMUM = Formula(maximum)


@helper
def turn(rows: Any, block: Any, outputs: int, lanes: int) -> None:
    """block (outputs, lanes) = rows (lanes, outputs).T"""
    for output in range(0, outputs, lanes):
        transpose(at(rows, 0, output), at(block, output, 0))


@helper
def log_softmax(block: Any, outputs: int) -> None:
    """Turn scores into log-probabilities. The top score is taken off first, so nothing overflows."""
    top = load(block, 0, 0)
    for output in range(1, outputs):
        top = apply(MAXIMUM, load(block, output, 0), top)
    total = apply(EXP, load(block, 0, 0) - top)
    for output in range(1, outputs):
        total += apply(EXP, load(block, output, 0) - top)
    log_total = apply(LOG, total)
    for output in range(outputs):
        store(block, output, 0, load(block, output, 0) - top - log_total)
