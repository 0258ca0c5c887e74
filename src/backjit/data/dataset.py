"""Rows, their targets and their weights, checked against each other."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.arguments import real_number
from backjit.data.arrays import as_array, as_finite, first_true, place, require_finite
from backjit.data.targets import Meaning
from backjit.errors import NotFiniteError


@dataclass(frozen=True, eq=False)
class Dataset:
    meaning: Meaning
    inputs: NDArray[Any]  # (rows, width), as the user holds them
    targets: NDArray[Any]  # as `Meaning.targets` gives them
    row_weights: NDArray[Any] | None  # (rows,), with a mean of 1 over the kept rows
    kept: NDArray[np.int64] | None  # the rows whose weight is not zero, unless that is all of them

    def __len__(self) -> int:
        return len(self.inputs if self.kept is None else self.kept)

    @property
    def labelled(self) -> bool:
        return self.targets.ndim == 1

    def rows_at(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """The numbers of the rows at these places among the kept ones."""
        return places if self.kept is None else self.kept[places]


def make_dataset(
    inputs: NDArray[Any],
    y: Any,
    meaning: Meaning | Callable[[NDArray[Any]], Meaning],
    dtype: np.dtype[Any],
    sample_weight: Any = None,
    class_weight: Any = None,
) -> Dataset:
    """`meaning` is that of a model, or a function that finds it from `y`."""
    y = as_array("y", y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y must have 1 or 2 dimensions, but its shape is {y.shape}")
    if len(y) != len(inputs):
        raise ValueError(f"X has {len(inputs)} rows, but y has {len(y)}")
    weights = None if sample_weight is None else _sample_weights(sample_weight, len(inputs))
    if weights is not None and not weights.all():
        y = y.copy()  # a dropped row brings no class and no fault, and the others keep their numbers
        y[weights == 0] = y[weights.argmax()]
    if not isinstance(meaning, Meaning):
        meaning = meaning(y)
    targets = meaning.targets(y, dtype)
    if class_weight is not None:
        by_class = _class_weights(class_weight, meaning, targets, weights)
        weights = by_class[targets] if weights is None else by_class[targets] * weights
        if not weights.any():
            raise ValueError("class_weight leaves every row with a weight of zero")
    if weights is None:
        return Dataset(meaning, inputs, targets, None, None)
    kept = None if weights.all() else np.flatnonzero(weights)
    weights /= weights.max()
    weights *= np.count_nonzero(weights) / weights.sum()
    return Dataset(meaning, inputs, targets, weights.astype(dtype, copy=False), kept)


def _sample_weights(value: Any, rows: int) -> NDArray[np.float64]:
    weights = as_finite("sample_weight", value, np.dtype(np.float64))
    if weights.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"X has {rows} rows, but the shape of sample_weight is {weights.shape}")
    if weights.min() < 0:
        index = first_true(weights < 0)
        raise ValueError(f"{place('sample_weight', index)} is {weights[index]}, but weights cannot be negative")
    if not weights.any():
        raise ValueError("sample_weight is zero for all rows, which leaves nothing to learn from")
    return np.asarray(weights.ravel() / weights.max())


def _class_weights(value: Any, meaning: Meaning, targets: NDArray[Any], weights: Any) -> NDArray[np.float64]:
    if meaning.classes is None or targets.ndim != 1:
        raise ValueError("class_weight needs one label for each row: use sample_weight instead")
    classes = meaning.classes.tolist()
    if isinstance(value, Mapping):
        if unknown := [label for label in value if label not in classes]:
            raise ValueError(f"class_weight names {unknown!r:.200}, but the classes are {classes!r:.200}")
        return np.array([real_number(f"class_weight[{label!r}]", value.get(label, 1)) for label in classes])
    if not (isinstance(value, str) and value == "balanced"):
        raise ValueError(f"class_weight must be a dict from label to weight, or 'balanced', not {value!r:.80}")
    totals = np.bincount(targets, weights, minlength=len(classes))
    return np.asarray(totals.mean() / np.where(totals > 0, totals, totals.mean()), np.float64)


@contextmanager
def naming_bad_values(data: Dataset, dtype: np.dtype[Any]) -> Iterator[None]:
    """Turn a device's alarm into an error that says where the value is."""
    try:
        yield
    except NotFiniteError:
        raise_bad_value(data.inputs, dtype, data.kept)


def raise_bad_value(inputs: NDArray[Any], dtype: np.dtype[Any], rows: NDArray[np.int64] | None = None) -> NoReturn:
    try:
        require_finite("X", inputs, dtype, rows)
    except ValueError as error:
        raise error from None
    raise ValueError(f"X holds numbers so large that the model's scores overflow {dtype}: rescale it") from None
