"""Rows, their targets and their weights, checked against each other."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.data.arrays import as_array, as_finite, first_true, place, require_finite
from backjit.data.sequences import Sequences, flat_targets, is_ragged, locate, spans, starts_of
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import NO_TARGETS, TargetSpec
from backjit.errors import NotFiniteError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Where a model ends in steps, each step has a target and a weight, and they lie end to end."""

    spec: TargetSpec
    inputs: Rows  # as the user holds them
    targets: NDArray[Any]  # as `TargetSpec.targets` gives them
    row_weights: NDArray[Any] | None = None  # (rows,): the user's, until `Weighting.apply` readies them for a device
    kept: NDArray[np.int64] | None = None  # the rows in use, unless that is all of them

    def __len__(self) -> int:
        return len(self.inputs if self.kept is None else self.kept)

    @property
    def labelled(self) -> bool:
        return self.targets.ndim == 1

    @property
    def targets_per_row(self) -> NDArray[np.int64] | None:
        """None if each has one."""
        return self.inputs.outputs if isinstance(self.inputs, Sequences) else None

    @cached_property
    def target_starts(self) -> NDArray[np.int64] | None:
        return None if self.targets_per_row is None else starts_of(self.targets_per_row)

    @property
    def kept_targets(self) -> NDArray[np.int64] | None:
        return self.targets_of(self.kept)

    @property
    def target_count(self) -> int:
        return self.count_targets(self.kept)

    def targets_of(self, rows: NDArray[np.int64] | None) -> NDArray[np.int64] | None:
        """The places of these rows' targets and weights. None stands for all."""
        if rows is None or self.targets_per_row is None or self.target_starts is None:
            return rows
        return spans(self.target_starts[rows], self.targets_per_row[rows])

    def count_targets(self, rows: NDArray[np.int64] | None) -> int:
        if self.targets_per_row is None:
            return len(self.inputs if rows is None else rows)
        return int(of_rows(self.targets_per_row, rows).sum())

    def mean_weights(self) -> NDArray[Any] | None:
        """One for each row, even where each step has its own."""
        if self.row_weights is None or self.targets_per_row is None:
            return self.row_weights
        owners = np.arange(len(self.inputs)).repeat(self.targets_per_row)
        totals = np.bincount(owners, self.row_weights, len(self.inputs))
        return totals / np.maximum(1, self.targets_per_row)

    def rows_at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """The numbers of the rows at these places among the kept ones."""
        return places if self.kept is None else self.kept[places]

    def sample(self, count: int) -> NDArray[np.int64]:
        """At most this many of the kept rows, evenly spaced."""
        return self.rows_at(evenly_spaced(len(self), count))

    def as_given(self) -> tuple[Any, Any]:
        """The kept rows as a user would pass them: (X, y)."""
        y = of_rows(self.targets, self.kept_targets)
        if self.labelled and self.spec.classes is not None:
            y = self.spec.classes[y]
        elif y.shape[1] == 1:
            y = y[:, 0]
        rows = slice(None) if self.kept is None else self.kept
        if isinstance(self.inputs, Sequences):
            kept = self.inputs.take(rows)
            return kept.as_given(), kept.nested(y)
        X = self.inputs.to_scipy() if isinstance(self.inputs, SparseRows) else self.inputs
        return X[rows], y


def without_targets(inputs: Rows) -> Dataset:
    return Dataset(NO_TARGETS, inputs, np.empty((len(inputs), 0), np.float32))


def evenly_spaced(rows: int, at_most: int) -> NDArray[np.int64]:
    count = min(rows, at_most)
    return np.arange(count, dtype=np.int64) * rows // count


def of_rows(array: Any, rows: NDArray[np.int64] | None) -> Any:
    return array if rows is None or array is None else array[rows]


def make_dataset(
    inputs: Rows,
    y: Any,
    spec: TargetSpec | Callable[[NDArray[Any]], TargetSpec],
    dtype: np.dtype[Any],
    sample_weight: Any = None,
    may_be_empty: bool = False,
    rows: Any = None,
) -> Dataset:
    """`spec` is that of a model, or a function that finds it from `y`. Rows of weight zero are dropped."""
    if y is None and isinstance(spec, TargetSpec) and spec.task == "unsupervised":
        y = np.empty((len(inputs), 0))
    per_row = inputs.outputs if isinstance(inputs, Sequences) else None
    y = targets_as_array(inputs, y)
    weights = None if sample_weight is None else as_sample_weights(sample_weight, len(inputs))
    kept = None if rows is None else _row_numbers(rows, len(inputs))
    if weights is not None and not weights.all():
        kept = np.flatnonzero(weights) if kept is None else kept[weights[kept] > 0]
        if not len(kept) and not may_be_empty:
            raise ValueError("sample_weight is zero for all rows, which leaves nothing to learn from")
    if kept is not None:  # a dropped row brings no class and no fault, and the others keep their numbers
        dropped = np.bincount(kept, minlength=len(inputs)) == 0
        dropped = dropped if per_row is None else dropped.repeat(per_row)
        y = y.copy()
        y[dropped] = y[dropped.argmin()]
        if isinstance(inputs, SparseRows) and not np.isfinite(inputs.values).all():
            inputs = replace(inputs, values=np.where(dropped.repeat(np.diff(inputs.row_starts)), 0, inputs.values))
    if weights is not None and per_row is not None:
        weights = weights.repeat(per_row)
    with _naming_steps(per_row):
        if not isinstance(spec, TargetSpec):
            spec = spec(y)
        return Dataset(spec, inputs, spec.targets(y, dtype), weights, kept)


def targets_as_array(inputs: Rows, y: Any) -> NDArray[Any]:
    """With a row for each of the rows, or for each of their steps."""
    per_row = inputs.outputs if isinstance(inputs, Sequences) else None
    if per_row is None and isinstance(inputs, Sequences) and (is_ragged(y) or np.ndim(y) > 2):
        raise ValueError(
            "y has a target for each step, but the net gives one for each sequence: "
            "pass sequences=True to its last recurrent layer"
        )
    table = as_array("y", y) if per_row is None else flat_targets(y, per_row)
    if table.ndim not in (1, 2):
        raise ValueError(f"y must have 1 or 2 dimensions, but its shape is {table.shape}")
    if per_row is None and len(table) != len(inputs):
        raise ValueError(f"X has {len(inputs)} rows, but y has {len(table)}")
    return table


@contextmanager
def _naming_steps(per_row: NDArray[np.int64] | None) -> Iterator[None]:
    """The checks of targets take them for a table. Where they are steps, its rows are not the user's."""
    try:
        yield
    except ValueError as error:
        if per_row is None or not (found := re.match(r"y at row (\d+)", str(error))):
            raise
        row, step = locate(per_row, int(found[1]))
        raise ValueError(f"y at row {row}, step {step}{str(error)[found.end() :]}") from None


def _row_numbers(value: Any, count: int) -> NDArray[np.int64]:
    rows = as_array("rows", value)
    if rows.dtype == np.bool_ and rows.shape == (count,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu":
        raise ValueError(
            f"rows must be one or more row numbers, or a mask of {count}, not {rows.dtype} of shape {rows.shape}"
        )
    if rows.min() < 0 or rows.max() >= count:
        raise ValueError(f"rows must be from 0 to {count - 1}, but runs from {rows.min()} to {rows.max()}")
    return np.array(rows, np.int64)  # a copy, since a callback could change the caller's under a kernel


def as_sample_weights(value: Any, rows: int) -> NDArray[np.float64]:
    weights = as_finite("sample_weight", value, np.dtype(np.float64))
    if weights.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"X has {rows} rows, but the shape of sample_weight is {weights.shape}")
    if weights.min() < 0:
        index = first_true(weights < 0)
        raise ValueError(f"{place('sample_weight', index)} is {weights[index]}, but weights cannot be negative")
    return weights.ravel()


@contextmanager
def naming_bad_values(data: Dataset, dtype: np.dtype[Any]) -> Iterator[None]:
    """Turn a device's alarm into an error that says where the value is."""
    try:
        yield
    except NotFiniteError:
        raise_bad_value(data.inputs, dtype, data.kept)


def require_finite_rows(inputs: Rows, dtype: np.dtype[Any], rows: NDArray[np.int64] | None = None) -> None:
    if isinstance(inputs, SparseRows):
        inputs.narrowed(dtype)
    elif isinstance(inputs, Sequences):
        inputs.require_finite(dtype, rows)
    else:
        require_finite("X", inputs, dtype, rows)


def raise_bad_value(inputs: Rows, dtype: np.dtype[Any], rows: NDArray[np.int64] | None = None) -> NoReturn:
    try:
        require_finite_rows(inputs, np.dtype(np.float64), rows)  # scaling may bring a large number into range
        require_finite_rows(inputs, dtype, rows)
    except ValueError as error:
        raise error from None
    raise ValueError(f"X holds numbers so large that the model's sums overflow {dtype}: rescale it") from None
