"""Warnings about later rows that are unlike training's."""

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import first_true
from backjit.errors import InputWarning
from backjit.tables.encoding import FACTOR, FILL, Encoder, parts
from backjit.tables.schema import Schema, Table
from backjit.utils.notices import warn

FAR = 3
ROWS_TO_JUDGE = 10


def usual_ranges(encoder: Encoder) -> NDArray[np.float64]:
    """(2, numbers). Each end moves out by `FAR` times its distance from the median, or by as many spreads."""
    reach = encoder.reach
    factors = encoder.numbers[FACTOR]
    with np.errstate(over="ignore", divide="ignore"):  # a column that was constant sways nothing, and has no limit
        spreads = np.minimum(1 / factors, np.where(reach[1] > reach[0], reach[1] - reach[0], np.inf))
        ranges: NDArray[np.float64] = reach + FAR * np.maximum(np.abs(reach - encoder.numbers[FILL]), spreads) * [
            [-1],
            [1],
        ]
    ranges[0] = np.where(reach[0] >= 0, np.maximum(ranges[0], -spreads), ranges[0])
    return ranges


def warn_if_unusual(table: Table, schema: Schema, encoder: Encoder, usual: NDArray[np.float64]) -> None:
    rows = len(table.numbers)
    is_far = np.zeros(len(usual[0]), np.bool_)
    for part in parts(rows, len(is_far)):
        numbers = table.numbers[part]
        if (far := ((numbers < usual[0]) | (numbers > usual[1])) & ~is_far).any():
            if not is_far.any():
                row, number = first_true(far)
                first = numbers[row, number], number
            is_far |= far.any(axis=0)
    if is_far.any():
        value, number = first
        column = schema.of_numbers[number]
        low, high = encoder.reach[:, number]
        what = "a date" if column.kind == "date" else f"{value:g}"
        span = "" if column.kind == "date" else f" of {low:g} to {high:g}"
        others = list(dict.fromkeys(schema.of_numbers[each].name for each in np.flatnonzero(is_far) if each != number))
        warn(
            f"X has {what} in column {column.name!r:.80}, far outside training's range{span}: "
            "if it stands for a missing value, make it NaN"
            + (f". Such values are also in {others!r:.200}" * bool(others)),
            InputWarning,
        )
    if rows >= ROWS_TO_JUDGE:
        for column, unknown in zip(schema.categorical, np.count_nonzero(table.codes < 0, axis=0), strict=True):
            if column.is_mostly_known and not column.words and unknown > rows / 2:
                warn(
                    f"most rows of X have a category in column {column.name!r:.80} that training lacked, so it tells "
                    f"the model nothing. Training had {list(column.categories[:3])!r:.200}, for example",
                    InputWarning,
                )
