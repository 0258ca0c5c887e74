"""Labels of any type, to class numbers and back."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import CHUNK, as_array, first_true, place, require_finite

TABLE_SPAN = 1 << 16
"""Integer labels within this span are looked up in a table, which is many times faster than sorting them."""


def as_labels(name: str, value: Any) -> NDArray[Any]:
    """A one-dimensional array of integers, whole floats, booleans or strings."""
    labels = as_array(name, value)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} must be a list of labels, but its shape is {labels.shape}")
    if labels.dtype.kind == "O" and len(labels):
        labels = _of_one_type(name, labels)
        labels = np.array(labels.tolist()) if isinstance(value, list | tuple) else labels
    if labels.dtype.kind not in "biufOUST":
        raise TypeError(f"{name} must hold integers, booleans or strings, not {labels.dtype}")
    if labels.dtype.kind == "f":
        require_finite(name, labels, labels.dtype)
        if (broken := labels != np.floor(labels)).any():
            index = first_true(broken)
            raise ValueError(
                f"{place(name, index)} is {labels[index]}, but a classifier needs labels, not continuous values. "
                "To regress, train a network with loss='squared'"
            )
    return labels


def _of_one_type(name: str, labels: NDArray[np.object_]) -> NDArray[Any]:
    """Objects stay as they are if all are text, and become plain numbers if all are numbers."""
    kinds = set(map(type, labels))
    for family in (str, bytes):
        if all(issubclass(kind, family) for kind in kinds):
            return labels
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
        return np.array(labels.tolist())
    expected = str if any(issubclass(kind, str) for kind in kinds) else numbers.Real
    row = next(row for row, label in enumerate(labels) if not isinstance(label, expected))
    raise ValueError(
        f"{place(name, (row,))} is {labels[row]!r:.80}: labels must be all text or all numbers, and none missing"
    )


def _small_span(labels: NDArray[Any]) -> range | None:
    if labels.dtype.kind not in "biuf":
        return None
    low = int(labels.min())
    high = int(labels.max())
    return range(low, high + 1) if high - low < min(TABLE_SPAN, 4 * len(labels)) and abs(low) < 2**31 else None


def find_classes(labels: NDArray[Any]) -> NDArray[Any]:
    """The distinct labels, sorted."""
    if labels.dtype.kind == "O":
        return np.array(sorted(set(labels)), object)
    chunks = (labels[start : start + CHUNK] for start in range(0, len(labels), CHUNK))
    if (span := _small_span(labels)) is None:
        return np.unique(np.concatenate([np.unique(chunk) for chunk in chunks]))
    seen = np.zeros(len(span), np.bool_)
    for chunk in chunks:
        seen[chunk.astype(np.intp) - span.start] = True
        if seen.all():
            break
    return (np.flatnonzero(seen) + span.start).astype(labels.dtype)


def class_numbers(labels: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.int32]:
    """Each label's place among the classes."""
    place_of = {label: number for number, label in enumerate(classes.tolist())}
    span = _small_span(labels)
    if span is not None and all(place_of.get(label) == label for label in span):
        return labels.astype(np.int32)
    table = np.array([place_of.get(label, -1) for label in span or ()], np.int32)
    numbered = np.empty(len(labels), np.int32)
    for start in range(0, len(labels), CHUNK):
        chunk = labels[start : start + CHUNK]
        if span is None:
            numbered[start : start + CHUNK] = [place_of.get(label, -1) for label in chunk.tolist()]
        else:
            table.take(chunk.astype(np.intp) - span.start, out=numbered[start : start + CHUNK], mode="clip")
    if numbered.min() < 0:
        row = int(numbered.argmin())
        raise ValueError(
            f"{place('y', (row,))} is {labels.item(row)!r}, which is not among the classes {classes.tolist()!r:.200}"
        )
    return numbered
