"""Sequences of any lengths, as one table with a row for each step. Nothing is padded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from backjit.data.arrays import CHUNK, as_array, as_numbers, as_readable, first_true, refuse_value
from backjit.data.gpu_arrays import as_gpu_rows

Counts = NDArray[np.int64]
AXES = "Time is the first axis of a sequence: transpose one that is held as (channels, steps)"


def starts_of(lengths: Counts) -> Counts:
    """Where each run starts if they lie end to end, and where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def spans(firsts: Counts, lengths: Counts) -> Counts:
    """All the numbers in these runs."""
    starts = starts_of(lengths)
    numbers: Counts = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(lengths)
    return numbers


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequence i is steps[firsts[i]:][:lengths[i]]. Windows of one series share their steps."""

    steps: NDArray[Any]  # (steps, channels). Tokens are one column of int32.
    firsts: Counts
    lengths: Counts
    is_array: bool  # whether the user gave one, and so gets arrays back
    has_channels: bool = True  # as the user held them
    outputs: Counts | None = None  # for each sequence, if the model gives one for each step

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def shape(self) -> tuple[int, int]:
        """Scaling takes the channels for columns."""
        return len(self), self.steps.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.steps.dtype

    def take(self, rows: Counts | slice) -> Self:
        """No step is copied."""
        outputs = None if self.outputs is None else self.outputs[rows]
        return replace(self, firsts=self.firsts[rows], lengths=self.lengths[rows], outputs=outputs)

    def packed(self) -> Self:
        """With only its own steps, end to end."""
        return replace(self, steps=self.steps[spans(self.firsts, self.lengths)], firsts=starts_of(self.lengths)[:-1])

    def as_given(self) -> Any:
        steps = self.packed().steps
        return nest(steps if self.has_channels else steps[:, 0], self.lengths, self.is_array)

    def nested(self, results: NDArray[Any]) -> Any:
        """A model's results as they are if it gives one for each sequence, or else nested like the sequences."""
        return results if self.outputs is None else nest(results, self.outputs, self.is_array)

    def in_parts(self, rows: Counts | None) -> list[Counts]:
        """These rows, or all, in runs of a bounded number of steps."""
        rows = np.arange(len(self)) if rows is None else rows
        part = starts_of(self.lengths[rows])[:-1] // max(1, CHUNK // self.shape[1])
        return np.split(rows, np.flatnonzero(np.diff(part)) + 1)

    def require_finite(self, dtype: np.dtype[Any], rows: Counts | None = None) -> None:
        for part in self.in_parts(rows) if self.dtype.kind == "f" else ():
            own = self.take(part).packed()
            with np.errstate(over="ignore"):
                finite = np.isfinite(own.steps.astype(dtype, copy=False))
            if not finite.all():
                place, channel = first_true(~finite)
                row, step = locate(own.lengths, place)
                refuse_value(
                    f"X at row {part[row]}, step {step}, channel {channel}", (), own.steps[place, channel], dtype
                )


def nest(flat: NDArray[Any], lengths: Counts, is_array: bool) -> Any:
    if is_array:
        return flat.reshape(len(lengths), lengths[0], *flat.shape[1:])
    starts = starts_of(lengths).tolist()
    return [flat[start:stop] for start, stop in pairwise(starts)]


def locate(lengths: Counts, place: int) -> tuple[int, int]:
    """The row and the step of a place among sequences that lie end to end."""
    starts = starts_of(lengths)
    row = int(starts.searchsorted(place, "right")) - 1
    return row, int(place - starts[row])


class SequenceForm(NamedTuple):
    """The sequences that a model takes."""

    channels: int
    tokens: int  # how many there are, or 0 if steps are numbers
    length: int  # that all must have, or 0
    output_lengths: Callable[[Counts, int], Counts | None]  # from the inputs' and a layer, if that gives steps

    def read(self, X: Any) -> Sequences:
        """The values of numbers are checked by the device, as it reads them."""
        sequences = X if isinstance(X, Sequences) else as_sequences(X)
        if not len(sequences.steps):  # with no step, nothing tells the channels
            sequences = replace(sequences, steps=np.zeros((0, self.channels), np.float32))
        if sequences.shape[1] != self.channels:
            takes = "tokens, which have no channels" if self.tokens else f"{self.channels} channels"
            hint = AXES if sequences.has_channels else "If X is one sequence, pass [X]"
            found = f"{sequences.lengths[0]} steps of {sequences.shape[1]} channels"
            raise ValueError(f"X has sequences such as one with {found}, but the model takes {takes}. {hint}")
        is_column = sequences.is_array and not sequences.has_channels and sequences.lengths[0] == 1 < len(sequences)
        if is_column and sequences is not X and not self.tokens:
            raise ValueError(
                f"X has the shape ({len(sequences)}, 1), which could be one sequence, or a step of each of many: "
                "pass [X] for one, or np.array(X)[:, None] for many"
            )
        if self.length and (differs := sequences.lengths != self.length).any():
            row = differs.argmax()
            raise ValueError(
                f"X at row {row} has {sequences.lengths[row]} steps, but a model that flattens takes {self.length}"
            )
        steps = _as_tokens(sequences, self.tokens) if self.tokens else sequences.steps
        outputs = self.output_lengths(sequences.lengths, -1)
        return Sequences(
            steps, sequences.firsts, sequences.lengths, sequences.is_array, sequences.has_channels, outputs
        )


def _as_tokens(sequences: Sequences, count: int) -> NDArray[np.int32]:
    steps = sequences.steps
    is_token = (steps >= 0) & (steps < count)
    if steps.dtype.kind == "f":
        is_token &= steps == np.floor(steps)
    if not is_token.all():
        place = int(is_token.argmin())
        row = int((sequences.firsts + sequences.lengths).searchsorted(place, "right"))
        where = f"X at row {row}, step {place - sequences.firsts[row]}"
        raise ValueError(f"{where} is {steps[place, 0]}, but tokens must be whole numbers from 0 to {count - 1}")
    return np.require(steps, np.int32, ("C", "A"))


def items_of(value: Any) -> list[Any] | None:
    """The items of a list, or of a column of objects. None for an array of numbers, or anything else."""
    if isinstance(value, list | tuple):
        return list(value)
    if getattr(value, "ndim", 1) == 1 and hasattr(value, "__array__") and (array := np.asarray(value)).dtype == object:
        return list(array) if array.ndim == 1 else None
    return None


def is_ragged(X: Any) -> bool:
    """Whether it holds sequences that do not make one array of numbers."""
    items = None if type(X) is np.ndarray and X.dtype != object else items_of(X)
    if not items or not all(hasattr(item, "__len__") and not isinstance(item, str | bytes | dict) for item in items):
        return False
    shapes = {getattr(item, "shape", (len(item),)) for item in items}
    return not isinstance(X, list | tuple) or len(shapes) > 1 or not len(items[0])


def as_sequences(X: Any) -> Sequences:
    if (on_gpu := as_gpu_rows("X", X)) is not None:
        X = on_gpu.flattened()[:].reshape(on_gpu.shape)
    if (items := items_of(X)) is not None:
        return _from_list(items)
    array = as_readable(as_numbers("X", X))
    if array.ndim not in (2, 3) or not len(array) or 0 in array.shape[2:]:
        raise ValueError(
            f"X must be (rows, steps, channels), or a list of sequences, but its shape is {array.shape}. "
            "If it is one sequence, pass [X]"
        )
    has_channels = array.ndim == 3
    array = array if has_channels else array[:, :, None]
    rows, length, channels = array.shape
    apart = length
    if length > 1 and 0 < array.strides[0] < length * array.strides[1] and array.strides[0] % array.strides[1] == 0:
        apart = array.strides[0] // array.strides[1]  # they overlap, so a copy would be many times their memory
        steps = as_strided(array, ((rows - 1) * apart + length, channels), array.strides[1:], writeable=False)
    else:
        steps = array.reshape(rows * length, channels)
    return Sequences(steps, np.arange(rows) * apart, np.full(rows, length, np.int64), True, has_channels)


def _from_list(items: list[Any]) -> Sequences:
    if not items:
        raise ValueError("X has 0 rows, but needs at least 1")
    if np.isscalar(items[0]) and not isinstance(items[0], str):
        raise ValueError("X must be a list of sequences, but holds numbers. If it is one sequence, pass [X]")
    arrays = [as_numbers(f"X[{row}]", item) for row, item in enumerate(items)]
    model = next((array for array in arrays if len(array)), arrays[0])
    for row, array in enumerate(arrays):
        if len(array) and (array.shape[1:] != model.shape[1:] or array.ndim > 2 or not array.size):
            raise ValueError(
                f"X[{row}] has shape {array.shape} and another has {model.shape}, but sequences must be "
                f"(steps, channels), with the same channels. {AXES}"
            )
    steps = as_readable(np.concatenate([array for array in arrays if len(array)] or [model]))
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
    return Sequences(
        steps if steps.ndim == 2 else steps[:, None], starts_of(lengths)[:-1], lengths, False, model.ndim == 2
    )


def flat_targets(y: Any, lengths: Counts) -> NDArray[Any]:
    """Targets that are nested like sequences of these lengths, end to end."""
    items = items_of(y)
    if items is None:
        y = as_array("y", y)
    if len(y) != len(lengths):
        raise ValueError(f"X has {len(lengths)} rows, but y has {len(y)}")
    if np.ndim(y[0] if items is None else items[0]) == 0:
        raise ValueError(
            f"y has one target for each row, but the net ends in steps, {lengths[0]} for row 0, and each needs one. "
            "End the steps with a recurrent layer that has no sequences=True, or with Flatten()"
        )
    arrays = None if items is None else [as_array(f"y[{row}]", item) for row, item in enumerate(items)]
    found = np.full(len(y), y.shape[1]) if arrays is None else np.array([*map(len, arrays)])
    if (differs := found != lengths).any():
        row = differs.argmax()
        raise ValueError(f"y at row {row} has {found[row]} targets, but the net gives {lengths[row]} steps for it")
    if not lengths.any():
        raise ValueError("X and y have no steps at all")
    if arrays is None:
        flat: NDArray[Any] = y.reshape(-1, *y.shape[2:])
        return flat
    arrays = [array for array in arrays if len(array)]
    if len(shapes := {array.shape[1:] for array in arrays}) > 1:
        raise ValueError(f"y must have targets of one shape, but has {' and '.join(map(str, sorted(shapes)))}")
    flat = np.concatenate(arrays)
    return as_array("y", flat.tolist()) if flat.dtype == object else flat
