"""The optimiser's coefficients, worked out ahead, so that short epochs and streams seldom pay for NumPy's calls."""

from typing import Any

import numpy as np

from backjit.cpu.memory import address
from backjit.descent import Descent

MOST_AHEAD = 1024


class Coefficients:
    def __init__(self, descent: Descent, dtype: np.dtype[Any]) -> None:
        self._descent, self._dtype = descent, dtype
        self._basis: tuple[Any, ...] = ()
        self._first = self._count = 0

    def address(self, steps_done: int, steps: int) -> int:
        """That of a row for each of the next steps. It holds until the next call."""
        descent, row = self._descent, steps_done - self._first
        basis = descent.optimizer, descent.plateau_cut
        if basis != self._basis or not 0 <= row <= self._count - steps:
            looks_ahead = basis == self._basis and descent.is_foreseeable
            count = max(steps, min(MOST_AHEAD, 4 * self._count)) if looks_ahead else steps
            table, row = descent.table(steps_done, count, self._dtype), 0
            start, self._count = address(table), 0  # so that Ctrl-C cannot leave an address without its table
            self._table, self._start, self._stride = table, start, table.strides[0]
            self._basis, self._first, self._count = basis, steps_done, count
        return self._start + row * self._stride
