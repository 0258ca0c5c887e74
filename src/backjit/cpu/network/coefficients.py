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
            count = max(steps, min(MOST_AHEAD, 4 * self._count)) if descent.is_foreseeable else steps
            self._table = table = descent.table(steps_done, count, self._dtype)
            self._basis, self._first, self._count, row = basis, steps_done, count, 0
            self._start, self._stride = address(table), table.strides[0]
        return self._start + row * self._stride
