"""What a machine needs to know of the values of its visible units."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import first_true, place
from backjit.data.dataset import Dataset, of_rows, require_finite_rows
from backjit.data.sparse import Rows, SparseRows
from backjit.scaling import Scaler
from backjit.utils.communicator import Communicator

NUMBERS_AT_ONCE = 1 << 17
"""Few enough that a second pass finds them in the cache."""


def require_probabilities(inputs: Rows, rows: NDArray[np.int64] | None) -> None:
    """NaN passes here. It is named where the rows are read."""
    if isinstance(inputs, SparseRows):
        used = inputs if rows is None else inputs.take(rows)
        if (outside := (used.values < 0) | (used.values > 1)).any():
            entry = int(outside.argmax())
            row = used.row_starts.searchsorted(entry, "right") - 1
            _refuse(row if rows is None else rows[row], used.columns[entry], used.values[entry])
        return
    for places, part in dense_parts(inputs, rows):
        if part.min() < 0 or part.max() > 1:
            row, column = first_true((part < 0) | (part > 1))
            _refuse(places.start + row if rows is None else rows[places][row], column, part[row, column])


def _refuse(row: Any, column: Any, value: Any) -> NoReturn:
    raise ValueError(
        f"{place('X', (row, column))} is {value}, but binary units take values from 0 to 1: "
        "divide X by its largest value, as X / 255 does for bytes, or train with visible='gaussian'"
    )


def base_biases(visible: str, data: Dataset, scaler: Scaler | None, comm: Communicator) -> NDArray[np.float64]:
    """Those of the best machine whose units are independent: the columns' means, or for binary units their log-odds."""
    weights = of_rows(data.row_weights, data.kept)
    if isinstance(data.inputs, SparseRows):
        sums = _sparse_sums(data, lambda entries: entries.values)
    else:
        sums = np.zeros(data.inputs.shape[1])
        for places, part in dense_parts(data.inputs, data.kept):
            weighted = part if weights is None else part * weights[places, None]
            with np.errstate(over="ignore", invalid="ignore"):
                sums += weighted.sum(axis=0, dtype=None if visible == "binary" else np.float64)
    if not np.isfinite(sums).all():
        require_finite_rows(data.inputs, np.dtype(np.float64), data.kept)
    sums = comm.total(sums)
    rows = _total_weight(data, comm)
    if visible == "gaussian":
        return sums / rows if scaler is None else scaler.scale(sums / rows)
    ones = sums.clip(0, rows)
    log_odds: NDArray[np.float64] = np.log((ones + 0.5) / (rows - ones + 0.5))  # a unit that was never on may yet be
    return log_odds


def standardise_sparse_columns(scaler: Scaler, data: Dataset, comm: Communicator) -> None:
    """Give each a variance of 1 with its zeros counted, as a dense one gets. The visible biases hold the means."""
    rows = _total_weight(data, comm)
    means = comm.total(_sparse_sums(data, lambda entries: entries.values)) / rows
    squares = comm.total(_sparse_sums(data, lambda entries: np.square(entries.values, dtype=np.float64))) / rows
    variances = squares - means**2
    varies = variances > 1e-12 * squares
    scaler.factors[varies] = variances[varies] ** -0.5
    scaler.settle()


def _total_weight(data: Dataset, comm: Communicator) -> float:
    weights = of_rows(data.row_weights, data.kept)
    return float(comm.total(len(data) if weights is None else weights.sum(dtype=np.float64)))


def _sparse_sums(data: Dataset, terms: Callable[[SparseRows], NDArray[Any]]) -> NDArray[np.float64]:
    """For each column, of a term for each of its entries, by the rows' weights."""
    assert isinstance(data.inputs, SparseRows)
    used = data.inputs if data.kept is None else data.inputs.take(data.kept)
    weights = of_rows(data.row_weights, data.kept)
    values = terms(used) if weights is None else terms(used) * weights.repeat(np.diff(used.row_starts))
    return np.bincount(used.columns, values, used.shape[1]).astype(np.float64)


def dense_parts(inputs: Any, rows: NDArray[np.int64] | None) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Some of these rows at a time, on the host, with their places among them."""
    step = max(1, NUMBERS_AT_ONCE // inputs.shape[1])
    for start in range(0, len(inputs if rows is None else rows), step):
        places = slice(start, start + step)
        yield places, inputs[places if rows is None else rows[places]]
