"""Windows of one series, for forecasting."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from backjit.data.arrays import as_numbers
from backjit.data.frames import column_names, named_windows
from backjit.data.sequences import Sequences
from backjit.utils.arguments import whole_number

COMPARED_ROWS = 64


def sliding_windows(series: Any, length: int, horizon: int = 1) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each run of `length` steps in a series, and the `horizon` steps that follow it, as read-only views.

    A fraction for `validation` holds out the latest of these windows, so that the past predicts the future.

    Args:
        series: (steps,) or (steps, channels), with the oldest step first. A frame's windows keep its column names.

    Returns:
        X of (windows, length, channels), and y of (windows, horizon·channels), or of (windows,) for one number.
    """
    steps = np.ascontiguousarray(as_numbers("series", series))
    length = whole_number("length", length, at_least=1)
    horizon = whole_number("horizon", horizon, at_least=1)
    if steps.ndim > 2 or not steps.size or len(steps) < length + horizon:
        raise ValueError(
            f"series must be (steps,) or (steps, channels), with at least length + horizon = {length + horizon} steps, "
            f"but its shape is {steps.shape}"
        )
    channels = steps.size // len(steps)
    both = sliding_window_view(steps.ravel(), (length + horizon) * channels)[::channels]
    X = both[:, : length * channels].reshape(-1, length, channels)
    y = both[:, length * channels :]
    return named_windows(X, column_names(series)), y[:, 0] if y.shape[1] == 1 else y


def are_windows(X: Any, channels: int) -> bool:
    """Whether each row is the one before it, a step later. `channels` are those of flat rows that hold sequences."""
    if len(X) < 2 or not (isinstance(X, Sequences) or (channels and isinstance(X, np.ndarray))):
        return False
    earlier = np.linspace(0, len(X) - 2, COMPARED_ROWS).astype(np.int64)
    if isinstance(X, Sequences):
        if X.lengths.min() != X.lengths.max():
            return False
        channels = X.shape[1]
        before, after = (X.take(rows).packed().steps.reshape(len(rows), -1) for rows in (earlier, earlier + 1))
    else:
        before = X[earlier]
        after = X[earlier + 1]
    shared = before[:, channels:]
    return np.array_equal(shared, after[:, :-channels]) and bool((shared != shared[0]).any())
