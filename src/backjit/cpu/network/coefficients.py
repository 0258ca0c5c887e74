"""The optimiser's coefficients, worked out ahead, so that short epochs and streams seldom pay for NumPy's calls."""

from typing import Any

import numpy as np

from backjit.cpu.memory import address
from backjit.descent import Descent

MOST_AHEAD = 1024


class Coefficients:
    def __init__(self, descent: Descent, dtype: np.dtype[Any]) -> None:
        self._descent = descent
        self._dtype = dtype
        self._basis: tuple[Any, ...] = ()
        self._first = self._count = 0

    def address(self, steps_done: int, steps: int) -> int:
        """That of a row for each of the next steps. It holds until the next call."""
        descent = self._descent
        row = steps_done - self._first
        basis = descent.optimizer, descent.plateau_cut
        if basis != self._basis or not 0 <= row <= self._count - steps:
            looks_ahead = basis == self._basis and descent.is_foreseeable
            count = max(steps, min(MOST_AHEAD, 4 * self._count)) if looks_ahead else steps
            table = descent.table(steps_done, count, self._dtype)
            row = 0
            start = address(table)  # so that Ctrl-C cannot leave an address without its table
            self._count = 0
            self._table = table
            self._start = start
            self._stride = table.strides[0]
            self._basis = basis
            self._first = steps_done
            self._count = count
        return self._start + row * self._stride
