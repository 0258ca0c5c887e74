"""The optimiser's coefficients, worked out ahead, so that short epochs and streams seldom pay for NumPy's calls."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.cpu.memory import address
from backjit.graph.descent import Descent

MOST_AHEAD = 1024


class Coefficients:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._table = _Table((), np.empty((0, 0)), first=0, steps=0, address=0, stride=0)

    def address(self, descent: Descent, steps_done: int, steps: int) -> int:
        """That of a row for each of the next steps. It holds until the next call."""
        table = self._table
        basis = descent.optimizer, descent.plateau_cut
        if basis != table.basis or not 0 <= steps_done - table.first <= table.steps - steps:
            looks_ahead = basis == table.basis and descent.is_known_ahead
            count = max(steps, min(MOST_AHEAD, 4 * table.steps)) if looks_ahead else steps
            rows = descent.table(steps_done, count, self._dtype)
            self._table = table = _Table(basis, rows, steps_done, count, address(rows), rows.strides[0])
        return table.address + (steps_done - table.first) * table.stride


class _Table(NamedTuple):
    """It is replaced whole, so that Ctrl-C cannot leave an address without its rows."""

    basis: tuple[Any, ...]  # what the rows follow from
    rows: NDArray[Any]
    first: int  # the steps done before the first row
    steps: int
    address: int
    stride: int
